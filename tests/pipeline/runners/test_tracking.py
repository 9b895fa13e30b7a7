"""Logging runs to MLflow: to a real server on loopback, and to servers that misbehave."""

import base64
import json
import os
import re
import shutil
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import requests

from captions.errors import InputError
from pipeline.config import loading
from pipeline.home.folder import Home
from pipeline.home.metadata import Metadata
from pipeline.results.result import of_failure
from pipeline.runners import lifecycle, tracking
from showtell import report
from tests import runs
from tests.pipeline.runners.kubeflow import services
from trainer.stored import card

FAILED = of_failure("run-1", "It broke.", {})

# Python runs this as it starts. It blocks and records any contact with another machine.
WATCHER = """
import atexit, json, os, pathlib, sys

hosts = set()

def watch(event, arguments):
    if event in ("socket.getaddrinfo", "socket.connect"):
        host = arguments[0] if event == "socket.getaddrinfo" else arguments[1][0]
        hosts.add(host)
        if host != "127.0.0.1":
            raise OSError("blocked by the test")

@atexit.register
def write():
    from mlflow.telemetry import get_telemetry_client, utils

    seen = {"hosts": sorted(hosts), "has_client": get_telemetry_client() is not None}
    seen["asks_ec2"] = os.environ.get("AWS_EC2_METADATA_DISABLED") != "true"
    seen["uri"] = os.environ["MLFLOW_TRACKING_URI"]
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "false"
    seen["off_anyway"] = utils.is_telemetry_disabled()
    pathlib.Path(__file__).with_name("seen.json").write_text(json.dumps(seen))

sys.addaudithook(watch)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with services.mlflow(tmp_path_factory.mktemp("mlflow")) as url:
        yield url


def config_for(uri, **more):
    return loading.load(None, "/photos", {"mlflow.uri": uri} | more)


def get(server, route, **query):
    answer = requests.get(f"{server}/{route}", query, timeout=60)
    answer.raise_for_status()
    return answer


def logged(server, experiment):
    """The experiment's runs, newest first, each with its tags, params and latest metrics."""
    found = get(server, "api/2.0/mlflow/experiments/get-by-name", experiment_name=experiment)
    search = {"experiment_ids": [found.json()["experiment"]["experiment_id"]]}
    answer = requests.post(f"{server}/api/2.0/mlflow/runs/search", json=search, timeout=60)
    return [
        run["info"]
        | {kind: {each["key"]: each["value"] for each in run["data"][kind]} for kind in run["data"]}
        for run in answer.json()["runs"]
    ]


