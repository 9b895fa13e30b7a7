"""Define the command-line options that several commands share."""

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
    help="The home: the pipeline's working directory, with its models, runs and reviews.",
)
data = click.option(
    "--data",
    type=click.Path(),
    help="The photos and captions: a folder, a file, or an s3:// or gs:// path.",
)
model = click.option(
    "--model",
    type=click.Path(file_okay=False),
    help="A model's folder, or openai:NAME for an OpenAI-compatible endpoint. By default, the "
    "model that the home serves.",
)
model_folder = click.option(
    "--model",
    type=click.Path(file_okay=False),
    help="A model's folder. By default, the model that the home serves.",
)
context = click.option(
    "--context",
    multiple=True,
    metavar="COLUMN=VALUE",
    help="A known value for all photos, such as brand=Puma, if the model was trained with that "
    "column in data.context. May be repeated.",
)
no_push = click.option("--no-push", is_flag=True, help="Train and evaluate, but do not serve.")


def number(flag: str, default: int, about: str, least: int, most: int | None = None) -> Callable:
    return click.option(flag, type=click.IntRange(least, most), default=default, help=about)


def port(default: int) -> Callable:
    return number(
        "--port", default, "The port to listen on; 0 picks a free one.", least=0, most=65535
    )


def together(*options: Callable) -> Callable:
    return lambda command: functools.reduce(lambda done, add: add(done), options[::-1], command)


class Settings(NamedTuple):
    source: str | None = None
    assignments: tuple[str, ...] = ()

    def words(self) -> list[str]:
        preset = ["--config", self.source] if self.source else []
        return preset + [word for each in self.assignments for word in ("--set", each)]

    def beyond(self, model: str | None, *starts: str) -> list[str]:
        """Return the `--set` values that a command ignores if it reads only prefixes `starts`."""
        from trainer.captioners.kinds import is_endpoint

        starts += ("model.prompt=", "data.context=") if is_endpoint(model) else ()
        return [each for each in self.assignments if not each.startswith(starts)]

    def plus(self, section: str, **values: object) -> "Settings":
        """Return a copy that also sets `values` in `section`, for options such as `--trials`."""
        more = [f"{section}.{name}={value}" for name, value in values.items() if value is not None]
        return Settings(self.source, (*self.assignments, *more))

    def load(self, path: str | None, home: Home | None = None) -> "Config":
        """Load the config. With no data path, fall back on the captions reviewed in `home`."""
        from pipeline.config.loading import load, parse_overrides

        otherwise = home.verdicts_as_data if home else None
        return load(self.source, path, parse_overrides(self.assignments), otherwise)

    def load_untuned(self, path: str) -> "Config":
        """Load the config for captioning with a pretrained model that is not fine-tuned."""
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
    @click.option(
        "--config",
        "source",
        metavar="PRESET|FILE",
        shell_complete=_complete_source,
        help="A YAML file of settings, or a preset: pretrained, pretrained-best, flickr8k, "
        "flickr8k-best, student, coco, paper, synthetic.",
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


def mark_resumable(is_resumable: bool = True) -> None:
    """Record whether rerunning the command would resume its work, for the message after Ctrl-C."""
    click.get_current_context().obj["is_resumable"] = is_resumable
