"""Logs each run that has ended to the MLflow server in `mlflow.uri`. See docs/mlflow.md."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from captions import progress
from captions.errors import InputError, ShowtellError
from pipeline.config.loading import flatten
from pipeline.config.settings import Config
from pipeline.home.folder import Home
from pipeline.home.metadata import Metadata
from pipeline.results.result import Result
from trainer.stored import card

_DEADLINE_SECONDS = 30
_CLIENT_VARIABLES = {
    "MLFLOW_DISABLE_TELEMETRY": "true",  # otherwise, importing MLflow contacts its makers
    "MLFLOW_ALLOW_HTTP_REDIRECTS": "false",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
}


def require_client(config: Config) -> None:
    """Raise an InputError if `mlflow.uri` is set and MLflow's client is not installed."""
    # A plain folder that is named `mlflow` has a spec too, but no origin.
    if config.mlflow.uri and not getattr(importlib.util.find_spec("mlflow"), "origin", None):
        raise InputError(
            "mlflow.uri is set, but MLflow's client is not installed. Install it with "
            "`pip install mlflow-skinny`, or remove the setting."
        )


def log_run(config: Config, home: Home, result: Result) -> None:
    """Send a run to MLflow, if `mlflow.uri` is set. A failure only gives a warning.

    The client runs in its own process, which is killed at a deadline however the server behaves.
    This also leaves the MLflow settings of a program that calls `showtell.run` unchanged.
    """
    if not config.mlflow.uri:
        return
    uri, variables = urlsplit(config.mlflow.uri), os.environ | _CLIENT_VARIABLES
    variables.setdefault("AWS_EC2_METADATA_DISABLED", "true")  # a server may keep artifacts in S3
    server = uri._replace(netloc=uri.netloc.rpartition("@")[2]).geturl().rstrip("/")
    variables["MLFLOW_TRACKING_URI"] = server  # MLflow 3.0 sends artifacts wherever this points
    if uri.username:  # MLflow's error messages quote the URI, so the password must not be in it
        variables["MLFLOW_TRACKING_USERNAME"] = unquote(uri.username)
        variables["MLFLOW_TRACKING_PASSWORD"] = unquote(uri.password or "")
    try:
        require_client(config)
        page = subprocess.run(
            [sys.executable, Path(__file__).with_name("upload.py"), server],
            input=json.dumps(_record(config, home, result)),
            env=variables,
            timeout=_DEADLINE_SECONDS,
            capture_output=True,
            text=True,
            check=True,
        ).stdout.splitlines()[-1]
        progress.say(f"Logged the run to MLflow: {page}")
        return
    except subprocess.TimeoutExpired:
        cause = f"it did not finish within {_DEADLINE_SECONDS} seconds."
    except subprocess.CalledProcessError as error:
        cause = error.stderr.strip().rpartition("\n")[2][:500]
    except (OSError, ValueError, ShowtellError) as error:
        cause = str(error)
    progress.warn(f"Logging to MLflow at {server} failed, which does not affect the run: {cause}")


def _record(config: Config, home: Home, result: Result) -> dict[str, Any]:
    """Collect what upload.py sends. A run that was refused early has no start time or report."""
    report = home.report(result["run_id"])
    started = Metadata(home).run(result["run_id"]).started if report.exists() else None
    return {
        "experiment": config.mlflow.experiment,
        "start_time": started and int(started.timestamp() * 1000),
        "home": str(home.path),
        "params": flatten(config.without_secrets()),
        "scores": flatten({**result["scores"], "promise": result["promise"]}),
        "curve": card.training(result["model"])["curve"] if "model" in result else [],
        "result": result,
        "report": str(report) if started else None,
    }
