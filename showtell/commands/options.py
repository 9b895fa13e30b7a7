"""The options that several commands share."""

import functools
import glob
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from pipeline.home.folder import DEFAULT, Home

if TYPE_CHECKING:
    from pipeline.config.settings import Config

Command = Callable[..., Any]

FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)
SPLIT = click.Choice(["train", "eval", "test"])

home = click.option(
    "--home",
    type=click.Path(file_okay=False),
    default=DEFAULT,
    help="The folder that holds everything of this pipeline, including how photos are split.",
)
data = click.option(
    "--data", type=click.Path(), help="Photos and captions: a folder, a file, s3:// or gs://."
)
model = click.option(
    "--model",
    type=click.Path(file_okay=False),
    help="An exported model, or openai:NAME for an endpoint. Unset, the one that the home serves.",
)
context = click.option(
    "--context",
    multiple=True,
    metavar="COLUMN=VALUE",
    help="What is known of every photo, for a model that reads that column. May be repeated.",
)
no_push = click.option("--no-push", is_flag=True, help="Keep the model, and serve nothing.")


def number(flag: str, default: int, about: str, least: int, most: int | None = None) -> Callable:
    return click.option(flag, type=click.IntRange(least, most), default=default, help=about)


def port(default: int) -> Callable:
    return number("--port", default, "0 picks a free one.", least=0, most=65535)


def together(*options: Callable) -> Callable:
    """One decorator that adds these options, in this order."""
    return lambda command: functools.reduce(lambda done, add: add(done), options[::-1], command)


class Settings(NamedTuple):
    """What `--config` and `--set` were given."""

    source: str | None = None
    assignments: tuple[str, ...] = ()

    def words(self) -> list[str]:
        """These options again, for a command that showtell suggests. Empty if none was given."""
        preset = ["--config", self.source] if self.source else []
        return preset + [word for each in self.assignments for word in ("--set", each)]

    def beyond(self, model: str | None, *starts: str) -> list[str]:
        """The assignments that have none of these `starts`, and that `model` does not read."""
        from trainer.captioners.kinds import is_endpoint

        starts += ("model.prompt=", "data.context=") if is_endpoint(model) else ()
        return [each for each in self.assignments if not each.startswith(starts)]

    def plus(self, section: str, **values: object) -> "Settings":
        """With the values of options that stand for a setting, such as `--trials`."""
        more = [f"{section}.{name}={value}" for name, value in values.items() if value is not None]
        return Settings(self.source, (*self.assignments, *more))

    def load(self, path: str | None, home: Home | None = None) -> "Config":
        """With a `home` that began with no captions, its verdicts are the data if none is named."""
        from pipeline.config.loading import load, parse_overrides

        otherwise = home.verdicts_as_data if home else None
        return load(self.source, path, parse_overrides(self.assignments), otherwise)

    def load_untuned(self, path: str) -> "Config":
        """For the pretrained model that is named, or else the one that a run would take."""
        from pipeline.resolve.model import pretrained

        name = pretrained(self.load(path)).model
        return Settings(self.source, (f"model.name={name}", *self.assignments)).load(path)


def _complete_key(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    from pipeline.config.loading import known_keys

    return [f"{key}=" for key in known_keys() if key.startswith(typed) and "." in key]


def _complete_source(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    from pipeline.config.loading import PRESETS

    return [name for name in PRESETS if name.startswith(typed)] + glob.glob(f"{typed}*")


def settings(command: Command) -> Command:
    """Adds `--config` and `--set`, which the command receives as one `Settings`."""

    @click.option(
        "--config",
        "source",
        metavar="PRESET|FILE",
        shell_complete=_complete_source,
        help="A YAML file or a preset: pretrained, pretrained-best, flickr8k, flickr8k-best, "
        "student, coco, paper, synthetic.",
    )
    @click.option(
        "--set",
        "assignments",
        multiple=True,
        metavar="KEY=VALUE",
        shell_complete=_complete_key,
        help="Change one setting, such as train.epochs=4. May be repeated.",
    )
    @functools.wraps(command)
    def with_settings(source: str | None, assignments: tuple[str, ...], **others: Any) -> Any:
        return command(settings=Settings(source, assignments), **others)

    return with_settings


data_config_and_home = together(data, settings, home)


def carries_on(does: bool = True) -> None:
    """Say that, if this command is interrupted from now on, running it again loses little."""
    click.get_current_context().obj["carries_on"] = does
