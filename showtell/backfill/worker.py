"""This is the code that a Beam worker runs for each job of a backfill."""

from pathlib import Path

from captions.errors import ShowtellError
from components.beam import held
from showtell.backfill.output import Output, judged
from showtell.inference.captioning import Loop
from showtell.inference.items import Item


def caption_part(name: str) -> None:
    """Caption the photos listed in the job file `name`, and write them to one output file."""
    job = Path(name)
    output = Output(job.parents[2])
    if not output.about:
        raise ShowtellError(
            f"A Beam worker cannot see {output.folder}. Mount it there, at that path."
        )
    if not (lines := output.photos_in(job)):
        return
    if "card" in output.about and output.noted_problems():
        return  # an endpoint that has failed one part would fail every other
    people, rows = output.people(), []
    items = (
        Item.of(line["file"], line.get("context", {}), line.get("error", "")) for line in lines
    )
    try:
        output.require_room()
        model = held.model(output.about["model_id"], output.open_model)
        drafts = Loop(model, people).share_cores().drafts(items)
        for line, draft in zip(lines, drafts, strict=True):
            known_as = draft.subject.file_hash
            for cells in line.pop("cells", [draft.item.labels]):
                people.record(known_as, draft.row, cells)
            if draft.sha256:  # so that a later verdict finds the line
                line["sha256"] = draft.sha256
            if known_as != draft.sha256:  # the photo's metadata has changed
                line["known_as"] = known_as
            row = line | draft.row | {"version": output.about["version"]}
            rows.append(judged(row, people, model.card))
        output.finish(job, rows)
    # A bucket's outage or a full disk is not a photo's fault, so the job stays unfinished.
    except (ShowtellError, OSError) as error:
        output.note_problem(job, str(error))  # a runner would bury it in a traceback
