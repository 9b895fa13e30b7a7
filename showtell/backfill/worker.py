"""What a Beam worker does with one job of a backfill."""

from functools import partial
from pathlib import Path

from captions.errors import InputError, ShowtellError
from captions.photos.identity import content_hash
from captions.photos.normalise import PhotoError, read_file
from components.beam import held
from components.beam.storage import files_for
from showtell.backfill.output import Output, judged, known_as
from showtell.inference import captioning
from showtell.inference.people import People
from trainer.captioners.captioner import Captioner
from trainer.request import Request, Row


def caption_part(name: str) -> None:
    job = Path(name)
    output = Output(job.parents[2])
    if not output.about:
        raise ShowtellError(
            f"A Beam worker cannot see {output.folder}. Mount it there, at that path."
        )
    if not (lines := output.photos_in(job)):
        return
    version, people = {"version": output.about["version"]}, output.people()
    try:
        output.require_room()
        model = held.model(output.about["model_id"], partial(captioning.load, output.model))
        requests = (
            Request(_read(model, line, people), context=line.get("context", {})) for line in lines
        )
        answers = zip(lines, list(captioning.answer(model, requests)), strict=True)
        rows = [line | row | version for line, row in answers]
        for row in rows:
            people.record(known_as(row), row)
        output.finish(job, [judged(row, people, model.card) for row in rows])
    # Such as a bucket's outage or a full disk, which is no photo's fault.
    except (ShowtellError, OSError) as error:
        output.note_problem(job, str(error))  # a runner would bury it in a traceback


def _read(model: Captioner, line: Row, people: People) -> captioning.Photo:
    """Adds the file's hash to `line`, so that a later verdict finds it."""
    if "error" in line:
        return PhotoError(line["error"])
    try:
        files = files_for(line["file"])
    except InputError:
        return PhotoError("it is not a local path, s3:// or gs://")
    try:
        photo = read_file(line["file"], files)
    except PhotoError as error:
        return error
    line["sha256"] = content_hash(photo)
    if (first_hash := people.identify(photo)) != line["sha256"]:  # its metadata has changed
        line["known_as"] = first_hash
    return captioning.read(model, photo)
