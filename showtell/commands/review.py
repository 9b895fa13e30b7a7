"""`showtell review`."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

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


@showtell.command()
@click.argument("paths", metavar="[PHOTO|FOLDER|TABLE]...", nargs=-1, type=click.Path())
@click.option("--audit", is_flag=True, help="Judge a model's held-out captions, to earn a promise.")
@click.option("--export", type=options.FILE, help="Write the queue as a table, and show no page.")
@click.option("--import", "sheet", type=options.FILE, help="Take the verdicts from such a table.")
@options.model
@options.home
@click.option(
    "--pretrained", is_flag=True, help="Draft with the untuned model, as a home with none does."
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
    """Accept or correct captions on a page at 127.0.0.1, for the next run to train on."""
    from showtell.review import sheets
    from showtell.review.audit import AuditList
    from showtell.server.web import Listener

    if bool(paths) + audit + bool(sheet) != 1:
        raise InputError("Give one of these: photos, folders or tables; --audit; --import FILE.")
    if sheet and export:
        raise InputError("Give --import or --export, not both.")
    if pretrained and (model or not paths):
        raise InputError("--pretrained drafts photos, and takes no --model, --audit or --import.")
    if audit and settings.words():
        raise InputError("An audit has its run's settings, so it takes no --config or --set.")
    if sheet:
        encoding = settings.load(str(sheet)).data.encoding
        return _import(sheet, Home.existing(home), model, encoding)
    place = Home(home)
    if export:
        sheets.require_free(export, place.reviews)
    audited = AuditList(place, _named_card(model, place)) if audit else None
    listener = None if export else Listener(port)  # before a review makes a home
    work = audited or _worklist(paths, model, place, pretrained, settings)
    if export:
        _export(work, export, place, model)
    elif listener:
        _serve(work, listener)
    work.say_outcome(with_next_run=not export)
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
            raise InputError(f"A new home would be made inside {path}. Give --home another folder.")
    drafter = None
    if model or (home.serving.current() and not pretrained):
        config = settings.load(paths[0])
        if unread := [each.split(".")[0] for each in settings.beyond(model, "data.")]:
            progress.warn(f"The model has its own settings, so {min(unread)}.* is not read.")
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
    if not drafter:  # last, since it may have weights to download
        progress.say("The pretrained model drafts, untuned.")
        drafter = open_captioner(f"untuned:{config.model.name}", config.model, config.search)
    return Worklist(found, drafter, home, settings.words())


def _import(sheet: Path, home: Home, model: str | None, encoding: str | None) -> int:
    from showtell.review import importing
    from showtell.review.audit import AuditList
    from showtell.review.judging import open_verdicts
    from showtell.review.next_run import Outlook

    named = _named_card(model, home)
    card, verdicts = named or home.served_card(), open_verdicts(home)
    with atomic.syncing_once():
        taken = importing.take(sheet, verdicts, encoding, card.tested_precision if card else None)
    outlook = Outlook(home, verdicts, card, not home.has_captioned_data() and home.holds_out())
    terminal.answer(
        taken | {"promise_withdrawn": bool(outlook.withdrawal())},
        "Imported {right:,} right, {wrong:,} wrong and {corrected:,} corrected. Already known: "
        "{unchanged:,}. With no verdict: {left_alone:,}.".format(**taken),
    )
    if replaced := taken["replaced"]:
        progress.say(f"{replaced:,} of them replace verdicts from an earlier import of this sheet.")
    if columns := ", ".join(name or "a column with no name" for name in taken["unread_columns"]):
        progress.warn(f"Only caption and verdict are imported, not what was written in {columns}.")
    refused = taken["conflicts"] + taken["problems"]
    for sentence in refused[:PROBLEMS_SHOWN]:
        progress.warn(f"Not imported: {sentence}")
    if len(refused) > PROBLEMS_SHOWN:
        progress.warn(f"{len(refused):,} rows were not imported. --json lists them all.")
    if taken["audit"]:
        with suppress(InputError):  # its run was pruned
            AuditList(home, named).say_outcome(with_next_run=True)
    else:
        if unjudged := taken["unjudged_spot_checks"]:
            progress.say(f"The sheet's spot checks will count once {unjudged:,} more are judged.")
        outlook.say(with_next_run=True)
    return 1 if taken["problems"] else 0


def _export(work: "Judging", file: Path, home: Home, model: str | None) -> None:
    from showtell.review import sheets
    from showtell.review.next_run import line

    if captioner := work.captioner:
        options.carries_on()
        with terminal.noise_to():
            captioner.run()
        if not captioner.photos:
            raise InputError(f"No photo can be read. {captioner.unreadable[0]}")
    named = ("--model", model) if model else ()
    rows, back = sheets.export(file, work), line(home, "review", "--import", str(file), *named)
    terminal.answer(
        {"file": str(file), "rows": rows, "command": back},
        f"Wrote {counted(rows, 'row')} to {file}. Correct a caption, or put right or wrong "
        f"under verdict. Then: {back}",
    )


def _serve(work: "Judging", listener: "Listener") -> None:
    from showtell.review.app import app_for

    photos, file = work.count(), str(work.verdicts.file)
    with suppress(KeyboardInterrupt):  # the usual way to stop, and no failure
        terminal.answer(
            {"url": listener.url, "photos": photos, "verdicts": file},
            f"Review {counted(photos, 'photo')} at {listener.url} until Ctrl-C.",
            f"Verdicts go to {file}",
        )
        with terminal.noise_to(), listener.serving(app_for(work)) as server:
            try:
                if work.captioner:
                    work.captioner.run()
            except Exception as error:
                cause = str(error) if isinstance(error, ShowtellError) else repr(error)
                raise ShowtellError(f"Captioning stopped. {cause}") from error
            while server.is_alive():
                time.sleep(1)
