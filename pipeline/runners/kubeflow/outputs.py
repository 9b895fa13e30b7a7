"""Write a run's scores, outcome and report where Kubeflow's run page shows them."""

import html
import json
import shutil
from pathlib import Path

from captions.storage import atomic
from pipeline.results.result import Result


def publish(result: Result, report: Path, executor_input: str) -> None:
    """Write a run's metrics and HTML report to the files that Kubeflow shows on the run's page."""
    scores = result["scores"] | {"served": result["served_scores"]}
    metrics = {"blessed": int(result["blessed"]), "pushed": int(bool(result["pushed"]))} | {
        f"{split}_{name}": round(value, 2)
        for split, figures in scores.items()
        for name, value in (figures or {}).items()
        if isinstance(value, int | float)
    }
    answer = {"artifacts": {"scores": {"artifacts": [{"metadata": metrics}]}}}
    atomic.write_json(Path(json.loads(executor_input)["outputs"]["outputFile"]), answer)
    with atomic.staged(report) as stage:
        if Path(result["report"]).exists():
            shutil.copyfile(result["report"], stage)
        else:  # a run finishes even if its report could not be written
            lines = [result["outcome"], *result["reasons"]]
            stage.write_text("".join(f"<p>{html.escape(line)}</p>" for line in lines), "utf-8")
