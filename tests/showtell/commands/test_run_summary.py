"""The few lines with which `showtell run` ends."""

import pytest

from pipeline.home.folder import Home
from showtell.commands import run_summary

AUDIT = "showtell review --audit --home /home"


def summary(outcome="pushed", shares=(0.64, 0.45), reason="low confidence", to_judge=0, **more):
    """Of a run at a precision of 0.9, which would publish `shares` at 0.8 and at 0.9."""
    rows = [{"precision": p, "published": n} for p, n in zip((0.8, 0.9), shares, strict=True)]
    result = {
        "outcome": outcome,
        "pushed": "/home/serving/1",
        "model": "/home/model",
        "report": "/home/report.html",
        "warnings": [],
        "data": {"taught": {"images": 0, "captions": 0}},
        "promise": {"published_share": shares[1]} if reason == "low confidence" else None,
        "audit": {"captions": to_judge, "command": AUDIT},
        "confidence": {
            "precision": 0.9,
            "reason": reason,
            "splits": {"eval": {"by_precision": rows}},
        },
    }
    lines = run_summary.summary(result | more, Home("/home"))
    return [line for line in "\n".join(lines).splitlines() if line]


def test_a_pushed_model_has_its_shares_and_one_step():
    assert summary(to_judge=8, warnings=["Few photos."]) == [
        "Pushed to /home/serving/1.",
        "This model publishes about 45% of its captions without review. With 90% certainty, at "
        "least 90% of those are right.",
        "Share of captions published at each precision that you could set:",
        "| confidence.precision | 0.8 | 0.9 |",
        "| -------------------- | --- | --- |",
        "| published            | 64% | 45% |",
        f"Next: To publish more, judge at least 8 of its captions with `{AUDIT}`, and run again.",
        "Report, with 1 warning: /home/report.html",
    ]


@pytest.mark.parametrize(
    "reason, shares, to_judge, step, has_table",
    [
        ("needs an audit", (0, 0), 22, "judge at least 22", False),
        ("too few eval photos", (0.5, 0), 0, "at least 32 different photos", True),
        ("needs a better model", (0.5, 0), 0, "`showtell review PHOTOS --home /home`", True),
        ("needs spot checks", (0.9, 0.8), 5, "needs spot checks", False),
        ("promise withdrawn", (0.5, 0), 5, "train a new model", True),
    ],
)
def test_a_model_that_publishes_nothing_says_so(reason, shares, to_judge, step, has_table):
    _, published, *table, next_step, _ = summary(shares=shares, reason=reason, to_judge=to_judge)
    assert published.startswith("This model publishes nothing at a precision of 0.9")
    assert step in next_step and bool(table) == has_table


def test_a_model_that_publishes_nearly_everything_needs_no_step():
    assert "Next" not in str(summary(shares=(0.99, 0.98)))


def test_a_rejection_has_only_the_first_failed_check_and_the_first_advice():
    checks = [{"passed": True, "sentence": "It looks."}, {"passed": False, "sentence": "Too low."}]
    checks.append({"passed": False, "sentence": "Worse."})
    assert summary("rejected", checks=checks, advice=["Train for longer.", "Add data."]) == [
        "Not pushed, because the gate rejected the model.",
        "Too low. Other checks that failed: 1.",
        "Next: Train for longer.",
        "The model is in /home/model.",
        "Report: /home/report.html",
    ]


@pytest.mark.parametrize(
    "outcome, says, verb",
    [
        ("waiting", "Not pushed. The reason.", "would publish"),
        ("unchanged", "Not pushed. The reason.", "publishes"),
        ("not pushed", "The model is in /home/model.", "would publish"),
    ],
)
def test_only_a_served_model_is_said_to_publish(outcome, says, verb):
    headline, published, *_ = summary(outcome, reasons=["The reason.", "A check."])
    assert says in headline and published.startswith(f"This model {verb} about 45%")


def test_the_scores_and_the_passed_checks_are_only_in_the_details(first_run, pushed_home):
    brief = "\n".join(run_summary.summary(first_run, Home(pushed_home)))
    details = "\n".join(run_summary.details(first_run, Home(pushed_home)))
    assert f"about {first_run['promise']['published_share']:.0%} of its captions" in brief
    for text in ("CIDEr", "scene-", *first_run["reasons"]):
        assert text in details and text not in brief
