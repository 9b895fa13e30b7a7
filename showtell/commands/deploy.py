"""Define the commands `serve`, `export`, `certify` and `backfill`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from captions import progress
from captions.errors import InputError
from pipeline.home.folder import Home
from showtell.commands import options, showtell, terminal


@showtell.command()
@options.model_folder
@options.home
@click.option(
    "--host",
    metavar="ADDRESS",
    default="127.0.0.1",
    help="The address to listen on. Any but loopback needs SHOWTELL_TOKEN or --no-token.",
)
@options.port(8501)
@click.option("--name", default="showtell", help="The model's name in /v1/models/NAME.")
@click.option("--no-token", is_flag=True, help="Require no token, as behind your own proxy.")
@options.number("--queue-mb", 200, "Answer 503 once waiting requests hold this many MB.", least=1)
def serve(
    model: str | None, home: str, host: str, port: int, name: str, no_token: bool, queue_mb: int
) -> None:
    """Serve a model over HTTP.

    The server has a web page for trying photos, TensorFlow Serving's REST API, an OpenAI-compatible
    API and Prometheus metrics. It loads each newly pushed model by itself. To make callers send a
    token, set the environment variable SHOWTELL_TOKEN.
    """
    from showtell.inference import captioning
    from showtell.inference.people import people_for
    from showtell.server import Server, access

    guard = access.guard(host, os.environ.get(access.TOKEN_VARIABLE), no_token)
    captioning.find_model(model, home).exported()
    folder = Home(home).serving.folder if model is None else Path(model)
    with Server(name, host, port, guard, queue_mb * 10**6, people_for(model, home)) as server:
        with terminal.redirect_output():
            version = server.load(folder)
        predict = f"{server.url}/v1/models/{name}:predict"
        with suppress(KeyboardInterrupt):  # Ctrl-C is the normal way to stop
            terminal.answer(
                {"url": server.url, "predict": predict, "version": version},
                f"Serving version {version} at {server.url} until Ctrl-C.",
                f"Predict: POST {predict}",
                f"Base URL for OpenAI's clients: {server.url}/v1",
                *([access.IN_A_BROWSER] if access.needs_token(guard) else []),
            )
            with terminal.redirect_output():
                server.follow()


@showtell.command()
@click.argument("folder", metavar="DIR", type=options.FOLDER)
@click.option(
    "--format", type=click.Choice(["onnx"]), default="onnx", expose_value=False, help="File format."
)
@click.option("--int8", is_flag=True, help="Quantize the model to 8-bit integers, for speed.")
@click.option(
    "--max-cider-drop",
    default=2.0,
    help="With --int8, write nothing if CIDEr on the eval split falls by more than this.",
)
@options.number("--photos", 200, "Check the export on at most this many eval photos.", least=2)
@options.model_folder
@options.data_config_and_home
def export(
    folder: Path,
    int8: bool,
    max_cider_drop: float,
    photos: int,
    model: str | None,
    home: str,
    data: str | None,
    settings: options.Settings,
) -> None:
    """Export a model to DIR as ONNX, to run without TensorFlow.

    The export is kept only if it captions the eval photos as well as the original model does.
    """
    from showtell.inference import captioning, conversion
    from showtell.inference.people import home_of

    found = captioning.find_model(model, home).exported()
    reading = conversion.data_of(found, home)
    if settings.words():
        reading = settings.load(data or reading.path).data
    elif data:
        reading = reading.model_copy(update={"path": data})
    place = home_of(found, home)
    with terminal.redirect_output():
        result = conversion.export(found, folder, reading, photos, int8, max_cider_drop, place)
    _note_export(folder, place)
    terminal.answer(
        result,
        f"Wrote {folder} ({result['megabytes']:,.0f} MB). On {result['photos']:,} eval photos it "
        f"repeats {result['same_captions']:.1%} of the SavedModel's captions. Its CIDEr is "
        f"{result['cider']:.1f}, and the SavedModel's is {result['saved_model_cider']:.1f}.",
        *(_certification_lines(result["certified"]) if result["certified"] else ()),
    )


@showtell.command()
@options.model
@options.home
@options.settings
def certify(model: str | None, home: str, settings: options.Settings) -> None:
    """Certify the precision of an ONNX export or a remote OpenAI-compatible model.

    The command calibrates --model on the eval photos of the home's last run. If they show that its
    most confident captions reach confidence.precision, the model earns a promise (a certified
    precision) and marks such captions `publish`.
    """
    from showtell.inference import captioning
    from showtell.inference.people import home_of
    from trainer.captioners.kinds import is_endpoint

    read = ("confidence.", "model.prompt=") if is_endpoint(model) else "confidence."
    if others := [each for each in settings.assignments if not each.startswith(read)]:
        raise InputError(
            f"Leave out --set {others[0]}. certify reads only confidence.precision, and for an "
            "endpoint model.prompt."
        )
    config = settings.load(None)
    precision = config.confidence.precision if config.confidence.model_fields_set else None
    found = captioning.find_model(model, home, config)
    place = home_of(found.name, home)
    with terminal.redirect_output():
        from showtell.inference.certification import Certifier

        result = Certifier(place).certify(found, precision)
    if found.card.endpoint and "prompt" in config.model.model_fields_set:
        from showtell.inference import endpoints

        endpoints.remember_prompt(place, config.model.prompt)
    if found.folder and found.card.onnx:
        _note_export(found.folder, place)
    terminal.answer(result, *_certification_lines(result))


def _note_export(folder: Path, home: Home) -> None:
    from pipeline.home.promises import Promises

    promises = Promises(home.path)
    promises.note_export(folder)
    for warning in promises.export_warnings():
        progress.warn(warning)


def _certification_lines(certified: dict[str, Any]) -> Iterator[str]:
    from captions.evidence.promise import in_words

    if certified["promise"]:
        yield in_words(certified["promise"])
    else:
        yield (
            f"The {certified['photos']:,} eval photos cannot certify a precision of "
            f"{certified['precision']:g}, so every caption goes to review ({certified['reason']})."
        )
    if not certified["applied"]:
        yield "A model inside a home is never changed. Repeat its run to serve this result."
    elif (audit := certified["audit"])["captions"]:
        yield (
            f"To publish more, judge at least {audit['captions']:,} of its captions with "
            f"`{audit['command']}`, and certify again."
        )


@showtell.command()
@click.argument("photos", metavar="SOURCE")
@click.argument("output", type=options.FOLDER)
@options.model
@options.home
@options.context
@options.settings
@click.option(
    "--retry-failed", is_flag=True, help="Retry the photos that failed in an earlier run."
)
def backfill(
    photos: str,
    output: Path,
    model: str | None,
    home: str,
    context: Sequence[str],
    settings: options.Settings,
    retry_failed: bool,
) -> int:
    """Caption a large set of photos with Apache Beam.

    SOURCE is a folder, a bucket, a list of paths or a table. The captions go to JSON Lines shards
    in the folder OUTPUT. A second run captions only the photos that are new or were replaced.
    """
    from showtell import backfill as backfilling
    from showtell.inference import items

    read = ("beam.", "data.") if items.is_table(photos) else ("beam.",)
    if others := settings.beyond(model, *read):
        raise InputError(
            f"Leave out --set {others[0]}. A backfill reads only beam.* (Apache Beam's options), "
            "and data.* for a table."
        )
    config, given = settings.load(photos), items.parse_context(context)
    options.mark_resumable()
    result = backfilling.run(
        photos,
        output,
        model,
        home,
        config,
        retry_failed,
        terminal.redirect_output,
        given,
    )
    terminal.answer(
        result,
        f"{output} has {result['photos']:,} photos, {result['new']:,} of them new, captioned by "
        f"version {result['version']}. Photos that failed, whose rows have an `error`: "
        f"{result['failed']:,}.",
    )
    return 0 if result["failed"] < result["photos"] else 1