@contextmanager
def answering(respond):
    """A server on loopback that calls `respond` with the handler of each request."""
    handler = type("Handler", (BaseHTTPRequestHandler,), {"do_GET": respond})
    with HTTPServer(("127.0.0.1", 0), handler) as stub:
        threading.Thread(target=stub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{stub.server_port}"
        finally:
            stub.shutdown()


def test_a_finished_run_arrives_whole_and_without_secrets(
    server, first_run, pushed_home, tmp_path, said
):
    home = Home(shutil.copytree(pushed_home, tmp_path / "home", symlinks=True))
    stored = Metadata(home).run(first_run["run_id"])
    settings = stored.config | {"mlflow": {"uri": server.replace("//", "//ann:hush@")}}
    settings["kubeflow"]["env"] = {"API_TOKEN": "hush"}
    settings["beam"] = {"odd (name)": "kept"}
    result = lifecycle.finish(loading.Config(**settings), home, stored.id, report.write)

    [run] = logged(server, "showtell")
    assert f"{server}/#/experiments/{run['experiment_id']}/runs/{run['run_id']}" in said()
    assert (run["run_name"], run["status"]) == (stored.id, "FINISHED")
    assert run["start_time"] == int(stored.started.timestamp() * 1000)
    assert run["params"]["confidence.precision"] == "0.7"
    assert run["params"]["beam.odd _name_"] == "kept"
    assert run["metrics"]["eval.bleu4"] == result["scores"]["eval"]["bleu4"]
    assert run["metrics"]["test.cider"] == result["scores"]["test"]["cider"]
    assert run["metrics"]["promise.published_share"] == result["promise"]["published_share"]
    tags = run["tags"]
    assert (tags["outcome"], tags["blessed"], tags["gate.floor"]) == ("pushed", "True", "True")

    query = {"run_id": run["run_id"], "metric_key": "training.train_loss", "max_results": 1000}
    curve = get(server, "api/2.0/mlflow/metrics/get-history", **query).json()["metrics"]
    expected = [(p["step"], p["train_loss"]) for p in card.training(result["model"])["curve"]]
    assert sorted((point["step"], point["value"]) for point in curve) == expected

    files = {
        name: get(server, "get-artifact", run_id=run["run_id"], path=name)
        for name in ("report.html", "result.json")
    }
    assert files["report.html"].content == Path(result["report"]).read_bytes()
    assert files["result.json"].json() == json.loads(json.dumps(result))
    assert "hush" not in f"{run} {files['result.json'].text} {said()}"


def test_a_failed_run_arrives_and_the_client_contacts_nothing_else(server, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(WATCHER)
    # MLflow turns its telemetry off by itself when it finds the variables of pytest or of CI.
    variables = {"PYTHONPATH": str(tmp_path), "MLFLOW_DISABLE_TELEMETRY": "false"}
    monkeypatch.setattr(os, "environ", variables)
    settings = ["--set", f"mlflow.uri={server}", "--set", "mlflow.experiment=refused"]
    outcome = runs.showtell(
        "run", "--data", tmp_path / "gone", "--home", tmp_path / "home", *settings, "--json"
    )
    monkeypatch.undo()

    [run] = logged(server, "refused")
    assert (outcome.status, run["status"], run["tags"]["outcome"]) == (2, "FAILED", "failed")
    description = run["tags"]["mlflow.note.content"]
    assert "".join(description.split()) == "".join(outcome.json["error"].split())
    seen = json.loads((tmp_path / "seen.json").read_text())
    assert not seen.pop("asks_ec2") and seen.pop("uri") == server
    assert seen == {"hosts": ["127.0.0.1"], "has_client": False, "off_anyway": False}


def test_a_password_is_sent_as_a_login_and_never_shown(tmp_path, said):
    logins = []

    def refuse(request):
        logins.append(request.headers["Authorization"])
        request.send_error(503)

    with answering(refuse) as address:
        tracking.log_run(config_for(f"http://ann:hush%2F1@{address}"), Home(tmp_path), FAILED)
    assert logins == [f"Basic {base64.b64encode(b'ann:hush/1').decode()}"]  # with no retry
    assert f"Logging to MLflow at http://{address} failed" in said() and "503" in said()
    assert "hush" not in said()


def test_a_server_that_is_down_gives_a_warning(tmp_path, said):
    [port] = services.free_ports(1)
    tracking.log_run(config_for(f"http://127.0.0.1:{port}"), Home(tmp_path), FAILED)
    assert re.search(r"does not affect the run: \[Errno \d+\] Connection refused$", said())


def test_a_server_that_never_finishes_its_answer_is_abandoned(tmp_path, said, monkeypatch):
    def trickle(request):  # which no timeout on a socket would end
        with suppress(OSError):
            request.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\n")
            while not threading.Event().wait(0.1):
                request.wfile.write(b" ")

    monkeypatch.setattr(tracking, "_DEADLINE_SECONDS", 4)
    with answering(trickle) as address:
        tracking.log_run(config_for(f"http://{address}"), Home(tmp_path), FAILED)
    assert "did not finish within 4 seconds" in said()


def test_a_missing_client_is_refused_before_any_work(tmp_path, scenes, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    arguments = runs.run_arguments(scenes, tmp_path / "home", "mlflow.uri=http://127.0.0.1:9")
    outcome = runs.showtell(*arguments)
    assert outcome.status == 2 and "pip install mlflow-skinny" in outcome.json["error"]
    assert not (tmp_path / "home").exists()


@pytest.mark.parametrize(
    "uri", ["mlruns", "sqlite:///runs.db", "http://host/#/experiments/1", "http://a:b/c@host"]
)
def test_a_uri_that_is_not_a_servers_is_refused(uri):
    with pytest.raises(InputError, match="mlflow.uri.*server's URL"):
        config_for(uri)


def test_only_a_uri_with_a_login_is_a_secret():
    assert config_for("https://host:5000/a").as_set()["mlflow"] == {"uri": "https://host:5000/a"}
    assert config_for("https://ann:hush@host").without_secrets()["mlflow"]["uri"] == "(hidden)"


def test_the_settings_reach_no_step_and_so_no_cache_key(tmp_path):
    from pipeline.runners.launch import Launcher

    def compiled(config):
        launcher = Launcher(config.for_model("scratch"), Home(tmp_path), "run")
        return list(launcher._compiled.nodes)

    tracked = config_for("http://127.0.0.1:9", **{"mlflow.experiment": "shoes"})
    assert compiled(tracked) == compiled(config_for(None))


@pytest.mark.long
def test_turning_it_on_logs_the_next_run_and_retrains_nothing(server, scenes, tmp_path):
    runs.run(scenes, tmp_path / "home")
    again = runs.run(scenes, tmp_path / "home", f"mlflow.uri={server}", "mlflow.experiment=again")
    assert runs.ran(again) <= {"ImportHome", "BaselineCheck", "Evaluator", "Pusher"}
    [run] = logged(server, "again")
    assert (run["run_name"], run["tags"]["outcome"]) == (again["run_id"], "unchanged")
