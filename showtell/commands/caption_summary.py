"""Print the closing summary of `showtell caption` to standard error, apart from the captions."""

import os
import shlex
from collections import Counter

from captions import progress
from pipeline.home.folder import DEFAULT, Home
from showtell.commands.caption_formats import Arguments
from showtell.commands.caption_job import CaptionResult
from trainer.confidence.reasons import NEEDS_AUDIT, REASONS

FAILURES_SHOWN = 10
_PATHS_SHOWN = 5
_WRITERS_NOTES = {
    "unchanged": "Already up to date: {}.",
    "theirs": "Left alone, because a person wrote or deleted the caption: {}. "
    "--overwrite would replace those captions.",
    "filled before": "Left alone, because the cell is not empty: {}.",
    "held": "No caption written, pending review: {}. Add --all to write those captions too.",
    "withdrawn": "Old caption removed, because it is no longer marked `publish`: {}.",
    "outdated inside": "An outdated caption is still inside {}. Add --embed to update it.",
}


def tell(result: CaptionResult, given: Arguments) -> None:
    are_listed = given.as_json or result.lists_failures  # the output names the photos that failed
    photos = [row for row in result.rows if row["file"]]
    failed = [row for row in photos if "error" in row]
    for row in failed[:FAILURES_SHOWN] if are_listed else failed:
        progress.warn(f"{row['file']}: {row['error']}")
    if failed:
        progress.warn(f"{len(failed):,} of {len(photos):,} photos could not be captioned.")
    if len(failed) == len(photos) > 1 and not any(os.path.exists(row["file"]) for row in failed):
        progress.warn("If a table's photos are elsewhere, add --set data.photo_folder=FOLDER.")
    if count := len(result.rows) - len(photos):
        progress.say(f"Rows that name no photo, and need no review: {count:,}.")
    captioned = [row for row in photos if "error" not in row]
    reasons = Counter(row["reason"] for row in captioned if row["decision"] != "publish")
    if captioned:
        people = sum(row.get("source") == "person" for row in captioned)
        by_people = f" ({people:,} from reviewers)" if people else ""
        why = "; ".join(f"{reason}: {count:,}" for reason, count in reasons.most_common())
        progress.say(
            f"Captions to publish: {len(captioned) - reasons.total():,}{by_people}. "
            f"Captions to review: {reasons.total():,}{f' ({why})' if why else ''}."
        )
    for name, sentence in _WRITERS_NOTES.items():
        if count := result.counts.get(name, 0):
            progress.say(sentence.format(progress.counted(count, "photo")))
    if reasons:
        progress.say(_next_step(given, reasons))


def _next_step(given: Arguments, reasons: Counter[str]) -> str:
    home = () if given.home == DEFAULT else ("--home", given.home)
    model = ("--model", given.model) if given.model else ()
    if reasons.most_common(1)[0][0] == REASONS[NEEDS_AUDIT]:
        where = ""
        if not Home(given.home).exists:  # an audit needs the eval photos, which only a home has
            home, where = ("--home", "HOME"), ", in the HOME that made it,"
        line = shlex.join(["showtell", "review", "--audit", *home, *model])
        return f"Next, audit the model{where} so that it may publish: {line}"
    paths = list(given.paths)
    if len(paths) > _PATHS_SHOWN:  # such as all that `photos/*.jpg` matched
        paths = sorted({os.path.dirname(p) or "." if os.path.isfile(p) else p for p in paths})
    # `review` has no --context, and reads the same values from a table's columns.
    how = " in a TABLE that has the --context columns" if given.context else ""
    words = [*(["TABLE"] if how else paths), *home, *model]
    words += [*(["--pretrained"] if given.pretrained else []), *given.settings.words()]
    return f"Next, review them{how}: {shlex.join(['showtell', 'review', *words])}"
