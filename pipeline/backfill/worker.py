"""What a Beam worker does with one job of a backfill."""

import threading
from functools import lru_cache
from pathlib import Path

from captions.errors import InputError, ShowtellError
from captions.photos.normalise import PhotoError
from components.beam.storage import files_for
from pipeline.backfill.output import Output
from pipeline.inference import captioning
from trainer.export.captioner import Captioner

_loading = threading.Lock()


def caption_part(name: str) -> None:
    job = Path(name)
    output = Output(job.parents[2])
    if not output.about:
        raise ShowtellError(
            f"A Beam worker cannot see {output.folder}. Mount it there, at that path."
        )
    if not (paths := output.photos_in(job)):
        return
    try:
        with _loading:
            model = _model(output.model, output.about["model_id"])
        rows = list(captioning.caption_photos(model, map(_read, paths)))
    except ShowtellError as error:  # such as a bucket's outage, which is no photo's fault
        output.note_problem(job, str(error))  # a runner would bury it in a traceback
        return
    version = {"version": output.about["version"]}
    named = (captioning.named(path) | row | version for path, row in zip(paths, rows, strict=True))
    output.finish(job, named)


def forget_model() -> None:
    _model.cache_clear()


@lru_cache(maxsize=1)  # for the process: some runners make a new DoFn for every element
def _model(folder: Path, model_id: str) -> Captioner:
    return captioning.load(folder)


def _read(path: str) -> captioning.Photo:
    try:
        files = files_for(path)
    except InputError:
        return PhotoError("it is not a local path, s3:// or gs://")
    return captioning.read(path, files)
