"""This module loads and validates a config from a preset or YAML file, `--data` and `--set`."""

import difflib
import os
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pydantic
import yaml

from captions.errors import InputError
from captions.section import Section, describe
from pipeline.config.settings import AUTO, Config
from trainer.registry import SCRATCH

PRESETS = {path.stem: path for path in sorted(Path(__file__).parent.glob("presets/*.yaml"))}
MAX_FILE_BYTES = 2**20
UNSET = "unset"  # in the sections of _CHOSEN_IN, this value lets the run choose the setting
_CHOSEN_IN = ("vocabulary", "model", "encoder", "decoder", "train", "search")

_LOCAL_PATHS = ("model.weights", "encoder.weights", "validation.schema_file")
_PATHS = ("data.path", "data.photo_folder", "data.pseudo_labels", *_LOCAL_PATHS)

Tree = dict[str, Any]


class _Loader(yaml.SafeLoader):
    """A YAML loader that refuses a repeated key, instead of silently keeping the last value."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.MarkedYAMLError(
                    None, None, f"{key.value} is given twice", key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def load(
    source: str | Path | None = None,
    data: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    otherwise: Callable[[], str | None] | None = None,
) -> Config:
    """Load a config from a preset's name or a file, and apply `overrides` (by dotted key).

    `source` is the preset or file. If no data is named, `otherwise` is called for a data path. If
    there is still no data, the `synthetic` preset supplies the settings that were not given.
    """
    if data == "":
        raise InputError("The data's path is empty. Name a folder or an annotation file.")
    tree = _read_source(str(source)) if source else {}
    for key, value in {**(overrides or {}), **({"data.path": str(data)} if data else {})}.items():
        _assign(tree, key, value)
    _anchor_paths(tree, Path.cwd())
    tree |= {name: _without_unset(tree[name]) for name in _CHOSEN_IN if name in tree}
    config = _validate(tree, source)
    if config.data.path:
        return config
    if otherwise and (path := otherwise()):
        return load(source, path, overrides)
    if source in PRESETS and source != "synthetic":
        raise InputError(f"The preset {source} is for real photos. Name them with --data PATH.")
    if config.model.name not in (AUTO, SCRATCH):
        return config  # the synthetic preset applies only to a model trained from scratch
    return _validate(_merge(_read_source("synthetic"), tree), source)


def origins(
    config: Config, source: str | None, data: str | None, overrides: Mapping[str, Any]
) -> dict[str, str]:
    """Map each setting that is set in `config` to its source, such as `--set` or a preset."""
    layers = {"--data": {"data.path": data} if data else {}, "--set": dict(overrides)}
    if source:
        layers[f"preset {source}" if source in PRESETS else f"file {source}"] = _read_source(source)
    layers |= {"preset synthetic": _read_source("synthetic")}

    def origin(key: str) -> str:
        for name, layer in layers.items():
            if any(f"{key}.".startswith(f"{given}.") for given in flatten(layer)):
                return name
        return "the home's verdicts"  # they are the data if no other is named

    return {key: origin(key) for key in flatten(config.model_dump(exclude_unset=True))}


def parse_overrides(assignments: Iterable[str]) -> Tree:
    overrides = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set takes KEY=VALUE, such as train.epochs=4, not {assignment!r}.")
        try:
            value = yaml.load(text, _Loader)
        except (yaml.YAMLError, RecursionError, ValueError):
            value = text
        # A column called 2024 or `no`, or a path such as {SPAN}, is text whatever YAML thinks.
        # A list of several items stays a list, so that a text setting refuses it.
        is_list = text.startswith("[") and isinstance(value, list) and len(value) > 1
        is_text = value is not None and not is_list and _is_text(key.strip())
        overrides[key.strip()] = text if is_text else value
    return overrides


def flatten(tree: Tree, prefix: str = "") -> Tree:
    flat = {}
    for key, value in tree.items():
        if isinstance(value, list) and any(isinstance(item, dict) for item in value):
            for number, item in enumerate(value):
                # Keep an ensemble member that sets nothing, because it is still a member.
                place = f"{prefix}{key}.{number}"
                flat.update(flatten({place: item}) or {place: {}})
        elif isinstance(value, dict):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def sections_in(annotation: Any) -> Iterator[type[Section]]:
    is_class = typing.get_origin(annotation) is None and isinstance(annotation, type)
    if is_class and issubclass(annotation, Section):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from sections_in(argument)


def _fields(section: type[Section] = Config, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, field in section.model_fields.items():
        yield prefix + name, field.annotation
        for inner in sections_in(field.annotation):
            yield from _fields(inner, f"{prefix}{name}.")


def known_keys() -> list[str]:
    return list(dict(_fields()))


def _is_text(key: str) -> bool:
    return dict(_fields()).get(key) in (str, str | None)


def _read_source(source: str) -> Tree:
    path = PRESETS.get(source, Path(source))
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over {MAX_FILE_BYTES:,} bytes: too large for a config.")
        tree = yaml.load(path.read_bytes(), _Loader) or {}
    except OSError as error:
        raise InputError(
            f"The config {source} cannot be read: {error.strerror}. "
            f"--config takes a file or one of these presets: {', '.join(PRESETS)}."
        ) from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}, line {line}: {error.problem}.") from None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(f"{path} is not YAML: {str(error).splitlines()[0]}.") from None
    if not isinstance(tree, dict):
        raise InputError(f"{path} must hold sections such as `train:`, each with its settings.")
    tree = {key: value for key, value in tree.items() if value is not None}  # empty sections
    _anchor_paths(tree, path.absolute().parent)
    return tree


def _assign(tree: Any, key: str, value: Any) -> None:
    parts = key.split(".")
    for depth, part in enumerate(parts):
        place: Any = part
        if isinstance(tree, list) and part.isdecimal() and int(part) < len(tree):
            place = int(part)
        elif not isinstance(tree, dict):
            raise InputError(f"Cannot set {key}: {'.'.join(parts[:depth])} has no entry {part}.")
        if depth == len(parts) - 1:
            tree[place] = value
        else:
            tree = tree[place] if isinstance(tree, list) else tree.setdefault(place, {})


def _without_unset(tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: _without_unset(value) for key, value in tree.items() if value != UNSET}
    return list(map(_without_unset, tree)) if isinstance(tree, list) else tree


def _merge(base: Tree, over: Tree) -> Tree:
    return base | {name: base[name] | part if name in base else part for name, part in over.items()}


def _anchor_paths(tree: Tree, folder: Path) -> None:
    """Make the config's local paths absolute, resolving relative ones against `folder`."""
    for setting in _PATHS:
        name, key = setting.split(".")
        section = tree.get(name)
        path = section.get(key) if isinstance(section, dict) else None
        if path and isinstance(path, str) and "://" not in path:
            tree[name][key] = os.path.abspath(folder / os.path.expanduser(path))
        elif path and isinstance(path, str) and setting in _LOCAL_PATHS:
            raise InputError(
                f"{setting} takes a path on this machine, but got the URL {path}. "
                "Download it first, and give the path of the local copy."
            )


def _validate(tree: Tree, source: str | Path | None) -> Config:
    try:
        return Config.model_validate(tree)
    except pydantic.ValidationError as error:
        problems = dict.fromkeys(_explain(problem) for problem in error.errors())
        where = f"The config {source}, with its overrides" if source else "The config"
        raise InputError(f"{where}: {' '.join(problems)}") from None


def _explain(problem: Any) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        keys, name = known_keys(), str(problem["loc"][-1])
        siblings = [k for k in keys if k.partition(".")[0] == problem["loc"][0] and "." in k]
        elsewhere = [k for k in keys if k.rpartition(".")[2] == name]
        nearest = difflib.get_close_matches(key, elsewhere or siblings or keys, 1, cutoff=0)[0]
        return f"{key} is not a setting. Did you mean {nearest}?"
    if problem["type"] == "string_pattern_mismatch" and key.startswith("machines."):
        return f"{key} takes HOST:PORT, but got {problem['input']!r}."
    if key == "webhook.url":  # its value is a secret
        return f"{key} takes a URL that starts with http:// or https://."
    return f"{describe(problem)}."
