"""`showtell run`, `tune`, `config` and `init`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from captions import progress
from captions.errors import InputError, ShowtellError
from components.artifacts import layout
from pipeline.home.folder import Home
from showtell.commands import options, terminal
from trainer.cluster import members, supervisor
from trainer.confidence.reasons import EXPLANATIONS

if TYPE_CHECKING:
    from pipeline.config.settings import Config

SAMPLE_CAPTIONS = 4

_HEADLINES = {
    "pushed": "Pushed to {pushed}.",
    "rejected": "Rejected: the served model stays as it is.",
    "waiting": "Waiting: the served model stays as it is.",
    "unchanged": "Nothing to push.",
    "not pushed": "Passed the gate, and not pushed. The model is in {model}.",
}


@click.command()
@options.data
@options.config
@options.home
@click.option("--no-push", is_flag=True, help="Keep the model, and serve nothing.")
@options.as_json
def run(
    data: str | None,
    source: str | None,
    assignments: Sequence[str],
    home: str,
    no_push: bool,
    as_json: bool,
) -> None:
    """Train a model, and serve it if it passes the gate.

    With no data, it learns from the verdicts of `showtell review`, or else from synthetic scenes.
    """
    place = Home(home)
    config = options.load_config(source, assignments, data, place)
    if (cluster := members.find(config.machines)) and cluster.place:
        progress.say(f"Waiting for the chief, {cluster.addresses[0]}.")
        supervisor.follow(cluster, place.path)
        if as_json:
            terminal.show_json({"chief": cluster.addresses[0]})
        return
    result = _launch(config, place, push=not no_push)
    if as_json:
        terminal.show_json(result)
        return
    _summarise(result, place)
    if config.data.path is None:
        terminal.show("These were synthetic scenes. For real photos: make run DATA=PATH")


@click.command()
@options.data
@options.config
@options.home
@click.option("--trials", type=int, help="How many to try. Unset, tune.trials.")
@click.option("--no-push", is_flag=True, hidden=True, expose_value=False)  # as `run` takes it
@options.as_json
def tune(
    data: str | None,
    source: str | None,
    assignments: Sequence[str],
    home: str,
    trials: int | None,
    as_json: bool,
) -> None:
    """Search for better settings on `eval`, and write them as a config. Nothing is pushed."""
    if trials is not None:
        assignments = [*assignments, f"tune.trials={trials}"]
    place = Home(home)
    result = _launch(options.load_config(source, assignments, data, place), place, tune=True)
    if as_json:
        terminal.show_json(result)
        return
    rows = [
        [
            str(row["trial"]),
            *(
                (f"{row['scores'][-1]['share']:.0%}", f"{row['scores'][-1]['score']:.2f}")
                if not row["error"]
                else ("diverged", "")
            ),
            *map(str, row["settings"].values()),
        ]
        for row in result["trials"]
    ]
    terminal.show("")
    terminal.show_table(
        ["trial", "trained", result["metric"], *result["trials"][0]["settings"]], rows
    )
    terminal.show("", *result["reasons"], *result["advice"], f"Report: {result['report']}")


@click.command("config")
@options.data
@options.config
@options.home
@click.option("--no-push", is_flag=True, expose_value=False, help="As `run` takes it. No effect.")
@options.as_json
def show_config(
    data: str | None, source: str | None, assignments: Sequence[str], home: str, as_json: bool
) -> None:
    """Show the settings that `run` would use with these options, and where each comes from."""
    from pipeline.config import loading
    from pipeline.resolve import resolve
    from pipeline.runners import preflight

    place = Home(home)
    asked = options.load_config(source, assignments, data, place)
    resolved = resolve(asked, place)
    origins = loading.origins(asked, source, data, loading.parse_overrides(assignments))
    origins |= resolved.origins
    settings = {
        key: {"value": value, "origin": origins.get(key, "default")}
        for key, value in loading.flatten(resolved.config.without_secrets()).items()
    }
    if as_json:
        terminal.show_json(settings)
    else:
        width = max(map(len, settings))
        for key, each in settings.items():
            value = json.dumps(each["value"], ensure_ascii=False)
            terminal.show(f"{key:{width}}  {value:16}  {each['origin']}")
    try:
        preflight.require_data(asked, place)
    except InputError as error:
        progress.warn(f"A run would be refused. {error}")


def _launch(config: "Config", home: Home, push: bool = False, tune: bool = False) -> dict[str, Any]:
    from pipeline.runners import local
    from showtell import report

    options.carries_on()
    try:
        return local.run(config, home, report.write, push, terminal.noise_to, tune)
    except InputError:
        raise
    except ShowtellError as error:
        logs = sorted(home.runs.glob("*/log.txt"))
        raise ShowtellError(f"{error}\nThe log is {logs[-1]}" if logs else error) from error


def _summarise(result: dict[str, Any], home: Home) -> None:
    from pipeline.home.metadata import Metadata

    evaluation = Metadata(home).steps(result["run_id"])["Evaluator"].outputs["evaluation"]
    terminal.show("")
    for row in layout.read(evaluation / layout.PHOTOS)[:SAMPLE_CAPTIONS]:
        terminal.show(f"{row['id']}: {row['caption']}")
    terminal.show("")
    rows = {**result["scores"], "eval, served before": result["served_scores"]}
    options.show_scores({label: scores for label, scores in rows.items() if scores})
    terminal.show("", _promise(result))
    terminal.show("", _HEADLINES[result["outcome"]].format(**result))
    terminal.show(*(f"  - {reason}" for reason in result["reasons"]))
    if result["outcome"] in ("rejected", "waiting"):
        terminal.show(f"The model is in {result['model']}.")
    terminal.show(f"Report: {result['report']}")
    if result["advice"]:
        terminal.show("", "Advice:", *(f"  - {tip}" for tip in result["advice"]))


def _promise(result: dict[str, Any]) -> str:
    from captions.evidence import promise

    if result["outcome"] == "rejected":
        return "This model was rejected, so it promises nothing."
    made, needed, measured = result["promise"], result["audit"], result["confidence"]
    if made:
        said = promise.in_words(made)
    else:
        said = f"No promise at a precision of {measured['precision']:g}: all captions go to review."
    if needed["captions"]:
        aim = "publish more" if made else "earn one"
        return f"{said} To {aim}, judge {needed['captions']:,} or more: `{needed['command']}`"
    return said if made else f"{said} {EXPLANATIONS[measured['reason']]}"


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path), default="showtell.yaml")
@options.data
@options.as_json
def init(file: Path, data: str | None, as_json: bool) -> None:
    """Write a config in which every setting is explained."""
    from pipeline.config import reference

    text = reference.commented_config(options.load_config(None, [], data).data.path)
    try:
        with file.open("x", encoding="utf-8") as target:
            target.write(text)
    except OSError as error:
        raise InputError(f"Cannot create {file}: {error.strerror}.") from None
    if as_json:
        terminal.show_json({"config": str(file)})
    else:
        terminal.show(f"Wrote {file}. Use it with: showtell run --config {file}")


COMMANDS = [run, tune, show_config, init]
