"""`showtell caption`, `evaluate`, `serve` and `report`."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import click

from captions import atomic, progress
from captions.errors import InputError
from pipeline.commands import options, terminal
from pipeline.commands.caption_formats import FORMATS, Rows, format_of, lines, writer
from pipeline.home.folder import Home
from trainer.registry import PRETRAINED

FAILURES_SHOWN = 10


@click.command()
@click.argument("paths", metavar="PHOTO|FOLDER...", nargs=-1, required=True, type=click.Path())
@options.model
@options.home
@click.option(
    "--pretrained", is_flag=True, help="Use the pretrained model, untuned. Needs no home."
)
@options.config
@click.option("--max-length", type=int, help="Most tokens in a caption. Unset, as exported.")
@click.option("--beam-size", type=int, help="Search this wide. Unset, as the model was exported.")
@click.option("--n-best", type=int, default=1, help="Give this many captions for each photo.")
@click.option("--temperature", type=float, help="Sample instead of searching; 1 is neutral.")
@click.option("--seed", type=int, help="For sampling. Unset, 0.")
@click.option(
    "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write to this file."
)
@click.option(
    "--format", "format_name", type=click.Choice(FORMATS), help="Unset, by the file's ending."
)
@click.option(
    "--confidence/--no-confidence",
    default=None,
    help="Add confidence and decision to text and CSV. Unset, to text in a terminal.",
)
@options.as_json
def caption(
    paths: Sequence[str],
    model: str | None,
    home: str,
    pretrained: bool,
    source: str | None,
    assignments: Sequence[str],
    max_length: int | None,
    beam_size: int | None,
    n_best: int,
    temperature: float | None,
    seed: int | None,
    output: Path | None,
    format_name: str | None,
    confidence: bool | None,
    as_json: bool,
) -> int:
    """Caption photos, and those under folders."""
    from pipeline.inference import captioning

    search = captioning.Search(beam_size, n_best, temperature, seed, max_length)
    if pretrained and model:
        raise InputError(
            "Give --pretrained or --model, not both. Its folder is --set model.weights=DIR."
        )
    if (source or assignments) and not pretrained:
        raise InputError(
            "--config and --set are for --pretrained. An exported model has its own settings."
        )
    if as_json and not output and format_name not in (None, "coco"):
        raise InputError(f"--json takes standard output, so --format {format_name} needs --output.")
    write = writer(format_name or (format_of(output) if output else "coco"), bool(confidence))
    photos = captioning.find_photos(paths)
    if pretrained:
        config = options.load_config(source, [f"model.name={PRETRAINED}", *assignments], paths[0])
        load = partial(captioning.load_pretrained, config.model, config.search)
    else:
        load = partial(captioning.load, captioning.find_model(model, home))
    with ExitStack() as stack:
        stage = output and _reserve(output, stack)
        with terminal.noise_to():
            rows = captioning.caption_sources(load(), photos, search)
        if stage:
            stage.write_text(write(rows), encoding="utf-8", errors="backslashreplace")

    if as_json:
        terminal.show_json(rows)
    elif output:
        terminal.show(f"Wrote {output}.")
    elif format_name:
        terminal.show(write(rows).removesuffix("\n"))
    else:
        terminal.show(*lines(rows, sys.stdout.isatty() if confidence is None else confidence))
    _warn_of_failures(rows, are_listed=bool(as_json or output or format_name))
    return 0 if any("caption" in row for row in rows) else 1


def _reserve(output: Path, stack: ExitStack) -> Path:
    """Find out before the work whether its result can be written."""
    try:
        if output.exists() and not output.is_file():
            raise InputError(f"{output} is not a plain file. Leave out --output to print.")
        stage = stack.enter_context(atomic.staged(output.resolve()))
        stage.touch()
    except OSError as error:
        raise InputError(f"Cannot write {output}: {error.strerror}.") from None
    return stage


def _warn_of_failures(rows: Rows, are_listed: bool) -> None:
    failed = [row for row in rows if "error" in row]
    for row in failed[:FAILURES_SHOWN] if are_listed else failed:
        progress.warn(f"{row['file']}: {row['error']}")
    if failed:
        progress.warn(f"{len(failed):,} of {len(rows):,} photos could not be captioned.")


@click.command()
@options.model
@options.home
@options.data
@click.option(
    "--split", type=click.Choice(["train", "eval", "test"]), default="test", show_default=True
)
@options.config
@options.as_json
def evaluate(
    model: str | None,
    home: str,
    data: str | None,
    split: str,
    source: str | None,
    assignments: Sequence[str],
    as_json: bool,
) -> None:
    """Score a model on one split of a data set."""
    from pipeline.inference import captioning, evaluation

    settings = options.load_config(source, assignments, data).data
    if settings.path is None:
        raise InputError("Name the photos and captions to score on with --data PATH.")
    folder = captioning.find_model(model, home)
    with terminal.noise_to():
        photos = evaluation.choose_photos(folder, settings, split)
        scores = evaluation.score(captioning.load(folder), photos, split)
    options.report_scores(scores, as_json)


@click.command()
@options.model
@options.home
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8501,
    show_default=True,
    help="0 picks a free one.",
)
@click.option("--name", default="showtell", show_default=True, help="The model's name in routes.")
@options.as_json
def serve(model: str | None, home: str, port: int, name: str, as_json: bool) -> None:
    """Serve a page to try the model, and TensorFlow Serving's REST routes, on 127.0.0.1."""
    from pipeline.inference import captioning
    from pipeline.server import Server

    captioning.find_model(model, home)
    folder = Home(home).serving.folder if model is None else Path(model)
    with terminal.noise_to():
        server = Server(folder, name, port)
    predict = f"{server.url}/v1/models/{name}:predict"
    with suppress(KeyboardInterrupt):  # the usual way to stop, and no failure
        if as_json:
            terminal.show_json({"url": server.url, "predict": predict, "version": server.version})
        else:
            terminal.show(f"Serving version {server.version} at {server.url} until Ctrl-C.")
            terminal.show(f"Predict: POST {predict}")
        with terminal.noise_to():
            server.run()


@click.command()
@click.argument("run_id", metavar="[RUN]", required=False)
@options.home
@click.option("--no-open", is_flag=True, help="Do not open a browser.")
@options.as_json
def report(run_id: str | None, home: str, no_open: bool, as_json: bool) -> None:
    """Rebuild and open the report of RUN, or of the last run."""
    import webbrowser

    from pipeline import report as reporting

    place = Home.existing(home)
    run_id = run_id or reporting.last_run(place)
    path = reporting.write(place, run_id)
    if as_json:
        terminal.show_json({"run_id": run_id, "report": str(path)})
        return
    terminal.show(path)
    if sys.stdout.isatty() and not no_open:
        webbrowser.open(path.as_uri())


COMMANDS = [caption, evaluate, serve, report]
