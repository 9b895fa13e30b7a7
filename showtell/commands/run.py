"""Define the commands `run`, `tune`, `config` and `init`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from captions import progress
from captions.errors import InputError, ShowtellError, explaining, writing_to
from pipeline.home.folder import Home
from showtell.commands import options, showtell, terminal
from trainer.cluster import members, supervisor

if TYPE_CHECKING:
    from pipeline.config.settings import Config


@showtell.command()
@options.data_config_and_home
@options.no_push
@click.option("--verbose", is_flag=True, help="Also print all scores, checks and some captions.")
def run(
    data: str | None, settings: options.Settings, home: str, no_push: bool, verbose: bool
) -> None:
    """Run the pipeline: train, evaluate and push a model.

    The model is pushed to serving/ in the home only if it passes the gate (the Evaluator's checks).
    Steps whose inputs have not changed come from the cache. Without --data, the run trains on the
    captions saved by `showtell review`, or else on synthetic scenes as a demonstration.
    """
    from pipeline.config import command
    from showtell.commands import run_summary

    place = Home(home)
    config = settings.load(data, place)
    if (cluster := members.find(config.machines)) and cluster.place:
        progress.say(f"Waiting for the chief (the first machine) at {cluster.addresses[0]}.")
        supervisor.follow(cluster, place.path)
        terminal.answer({"chief": cluster.addresses[0]})
        return
    result = _launch(config, place, push=not no_push)
    lines = [*run_summary.details(result, place)] if verbose else []
    lines += run_summary.summary(result, place)
    if config.data.path is None:
        real = command.line("run", "--data", "PATH", "--home", home)
        lines.append(f"This run used synthetic scenes. To train on your own photos: {real}")
    terminal.answer(result, *lines)


@showtell.command()
@options.data_config_and_home
@click.option("--trials", type=int, help="How many trials to run. By default, tune.trials.")
def tune(data: str | None, settings: options.Settings, home: str, trials: int | None) -> None:
    """Search for better hyperparameters.

    Each trial is scored on the eval split. The best settings are written to a config file that
    `showtell run --config` accepts. No model is pushed.
    """
    place = Home(home)
    result = _launch(settings.plus("tune", trials=trials).load(data, place), place, tune=True)
    header = ["trial", "trained", result["metric"], *result["trials"][0]["settings"]]
    trials_table = terminal.table(header, map(_trial_row, result["trials"]))
    conclusion = [*result["reasons"], *result["advice"], f"Report: {result['report']}"]
    terminal.answer(result, "", *trials_table, "", *conclusion)


def _trial_row(trial: dict[str, Any]) -> list[object]:
    if trial["error"]:
        return [trial["trial"], "diverged", "", *trial["settings"].values()]
    last = trial["scores"][-1]
    reached = f"{last['share']:.0%}", f"{last['score']:.2f}"
    return [trial["trial"], *reached, *trial["settings"].values()]


@showtell.command("config")
@options.data_config_and_home
@click.option(
    "--no-push",
    "--verbose",
    is_flag=True,
    expose_value=False,
    help="Ignored, as only `run` uses it.",
)
def show_config(data: str | None, settings: options.Settings, home: str) -> None:
    """Show the settings that `showtell run` would use.

    Give it the same options as `run`. Each line has a setting, its value and where that came from.
    """
    from pipeline.config import loading
    from pipeline.resolve import resolve
    from pipeline.runners import preflight

    place = Home(home)
    asked = settings.load(data, place)
    resolved = resolve(asked, place)
    overrides = loading.parse_overrides(settings.assignments)
    origins = loading.origins(asked, settings.source, data, overrides) | resolved.origins
    shown = {
        key: {"value": value, "origin": origins.get(key, "default")}
        for key, value in loading.flatten(resolved.config.without_secrets()).items()
    }
    width = max(map(len, shown))
    lines = (
        f"{key:{width}}  {json.dumps(each['value'], ensure_ascii=False):16}  {each['origin']}"
        for key, each in shown.items()
    )
    terminal.answer(shown, *lines)
    try:
        preflight.require_data(asked, place)
    except InputError as error:
        progress.warn(f"A run would be refused. {error}")


def _launch(config: "Config", home: Home, push: bool = False, tune: bool = False) -> dict[str, Any]:
    from pipeline.runners import local
    from showtell import report

    options.mark_resumable()
    try:
        return local.run(config, home, report.write, push, terminal.redirect_output, tune)
    except InputError:
        raise
    except ShowtellError as error:
        logs = sorted(home.runs.glob("*/log.txt"))
        raise ShowtellError(f"{error}\nThe log is {logs[-1]}" if logs else error) from error


@showtell.command()
@click.argument("file", type=options.FILE, default="showtell.yaml")
@options.data
def init(file: Path, data: str | None) -> None:
    """Write a config file that explains every setting."""
    from pipeline.config import command, reference

    text = reference.commented_config(options.Settings().load(data).data.path)
    with (
        explaining(f"Cannot create {file}"),
        writing_to(file.parent),
        file.open("x", encoding="utf-8") as target,
    ):
        target.write(text)
    use = command.line("run", "--config", file)
    terminal.answer({"config": str(file)}, f"Wrote {file}. Use it with: {use}")
