"""The `showtell review` command. showtell/api.py also calls its export and import."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from captions import progress
from captions.errors import InputError, ShowtellError
from captions.progress import counted
from captions.storage import atomic
from pipeline.home.folder import Home
from showtell.commands import options, showtell, terminal

if TYPE_CHECKING:
    from showtell.review.judging import Judging
    from showtell.review.worklist import Worklist
    from showtell.server.web import Listener
    from trainer.stored.card import ModelCard

PROBLEMS_SHOWN = 20
_IMPORTED = (
    "Imported {right:,} right, {wrong:,} wrong and {corrected:,} corrected captions. Rows that "
    "were imported before: {unchanged:,}. Rows with no verdict: {left_alone:,}."
)


@showtell.command()
@click.argument("paths", metavar="[PHOTO|FOLDER|TABLE]...", nargs=-1, type=click.Path())
@click.option(
    "--audit",
    is_flag=True,
    help="Judge the model's eval captions, so that it can earn a promise (a certified precision).",
)
@click.option("--export", type=options.FILE, help="Write a .csv or .xlsx file, and open no page.")
@click.option(
    "--import", "sheet", type=options.FILE, help="Read the verdicts in a filled-in spreadsheet."
)
@options.model
@options.home
@click.option(
    "--pretrained",
    is_flag=True,
    help="Draft captions with the untuned pretrained model. This is the default if none is served.",
)
@options.settings
@options.port(8502)
def review(
    paths: Sequence[str],
    audit: bool,
    export: Path | None,
    sheet: Path | None,
    model: str | None,
    home: str,
    pretrained: bool,
    settings: options.Settings,
    port: int,
) -> int:
    """Accept or correct the model's captions, on a local web page or in a spreadsheet.

    Each decision that you make on a caption is a verdict. Verdicts are saved in the home, and the
    next `showtell run` trains on them. The page is served at 127.0.0.1.
    """
    from showtell.review.audit import AuditList
    from showtell.server.web import Listener

    if bool(paths) + audit + bool(sheet) != 1:
        raise InputError("Give one of these: the photos to review, --audit, or --import FILE.")
    if sheet and export:
        raise InputError("Give --import or --export, not both.")
    if pretrained and (model or not paths):
        raise InputError("--pretrained cannot be combined with --model, --audit or --import.")
    if audit and settings.words():
        raise InputError("--audit uses the settings of the model's run. Remove --config and --set.")
    if sheet:
        encoding = settings.load(str(sheet)).data.encoding
        taken = import_sheet(sheet, Home.existing(home), model, encoding)
        terminal.answer(taken, _IMPORTED.format(**taken))
        return 1 if taken["problems"] else 0
    place = Home(home)
    if export:
        options.mark_resumable(not audit)
        with terminal.redirect_output():
            result = export_sheet(export, paths, model, place, settings, pretrained)
        terminal.answer(
            result,
            f"Wrote {counted(result['rows'], 'row')} to {export}. In each row, correct the "
            f"caption, or type right or wrong in the verdict column. Then run: {result['command']}",
        )
        return 0
    audited = AuditList(place, _named_card(model, place)) if audit else None
    listener = Listener(port)  # first, so that a busy port is refused before a home is created
    work = audited or _worklist(paths, model, place, pretrained, settings)
    _serve(work, listener)
    work.say_outcome(with_next_run=True)
    return 0


def _named_card(model: str | None, home: Home) -> "ModelCard | None":
    from showtell.inference import captioning

    return captioning.find_model(model, home.path).card if model else None


def _worklist(
    paths: Sequence[str],
    model: str | None,
    home: Home,
    pretrained: bool,
    settings: options.Settings,
) -> "Worklist":
    from showtell.inference import captioning, items
    from showtell.review.worklist import Worklist
    from trainer.captioners.kinds import open_captioner

    for path in () if home.exists else paths:
        if home.path.resolve().is_relative_to(Path(path).resolve()):
            raise InputError(
                f"A new home would be made inside {path}, among the photos. Give --home another "
                "folder."
            )
    drafter = None
    if model or (home.serving.current() and not pretrained):
        config = settings.load(paths[0])
        if unread := [each.split(".")[0] for each in settings.beyond(model, "data.")]:
            progress.warn(
                f"{min(unread)}.* is ignored, because a trained model has its own settings."
            )
        drafter = captioning.find_model(model, home.path, config)
    else:
        config = settings.load_untuned(paths[0])
    found = items.read_items(
        paths,
        drafter.card.context if drafter else (),
        settings=config.data,
        usual_column=items.photo_column_of(home.path),
        how="a table that has the column {}",
    )
    if not drafter:  # opened after the photos are checked, since it may download weights
        progress.say("The untuned pretrained model will write the draft captions.")
        drafter = open_captioner(f"untuned:{config.model.name}", config.model, config.search)
    return Worklist(found, drafter, home, settings.words())


def import_sheet(
    sheet: Path, home: Home, model: str | None, encoding: str | None
) -> dict[str, Any]:
    """Record the verdicts in a spreadsheet, and return the counts and any refused rows."""
    from showtell.review import importing
    from showtell.review.audit import AuditList
    from showtell.review.judging import open_verdicts
    from showtell.review.next_run import NextRunAdvisor

    named = _named_card(model, home)
    card, verdicts = named or home.served_card(), open_verdicts(home)
    with atomic.syncing_once():
        taken = importing.take(sheet, verdicts, encoding, card.tested_precision if card else None)
    outlook = NextRunAdvisor(
        home, verdicts, card, not home.has_captioned_data() and home.holds_out()
    )
    taken["promise_withdrawn"] = bool(outlook.withdrawal())
    if replaced := taken["replaced"]:
        progress.say(f"Verdicts replaced from an earlier import of this sheet: {replaced:,}.")
    if columns := ", ".join(name or "a column with no name" for name in taken["unread_columns"]):
        progress.warn(f"Edits in {columns} were ignored. Only caption and verdict are imported.")
    refused = taken["conflicts"] + taken["problems"]
    for sentence in refused[:PROBLEMS_SHOWN]:
        progress.warn(f"Not imported: {sentence}")
    if len(refused) > PROBLEMS_SHOWN:
        progress.warn(f"{len(refused):,} rows were not imported. --json lists them all.")
    if taken["audit"]:
        with suppress(InputError):  # the audited run was pruned
            AuditList(home, named).say_outcome(with_next_run=True)
    else:
        if unjudged := taken["unjudged_spot_checks"]:
            progress.say(
                "The sheet's spot checks (a random sample of published captions) test the promise "
                f"only when all are judged. Judge {unjudged:,} more, and import the sheet again."
            )
        outlook.say(with_next_run=True)
    return taken


def export_sheet(
    file: Path,
    paths: Sequence[str],
    model: str | None,
    home: Home,
    settings: options.Settings,
    pretrained: bool = False,
) -> dict[str, Any]:
    """Write a review spreadsheet for the photos in `paths`, or for the eval photos if none."""
    from showtell.review import sheets
    from showtell.review.audit import AuditList
    from showtell.review.next_run import line

    sheets.require_free(file, home.reviews)
    if paths:
        work: Judging = _worklist(paths, model, home, pretrained, settings)
    else:
        work = AuditList(home, _named_card(model, home))
    if captioner := work.captioner:
        captioner.run()
        if not captioner.photos:
            raise InputError(f"None of the photos can be read. {captioner.unreadable[0]}")
    named = ("--model", model) if model else ()
    rows, back = sheets.export(file, work), line(home, "review", "--import", str(file), *named)
    work.say_outcome(with_next_run=False)
    return {"file": str(file), "rows": rows, "command": back}


def _serve(work: "Judging", listener: "Listener") -> None:
    from showtell.review.app import app_for

    photos, file = work.count(), str(work.verdicts.file)
    with suppress(KeyboardInterrupt):  # Ctrl-C is the normal way to finish
        terminal.answer(
            {"url": listener.url, "photos": photos, "verdicts": file},
            f"Review {counted(photos, 'photo')} at {listener.url} and press Ctrl-C to finish.",
            f"Your verdicts are saved in {file}",
        )
        with terminal.redirect_output(), listener.serving(app_for(work)) as server:
            try:
                if work.captioner:
                    work.captioner.run()
            except Exception as error:
                cause = str(error) if isinstance(error, ShowtellError) else repr(error)
                raise ShowtellError(f"Captioning stopped. {cause}") from error
            while server.is_alive():
                time.sleep(1)
