"""`showtell caption`, `evaluate` and `report`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from captions.errors import InputError
from pipeline.home.folder import Home
from showtell.commands import options, terminal
from showtell.commands.caption_formats import FORMATS, SIDECARS, Destination
from trainer import request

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
@click.option(
    "--into", metavar="COLUMN", help="Fill this column's empty cells, and add no columns."
)
@click.option("--embed", is_flag=True, help="With --format xmp, write into the photos themselves.")
@click.option("--overwrite", is_flag=True, help="In sidecars, replace what others wrote.")
@click.option("--all", "everything", is_flag=True, help="In sidecars, add what needs review.")
@click.option(
    "--confidence/--no-confidence",
    default=None,
    help="Add confidence and decision to text. Unset, they are added in a terminal.",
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
    into: str | None,
    embed: bool,
    overwrite: bool,
    everything: bool,
    confidence: bool | None,
    as_json: bool,
    **decoding: Any,
) -> int:
    """Caption photos, those under folders, or the rows of a table."""
    from showtell.commands import caption_job, caption_summary

    to = Destination(output, format_name, into, embed, overwrite, everything, as_json)
    choice = caption_job.Choice(paths, model, home, pretrained, source, assignments)
    job = caption_job.Job(choice, given, request.Options(**decoding))
    if format_name in SIDECARS:
        result = job.write_sidecars(to)
    else:
        result = job.write_table(to, sys.stdout.isatty() if confidence is None else confidence)
    if as_json:
        terminal.show_json(result.rows)
    else:
        terminal.show(*result.lines)
    caption_summary.tell(result, choice, are_listed=as_json or result.lists_failures)
    # When every photo has its caption already, the rows that name no photo are no failure.
    tried = [row for row in result.rows if row["file"] or not any(result.counts.values())]
    return 1 if tried and all("error" in row for row in tried) else 0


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
    from pipeline.resolve import remembered
    from showtell.inference import captioning, evaluation

    config = options.load_config(source, assignments, data)
    if config.data.path is None:
        raise InputError("Name the photos and captions to score on with --data PATH.")
    folder = captioning.find_model(model, home)
    with terminal.noise_to():
        settings = remembered.with_reading(config, evaluation.home_of(folder, home)).data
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
