"""What runs in the pods: the check, each step, the result, and the exit handler."""

import json
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from captions import progress
from captions.errors import InputError, ShowtellError, explaining
from pipeline.config.loading import load
from pipeline.config.settings import Config, WebhookSettings
from pipeline.home import lock, repair
from pipeline.home.folder import Home
from pipeline.home.metadata import Metadata
from pipeline.results.result import Result, of_failure
from pipeline.runners import lifecycle, preflight, webhook

CHECK, RESULT, EXIT = "Check", "Result", "Exit"


@dataclass(frozen=True)
class Tasks:
    """The tasks of one run. Each is called in a process of its own, and may be called again."""

    config: Config  # as the package gives it. The steps use `resolved()`
    home: Home
    run_id: str
    push: bool
    report: lifecycle.WriteReport

    def __post_init__(self) -> None:
        # With an unresolved placeholder all runs would share one id, and only the first would work.
        if not re.fullmatch(r"\w[\w.-]{0,99}", self.run_id):
            raise InputError(
                f"{self.run_id!r} is not a run id. Kubeflow Pipelines gives its tasks one from "
                "version 2.5 on."
            )

    def check(self) -> None:
        with self._task(CHECK):
            repair.records(self.home)
            preflight.begin(preflight.check(self.config, self.home), self.home, self.run_id)
            progress.say("The volumes, the database, the data and the weights are in order.")

    def step(self, name: str) -> None:
        with self._task(name):
            if self.config.kubeflow.gpus_of(name):
                from trainer.hardware import devices

                devices.require_gpu()
            lifecycle.launch_steps(self.resolved(), self.home, self.run_id, self.push, only=name)

    def result(self) -> Result:
        with self._task(RESULT):
            return self._finish()

    def exit(self) -> None:
        """End a run that did not end itself, and free the home. Raises if the run failed."""
        try:
            if not self._announced.exists() and (cause := self._cause_of_failure()):
                lifecycle.fail(self.config, self.home, self.run_id, cause, self.report)
                # Some versions of Kubeflow give a run the status of its exit handler.
                raise ShowtellError(cause)
        finally:
            with suppress(OSError, ShowtellError):  # the lease also ends by itself
                lock.release(self.home, self.run_id)

    @property
    def _announced(self) -> Path:
        """Says that the run finished and the webhook was told, whatever becomes of the database."""
        return self.home.runs / self.run_id / "announced"

    def resolved(self) -> Config:
        """The final config, which the check stored. A package has no secrets to hide in it."""
        if (run := Metadata(self.home).run(self.run_id)).resolved is None:
            raise ShowtellError(f"The task {CHECK} has not stored this run's config. Start again.")
        return Config.model_validate(run.config)

    def _finish(self) -> Result:
        if self._announced.exists() and (result := Metadata(self.home).run(self.run_id).result):
            return result
        # Made first, so that a full disk stops this before the webhook and not after it.
        unsent = self._announced.with_name("announcing")
        unsent.parent.mkdir(parents=True, exist_ok=True)
        unsent.touch()
        result = lifecycle.finish(self.resolved(), self.home, self.run_id, self.report)
        unsent.rename(self._announced)
        return result

    def _cause_of_failure(self) -> str | None:
        """None if every step succeeded, in which case the run is finished here."""
        try:
            metadata = self._begin()  # what stopped the check this early stops this too
            steps = metadata.steps(self.run_id)
            last = steps.get("Pusher" if self.push else "Evaluator")
            if last and last.state != "failed":
                self.result()
                return None
            noted = metadata.run(self.run_id).error
        except Exception as error:
            return lifecycle.explain(error, self.home)
        unfinished = [name for name, step in steps.items() if step.state == "failed"]
        return noted or (
            f"{' and '.join(unfinished) or 'A task'} left no word: its pod was killed, or never "
            "started. The usual causes are kubeflow.pod.memory_gb and timeout_minutes, an image "
            "that cannot be pulled, and a node that was taken away."
        )

    def _begin(self) -> Metadata:
        _check_volumes(self.config, self.home)
        self.home.create(self.config.kubeflow.mysql.model_dump())
        metadata = Metadata(self.home)
        metadata.begin(self.run_id, self.config.without_secrets())
        return metadata

    @contextmanager
    def _task(self, name: str) -> Iterator[None]:
        """Hold the home, and leave the cause of a failure for the exit handler."""
        metadata = self._begin()
        if (metadata.run(self.run_id).error or "").startswith(f"{name} "):
            metadata.note_error(self.run_id, "")  # of an earlier attempt
        try:
            with lock.leased(self.home, self.run_id, self.config.kubeflow.lease_minutes * 60):
                yield
        except (Exception, KeyboardInterrupt) as error:
            cause = _explain(name, error, self.home)
            with suppress(ShowtellError):
                metadata.note_error(self.run_id, cause)
            raise (InputError if isinstance(error, InputError) else ShowtellError)(cause) from error


def prepare(
    task: str,
    run_id: str,
    data: str,
    home: str,
    settings: str,
    push: bool,
    report: lifecycle.WriteReport,
) -> Tasks:
    """From a task's arguments. The image may be of another version than the package."""
    try:
        place = Home(home)
        otherwise = place.verdicts_as_data if task == CHECK else None
        config = load(None, data.strip() or None, json.loads(settings), otherwise)
        return Tasks(config, place, run_id, push, report)
    except InputError as error:
        if task == EXIT:
            webhook.notify(WebhookSettings(), of_failure(run_id, str(error), {}))
        raise


def _explain(task: str, error: BaseException, home: Home) -> str:
    """A sentence that starts with the task's name."""
    if isinstance(error, KeyboardInterrupt):
        return f"{task} was stopped: its pod was deleted or evicted, or ran out of time."
    cause = lifecycle.explain(error, home)
    return cause if cause.startswith(f"{task} ") else f"{task} failed. {cause}"


def _check_volumes(config: Config, home: Home) -> None:
    settings = config.kubeflow
    for claim, path in {settings.home_claim: str(home.path), **settings.volumes}.items():
        if not (os.path.isdir(path) and os.access(path, os.R_OK | os.X_OK)):
            raise InputError(f"User {os.getuid()} cannot read the volume {claim} at {path}.")
    failure = f"User {os.getuid()} cannot write to the volume {settings.home_claim} at {home.path}"
    with explaining(failure), tempfile.TemporaryFile(dir=home.path, buffering=0) as file:
        file.write(bytes(4096))
