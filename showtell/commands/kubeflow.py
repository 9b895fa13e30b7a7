"""`showtell kubeflow compile`, `submit` and `schedule`, and the command that the pods run."""

from collections.abc import Sequence
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from captions import progress
from captions.errors import InputError
from captions.storage import atomic
from pipeline.home.folder import Home
from showtell.commands import options, terminal

if TYPE_CHECKING:
    from pipeline.runners.kubeflow.server import Server

FIRINGS_SHOWN = 3


class _Request:
    """The options that say what to compile."""

    def __init__(
        self,
        data: str | None,
        source: str | None,
        assignments: Sequence[str],
        home: str,
        no_push: bool,
        **settings: str | None,
    ) -> None:
        more = [f"kubeflow.{key}={value}" for key, value in settings.items() if value is not None]
        load = partial(options.load_config, source, [*assignments, *more])
        self._config = load(data)
        # Naming any data keeps the synthetic preset out.
        self._given = self._config if self._config.data.path else load("/")
        self._home, self._push = Home(home), not no_push

    def connect(self, host: str, token: str | None, cookie: str | None) -> "Server":
        from pipeline.runners.kubeflow.server import Server

        return Server(host, self._config.kubeflow, token, cookie)

    def compile(self) -> str:
        with terminal.noise_to():
            from pipeline.runners.kubeflow.package import compile_package

            return compile_package(self._config, self._given, self._home, self._push)


def _package_options(command: options.Command) -> options.Command:
    for option in (
        options.as_json,
        click.option("--image", help="The image that the tasks run, as kubeflow.image."),
        click.option("--no-push", is_flag=True, help="Keep the model, and serve nothing."),
        click.option(
            "--home",
            default="/showtell",
            show_default=True,
            help="Where the pods mount the home's volume.",
        ),
        options.config,
        options.data,
    ):
        command = option(command)
    return command


def _server_options(command: options.Command) -> options.Command:
    for name, about in (
        ("cookie", "A session cookie, as NAME=VALUE."),
        ("token", "A bearer token. The variable keeps it out of your shell's history."),
    ):
        variable = f"SHOWTELL_KUBEFLOW_{name.upper()}"
        command = click.option(f"--{name}", envvar=variable, show_envvar=True, help=about)(command)
    command = click.option("--namespace", help="Yours, on a multi-user installation.")(command)
    return click.option("--host", required=True, metavar="URL", help="The API's address.")(command)


@click.group()
def kubeflow() -> None:
    """Run the same pipeline on Kubeflow Pipelines 2. Paths are those that the pods see."""


@kubeflow.command("compile")
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    default="showtell-pipeline.yaml",
    show_default=True,
    help="The package to write.",
)
@_package_options
def compile_(output: Path, as_json: bool, **given: Any) -> None:
    """Write a package to upload."""
    package = _Request(**given).compile()
    try:
        with atomic.staged(output) as stage:
            stage.write_text(package, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {output}: {error.strerror}.") from None
    _show(as_json, {"package": str(output)}, f"Wrote {output}.")


@kubeflow.command()
@_server_options
@click.option("--wait", is_flag=True, help="Wait for the run, and fail if it does.")
@_package_options
def submit(
    host: str, token: str | None, cookie: str | None, wait: bool, as_json: bool, **given: Any
) -> int:
    """Upload the pipeline and start a run."""
    request = _Request(**given)
    server = request.connect(host, token, cookie)
    run_id = server.submit(request.compile())
    run = {"run_id": run_id, "url": server.address_of(run_id)}
    if not wait:
        _show(as_json, run, run["url"])
        return 0
    (progress.say if as_json else terminal.show)(run["url"])
    state = server.wait(run_id)
    # Not the pods' logs: Kubeflow may have deleted a failed pod by the time that someone looks.
    cause = ["`showtell history`, run on the home's volume, has the cause."] * (state == "FAILED")
    _show(as_json, run | {"state": state}, f"The run ended as {state}.", *cause)
    return 0 if state == "SUCCEEDED" else 1


@kubeflow.command()
@_server_options
@click.option("--cron", help="When to run, in five fields: '0 2 * * *' is 02:00 every day.")
@click.option("--remove", is_flag=True, help="End the recurring run.")
@_package_options
def schedule(
    host: str,
    token: str | None,
    cookie: str | None,
    cron: str | None,
    remove: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Run on a schedule, in place of any earlier one with the same kubeflow.name."""
    from pipeline.runners.kubeflow.cron import Cron

    if (cron is not None) == remove:
        raise InputError("Give either --cron or --remove.")
    request = _Request(**given)
    if cron is None:
        removed = request.connect(host, token, cookie).unschedule()
        sentence = "The schedule is removed." if removed else "There was no schedule to remove."
        _show(as_json, {"removed": removed}, sentence)
        return
    times = Cron(cron)
    recurring_run = request.connect(host, token, cookie).schedule(request.compile(), times)
    firings = times.firings(datetime.now(timezone.utc), FIRINGS_SHOWN)
    _show(
        as_json,
        {
            "recurring_run_id": recurring_run,
            "cron": times.for_kubeflow,
            "next": [time.isoformat() for time in firings],
        },
        "Scheduled. Unless the installation has another time zone than UTC, the next runs are:",
        *(f"  {time:%a %Y-%m-%d %H:%M} UTC" for time in firings),
    )


@kubeflow.command(hidden=True)
@click.argument("name")
@click.option("--run-id", required=True)
@click.option("--data", required=True)
@click.option("--home", required=True)
@click.option("--settings", required=True)
@click.option("--no-push", is_flag=True)
@click.option("--report", type=click.Path(path_type=Path))
@click.option("--executor-input")
def task(
    name: str,
    run_id: str,
    data: str,
    home: str,
    settings: str,
    no_push: bool,
    report: Path,
    executor_input: str,
) -> None:
    """Run one task of a compiled package."""
    from pipeline.runners.kubeflow import outputs, tasks
    from showtell.report import write as write_report

    run = tasks.prepare(name, run_id, data, home, settings, not no_push, write_report)
    if name == tasks.CHECK:
        run.check()
    elif name == tasks.EXIT:
        run.exit()
    elif name == tasks.RESULT:
        result = run.result()
        outputs.publish(result, report, executor_input)
        terminal.show(f"Outcome: {result['outcome']}", *result["reasons"])
    else:
        run.step(name)


def _show(as_json: bool, value: dict[str, Any], *lines: str) -> None:
    if as_json:
        terminal.show_json(value)
    else:
        terminal.show(*lines)


COMMANDS = [kubeflow]
