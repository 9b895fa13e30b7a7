"""Read a home's list of runs and its health, for `showtell history` and `showtell status`."""

import re
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from typing import Any

from captions.errors import InputError
from captions.evidence import spot_checks
from pipeline.config import command
from pipeline.config.loading import flatten
from pipeline.home import migration
from pipeline.home.folder import Home
from pipeline.home.lock import is_running
from pipeline.home.metadata import Metadata, Run
from pipeline.home.promises import Promises
from pipeline.results import audits
from trainer.confidence.reasons import explain

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def changed_settings(before: Run, after: Run) -> dict[str, list[Any]]:
    old, new = flatten(migration.settings(before.config)), flatten(migration.settings(after.config))
    # Runs of an earlier release may differ in a setting that has since been removed.
    then, now = flatten(before.config), flatten(after.config)
    for key in now.keys() - new.keys():
        if key in then or ".phases." in key:
            old[key], new[key] = then.get(key), now[key]
    return {key: [old.get(key), new.get(key)] for key in old | new if old.get(key) != new.get(key)}


def _result(home: Home, run: Run) -> dict[str, Any]:
    if run.result:
        return run.result
    going = is_running(home, run.id)
    return {
        "outcome": "running" if going else "unfinished",
        "blessed": False,
        "reasons": ["This run is still going." if going else "This run was killed."],
        "pushed": None,
        "scores": {"eval": None, "test": None},
    }


def entries(home: Home) -> list[dict[str, Any]]:
    runs = Metadata(home).runs()
    return [
        {
            "run_id": run.id,
            "started": run.started.isoformat(timespec="seconds"),
            "data_path": run.config["data"]["path"],
            "changed_settings": changed_settings(previous, run),
            **_result(home, run),
        }
        for previous, run in zip(runs[:1] + runs, runs, strict=False)
    ]


def parse_age(option: str, text: str | None) -> timedelta | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d{1,6}(?:\.\d+)?)([smhdw])", text.strip())
    if not match:
        raise InputError(f"{option}: {text!r} is not an age such as 90m, 36h, 7d or 2w.")
    return timedelta(**{_UNITS[match[2]]: float(match[1])})


def status(home: Home, max_age: timedelta | None, max_run_age: timedelta | None) -> dict[str, Any]:
    runs, versions = Metadata(home).runs(), home.serving.versions()
    finished = [run.ended for run in runs if run.finished and run.ended]
    # A rollback does not count as a push, because it brings no newer model.
    pushes = [run.ended for run in runs if run.ended and run.result and run.result["pushed"]]
    pushes += [datetime.fromisoformat(v.release["time"]) for v in versions if "cache" in v.release]
    last = {"finished run": max(finished, default=None), "push": max(pushes, default=None)}
    problems = [] if versions else ["No model is being served."]
    if versions and (found := versions[-1].damage()):
        problems.append(
            f"The served model is damaged: {found}. The next run restores it, if the home has an "
            "intact copy."
        )
    for what, time in last.items():
        limit = max_run_age if what == "finished run" and max_run_age is not None else max_age
        if limit is not None and time is None:
            problems.append(f"There has been no {what}.")
        elif limit is not None and time and datetime.now(timezone.utc) - time > limit:
            problems.append(f"The last {what}, at {time:%Y-%m-%d %H:%M} UTC, is too old.")
    newest = next((run.result for run in reversed(runs) if run.finished), None)
    waits = None
    if newest and newest["outcome"] == audits.WAITING:
        with suppress(InputError):  # the run was pruned
            waits = audits.Audited.find(home, newest["model_id"]).needed(home)
    served, promises = home.served_card(), Promises(home.path)
    made, checks = served and served.promise, None
    is_withdrawn = served and promises.withdrawal(served)
    if served and served.calibration and (served.tested_precision or is_withdrawn):
        right, precision = promises.spot_checks(served), served.calibration.precision
        needed = spot_checks.checks_needed(precision)
        checks = {"checked": len(right), "wrong": right.count(False), "needed": needed}
        if is_withdrawn:
            made = None
            problems.append(
                f"The promise of {precision:g} is withdrawn, because too many spot checks were "
                "wrong. Every caption now goes to review. Correct more captions with "
                f"`{command.line('review', 'PHOTOS', '--home', home.path)}`, and train a new model."
            )
        elif not made:
            why = explain(served.calibration.reason, home.path)
            problems.append(f"Nothing is published. {why}")
    problems += promises.export_warnings()
    return {
        "ok": not problems,
        "promise": made,
        "spot_checks": checks,
        "waiting": waits and waits | {"sentence": audits.waiting(waits)},
        "problems": problems,
        "served": str(versions[-1].path) if versions else None,
        "versions": [version.number for version in versions],
        "last_outcome": _result(home, runs[-1])["outcome"] if runs else None,
        **{
            f"last_{what.replace(' ', '_')}": time and time.isoformat(timespec="seconds")
            for what, time in last.items()
        },
    }
