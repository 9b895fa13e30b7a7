"""Training in two processes. TensorFlow's servers listen on every interface, so this file runs
itself as a program, in a network namespace that has only loopback.
"""

import json
import logging
import pickle
import socket
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

from captions import progress
from captions.errors import InputError, ShowtellError
from tests import needs
from trainer.cluster import members, supervisor

ADDRESSES = ["127.0.0.1:2222", "127.0.0.1:2223"]


class KillTheWorker(logging.Handler):
    is_done = False

    def emit(self, record):
        if getattr(record, "bar", ("", 0))[1] >= 12 and not self.is_done:
            for child in psutil.Process().children():
                if json.loads(child.environ()["TF_CONFIG"])["task"]["index"]:
                    child.kill()
                    self.is_done = True
        if record.levelno >= logging.INFO:
            print(record.getMessage())


def train_together(home, folder):
    supervisor._HEARTBEAT = 0.2
    progress.logger.setLevel(logging.DEBUG)
    progress.logger.addHandler(KillTheWorker())
    worker = threading.Thread(target=supervisor.follow, args=(members.Members(ADDRESSES, 1), home))
    worker.start()
    with supervisor.leading(members.Members(ADDRESSES, 0), home):
        supervisor.chief.train_phase(Pickled((home / "job").read_bytes()), folder)
    worker.join()
    assert not psutil.Process().children()


class Pickled:
    """Hands the job on without importing TensorFlow here."""

    def __init__(self, data):
        self.data = data

    def __reduce__(self):
        return pickle.loads, (self.data,)


@pytest.mark.long
def test_two_processes_reach_the_weights_of_one_though_one_is_killed(job, tmp_path):
    import numpy as np

    from tests.trainer.scenes import result, vary
    from trainer.training.run import folders, train

    settings = {"max_steps": 30, "validate_every": 0.4, "checkpoint_seconds": 0, "batch_size": 33}
    settings |= {"optimizer": "momentum", "learning_rate": 0.3, "weight_decay": 0.01}
    one, two = (
        vary(job, tmp_path / n, {"dropout": 0}, average_decay=0.5, **settings) for n in "12"
    )
    train(one)
    (tmp_path / "job").write_bytes(pickle.dumps(two))
    command = [*needs.only_loopback(), sys.executable, "-m", __name__, tmp_path, folders(two)[0]]
    done = subprocess.run(command, cwd=needs.ROOT, capture_output=True, text=True, timeout=550)
    assert done.returncode == 0, done.stdout + done.stderr[-4000:]
    assert "A machine was lost" in done.stdout and "resumed at step" in done.stdout
    for name, weights in result(one).weights.items():
        np.testing.assert_allclose(result(two).weights[name], weights, atol=2e-4, err_msg=name)
    assert len(list(two.logs.iterdir())) == 2  # the chief's, for each attempt


def test_machines_that_never_come_end_in_a_sentence(tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "PATIENCE", 0.2)
    monkeypatch.setattr(supervisor, "PYTHON_M", (sys.executable, str(tmp_path / "silent.py")))
    (tmp_path / "silent.py").write_text("input()")
    with (
        pytest.raises(ShowtellError, match="Not all of 127.0.0.1:2222, 127.0.0.1:2223 joined"),
        supervisor.leading(members.Members(ADDRESSES, 0), tmp_path),
    ):
        supervisor.chief.train_phase(None, tmp_path)
    with pytest.raises(ShowtellError, match="The chief, 127.0.0.1:2222, has not written"):
        supervisor.follow(members.Members(ADDRESSES, 1), tmp_path)


def test_a_worker_whose_training_cannot_start_fails_with_the_cause(tmp_path, monkeypatch):
    error = json.dumps({"error": "TensorFlow sees none.", "input": False})
    monkeypatch.setattr(supervisor, "PYTHON_M", (sys.executable, "-c", f"print({error!r})"))
    monkeypatch.setattr(supervisor, "PATIENCE", 30)
    monkeypatch.setattr(supervisor, "_HEARTBEAT", 0.05)
    states = iter([{}, {"attempt": "first", "outcome": None}])
    monkeypatch.setattr(supervisor, "_read_state", lambda home: next(states, {}))
    with pytest.raises(ShowtellError, match="TensorFlow sees none"):
        supervisor.follow(members.Members(ADDRESSES, 1), tmp_path)


def test_a_machine_finds_its_place(monkeypatch):
    monkeypatch.delenv("TF_CONFIG", raising=False)
    assert members.find([]) is members.find(["127.0.0.1:1"]) is None
    monkeypatch.setattr(socket, "gethostname", lambda: "pod-1")
    assert members.find(["192.0.2.1:1", "pod-1.service:1"]).place == 1
    assert members.find(["127.0.0.1:1", "192.0.2.1:1"]).place == 0
    with pytest.raises(InputError, match="lists this machine .* 2 times"):
        members.find(ADDRESSES)
    cluster = {"worker": ["b:1", "c:1"], "chief": ["a:1"]}
    for role, place in {"chief": 0, "worker": 1}.items():
        monkeypatch.setenv(
            "TF_CONFIG", json.dumps({"cluster": cluster, "task": {"type": role, "index": 0}})
        )
        assert members.find([]) == (["a:1", "b:1", "c:1"], place)
    monkeypatch.setenv(
        "TF_CONFIG", json.dumps({"cluster": cluster, "task": {"type": "ps", "index": 0}})
    )
    with pytest.raises(InputError, match="TF_CONFIG"):
        members.find([])


if __name__ == "__main__":
    train_together(*map(Path, sys.argv[1:]))
