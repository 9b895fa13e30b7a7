"""Every setting with its default and meaning, from the config classes.

`python -m pipeline.config.reference` prints docs/settings.md.
"""

import json
from collections.abc import Iterator
from typing import Any

import pydantic_core
from pydantic.fields import FieldInfo

from captions.section import Section
from pipeline.config.loading import UNSET, sections_in
from pipeline.config.settings import Config
from trainer.model.family import family
from trainer.registry import PRETRAINED

_INTRODUCTION = """\
# Settings

<!-- Generated from the config classes by `make docs`. -->

Give settings in a YAML file (`--config FILE`; `showtell init` writes one) or one at a time
(`--set train.epochs=4`, `--set train.phases.0.epochs=2`). `--set` wins over the file or preset,
and `--data` over both. Paths in a file are relative to that file. An unknown key is an error.

These are the defaults for real data. With no data, the `synthetic` preset lies underneath.
Giving a setting its default changes nothing. Where the default is `unset`, the run chooses a value
[by the model and the data](commands.md#where-a-setting-comes-from). `showtell config` shows it.
"""
# What `resolve` chooses, beside the defaults of a kind of model. Naming an encoder chooses a kind.
_CHOSEN = ("model.adapt_prompt", "encoder.name", "decoder.name", "train.phases")


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "(required)"
    value = pydantic_core.to_jsonable_python(field.get_default(call_default_factory=True))
    return json.dumps(value)


def _choices(place: str, key: str, field: FieldInfo) -> str | None:
    """What a run chooses for this setting if it is unset. None if it has one default."""
    if key in (pretrained := family(PRETRAINED).defaults.get(place, {})):
        return f"{_default(field)}, or {json.dumps(pretrained[key])} if pretrained"
    return f"{_default(field)}, unless the run chooses" if f"{place}.{key}" in _CHOSEN else None


def _meaning(field: FieldInfo) -> str:
    return " ".join((field.description or "").split())


def _top_level() -> Iterator[tuple[str, type[Section] | None, str]]:
    for name, field in Config.model_fields.items():
        section = next(sections_in(field.annotation), None)
        yield (
            name,
            section,
            " ".join((section.__doc__ or "").split()) if section else _meaning(field),
        )


def commented_config(data_path: str | None) -> str:
    lines = ["# Every setting, with its default. Remove the `# ` before one to change it."]
    for name, section, about in _top_level():
        lines += ["", f"# {about}", f"{name}:"]
        fields: dict[str, Any] = section.model_fields if section else {}
        for key, field in fields.items():
            lines.append(f"  ## {_meaning(field)}")
            if (name, key) == ("data", "path") and data_path:
                lines.append(f"  path: {json.dumps(data_path, ensure_ascii=False)}")
            elif choices := _choices(name, key, field):
                lines.append(f"  # {key}: {UNSET}  # {choices}")
            else:
                lines.append(f"  # {key}: {_default(field)}")
    return "\n".join(lines) + "\n"


def _tables(title: str, section: type[Section], about: str, place: str) -> Iterator[str]:
    yield from ["", title, "", about, "", "| setting | default | meaning |", "|---|---|---|"]
    inner: dict[type[Section], list[str]] = {}
    for key, field in section.model_fields.items():
        nested = list(sections_in(field.annotation))
        default = "see below" if field.annotation in nested else f"`{_default(field)}`"
        if choices := _choices(place, key, field):
            default = f"`{UNSET}`: {choices}"
        yield f"| `{key}` | {default} | {_meaning(field).replace('|', '&#124;')} |"
        for one in nested:
            inner.setdefault(one, []).append(f"`{key}`")
    for one, keys in inner.items():
        selector = one.model_fields.get("kind")
        kind = selector.annotation.__args__[0] if selector and selector.annotation else ""
        of_kind = f" of kind `{kind}`" if kind else ""
        yield from _tables(f"### {', '.join(keys)}{of_kind}", one, one.__doc__ or "", kind)


def manual() -> str:
    lines = [_INTRODUCTION.rstrip()]
    for name, section, about in _top_level():
        title = f"## {name}"
        lines += _tables(title, section, about, name) if section else ["", title, "", about]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(manual(), end="")
