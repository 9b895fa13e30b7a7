"""How a run's steps are launched and how it ends, on one machine and on Kubeflow alike."""

import errno
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from captions import progress
from captions.errors import ShowtellError
from pipeline.config.settings import Config
from pipeline.home import prune, repair
from pipeline.home.folder import Home
from pipeline.home.metadata import Metadata, StepRun
from pipeline.results import result, tuning
from pipeline.runners import webhook

if TYPE_CHECKING:
    from pipeline.runners.launch import Launcher

WriteReport = Callable[[Home, str], object]  # of the run with that id


def explain(error: BaseException) -> str:
    """One sentence for anything that can stop a run."""
    if isinstance(error, ShowtellError):
        return str(error)
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted. The same command carries on from here."
    if getattr(error, "errno", None) == errno.ENOSPC or any(
        sign in str(error) for sign in ("No space left on device", "disk is full")
    ):
        return (
            "The disk is full. Free some space, with `showtell prune` or otherwise, and run again."
        )
    if getattr(error, "errno", None) == errno.EROFS or "Read-only file system" in str(error):
        return f"A disk is read-only. Make it writable, and run again: {_last_line(error)}"
    if _is_out_of_memory(error):
        return (
            "There is too little memory. Free some, lower beam.direct_num_workers or, in training, "
            "raise train.accumulation_steps, and run again: the work so far is kept."
        )
    return f"{type(error).__name__}: {_last_line(error)}"


def _last_line(error: BaseException) -> str:
    return str(error).strip().rpartition("\n")[2][:500]


def _is_out_of_memory(error: BaseException) -> bool:
    """By name, since an error on a Beam worker arrives as the text of its traceback."""
    text = f"{type(error).__name__} {error}"
    signs = ("MemoryError", "ResourceExhaustedError", "bad_alloc", "Cannot allocate memory")
    return isinstance(error, MemoryError) or any(sign in text for sign in signs)


def launch_steps(
    config: Config, home: Home, run_id: str, push: bool, tune: bool = False, only: str | None = None
) -> None:
    """Launch every step of a run that `preflight.begin` has recorded, or `only` one of them."""
    from pipeline.runners.launch import Launcher  # TFX takes seconds to import

    launcher = Launcher(config, home, run_id, push, tune)
    for name in [only] if only else launcher.steps:
        launch_step(launcher, name)
        # Settings that cannot read the data must not be remembered.
        if name == "CaptionExampleGen" and (resolved := Metadata(home).run(run_id).resolved):
            home.write_marker(**resolved["to_remember"])


def launch_step(launcher: "Launcher", name: str) -> StepRun:
    """Raises only ShowtellError or KeyboardInterrupt. The traceback goes to the log."""
    try:
        with progress.working(name):
            step = launcher.launch(name)
    except ShowtellError:
        raise
    except Exception as error:
        if str(error).startswith("KeyboardInterrupt"):  # as Beam wraps one that lands in its work
            raise KeyboardInterrupt from error
        logging.getLogger(__name__).exception("%s failed", name)
        raise ShowtellError(f"{name} failed. {explain(error)}") from error
    progress.say(f"{name}: " + ("cached" if step.state == "cached" else f"{step.seconds:.1f} s"))
    return step


def finish(config: Config, home: Home, run_id: str, report: WriteReport) -> result.Result:
    """Record a run whose steps all succeeded, write its report, and tell the webhook."""
    outcome = _end(home, result.of_finished(config, home, run_id, Metadata(home).steps(run_id)))
    # The outcome stands, and a push has happened, whatever becomes of these.
    try:
        repair.back_up_served(home)
        if config.retention.automatic:
            prune.prune(home, config.retention)
        report(home, run_id)
    except (OSError, ShowtellError) as error:
        progress.warn(f"The run finished, but pruning or its report did not: {explain(error)}")
    webhook.notify(config.webhook, outcome)
    return outcome


def finish_tuning(
    given: Config, chosen: Config, home: Home, run_id: str, report: WriteReport
) -> result.Result:
    """The same for `showtell tune`, which prunes nothing and tells no webhook."""
    outcome = _end(home, tuning.conclude(given, chosen, home, run_id, Metadata(home).steps(run_id)))
    report(home, run_id)
    return outcome


def _end(home: Home, outcome: result.Result) -> result.Result:
    outcome["report"] = str(home.report(outcome["run_id"]))
    Metadata(home).end(outcome["run_id"], outcome)
    return outcome


def fail(config: Config, home: Home, run_id: str, cause: str, report: WriteReport) -> result.Result:
    """The same for a failed run, as far as the disk and the database allow."""
    outcome = result.of_failure(run_id, cause, {})
    if home.exists:
        with suppress(OSError, ShowtellError):
            metadata = Metadata(home)
            metadata.begin(run_id, config.without_secrets())
            outcome = result.of_failure(run_id, cause, metadata.steps(run_id))
            metadata.end(run_id, outcome)
            report(home, run_id)
    webhook.notify(config.webhook, outcome)
    return outcome
