"""The `showtell kubeflow` commands, and the hidden command that each pod runs."""

import json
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


_cluster_options = options.together(
    options.settings,
    click.option(
        "--home",
        default="/showtell",
        help="Where the pods mount the volume of the home, the pipeline's working directory.",
    ),
    click.option("--image", help="The container image that the pods run. Sets kubeflow.image."),
)
_package_options = options.together(options.data, _cluster_options, options.no_push)


def _secret_option(name: str, about: str) -> Any:
    variable = f"SHOWTELL_KUBEFLOW_{name.upper()}"
    return click.option(f"--{name}", envvar=variable, show_envvar=True, help=about)


_server_options = options.together(
    click.option("--host", required=True, metavar="URL", help="The address of Kubeflow Pipelines."),
    click.option("--namespace", help="Your namespace, on a multi-user installation."),
    _secret_option("token", "A bearer token. The variable keeps it out of your shell's history."),
    _secret_option("cookie", "A session cookie, as NAME=VALUE."),
)


class _Request:
    """A `showtell kubeflow` command's options, used to compile the pipeline and connect."""

    def __init__(self, given: dict[str, Any], scratch: bool = False) -> None:
        self._scratch = scratch
        self._given, named = given, {key: given.get(key) for key in ("image", "namespace")}
        settings = given["settings"].plus("kubeflow", **named)
        if scratch:
            settings = _for_check(settings)
        self._config = settings.load(given.get("data"))
        # With any data path, the defaults of the synthetic preset are left out.
        self._own = self._config if self._config.data.path else settings.load("/")
        self._home = Home(given["home"])

    def connect(self) -> "KubeflowServer":
        from pipeline.runners.kubeflow.server import KubeflowServer

        given = self._given
        return KubeflowServer(given["host"], self._config.kubeflow, given["token"], given["cookie"])

    def compile(self) -> str:
        with terminal.redirect_output():
            from pipeline.runners.kubeflow.package import compile_package

            push = not self._given.get("no_push")
            return compile_package(self._config, self._own, self._home, push, self._scratch)


def _for_check(settings: options.Settings) -> options.Settings:
    """Return settings for a test run on the cluster, under its own name and with no retries."""
    config = settings.load("/")
    kept = {key: value for key, value in config.as_set().items() if key in ("kubeflow", "beam")}
    changes = [f"{section}={json.dumps(values)}" for section, values in kept.items()]
    changes += [f"kubeflow.steps.{step}.retries=0" for step in config.kubeflow.steps]
    name = f"kubeflow.name={config.kubeflow.name[:44]}-check"
    return options.Settings(None, (*changes, name, "kubeflow.pod.retries=0"))


@showtell.group()
def kubeflow() -> None:
    """Run the pipeline on Kubeflow Pipelines 2. Give all paths as the pods see them."""


@kubeflow.command("compile")
@click.option(
    "--output", type=options.FILE, default="showtell-pipeline.yaml", help="The package to write."
)
@_package_options
def compile_(output: Path, **given: Any) -> None:
    """Write the pipeline as a YAML package, for uploading to Kubeflow by hand."""
    package = _Request(given).compile()
    with explaining(f"Cannot write {output}"):
        atomic.write_bytes(output, package.encode())
    terminal.answer({"package": str(output)}, f"Wrote {output}.")


@kubeflow.command()
@_server_options
@click.option("--wait", is_flag=True, help="Wait for the run to end. Exits with 1 if it failed.")
@_package_options
def submit(wait: bool, **given: Any) -> int:
    """Upload the pipeline to Kubeflow and start one run."""
    request = _Request(given)
    server = request.connect()
    run_id = server.submit(request.compile())
    run = {"run_id": run_id, "url": server.address_of(run_id)}
    if not wait:
        terminal.answer(run, run["url"])
        return 0
    (progress.say if terminal.wants_json() else terminal.show)(run["url"])
    state, problem = server.wait(run_id)
    cause = [problem.describe()] if problem else []
    terminal.answer(run | {"state": state}, f"The run ended as {state}.", *cause)
    return 0 if state == "SUCCEEDED" else 1


@kubeflow.command()
@_server_options
@click.option(
    "--start-minutes",
    type=click.FloatRange(0),
    default=15,
    help="How long a pod may wait for a node, its image and its volumes before the check fails.",
)
@_cluster_options
def check(start_minutes: float, **given: Any) -> int:
    """Test your cluster by training a small model on synthetic scenes.

    The run uses the `kubeflow` and `beam` sections of your config. It works in a temporary folder
    on the home's volume, and does not call the webhook. If it fails, this command names the part
    at fault, such as the image, a volume, MySQL or the GPU, and says what to do.
    """
    request = _Request(given, scratch=True)
    server = request.connect()
    run_id = server.submit(request.compile())
    progress.say(f"Started a test run, which takes a few minutes: {server.address_of(run_id)}")
    state, problem = server.wait(run_id, patience=start_minutes * 60)
    answer = {"run_id": run_id, "url": server.address_of(run_id), "ok": state == "SUCCEEDED"}
    if answer["ok"]:
        terminal.answer(answer, "The cluster works: a test model was trained and pushed.")
        return 0
    cause = problem.describe() if problem else f"The run ended as {state}."
    part, advice = problem.diagnose() if problem else ("unknown", "See the run's page.")
    failure = {"part": part, "cause": cause, "advice": advice}
    terminal.answer(answer | failure, f"The check failed. Part at fault: {part}.", cause, advice)
    return 1


@kubeflow.command()
@_server_options
@click.option("--cron", help="When to run, in five fields: '0 2 * * *' is 02:00 every day.")
@click.option("--remove", is_flag=True, help="Remove the schedule. A run in progress continues.")
@_package_options
def schedule(cron: str | None, remove: bool, **given: Any) -> None:
    """Run the pipeline on a schedule, replacing any schedule with the same kubeflow.name."""
    from pipeline.runners.kubeflow.cron import Cron

    if (cron is not None) == remove:
        raise InputError("Give either --cron to set a schedule, or --remove to end one.")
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
@click.option("--scratch", is_flag=True)
@click.option("--report", type=click.Path(path_type=Path))
@click.option("--executor-input")
def task(name: str, no_push: bool, report: Path, executor_input: str, **given: Any) -> None:
    """Run one task of the pipeline inside a Kubeflow pod."""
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
