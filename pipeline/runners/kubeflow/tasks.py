"""The code that Kubeflow's pods run: a setup check, each step, the result and the exit handler."""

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
from captions.storage import atomic
from pipeline.config.loading import load
from pipeline.config.settings import Config, WebhookSettings
from pipeline.home import lock, repair
from pipeline.home.folder import Home
from pipeline.home.metadata import Metadata
from pipeline.results.result import Result, of_failure
from pipeline.runners import lifecycle, preflight, webhook

CHECK, RESULT, EXIT = "Check", "Result", "Exit"
_SCRATCH = "kubeflow-check-"  # followed by the run's id


@dataclass(frozen=True)
class Tasks:
    """The tasks of one Kubeflow run. Each is called in its own process, and may be retried."""

    config: Config  # the package's settings; the steps use the final ones, from `resolved()`
    home: Home
    run_id: str
    push: bool
    report: lifecycle.WriteReport

    def __post_init__(self) -> None:
        # With an unresolved placeholder all runs would share one id, and only the first would work.
        if not re.fullmatch(r"\w[\w.-]{0,99}", self.run_id):
            raise InputError(
                f"{self.run_id!r} is not a run id. Upgrade Kubeflow Pipelines to 2.5 or later: "
                "older servers do not give a task the id of its run."
            )

    def check(self) -> None:
        with self._task(CHECK):
            repair.records(self.home)
            plan = preflight.check(self.config, self.home, on_kubeflow=True)
            preflight.begin(plan, self.home, self.run_id)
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
        """Unlock the home. If the run failed, record that, notify the webhook, and raise."""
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
        """The path of a file that is created once the run's result was sent to the webhook."""
        return self.home.runs / self.run_id / "announced"

    def resolved(self) -> Config:
        """Return the run's final config, which the run's first task stored in ML Metadata."""
        if (run := Metadata(self.home).run(self.run_id)).resolved is None:
            raise ShowtellError(f"The task {CHECK} stored no config for this run. Start a new run.")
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
        """Return why the run failed. If every step succeeded, finish the run and return None."""
        try:
            metadata = self._begin()  # raises the same error as it did in the check task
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
            f"{' and '.join(unfinished) or 'A task'} ended without an error message: its pod "
            "was killed, or never started. Raise kubeflow.pod.memory_gb or timeout_minutes if it "
            "ran out of either, and start a new run. Finished work is kept."
        )

    def _begin(self) -> Metadata:
        self._create_home()
        metadata = Metadata(self.home)
        metadata.begin(self.run_id, self.config.without_secrets())
        return metadata

    def _create_home(self) -> None:
        _check_volumes(self.config, self.home.path)
        self.home.create(self.config.kubeflow.mysql.model_dump())

    @contextmanager
    def _task(self, name: str) -> Iterator[None]:
        """Lock the home during a task, and record the cause of a failure for the exit handler."""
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


class ScratchTasks(Tasks):
    """The tasks of `showtell kubeflow check`, whose home is a temporary folder in the real one."""

    def check(self) -> None:
        super().check()
        # A terminated run has no exit task, so its folder stays until a later check.
        for path in self.home.path.parent.glob(f"{_SCRATCH}????????-????-????-????-????????????"):
            with suppress(ShowtellError, OSError):
                if not lock.is_running(Home.existing(path), path.name.removeprefix(_SCRATCH)):
                    atomic.remove(path)

    def result(self) -> Result:
        if not (result := super().result())["pushed"]:
            raise ShowtellError(f"The gate rejected the test model. {' '.join(result['reasons'])}")
        return result

    def exit(self) -> None:
        try:
            super().exit()
        finally:
            atomic.remove(self.home.path)

    def _create_home(self) -> None:
        """Test the volumes and the MySQL login, then create a temporary home that uses SQLite."""
        _check_volumes(self.config, self.home.path.parent)
        probe = Home(self.home.path)
        probe.marker = {"mysql": self.config.kubeflow.mysql.model_dump()}
        Metadata(probe).runs()
        self.home.create()


def prepare(
    task: str,
    run_id: str,
    data: str,
    home: str,
    settings: str,
    push: bool,
    report: lifecycle.WriteReport,
    scratch: bool = False,
) -> Tasks:
    """Build the object that runs a Kubeflow task, from the pod's command-line arguments."""
    if scratch:
        os.environ.pop(webhook.URL_VARIABLE, None)  # nobody must hear that a test model was pushed
    try:
        place = Home(f"{home}/{_SCRATCH}{run_id}" if scratch else home)
        otherwise = place.verdicts_as_data if task == CHECK else None
        config = load(None, data.strip() or None, json.loads(settings), otherwise)
        return (ScratchTasks if scratch else Tasks)(config, place, run_id, push, report)
    except InputError as error:
        if task == EXIT:
            webhook.notify(WebhookSettings(), of_failure(run_id, str(error), {}))
        raise


def _explain(task: str, error: BaseException, home: Home) -> str:
    if isinstance(error, KeyboardInterrupt):
        return f"{task} was stopped: its pod was deleted or evicted, or ran out of time."
    cause = lifecycle.explain(error, home)
    return cause if cause.startswith(f"{task} ") else f"{task} failed. {cause}"


def _check_volumes(config: Config, home: Path) -> None:
    settings = config.kubeflow
    for claim, path in {settings.home_claim: str(home), **settings.volumes}.items():
        if not (os.path.isdir(path) and os.access(path, os.R_OK | os.X_OK)):
            raise InputError(f"User {os.getuid()} cannot read the volume {claim} at {path}.")
    failure = f"User {os.getuid()} cannot write to the volume {settings.home_claim} at {home}"
    with explaining(failure), tempfile.TemporaryFile(dir=home, buffering=0) as file:
        file.write(bytes(4096))
