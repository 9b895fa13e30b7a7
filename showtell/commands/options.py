"""Options and output that several commands share."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import click

from pipeline.home.folder import DEFAULT, Home
from showtell.commands import terminal

if TYPE_CHECKING:
    from pipeline.config.settings import Config

Command = TypeVar("Command", bound=Callable[..., Any])

SCORE_NAMES = {
    "bleu1": "BLEU-1",
    "bleu2": "BLEU-2",
    "bleu3": "BLEU-3",
    "bleu4": "BLEU-4",
    "rouge_l": "ROUGE-L",
    "cider": "CIDEr",
    "meteor": "METEOR",
}

as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON value.")
home = click.option(
    "--home",
    type=click.Path(file_okay=False),
    default=DEFAULT,
    show_default=True,
    help="The folder that holds everything of this pipeline.",
)
splitting_home = click.option(
    "--home",
    type=click.Path(file_okay=False),
    default=DEFAULT,
    help="Split the photos as this home does.",
)
data = click.option(
    "--data", type=click.Path(), help="Photos and captions: a folder, a file, s3:// or gs://."
)
model = click.option(
    "--model",
    type=click.Path(file_okay=False),
    help="An exported model. Unset, the one that the home serves.",
)


def port(default: int) -> Callable:
    within = click.IntRange(0, 65535)
    return click.option(
        "--port", type=within, default=default, show_default=True, help="0 picks a free one."
    )


def _complete_key(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    from pipeline.config.loading import known_keys

    return [f"{key}=" for key in known_keys() if key.startswith(typed) and "." in key]


def _complete_source(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    import glob

    from pipeline.config.loading import PRESETS

    return [name for name in PRESETS if name.startswith(typed)] + glob.glob(f"{typed}*")


def config(command: Command) -> Command:
    """Adds `source` and `assignments`, for `load_config`."""
    command = click.option(
        "--set",
        "assignments",
        multiple=True,
        metavar="KEY=VALUE",
        shell_complete=_complete_key,
        help="Change one setting, such as train.epochs=4. May be repeated.",
    )(command)
    return click.option(
        "--config",
        "source",
        metavar="PRESET|FILE",
        shell_complete=_complete_source,
        help="A YAML file or a preset: pretrained, pretrained-best, flickr8k, flickr8k-best, "
        "coco, paper, synthetic.",
    )(command)


def load_config(
    source: str | None, assignments: Sequence[str], path: str | None, home: Home | None = None
) -> "Config":
    """With a `home` that began with no captions, its verdicts are the data if none is named."""
    from pipeline.config.loading import load, parse_overrides

    return load(source, path, parse_overrides(assignments), home.verdicts_as_data if home else None)


def load_untuned(source: str | None, assignments: Sequence[str], path: str) -> "Config":
    """For the pretrained model that is named, or else the one that a run would take."""
    from pipeline.resolve.model import pretrained

    name = pretrained(load_config(source, assignments, path)).model
    return load_config(source, [f"model.name={name}", *assignments], path)


def carries_on(does: bool = True) -> None:
    """Say that, if this command is interrupted from now on, running it again loses little."""
    click.get_current_context().obj["carries_on"] = does


def show_scores(rows: dict[str, dict[str, Any]]) -> None:
    names = [name for name in SCORE_NAMES if all(name in scores for scores in rows.values())]
    terminal.show_table(
        ["split", "photos", *(SCORE_NAMES[name] for name in names)],
        [
            [label, f"{scores['images']:,}", *(f"{scores[name]:.2f}" for name in names)]
            for label, scores in rows.items()
        ],
    )
    if facts := [
        [label, column, *(f"{share:.1%}" for share in shares.values())]
        for label, scores in rows.items()
        for column, shares in scores.get("facts", {}).items()
    ]:
        terminal.show("")
        terminal.show_table(["split", "fact", "right", "wrong", "missing"], facts)


def report_scores(scores: dict[str, Any], json_wanted: bool) -> None:
    if json_wanted:
        terminal.show_json(scores)
    else:
        show_scores({scores["split"]: scores})
        for each in scores.get("confusions", []):
            said = "{column}: {stated} in place of {true}, for {photos:,} such as".format(**each)
            terminal.show(f"{said} {', '.join(each['examples'])}")
        terminal.show(f"Computed as: {scores['signature']}")
