"""`showtell caption`, `evaluate` and `report`."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from captions import progress
from captions.errors import InputError
from pipeline.home.folder import Home
from showtell.commands import options, terminal
from showtell.commands.caption_formats import FORMATS, Rows, format_of, lines, writer
from trainer import request

if TYPE_CHECKING:
    from showtell.inference.sidecars import Sidecars

FAILURES_SHOWN = 10
SIDECARS = ("sidecar", "xmp")
_TABLES = {"csv": ".csv", "xlsx": ".xlsx", "jsonl": ".jsonl"}


context_option = click.option(
    "--context",
    "given",
    multiple=True,
    metavar="COLUMN=VALUE",
    help="What is known of every photo, for a model that reads that column. May be repeated.",
)


def _decoding_options(command: options.Command) -> options.Command:
    for name, option in reversed(request.OPTIONS.items()):
        is_list = option.kind is str
        said = option.help + " Unset, as exported." * (option.default is None)
        said += " May be repeated." * is_list
        add = click.option(request.flag(name), name, type=option.kind, multiple=is_list, help=said)
        command = add(command)
    return command


@click.command()
@click.argument(
    "paths", metavar="PHOTO|FOLDER|TABLE...", nargs=-1, required=True, type=click.Path()
)
@options.model
@options.home
@click.option(
    "--pretrained", is_flag=True, help="Use the pretrained model, untuned. Needs no home."
)
@context_option
@options.config
@_decoding_options
@click.option(
    "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write to this file."
)
@click.option(
    "--format",
    "format_name",
    type=click.Choice([*FORMATS, "xlsx", *SIDECARS]),
    help="Unset, by the file's ending. sidecar writes a .txt beside each photo, and xmp an .xmp.",
)
@click.option("--overwrite", is_flag=True, help="In sidecars, replace what others wrote.")
@click.option("--all", "everything", is_flag=True, help="In sidecars, add what needs review.")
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
    given: Sequence[str],
    source: str | None,
    assignments: Sequence[str],
    output: Path | None,
    format_name: str | None,
    overwrite: bool,
    everything: bool,
    confidence: bool | None,
    as_json: bool,
    **decoding: Any,
) -> int:
    """Caption photos, those under folders, or the rows of a table."""
    from showtell.inference import captioning, items, output_file, tables
    from showtell.inference.people import People, people_for
    from trainer.card import read_card
    from trainer.export.store import Store

    search, is_beside = request.Options(**decoding), format_name in SIDECARS
    has_table = any(map(items.is_table, paths))
    if pretrained and model:
        raise InputError(
            "Give --pretrained or --model, not both. Its folder is --set model.weights=DIR."
        )
    is_for_tables = has_table and all(each.startswith("data.") for each in assignments)
    if (source or assignments) and not (pretrained or is_for_tables):
        raise InputError(
            "--config and --set are for --pretrained, or say how a table is read (data.*). "
            "An exported model has its own settings."
        )
    if (overwrite or everything) and not is_beside:
        raise InputError("--overwrite and --all are for --format sidecar or xmp.")
    if output and is_beside:
        raise InputError(
            f"--format {format_name} writes beside each photo, so it takes no --output."
        )
    if format_name == "xlsx" and not output:
        raise InputError("--format xlsx needs --output.")
    if as_json and not (output or is_beside) and format_name not in (None, "coco"):
        raise InputError(f"--json takes standard output, so --format {format_name} needs --output.")
    asked, format_name = format_name, format_name or (format_of(output) if output else None)

    inputs: list[Any] = [*paths, home, *filter(None, [source])]
    people = People(home, use_verdicts=False) if pretrained else people_for(model, home)
    columns, settings = list[str](), ""
    read = options.load_untuned if pretrained else options.load_config
    config = read(source, assignments, paths[0]) if pretrained or source or assignments else None
    if config and pretrained:
        load = partial(captioning.load_pretrained, config.model, config.search)
        settings = config.model.model_dump_json() + config.search.model_dump_json()
        inputs += filter(None, [config.model.weights])
    else:
        inputs.append(folder := captioning.find_model(model, home))
        load, columns = partial(captioning.load, folder), read_card(folder).context
    context, usual = items.parse_context(given), items.photo_column_of(home)
    found = items.read_items(paths, columns, context, config.data if config else None, None, usual)

    # A table comes back with its own columns, unless COCO's results are asked for by name.
    keeps_rows = format_name == "xlsx" or (any(item.table for item in found) and asked != "coco")
    ending = _TABLES.get(format_name or "", ".json") if format_name and keeps_rows else None
    if ending and search.n_best and not is_beside:
        raise InputError("A table has one caption for each row. For --n-best, give --format coco.")

    def encoded(rows: Rows) -> bytes:
        if ending:
            return tables.encoded(ending, [tables.result_cells(row) for row in rows], found)
        return writer(format_name or "", bool(confidence))(rows).encode(errors="backslashreplace")

    if format_name in SIDECARS:
        from showtell.inference.sidecars import KINDS

        beside = KINDS[format_name](found, overwrite, everything, not (model or pretrained))
        options.carries_on(format_name == "sidecar" and not overwrite)
        with terminal.noise_to():
            wanted, keep = beside.wanted, beside.write
            rows = items.caption_items(load(), wanted, search, people, keep=keep) if wanted else []
        shown = [f"Wrote {beside.counts['written']:,} {beside.ENDING} files."]
        _tell_what_was_left(beside, len(found))
    elif output:
        file = output_file.OutputFile(output, [*inputs, *tables.files_of(found)])
        if ending:
            encoded([{}] * len(found))  # refuses now what the file cannot hold
        options.carries_on()
        with terminal.noise_to():
            loaded = load()
            loaded.require_support(search)
            store = Store(file.partial, loaded.card.model_id + settings)
            rows = items.caption_items(loaded, found, search, people, store)
        file.finish(encoded(rows))
        shown = [f"Wrote {output}."]
    else:
        with terminal.noise_to():
            rows = items.caption_items(load(), found, search, people)
        if format_name:
            text = encoded(rows).decode("utf-8-sig")
            shown = [(text.replace("\r\n", "\n") if ending else text).removesuffix("\n")]
        else:
            shown = lines(rows, sys.stdout.isatty() if confidence is None else confidence)

    if as_json:
        terminal.show_json(rows)
    else:
        terminal.show(*shown)
    _warn_of_failures(rows, are_listed=as_json or bool(format_name and not is_beside))
    return 0 if not rows or any("error" not in row for row in rows) else 1


def _tell_what_was_left(beside: "Sidecars", photos: int) -> None:
    if left := photos - len(beside.wanted):
        progress.say(f"{left:,} photos already have {beside.KEPT}. --overwrite would replace it.")
    if held := beside.counts["held"]:
        progress.say(f"{held:,} captions need review, and were not written. --all would add them.")
    if withdrawn := beside.counts["withdrawn"]:
        progress.say(f"{withdrawn:,} that showtell wrote earlier were taken out of their sidecars.")


def _warn_of_failures(rows: Rows, are_listed: bool) -> None:
    failed = [row for row in rows if "error" in row]
    for row in failed[:FAILURES_SHOWN] if are_listed else failed:
        progress.warn(": ".join(filter(None, [row["file"], row["error"]])))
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
    from pipeline.runners import remembered
    from showtell.inference import captioning, evaluation

    config = options.load_config(source, assignments, data)
    if config.data.path is None:
        raise InputError("Name the photos and captions to score on with --data PATH.")
    folder = captioning.find_model(model, home)
    with terminal.noise_to():
        settings = remembered.recall(config, evaluation.home_of(folder, home)).data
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
