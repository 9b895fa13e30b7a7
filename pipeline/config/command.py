"""These functions turn a config into the `showtell` command line that reproduces it."""

import shlex
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from captions.errors import InputError
from captions.readers.suggestions import as_options
from pipeline.config import loading
from pipeline.config.settings import HIDDEN, Config
from trainer.registry import SCRATCH


def differences(config: Config, preset: str | None) -> dict[str, Any]:
    """Return the `--set` values that turn the preset into `config`, leaving out secrets."""
    base = loading.load(preset, config.data.path)
    ours, theirs = settings_of(config), settings_of(base.for_model(config.model.name))
    if base.model.name != config.model.name:
        theirs.pop("model.name")
    return {
        key: value
        for key, value in ours.items()
        if value not in (theirs.get(key), HIDDEN) and not key.startswith("kubeflow.")
    }


def shortest(config: Config) -> tuple[str | None, dict[str, Any]]:
    """Return the preset that needs the fewest `--set` values to give `config`, and the values."""
    ways = []
    for preset in (None, *loading.PRESETS):
        with suppress(InputError):  # the preset is for another kind of model, or needs data
            ways.append((preset, differences(config, preset)))
    preset, settings = min(ways, key=lambda way: len(way[1]))
    if preset and settings.get("model.name") == SCRATCH:
        del settings["model.name"]  # the preset's other settings already imply it
    return preset, settings


def line(*words: object, settings: Mapping[str, Any] | None = None) -> str:
    """Return a `showtell` command, quoted for a shell, with a `--set` for each of `settings`."""
    command = shlex.join(["showtell", *map(str, words)])
    return f"{command} {as_options(settings)}" if settings else command


def run_line(preset: str | None, data: object, *flags: object, settings: Mapping[str, Any]) -> str:
    options = {"--config": preset, "--data": data}
    words = [word for option, value in options.items() if value for word in (option, value)]
    return line("run", *words, *flags, settings=settings)


def settings_of(config: Config) -> dict[str, Any]:
    sections = config.without_secrets()
    machines = {"machines": sections.pop("machines")}
    return {f"{name}.{k}": v for name, keys in sections.items() for k, v in keys.items()} | machines
