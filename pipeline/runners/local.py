"""This module runs the pipeline on this machine, one step at a time."""

import secrets
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from datetime import datetime, timezone
from pathlib import Path

from captions.errors import InputError
from pipeline.config.settings import Config
from pipeline.home import database, repair
from pipeline.home.folder import Home
from pipeline.home.lock import locked
from pipeline.results.result import Result
from pipeline.runners import lifecycle, preflight
from trainer.cluster import members, supervisor


def run(
    config: Config,
    home: Home,
    report: lifecycle.WriteReport,
    push: bool = True,
    logging_to: Callable[[Path], AbstractContextManager[object]] = nullcontext,
    tune: bool = False,
) -> Result:
    """Run the pipeline and return its result. `logging_to(path)` redirects output to the log."""
    run_id = f"{datetime.now(timezone.utc):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
    cluster = members.find(config.machines)
    if cluster and cluster.place:
        raise InputError(
            "This machine is a worker, not the chief (the first of `machines`). Start it with the "
            "same `showtell run` command as the chief."
        )
    with ExitStack() as stack:

        def enter_home() -> None:
            home.create()
            stack.enter_context(locked(home, f"run {run_id}"))
            stack.enter_context(logging_to(home.runs / run_id / "log.txt"))
            database.repair(home)
            stack.callback(database.back_up, home)
            repair.records(home)
            if cluster:
                stack.enter_context(supervisor.leading(cluster, home.path))

        # Lock an existing home at once. Create a new home only after the checks have passed.
        is_new = not home.exists
        if not is_new:
            enter_home()
        try:
            plan = preflight.check(config, home, tune)
            config = plan.resolved.config
            if is_new:
                enter_home()
            preflight.begin(plan, home, run_id)
            preflight.announce(plan, home, tune)
            lifecycle.launch_steps(config, home, run_id, push, tune)
        except (Exception, KeyboardInterrupt) as error:
            lifecycle.fail(config, home, run_id, lifecycle.explain(error, home), report)
            raise
        if tune:
            return lifecycle.finish_tuning(plan.resolved.given, config, home, run_id, report)
        return lifecycle.finish(config, home, run_id, report)
