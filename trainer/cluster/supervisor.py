"""This module starts, watches and restarts each machine's training process.

TensorFlow must create the distribution strategy before it does anything else, and the strategy
fails when a machine is lost. So each attempt at a phase is a new process on every machine. The
chief announces each attempt in a file in the home, which the other machines poll.
"""

import json
import os
import pickle
import queue
import subprocess
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from captions import periodic, progress
from captions.errors import InputError, ShowtellError
from captions.storage import atomic
from trainer import PYTHON_M
from trainer.cluster.members import Members

PATIENCE = 600.0  # seconds of silence after which a machine counts as lost
_HEARTBEAT = 2.0
_FAILURES_IN_A_ROW = 3  # with no checkpoint between them
_STATE, _JOB = "cluster.json", "cluster-job.pickle"
_Messages = queue.SimpleQueue[dict[str, Any]]  # an empty message means that the process has ended

chief: "Chief | None" = None  # set only during a run on several machines


class Chief:
    def __init__(self, members: Members, home: Path) -> None:
        self._members, self._home = members, home
        self._state: dict[str, Any] = {"attempt": None, "outcome": None}
        self._writing = threading.Lock()

    def announce(self, **changes: Any) -> None:
        with self._writing, suppress(OSError):  # if this write fails, the next heartbeat retries
            self._state |= changes | {"beat": uuid.uuid4().hex}
            atomic.write_json(self._home / _STATE, self._state)

    def train_phase(self, job: Any, folder: Path) -> None:
        """Train the job's next phase on all machines, restarting from a checkpoint on failure."""
        atomic.write_bytes(self._home / _JOB, pickle.dumps(job))
        failures, saved = 0, _last_written(folder)
        try:
            while cause := self._attempt():
                before, saved = saved, _last_written(folder)
                failures = failures + 1 if saved == before else 1
                if failures == _FAILURES_IN_A_ROW:
                    raise ShowtellError(
                        f"Training across machines failed {failures} times: {cause}. Fix that "
                        "cause, and run the same command on each machine to resume."
                    )
                progress.warn(
                    f"{cause.capitalize()}. Training starts again from its last checkpoint."
                )
        finally:
            self.announce(attempt=None)
            atomic.remove(self._home / _JOB)

    def _attempt(self) -> str | None:
        """Try once to train the phase on all machines. Return None, or why a retry is needed."""
        self.announce(attempt=uuid.uuid4().hex)
        messages: _Messages = queue.SimpleQueue()
        with _process(self._members, self._home, messages) as process:
            has_joined = False
            try:
                while message := messages.get(timeout=PATIENCE):
                    has_joined = True
                    _raise_if_error(message)
                    progress.logger.log(
                        message.pop("level"), "%s", message.pop("text"), extra=message
                    )
            except queue.Empty:
                if has_joined:
                    return f"a machine did not answer for {PATIENCE:.0f} s"
                raise ShowtellError(
                    f"Not all of {', '.join(self._members.addresses)} joined in {PATIENCE:.0f} s. "
                    "Run the same command on each machine, with the home mounted at the same "
                    "path."
                ) from None
            return "a machine was lost" if process.wait() else None


@contextmanager
def leading(members: Members, home: Path) -> Iterator[None]:
    """Act as the chief of a multi-machine run, writing its status to a file for the workers."""
    global chief
    chief, outcome = Chief(members, home), "failed"
    try:
        chief.announce()
        with periodic.every(_HEARTBEAT, chief.announce):
            yield
        outcome = "finished"
    finally:
        chief.announce(outcome=outcome)
        chief = None


def follow(members: Members, home: Path) -> None:
    """Act as a worker: join each training attempt of the chief machine, until the run ends."""
    state, heard, attempt = _read_state(home), time.monotonic(), None  # the state may be stale
    messages: _Messages = queue.SimpleQueue()
    with ExitStack() as running:
        while time.monotonic() - heard < PATIENCE:
            time.sleep(_HEARTBEAT / 4)
            while not messages.empty():  # such as a GPU that this machine cannot use
                _raise_if_error(messages.get())
            if (now := _read_state(home) or state) == state:
                continue
            state, heard = now, time.monotonic()
            if state["outcome"] == "finished":
                break
            if state["attempt"] != attempt:  # after a failure, the chief may be started again
                running.close()
                if attempt := state["attempt"]:
                    progress.say("Joining the training that the chief machine has started.")
                    running.enter_context(_process(members, home, messages))
    if state.get("outcome") != "finished":
        raise ShowtellError(
            f"The chief, {members.addresses[0]}, has not written to {home} for {PATIENCE:.0f} s. "
            "Check that its run is still going, and that both machines use the same home."
        )


@contextmanager
def _process(members: Members, home: Path, messages: _Messages) -> Iterator[subprocess.Popen]:
    """Start a training process that exits when its stdin closes, so it is never orphaned."""
    command = [*PYTHON_M, "trainer.training.member", str(home / _JOB)]
    environment, pipe = os.environ | {"TF_CONFIG": members.as_tf_config()}, subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment) as process:
        threading.Thread(target=_read, args=(process, messages), daemon=True).start()
        try:
            yield process
        finally:
            process.kill()


def _read(process: subprocess.Popen, messages: _Messages) -> None:
    with suppress(ValueError):  # a killed process left half a line, or the pipe was closed
        for line in process.stdout or ():
            messages.put(json.loads(line))
    messages.put({})


def _raise_if_error(message: dict[str, Any]) -> None:
    if "error" in message:
        raise (InputError if message["input"] else ShowtellError)(message["error"])


def _read_state(home: Path) -> dict[str, Any]:
    try:
        return json.loads((home / _STATE).read_bytes())
    except (OSError, ValueError):
        return {}


def _last_written(folder: Path) -> int:
    return max((path.stat().st_mtime_ns for path in folder.glob("*.safetensors")), default=0)
