"""`showtell backfill`: a Beam job that captions whatever its output folder lacks."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import Any

from captions import periodic, progress
from captions.errors import ShowtellError
from components.beam import held
from pipeline.config.settings import BeamOptions
from showtell.backfill import listing, worker
from showtell.backfill.output import Output
from showtell.inference import captioning

_SECONDS_BETWEEN_COUNTS = 2


def run(
    source: str,
    folder: Path,
    model: str | None,
    home: str,
    beam_options: BeamOptions,
    retry_failed: bool = False,
    quiet: Callable[[], AbstractContextManager] = nullcontext,
) -> dict[str, Any]:
    output, photos = Output(folder), listing.photos_of(source)
    with quiet():
        import apache_beam as beam

        from pipeline.runners import beam_options as beam_pipelines

        beam_pipelines.check(beam_options)
        chosen = captioning.find_model(model, home) if model or not output.about else None
        with listing.indexed(photos, source) as index, output.locked(chosen), ExitStack() as stack:
            stack.callback(held.release)
            if retry_failed:
                output.forget_failures()
            before = output.count()["photos"]
            with progress.working("Finding what is missing"):
                index.remove(output.assigned())
                output.assign(index)
            if jobs := output.unfinished():
                label = f"Captioning, in parts of up to {output.PHOTOS_PER_PART} photos"

                def count() -> None:
                    progress.advance(label, len(jobs) - len(output.unfinished()), len(jobs))

                # Only Create and Map, which every runner gets right. Each job writes its own file.
                with (
                    periodic.every(_SECONDS_BETWEEN_COUNTS, count),
                    beam_pipelines.make_pipeline(beam_options) as pipeline,
                ):
                    _ = pipeline | beam.Create(jobs) | beam.Map(worker.caption_part)
                count()
            if left := output.unfinished():
                raise ShowtellError(
                    f"{len(left):,} parts are unfinished. {output.problem(left)} "
                    "The same command carries on from here."
                )
            counts = output.count()
    about = {name: output.about[name] for name in ("model_id", "version")}
    return {"output": str(output.folder), **about, **counts, "new": counts["photos"] - before}
