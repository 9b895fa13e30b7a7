"""`showtell backfill` uses Beam to caption the photos that its output folder does not have yet."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import Any

from captions import periodic, progress
from captions.errors import ShowtellError
from captions.storage import atomic
from captions.text.context import Context
from components.beam import held
from pipeline.config.settings import Config
from pipeline.home.folder import Home
from showtell.backfill import listing, worker
from showtell.backfill.output import Output
from showtell.inference import captioning, items
from showtell.inference.people import home_of

_SECONDS_BETWEEN_COUNTS = 2


def run(
    source: str,
    folder: Path,
    model: str | None,
    home: str,
    config: Config,
    retry_failed: bool = False,
    quiet: Callable[[], AbstractContextManager] = nullcontext,
    context: Context | None = None,
) -> dict[str, Any]:
    """Caption the photos of `source` into `folder`, and return the counts of photos."""
    output, beam_options, context = Output(folder), config.beam, context or {}
    name = model or output.about.get("name")
    chosen = (
        captioning.find_model(name, home, config, context) if name or not output.about else None
    )
    columns, usual = (chosen or output.open_model()).card.context, items.photo_column_of(home)
    photos = listing.listed(source, columns, context, config.data, usual)
    with photos as (missing, stamp_of), quiet():
        if beam_options:  # Beam takes seconds to import, and there may be nothing for it to do
            from pipeline.runners.beam_options import check

            check(beam_options)
        place = home_of(chosen.name, home) if chosen else Home(home)
        with output.locked(chosen, place.path, use_verdicts=not model), ExitStack() as stack:
            stack.callback(held.release)
            with progress.working("Finding the photos that still need a caption"):
                output.forget_outdated(stamp_of, failures=retry_failed)
                before = output.count()["photos"]
                new = missing(output.assigned())
                output.assign(line | {"stamp": stamp_of(line["file"])} for line in new)
            if jobs := output.unfinished():
                import apache_beam as beam

                from pipeline.runners.beam_options import make_pipeline

                if (pinned := output.open_model()).card.endpoint:
                    # Loading checks the endpoint's settings, and creates the home that caches it.
                    (chosen or pinned).loaded()
                    pinned.announce(sum(len(output.photos_in(Path(job))) for job in jobs))
                output.forget_problems()
                label = f"Captioning, in parts of up to {output.PHOTOS_PER_PART} photos"

                def count() -> None:
                    progress.advance(label, len(jobs) - len(output.unfinished()), len(jobs))

                # Use only Create and Map, which every runner gets right.
                with (
                    periodic.every(_SECONDS_BETWEEN_COUNTS, count),
                    make_pipeline(beam_options) as pipeline,
                ):
                    _ = pipeline | beam.Create(jobs) | beam.Map(worker.caption_part)
                count()
                atomic.tidy(output.folder)  # a killed worker leaves its half-written part
            output.follow_verdicts()
            if left := output.unfinished():
                raise ShowtellError(
                    f"{len(left):,} parts are unfinished. {output.problem()} "
                    "Run the same command again to finish them."
                )
            counts = output.count()
    about = {name: output.about[name] for name in ("model_id", "version")}
    return {"output": str(output.folder), **about, **counts, "new": counts["photos"] - before}
