"""`showtell caption`, `evaluate` and `report`."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from captions import progress
from captions.errors import InputError
from pipeline.home.folder import Home
from showtell.commands import options, terminal
from showtell.commands.caption_formats import FORMATS, Rows, format_of, lines, writer
from trainer import request
from trainer.registry import PRETRAINED

FAILURES_SHOWN = 10
SIDECAR = "sidecar"


def _decoding_options(command: options.Command) -> options.Command:
    for name, option in reversed(request.OPTIONS.items()):
        is_list = option.kind is str
        said = option.help + " Unset, as exported." * (option.default is None)
        said += " May be repeated." * is_list
        add = click.option(request.flag(name), name, type=option.kind, multiple=is_list, help=said)
        command = add(command)
    return command


@click.command()
@click.argument("paths", metavar="PHOTO|FOLDER...", nargs=-1, required=True, type=click.Path())
@options.model
@options.home
@click.option(
    "--pretrained", is_flag=True, help="Use the pretrained model, untuned. Needs no home."
)
@options.config
@_decoding_options
@click.option(
    "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write to this file."
)
@click.option(
    "--format",
    "format_name",
    type=click.Choice([*FORMATS, SIDECAR]),
    help="Unset, by the file's ending. sidecar writes a .txt beside each photo that has none.",
)
@click.option("--overwrite", is_flag=True, help="With --format sidecar, replace .txt files.")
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
    output: Path | None,
    format_name: str | None,
    overwrite: bool,
    confidence: bool | None,
    as_json: bool,
    **decoding: Any,
) -> int:
    """Caption photos, and those under folders."""
    from showtell.inference import captioning, output_file, sidecars
    from trainer.export.store import Store

    search = request.Options(**decoding)
    if pretrained and model:
        raise InputError(
            "Give --pretrained or --model, not both. Its folder is --set model.weights=DIR."
        )
    if (source or assignments) and not pretrained:
        raise InputError(
            "--config and --set are for --pretrained. An exported model has its own settings."
        )
    if overwrite and format_name != SIDECAR:
        raise InputError("--overwrite is for --format sidecar.")
    if output and format_name == SIDECAR:
        raise InputError("--format sidecar writes beside each photo, so it takes no --output.")
    if as_json and not output and format_name not in (None, "coco", SIDECAR):
        raise InputError(f"--json takes standard output, so --format {format_name} needs --output.")
    format_name = format_name or (format_of(output) if output else None)
    photos, settings = captioning.find_photos(paths), ""
    inputs: list[Any] = [*paths, *photos, home]
    if pretrained:
        config = options.load_config(source, [f"model.name={PRETRAINED}", *assignments], paths[0])
        load = partial(captioning.load_pretrained, config.model, config.search)
        settings = config.model.model_dump_json() + config.search.model_dump_json()
        inputs += filter(None, [source, config.model.weights])
    else:
        inputs.append(folder := captioning.find_model(model, home))
        load = partial(captioning.load, folder)

    rows: Rows = []
    if format_name == SIDECAR:
        beside = sidecars.Sidecars(photos, overwrite)
        options.carries_on(not overwrite)
        if beside.wanted:
            with terminal.noise_to():
                rows = captioning.caption_sources(load(), beside.wanted, search, keep=beside.write)
        shown = [f"Wrote {beside.written:,} .txt files."]
        if left := len(photos) - len(beside.wanted):
            progress.say(f"{left:,} photos already have a .txt. --overwrite would replace it.")
    elif output and format_name:
        file = output_file.OutputFile(output, inputs)
        options.carries_on()
        with terminal.noise_to():
            loaded = load()
            loaded.require_support(search)
            store = Store(file.partial, loaded.card.model_id + settings)
            rows = captioning.caption_sources(loaded, photos, search, store=store)
        file.finish(writer(format_name, bool(confidence))(rows).encode(errors="backslashreplace"))
        shown = [f"Wrote {output}."]
    else:
        with terminal.noise_to():
            rows = captioning.caption_sources(load(), photos, search)
        if format_name:
            shown = [writer(format_name, bool(confidence))(rows).removesuffix("\n")]
        else:
            shown = lines(rows, sys.stdout.isatty() if confidence is None else confidence)

    if as_json:
        terminal.show_json(rows)
    else:
        terminal.show(*shown)
    _warn_of_failures(rows, are_listed=as_json or format_name not in (None, SIDECAR))
    return 0 if not rows or any("error" not in row for row in rows) else 1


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
    from showtell.inference import captioning, evaluation

    settings = options.load_config(source, assignments, data).data
    if settings.path is None:
        raise InputError("Name the photos and captions to score on with --data PATH.")
    folder = captioning.find_model(model, home)
    with terminal.noise_to():
        photos = evaluation.choose_photos(folder, settings, split, home)
        scores = evaluation.score(captioning.load(folder), photos, split)
    options.report_scores(scores, as_json)


@click.command()
@click.argument("run_id", metavar="[RUN]", required=False)
@options.home
@click.option("--no-open", is_flag=True, help="Do not open a browser.")
@options.as_json
def report(run_id: str | None, home: str, no_open: bool, as_json: bool) -> None:
    """Rebuild and open the report of RUN, or of the last run."""
    import webbrowser

    from showtell import report as reporting

    place = Home.existing(home)
    run_id = run_id or reporting.last_run(place)
    path = reporting.write(place, run_id)
    if as_json:
        terminal.show_json({"run_id": run_id, "report": str(path)})
        return
    terminal.show(path)
    if sys.stdout.isatty() and not no_open:
        webbrowser.open(path.as_uri())


COMMANDS = [caption, evaluate, report]
