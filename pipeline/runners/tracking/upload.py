"""A script that reads one run as JSON, sends it to an MLflow server, and prints the run's URL."""

import json
import re
import sys
import textwrap
import time
from typing import Any


def _key(name: str) -> str:
    """Replace the characters that MLflow refuses in a key. A user's column name may have them."""
    return re.sub(r"[^\w.\- ]", "_", name)


def upload(server: str, record: dict[str, Any]) -> str:
    """Create the run on the server, and return the URL of its page."""
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param

    result, now = record["result"], int(time.time() * 1000)
    tags = {"outcome": result["outcome"], "blessed": str(result["blessed"])}
    tags["home"] = record["home"]
    tags |= {f"gate.{check['id']}": str(check["passed"]) for check in result.get("checks", [])}
    # MLflow shows this tag as Markdown. Indentation makes it plain text.
    lines = (line for reason in result["reasons"] for line in textwrap.wrap(reason))
    tags["mlflow.note.content"] = "".join(f"    {line}\n" for line in lines)
    params = {_key(name): str(value) for name, value in record["params"].items()}
    points = [(name, value, 0) for name, value in record["scores"].items()]
    for point in record["curve"]:
        points += [(f"training.{k}", v, point["step"]) for k, v in point.items() if k != "step"]
    metrics = [Metric(_key(k), v, now, step) for k, v, step in points if isinstance(v, int | float)]

    client, name = MlflowClient(server), record["experiment"]
    existing = client.get_experiment_by_name(name)
    experiment = existing.experiment_id if existing else client.create_experiment(name)
    run = client.create_run(experiment, record["start_time"], tags, result["run_id"]).info.run_id
    client.set_terminated(run, "FAILED" if "error" in result else "FINISHED")
    client.log_batch(run, metrics, [Param(*each) for each in params.items()], synchronous=True)
    client.log_dict(run, result, "result.json")
    if record["report"]:
        client.log_artifact(run, record["report"])
    return f"{server}/#/experiments/{experiment}/runs/{run}"


if __name__ == "__main__":
    try:
        print(upload(sys.argv[1], json.load(sys.stdin)))
    except Exception as error:
        root: BaseException = error
        while root.__context__:
            root = root.__context__
        # "Connection refused" says more than the three errors that wrap it.
        sys.exit(" ".join(str(root if isinstance(root, OSError) else error).split()))
