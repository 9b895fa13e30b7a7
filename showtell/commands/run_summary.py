"""Write the closing summary of `showtell run`. The HTML report has the full results."""

from collections.abc import Iterator
from typing import Any

from captions.evidence import promise
from captions.progress import counted
from captions.readers import teacher
from components.artifacts import layout
from pipeline.config import command
from pipeline.home.folder import Home
from pipeline.home.metadata import Metadata
from showtell.commands import terminal
from trainer.confidence import reasons

SAMPLE_CAPTIONS = 4
_NEARLY_ALL = 0.95  # a model always sends its few least familiar photos to review

_HEADLINES = {
    "pushed": "Pushed to {pushed}.",
    "rejected": "Not pushed, because the gate rejected the model.",
    "waiting": "Not pushed. {reasons[0]}",
    "unchanged": "Not pushed. {reasons[0]}",
    "not pushed": "Passed the gate, and not pushed because of --no-push. The model is in {model}.",
}


def summary(result: dict[str, Any], home: Home) -> Iterator[str]:
    yield "\n" + _HEADLINES[result["outcome"]].format(**result)
    if result["outcome"] == "rejected":
        first, *others = (each["sentence"] for each in result["checks"] if not each["passed"])
        yield f"{first} Other checks that failed: {len(others)}." if others else first
        yield from (f"Next: {tip}" for tip in result["advice"][:1])
    else:
        yield from _published(result)
        is_enough = result["promise"] and result["promise"]["published_share"] >= _NEARLY_ALL
        if not (is_enough or result["outcome"] == "waiting"):  # its headline says what to do
            yield f"Next: {_next_step(result, home)}"
    if result["outcome"] in ("rejected", "waiting"):  # so that it can be tried with `--model`
        yield f"The model is in {result['model']}."
    if result["data"]["taught"]["images"]:
        yield teacher.describe(result["data"]["taught"])
    count = len(result["warnings"])
    warnings = f", with {counted(count, 'warning')}" if count else ""
    yield f"Report{warnings}: {result['report']}"


def _published(result: dict[str, Any]) -> Iterator[str]:
    made, measured = result["promise"], result["confidence"]
    asked, rows = measured["precision"], measured["splits"]["eval"]["by_precision"]
    verb = "publishes" if result["outcome"] in ("pushed", "unchanged") else "would publish"
    if made:
        yield (
            f"This model {verb} about {made['published_share']:.0%} of its captions without "
            f"review. With {1 - promise.RISK:.0%} certainty, at least {asked * 100:g}% of those "
            "are right."
        )
    else:
        yield f"This model {verb} nothing at a precision of {asked:g}: all captions go to review."
    # While a model needs spot checks, its thresholds publish nothing at any precision.
    is_on_trial = measured["reason"] == reasons.REASONS[reasons.NEEDS_SPOT_CHECKS]
    if any(row["published"] for row in rows) and not is_on_trial:
        header = ["confidence.precision", *(f"{row['precision']:g}" for row in rows)]
        shares = ["published", *(f"{row['published']:.0%}" for row in rows)]
        yield from ["", "Share of captions published at each precision that you could set:"]
        yield from [*terminal.table(header, [shares]), ""]


def _next_step(result: dict[str, Any], home: Home) -> str:
    audit, measured = result["audit"], result["confidence"]
    cause = reasons.REASONS.index(measured["reason"])
    if cause in (reasons.NEEDS_SPOT_CHECKS, reasons.WITHDRAWN):
        return reasons.explain(measured["reason"], home.path)
    if cause == reasons.TOO_FEW_PHOTOS:
        return (
            "Add captioned photos, and run again. To publish any, the eval split needs at least "
            f"{promise.eval_needed(measured['precision']):,} different photos or products."
        )
    if audit["captions"]:
        step = f"judge at least {audit['captions']:,} of its captions with `{audit['command']}`"
    else:
        line = command.line("review", "PHOTOS", "--home", home.path)
        step = f"correct its captions of new photos with `{line}`"
    return f"To publish more, {step}, and run again."


def details(result: dict[str, Any], home: Home) -> Iterator[str]:
    """Yield the lines that `--verbose` adds: sample captions, scores, checks and advice."""
    evaluation = Metadata(home).steps(result["run_id"])["Evaluator"].outputs["evaluation"]
    samples = layout.read(evaluation / layout.PHOTOS)[:SAMPLE_CAPTIONS]
    yield from ["", *(f"{row['id']}: {row['caption']}" for row in samples), ""]
    by_split = {**result["scores"], "eval, served before": result["served_scores"]}
    yield from terminal.score_tables({split: each for split, each in by_split.items() if each})
    for title, sentences in (("Checks", result["reasons"]), ("Advice", result["advice"])):
        if sentences:
            yield from ["", f"{title}:", *(f"  - {sentence}" for sentence in sentences)]
    yield f"\nThe model is in {result['model']}."
