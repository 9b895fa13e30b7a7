"""Build a report's summary: the model's quality checks, and what changed since earlier runs."""

from collections import Counter
from typing import Any

from components.artifacts.serving import Version
from components.gate.checks import check_of, floor
from components.gate.evidence import TITLES
from pipeline.config.loading import flatten
from pipeline.home import migration
from pipeline.home.folder import Home
from pipeline.home.metadata import Run
from showtell.history import changed_settings
from showtell.report.analysis import cut

MAX_CHANGES = 20


def summary(home: Home, run: Run, runs: list[Run], intervals: dict[str, Any]) -> dict[str, Any]:
    """Summarise a run's gate checks and changes. `intervals` has its scores' 95% intervals."""
    assert run.result
    metric = run.result.get("metric") or migration.settings(run.config)["gate"]["metric"]
    checks = sorted(run.result["checks"], key=lambda check: check["passed"])
    return {
        "metric": metric,
        "checks": [
            check | {"heading": check_of(check).heading(check["passed"], check["figures"])}
            for check in checks
        ],
        "noise": [line for check in checks if (line := noise(check, metric, intervals))],
        "changes": _changes(home, run, runs),
    }


def noise(check: dict[str, Any], metric: str, intervals: dict[str, Any]) -> str | None:
    """Say whether a gate check's gap to another model, or to a minimum score, is significant."""
    figures = check["figures"]
    metric = figures.get("metric", metric)
    if "interval" in figures:
        other = f"version {figures['version']}" if "version" in figures else "the untuned model"
        (low, high), gain = figures["interval"], figures["score"] - figures["baseline"]
        gap = f"The gap of {gain:+.2f} {TITLES[metric]} to {other}"
        if low <= 0 <= high:
            return f"{gap} is within noise, so this score cannot tell which model is better."
        return (
            f"{gap} is statistically significant: this model is {'better' if low > 0 else 'worse'}."
        )
    if check_of(check) is floor and not check["passed"] and metric in intervals:
        is_near = figures["floor"] <= intervals[metric]["candidate"][1]
        return (
            f"The gap of {figures['score'] - figures['floor']:+.2f} {TITLES[metric]} to the "
            f"minimum score is {'within noise' if is_near else 'statistically significant'}."
        )
    return None


def _changes(home: Home, run: Run, runs: list[Run]) -> dict[str, Any] | None:
    assert run.result
    position = [each.id for each in runs].index(run.id)
    earlier = {each.id: each for each in runs[:position] if each.finished}
    if not earlier:
        return None
    version = (run.result.get("served_scores") or {}).get("version")
    pushed_by = {
        each.result["pushed"].rpartition("/")[2]: each.id
        for each in earlier.values()
        if each.result and each.result["pushed"]
    }
    # A version made by a rollback was not pushed by a run, but it records its model's run.
    release = Version(home.serving.folder / str(version)).release
    maker = earlier.get(pushed_by.get(str(version)) or release.get("run_id", ""))
    before = maker or list(earlier.values())[-1]
    assert before.result
    old, new = before.result["data"], run.result["data"]
    # An unset setting's value depends on the model and the data, so show it as unset.
    given = flatten(before.config), flatten(run.config)
    settings = [
        (key, [config.get(key, value) for config, value in zip(given, values, strict=True)])
        for key, values in changed_settings(before, run).items()
    ]
    return {
        "run_id": before.id,
        "version": version if maker else None,
        "settings": cut(settings, MAX_CHANGES),
        "files": any(
            old[key] != new[key] for key in [*old.keys() & {"content"}] or ["fingerprint"]
        ),
        "counts": [
            (name, was, now)
            for (name, was), now in zip(_counts(old).items(), _counts(new).values(), strict=True)
            if was != now
        ],
    }


def _counts(data: dict[str, Any]) -> dict[str, int]:
    reviews: Counter[str] = Counter(data.get("reviews"))
    return {
        "Training photos": data["splits"]["train"]["images"],
        "Training captions": data["splits"]["train"]["captions"],
        "Photos with a teacher's captions": data.get("taught", {}).get("images", 0),
        "Eval photos": data["splits"]["eval"]["images"],
        "Corrected in review": reviews["corrected"] + reviews["corrected_references"],
        "Accepted in review": reviews["accepted"],
    }
