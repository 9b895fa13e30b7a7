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
from trainer.request import Request


def caption_part(name: str) -> None:
    job = Path(name)
    output = Output(job.parents[2])
    if not output.about:
        raise ShowtellError(
            f"A Beam worker cannot see {output.folder}. Mount it there, at that path."
        )
    if not (paths := output.photos_in(job)):
        return
    version = {"version": output.about["version"]}
    try:
        output.require_room()
        model = held.model(output.about["model_id"], partial(captioning.load, output.model))
        rows = captioning.answer(model, (Request(_read(model, path)) for path in paths))
        named = zip(map(captioning.named, paths), rows, strict=True)
        output.finish(job, [name | row | version for name, row in named])
    # Such as a bucket's outage or a full disk, which is no photo's fault.
    except (ShowtellError, OSError) as error:
        output.note_problem(job, str(error))  # a runner would bury it in a traceback


def _read(model: Captioner, path: str) -> captioning.Photo:
    try:
        files = files_for(path)
    except InputError:
        return PhotoError("it is not a local path, s3:// or gs://")
    return captioning.read(model, path, files)
