"""`showtell kubeflow compile`, `submit` and `schedule`, and the command that the pods run."""

from datetime import datetime, timezone
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from captions import progress
from captions.errors import InputError, explaining
from captions.storage import atomic
from pipeline.home.folder import Home
from showtell.commands import options, showtell, terminal

if TYPE_CHECKING:
    from pipeline.runners.kubeflow.server import KubeflowServer

FIRINGS_SHOWN = 3


_package_options = options.together(
    options.data,
    options.settings,
    click.option("--home", default="/showtell", help="Where the pods mount the home's volume."),
    options.no_push,
    click.option("--image", help="The image that the tasks run, as kubeflow.image."),
)


def _secret_option(name: str, about: str) -> Any:
    variable = f"SHOWTELL_KUBEFLOW_{name.upper()}"
    return click.option(f"--{name}", envvar=variable, show_envvar=True, help=about)


_server_options = options.together(
    click.option("--host", required=True, metavar="URL", help="The API's address."),
    click.option("--namespace", help="Yours, on a multi-user installation."),
    _secret_option("token", "A bearer token. The variable keeps it out of your shell's history."),
    _secret_option("cookie", "A session cookie, as NAME=VALUE."),
)


class _Request:
    """What the package's options ask for, and the server's if the command has those."""

    def __init__(self, given: dict[str, Any]) -> None:
        self._given, named = given, {key: given.get(key) for key in ("image", "namespace")}
        settings = given["settings"].plus("kubeflow", **named)
        self._config = settings.load(given["data"])
        # Naming any data keeps the synthetic preset out.
        self._own = self._config if self._config.data.path else settings.load("/")
        self._home = Home(given["home"])

    def connect(self) -> "KubeflowServer":
        from pipeline.runners.kubeflow.server import KubeflowServer

        given = self._given
        return KubeflowServer(given["host"], self._config.kubeflow, given["token"], given["cookie"])

    def compile(self) -> str:
        with terminal.noise_to():
            from pipeline.runners.kubeflow.package import compile_package

            return compile_package(self._config, self._own, self._home, not self._given["no_push"])


@showtell.group()
def kubeflow() -> None:
    """Run the same pipeline on Kubeflow Pipelines 2. Paths are those that the pods see."""


@kubeflow.command("compile")
@click.option(
    "--output", type=options.FILE, default="showtell-pipeline.yaml", help="The package to write."
)
@_package_options
def compile_(output: Path, **given: Any) -> None:
    """Write a package to upload."""
    package = _Request(given).compile()
    with explaining(f"Cannot write {output}"):
        atomic.write_bytes(output, package.encode())
    terminal.answer({"package": str(output)}, f"Wrote {output}.")


@kubeflow.command()
@_server_options
@click.option("--wait", is_flag=True, help="Wait for the run, and fail if it does.")
@_package_options
def submit(wait: bool, **given: Any) -> int:
    """Upload the pipeline and start a run."""
    request = _Request(given)
    server = request.connect()
    run_id = server.submit(request.compile())
    run = {"run_id": run_id, "url": server.address_of(run_id)}
    if not wait:
        terminal.answer(run, run["url"])
        return 0
    (progress.say if terminal.wants_json() else terminal.show)(run["url"])
    state = server.wait(run_id)
    # Not the pods' logs: Kubeflow may have deleted a failed pod by the time that someone looks.
    cause = "\n`showtell history`, run on the home's volume, has the cause."
    ending = f"The run ended as {state}.{cause if state == 'FAILED' else ''}"
    terminal.answer(run | {"state": state}, ending)
    return 0 if state == "SUCCEEDED" else 1


@kubeflow.command()
@_server_options
@click.option("--cron", help="When to run, in five fields: '0 2 * * *' is 02:00 every day.")
@click.option("--remove", is_flag=True, help="End the recurring run.")
@_package_options
def schedule(cron: str | None, remove: bool, **given: Any) -> None:
    """Run on a schedule, in place of any earlier one with the same kubeflow.name."""
    from pipeline.runners.kubeflow.cron import Cron

    if (cron is not None) == remove:
        raise InputError("Give either --cron or --remove.")
    request = _Request(given)
    if cron is None:
        removed = request.connect().unschedule()
        sentence = "The schedule is removed." if removed else "There was no schedule to remove."
        terminal.answer({"removed": removed}, sentence)
        return
    times = Cron(cron)
    recurring_run = request.connect().schedule(request.compile(), times)
    firings = times.firings(datetime.now(timezone.utc), FIRINGS_SHOWN)
    terminal.answer(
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
def task(name: str, no_push: bool, report: Path, executor_input: str, **given: str) -> None:
    """Run one task of a compiled package."""
    from pipeline.runners.kubeflow import outputs, tasks
    from showtell.report import write as write_report

    run = tasks.prepare(name, **given, push=not no_push, report=write_report)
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
