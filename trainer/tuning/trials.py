"""This module holds the KerasTuner tuner, which trains each trial for a share of its steps."""

import time
from collections.abc import Callable
from typing import Any

from keras_tuner.engine.base_tuner import BaseTuner
from keras_tuner.engine.trial import Trial
from keras_tuner.errors import FailedTrialError, FatalError

from captions import progress
from trainer.hardware import machine
from trainer.training import run
from trainer.training.job import Diverged, Job
from trainer.tuning.halving import NUMBER, OBJECTIVE, SHARE, SuccessiveHalving


class TrialRunner(BaseTuner):
    """A tuner that trains the Job that `make_job(number, values)` builds for each trial.

    KerasTuner's own files are disposable: a restarted search reads its scores from the checkpoints.
    """

    def __init__(
        self, oracle: SuccessiveHalving, make_job: Callable[[int, dict[str, Any]], Job], folder: str
    ) -> None:
        super().__init__(oracle, directory=folder, overwrite=True)
        self._make_job = make_job
        self.rows: list[dict[str, Any]] = [
            {"trial": number, "settings": values, "scores": [], "seconds": 0.0, "error": None}
            for number, values in enumerate(oracle.candidates, 1)
        ]

    def search(self, *arguments: Any, **options: Any) -> None:
        try:
            super().search(*arguments, **options)
        except FatalError as error:
            raise error.__cause__ or error from None
        if not any(score["share"] == 1 for row in self.rows for score in row["scores"]):
            raise Diverged(
                f"No trial finished training. Trial 1 failed with: {self.rows[0]['error']}"
            )

    def run_trial(self, trial: Trial) -> dict[str, float]:
        number, share = (trial.hyperparameters.values[name] for name in (NUMBER, SHARE))
        row, began = self.rows[number - 1], time.monotonic()
        shown = ", ".join(f"{key}={value}" for key, value in row["settings"].items())
        progress.say(
            f"Trial {number} of {len(self.rows)}, training to {share:.0%} of its steps: {shown}."
        )
        try:
            job = self._make_job(number, row["settings"])
            objective = run.train_until(job, share)
        except Diverged as error:
            row["error"] = str(error)
            progress.say(f"Tuning trial {number} failed, and the search continues. {error}")
            raise FailedTrialError from error
        except Exception as error:  # otherwise KerasTuner would treat a full disk as a bad trial
            raise FatalError from error
        finally:
            row["seconds"] += time.monotonic() - began
            machine.release_memory()
        score = -objective if job.settings.validation_metric == "loss" else objective
        row["scores"].append({"share": share, "score": score})
        return {OBJECTIVE: objective}
