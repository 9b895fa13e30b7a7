"""Launches a run's steps and ends the run. Local runs and Kubeflow pods both use this module."""

import logging
import os
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from captions import progress
from captions.errors import ShowtellError
from pipeline.config import command
from pipeline.config.settings import Config
from pipeline.home import prune, repair
from pipeline.home.folder import Home
from pipeline.home.metadata import Metadata, StepRun
from pipeline.results import result, tuning
from pipeline.runners import tracking, webhook

if TYPE_CHECKING:
    from pipeline.runners.launch import Launcher

WriteReport = Callable[[Home, str], object]  # writes the report of the run with that id


def explain(error: BaseException, home: Home) -> str:
    """Return a message for the user about any error that stopped a run in `home`.

    Errors are recognised by their text, because Beam's workers send theirs back as text.
    """
    if isinstance(error, ShowtellError):
        return str(error)
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted. Run the same command again to continue from where it stopped."
    text = f"{type(error).__name__} {error}"
    if re.search("No space left on device|Disk quota exceeded|disk is full", text):
        return (
            f"The disk is full: {_full_folder(text, home)} has no space left. Free some space "
            f"there, and run again. `{command.line('prune', '--home', home.path)}` deletes the "
            "home's old models and caches."
        )
    if "Read-only file system" in text:
        return f"A disk is read-only. Make it writable, and run again: {_last_line(error)}"
    if re.search("MemoryError|ResourceExhaustedError|bad_alloc|Cannot allocate memory", text):
        return (
            "There is too little memory. Free some memory, lower beam.direct_num_workers, or (if "
            "training failed) raise train.accumulation_steps. Then run again; finished steps are "
            "not repeated."
        )
    return f"{type(error).__name__}: {_last_line(error)}"


def _full_folder(text: str, home: Home) -> Path:
    """Return the folder that an error names, or else the fuller of the home and the temp folder."""
    if named := re.search(r"The disk that holds (.+?) is full", text):
        return Path(named[1])
    if named := re.search(r"(?:left on device|quota exceeded): '(/[^']+)'", text):
        return Path(named[1]).parent

    def free_gigabytes(folder: Path) -> float:  # rounded, so that two folders on one disk tie
        existing = next(each for each in (folder, *folder.parents) if os.path.exists(each))
        return round(shutil.disk_usage(existing).free / 1e9, 1)

    return min(home.path, Path(os.environ.get("TMPDIR") or "/tmp"), key=free_gigabytes)


def _last_line(error: BaseException) -> str:
    return str(error).strip().rpartition("\n")[2][:500]


def launch_steps(
    config: Config, home: Home, run_id: str, push: bool, tune: bool = False, only: str | None = None
) -> None:
    """Run all of the pipeline's steps in order, or just the step named by `only`."""
    from pipeline.runners.launch import Launcher  # TFX takes seconds to import

    launcher = Launcher(config, home, run_id, push, tune)
    for name in [only] if only else launcher.steps:
        launch_step(launcher, name)
        # The home remembers the data settings only once they have read the data successfully.
        if name == "CaptionExampleGen" and (resolved := Metadata(home).run(run_id).resolved):
            home.write_marker(**resolved["to_remember"])


def launch_step(launcher: "Launcher", name: str) -> StepRun:
    """Launch one step. An unexpected error is logged, and raised again as a ShowtellError."""
    try:
        with progress.working(name):
            step = launcher.launch(name)
    except ShowtellError:
        raise
    except Exception as error:
        if str(error).startswith("KeyboardInterrupt"):  # Beam wraps a Ctrl-C in its own error
            raise KeyboardInterrupt from error
        logging.getLogger(__name__).exception("%s failed", name)
        raise ShowtellError(f"{name} failed. {explain(error, launcher.home)}") from error
    progress.say(f"{name}: " + ("cached" if step.state == "cached" else f"{step.seconds:.1f} s"))
    return step


def finish(config: Config, home: Home, run_id: str, report: WriteReport) -> result.Result:
    """Record a successful run, write its report, and send the result to the webhook and MLflow."""
    outcome = _end(home, result.of_finished(config, home, run_id, Metadata(home).steps(run_id)))
    # The model may already be pushed, so a failure from here on must not fail the run.
    try:
        repair.back_up_served(home)
        if config.retention.automatic:
            prune.prune(home, config.retention)
        report(home, run_id)
    except (OSError, ShowtellError) as error:
        failed = "backing up the model, pruning or writing the report failed"
        progress.warn(f"The run finished, but {failed}. {explain(error, home)}")
    webhook.notify(config.webhook, outcome)
    tracking.log_run(config, home, outcome)
    return outcome


def finish_tuning(
    given: Config, chosen: Config, home: Home, run_id: str, report: WriteReport
) -> result.Result:
    """Record a finished `showtell tune`, write its report, and log it to MLflow."""
    outcome = _end(home, tuning.conclude(given, chosen, home, run_id, Metadata(home).steps(run_id)))
    report(home, run_id)
    tracking.log_run(chosen, home, outcome)
    return outcome


def _end(home: Home, outcome: result.Result) -> result.Result:
    outcome["report"] = str(home.report(outcome["run_id"]))
    Metadata(home).end(outcome["run_id"], outcome)
    return outcome


def fail(config: Config, home: Home, run_id: str, cause: str, report: WriteReport) -> result.Result:
    """Record a failed run if the disk and the database allow, and tell the webhook and MLflow."""
    outcome = result.of_failure(run_id, cause, {})
    if home.exists:
        with suppress(OSError, ShowtellError):
            metadata = Metadata(home)
            metadata.begin(run_id, config.without_secrets())
            outcome = result.of_failure(run_id, cause, metadata.steps(run_id))
            metadata.end(run_id, outcome)
            report(home, run_id)
    webhook.notify(config.webhook, outcome)
    tracking.log_run(config, home, outcome)
    return outcome
