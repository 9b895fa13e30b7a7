"""What a Beam worker does with one job of a backfill."""

from functools import partial
from pathlib import Path

from captions.errors import InputError, ShowtellError
from captions.photos.normalise import PhotoError
from components.beam import held
from components.beam.storage import files_for
from showtell.backfill.output import Output
from showtell.inference import captioning
from trainer.export.captioner import Captioner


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
        model = held.model(output.about["model_id"], partial(captioning.load, output.model))
        rows = list(captioning.caption_photos(model, (_read(model, path) for path in paths)))
    except ShowtellError as error:  # such as a bucket's outage, which is no photo's fault
        output.note_problem(job, str(error))  # a runner would bury it in a traceback
        return
    version = {"version": output.about["version"]}
    named = (captioning.named(path) | row | version for path, row in zip(paths, rows, strict=True))
    output.finish(job, named)


def _read(model: Captioner, path: str) -> captioning.Photo:
    try:
        files = files_for(path)
    except InputError:
        return PhotoError("it is not a local path, s3:// or gs://")
    return captioning.read(model, path, files)
