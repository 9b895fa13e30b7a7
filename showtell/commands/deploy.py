"""`showtell serve`, `export` and `backfill`."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import click

from captions import progress
from captions.errors import InputError
from pipeline.home.folder import Home
from showtell.commands import options, terminal
from showtell.commands.use import context_option


@click.command()
@options.model
@options.home
@click.option(
    "--host",
    metavar="ADDRESS",
    default="127.0.0.1",
    show_default=True,
    help="Beyond loopback, set SHOWTELL_TOKEN or give --no-token.",
)
@options.port(8501)
@click.option("--name", default="showtell", show_default=True, help="The model's name in routes.")
@click.option("--no-token", is_flag=True, help="Something in front checks who may call.")
@click.option(
    "--queue-mb",
    type=click.IntRange(1),
    default=200,
    show_default=True,
    help="Beyond this much waiting, the answer is 503.",
)
@options.as_json
def serve(
    model: str | None,
    home: str,
    host: str,
    port: int,
    name: str,
    no_token: bool,
    queue_mb: int,
    as_json: bool,
) -> None:
    """Serve a page to try the model, TensorFlow Serving's REST routes, probes and metrics."""
    from showtell.inference import captioning
    from showtell.inference.people import people_for
    from showtell.server import Server, access

    guard = access.guard(host, os.environ.get(access.TOKEN_VARIABLE), no_token)
    captioning.find_model(model, home)
    folder = Home(home).serving.folder if model is None else Path(model)
    with Server(name, host, port, guard, queue_mb * 10**6, people_for(model, home)) as server:
        with terminal.noise_to():
            version = server.load(folder)
        predict = f"{server.url}/v1/models/{name}:predict"
        with suppress(KeyboardInterrupt):  # the usual way to stop, and no failure
            if as_json:
                terminal.show_json({"url": server.url, "predict": predict, "version": version})
            else:
                terminal.show(f"Serving version {version} at {server.url} until Ctrl-C.")
                terminal.show(f"Predict: POST {predict}")
                if access.needs_token(guard):
                    terminal.show(access.IN_A_BROWSER)
            with terminal.noise_to():
                server.follow()


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--format", "format_name", type=click.Choice(["onnx"]), default="onnx", show_default=True
)
@click.option("--int8", is_flag=True, help="Store and multiply the weights as 8-bit integers.")
@click.option(
    "--max-cider-drop",
    type=float,
    default=2.0,
    show_default=True,
    help="With --int8, refuse a model whose CIDEr on eval falls by more.",
)
@click.option(
    "--photos",
    type=click.IntRange(2),
    default=200,
    show_default=True,
    help="Check on at most this many eval photos.",
)
@options.model
@options.home
@options.data
@options.config
@options.as_json
def export(
    folder: Path,
    format_name: str,
    int8: bool,
    max_cider_drop: float,
    photos: int,
    model: str | None,
    home: str,
    data: str | None,
    source: str | None,
    assignments: Sequence[str],
    as_json: bool,
) -> None:
    """Write a model that runs without TensorFlow, and check it on its own eval photos."""
    from pipeline.home.promises import Promises
    from showtell.inference import captioning, conversion
    from showtell.inference.people import home_of

    found = captioning.find_model(model, home)
    settings = conversion.data_of(found, home)
    if source or assignments:
        settings = options.load_config(source, assignments, data or settings.path).data
    elif data:
        settings = settings.model_copy(update={"path": data})
    with terminal.noise_to():
        result = conversion.export(found, folder, settings, photos, int8, max_cider_drop)
    promises = Promises(home_of(found, home).path)
    promises.note_export(folder)
    for warning in promises.export_warnings():
        progress.warn(warning)
    if as_json:
        terminal.show_json(result)
        return
    terminal.show(
        f"Wrote {folder} ({result['megabytes']:,.0f} MB). On {result['photos']:,} eval photos it "
        f"repeats {result['same_captions']:.1%} of the SavedModel's captions, and scores CIDEr "
        f"{result['cider']:.1f} against {result['saved_model_cider']:.1f}."
    )


@click.command()
@click.argument("photos", metavar="SOURCE")
@click.argument("output", type=click.Path(file_okay=False, path_type=Path))
@options.model
@options.home
@context_option
@options.config
@click.option("--retry-failed", is_flag=True, help="Try the photos that failed before again.")
@options.as_json
def backfill(
    photos: str,
    output: Path,
    model: str | None,
    home: str,
    given: Sequence[str],
    source: str | None,
    assignments: Sequence[str],
    retry_failed: bool,
    as_json: bool,
) -> int:
    """Caption the photos of a folder, bucket, list or table with Beam, into sharded JSON Lines.

    Run again, it captions only the photos that are new or were replaced.
    """
    from showtell import backfill as backfilling
    from showtell.inference import items

    read = ("beam.", "data.") if items.is_table(photos) else "beam."
    if others := [each for each in assignments if not each.startswith(read)]:
        raise InputError(
            f"A backfill reads only the beam settings, and data.* for a table; not {others[0]}."
        )
    config, context = options.load_config(source, assignments, photos), items.parse_context(given)
    options.carries_on()
    result = backfilling.run(
        photos,
        output,
        model,
        home,
        config.beam,
        retry_failed,
        terminal.noise_to,
        context,
        config.data,
    )
    if as_json:
        terminal.show_json(result)
    else:
        terminal.show(
            f"{output} has {result['photos']:,} photos, {result['new']:,} of them new, by version "
            f"{result['version']}. {result['failed']:,} failed, each with its `error`."
        )
    return 0 if result["failed"] < result["photos"] else 1


COMMANDS = [serve, export, backfill]
