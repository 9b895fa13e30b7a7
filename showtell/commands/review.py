"""`showtell review`."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import click

from captions import progress
from captions.errors import InputError
from pipeline.home.folder import Home
from showtell.commands import options, terminal


@click.command()
@click.argument("paths", metavar="PHOTO|FOLDER...", nargs=-1, required=True, type=click.Path())
@options.model
@options.home
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8502,
    show_default=True,
    help="0 picks a free one.",
)
@options.as_json
def review(paths: Sequence[str], model: str | None, home: str, port: int, as_json: bool) -> None:
    """Accept or correct captions on a page at 127.0.0.1, for the next run to train on."""
    from showtell.inference import captioning
    from showtell.review import Review

    photos, folder = captioning.find_photos(paths), captioning.find_model(model, home)
    place = Home(home)
    for path in () if place.exists else paths:
        if place.path.resolve().is_relative_to(Path(path).resolve()):
            raise InputError(f"A new home would be made inside {path}. Give --home another folder.")
    page = Review(photos, folder, place, port)
    with suppress(KeyboardInterrupt):  # the usual way to stop, and no failure
        if as_json:
            terminal.show_json({"url": page.url, "photos": len(photos), "verdicts": str(page.file)})
        else:
            terminal.show(f"Review {len(photos):,} photos at {page.url} until Ctrl-C.")
            terminal.show(f"Verdicts go to {page.file}")
        with terminal.noise_to():
            page.run()
    if standing := page.standing():
        corrected = sum(verdict.corrected for verdict in standing)
        progress.say(
            f"This home has {corrected:,} corrected and {len(standing) - corrected:,} accepted "
            f"captions. Your next `showtell run` with --home {shlex.quote(home)} trains on them."
        )


COMMANDS = [review]
