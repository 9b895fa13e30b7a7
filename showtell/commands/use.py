"""Define the commands `caption`, `evaluate` and `report`."""

import sys
from typing import Any

import click

from captions.errors import InputError
from pipeline.home.folder import Home
from showtell.commands import options, showtell, terminal
from showtell.commands.caption_formats import FORMATS, SIDECARS, Arguments
from trainer import request


def _decoding_options(command: options.Command) -> options.Command:
    for name, option in reversed(request.OPTIONS.items()):
        is_list = option.kind is str
        said = (
            f"{option.help} By default, the value saved with the model."
            if option.default is None
            else option.help
        )
        said = f"{said} May be repeated." if is_list else said
        add = click.option(request.flag(name), name, type=option.kind, multiple=is_list, help=said)
        command = add(command)
    return command


@showtell.command()
@click.argument(
    "paths", metavar="PHOTO|FOLDER|TABLE...", nargs=-1, required=True, type=click.Path()
)
@options.model
@options.home
@click.option("--pretrained", is_flag=True, help="Use the pretrained model without any training.")
@options.context
@options.settings
@_decoding_options
@click.option("--output", type=options.FILE, help="Write the captions to this file.")
@click.option(
    "--format",
    "asked",
    type=click.Choice([*FORMATS, *SIDECARS]),
    help="The output format; by default, the extension of --output decides. `sidecar` writes a "
    ".txt file beside each photo, and `xmp` an .xmp file.",
)
@click.option(
    "--into",
    metavar="COLUMN",
    help="Copy the table to --output, with this column's empty cells filled by `publish` captions.",
)
@click.option("--embed", is_flag=True, help="With --format xmp, write into the photos themselves.")
@click.option("--overwrite", is_flag=True, help="With sidecar or xmp, replace people's captions.")
@click.option(
    "--all",
    "everything",
    is_flag=True,
    help="With sidecar or xmp, also write captions marked `review`.",
)
@click.option(
    "--confidence/--no-confidence",
    default=None,
    help="Show each caption's confidence and decision in plain text. By default, only in a "
    "terminal.",
)
def caption(**arguments: Any) -> int:
    """Caption photos, folders of photos, or the rows of a table.

    Each caption comes with a decision: `publish` if the model is certified to be reliable at that
    confidence, and otherwise `review`. A table keeps its own columns and gets new ones.
    """
    from showtell.commands import caption_job, caption_summary

    decoding = {name: arguments.pop(name) for name in request.OPTIONS}
    given = Arguments(**arguments, as_json=terminal.wants_json())
    result = caption_job.CaptionJob(given, request.Options(**decoding)).run()
    terminal.answer(result.rows, *result.lines)
    caption_summary.tell(result, given)
    # If other rows were already captioned, rows without a photo do not count as failures.
    tried = [row for row in result.rows if row["file"] or not any(result.counts.values())]
    return 1 if tried and all("error" in row for row in tried) else 0


@showtell.command()
@options.model
@options.data_config_and_home
@click.option("--split", type=options.SPLIT, default="test", help="The split to score on.")
def evaluate(
    model: str | None, home: str, data: str | None, split: str, settings: options.Settings
) -> None:
    """Score a model on one split of a data set.

    The command prints BLEU, ROUGE-L and CIDEr. A remote model (openai:NAME) is also compared with
    the served model.
    """
    from showtell.inference import captioning, evaluation

    config = settings.load(data)
    if config.data.path is None:
        raise InputError("Name the photos and captions to score on with --data PATH.")
    found = captioning.find_model(model, home, config)
    options.mark_resumable(bool(found.card.endpoint))
    with terminal.redirect_output():
        scores = evaluation.evaluate(found, config, split, home)
    terminal.answer_with_scores(scores)


@showtell.command()
@click.argument("run_id", metavar="[RUN]", required=False)
@options.home
@click.option("--no-open", is_flag=True, help="Do not open a browser.")
def report(run_id: str | None, home: str, no_open: bool) -> None:
    """Open a run's HTML report.

    RUN is an id from `showtell history`. By default, it is the last run.
    """
    import webbrowser

    from showtell import report as reporting

    place = Home.existing(home)
    run_id = run_id or reporting.last_run(place)
    path = reporting.write(place, run_id)
    terminal.answer({"run_id": run_id, "report": str(path)}, path)
    if sys.stdout.isatty() and not (no_open or terminal.wants_json()):
        webbrowser.open(path.as_uri())
