"""This module builds the result of `showtell tune`, and writes its best trial's config."""

from pathlib import Path
from typing import Any

import yaml

from captions import progress
from captions.storage import atomic
from components.artifacts import layout
from pipeline.config import command
from pipeline.config.loading import flatten
from pipeline.config.settings import HIDDEN, Config
from pipeline.home.folder import Home
from pipeline.home.metadata import TUNED, StepRun
from pipeline.results import result


def conclude(
    given: Config, chosen: Config, home: Home, run_id: str, steps: dict[str, StepRun]
) -> result.Result:
    """Write the best trial's config and return the result of `showtell tune`.

    `given` is the user's config, and `chosen` is that config with its model resolved.
    """
    found = layout.read(steps["Tuner"].outputs["tuner_results"] / layout.TRIALS)
    first, best = found["trials"][0], found["trials"][found["best"] - 1]
    metric, path = chosen.train.validation_metric, home.tuned / f"{run_id}.yaml"
    _write_config(given, {"model.name": chosen.model.name, **best["settings"]}, path, run_id)
    score = f"{metric} {best['scores'][-1]['score']:.2f} on eval"
    if best is first:
        reason = f"No trial beat the current settings, which give {score}."
    else:
        reason = f"Trial {best['trial']} is the best, with {score}."
        if first["scores"]:
            reason += f" The current settings give {first['scores'][-1]['score']:.2f}."
    line = command.line("run", "--config", path, "--home", home.path)
    return result.without_a_model(run_id, TUNED, reason, steps) | {
        "advice": [f"Export the best trial's model and apply the gate: `{line}`"],
        "metric": metric,
        "config": str(path),
        **found,
    }


def _write_config(given: Config, values: dict[str, Any], path: Path, run_id: str) -> None:
    tree = {name: section for name, section in given.as_set().items() if name != "tune"}
    for key, value in values.items():
        section, _, name = key.partition(".")
        tree.setdefault(section, {})[name] = value
    if secrets := [k for k, value in flatten(given.without_secrets()).items() if value == HIDDEN]:
        progress.warn(f"{path} leaves out these secret settings: {', '.join(secrets)}.")
    with atomic.staged(path) as stage:
        text = yaml.safe_dump(tree, sort_keys=False, allow_unicode=True)
        stage.write_text(f"# The best trial of `showtell tune` in {run_id}.\n{text}", "utf-8")
