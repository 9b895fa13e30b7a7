"""Every setting with its default and meaning, from the config classes.

`python -m pipeline.config.reference` prints docs/settings.md.
"""

import json
from collections.abc import Iterator
from typing import Any

import pydantic_core
from pydantic.fields import FieldInfo

from captions.section import Section
from pipeline.config.loading import sections_in
from pipeline.config.settings import Config

_INTRODUCTION = """\
# Settings

<!-- Generated from the config classes by `make docs`. -->

Give settings in a YAML file (`--config FILE`; `showtell init` writes one) or one at a time
(`--set train.epochs=4`, `--set train.phases.0.epochs=2`). `--set` wins over the file or preset,
and `--data` over both. Paths in a file are relative to that file. An unknown key is an error.

These are the defaults for real data. With no data, the `synthetic` preset lies underneath.
"""


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "(required)"
    value = pydantic_core.to_jsonable_python(field.get_default(call_default_factory=True))
    return json.dumps(value)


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
            else:
                lines.append(f"  # {key}: {_default(field)}")
    return "\n".join(lines) + "\n"


def _tables(title: str, section: type[Section], about: str) -> Iterator[str]:
    yield from ["", title, "", about, "", "| setting | default | meaning |", "|---|---|---|"]
    inner: dict[type[Section], list[str]] = {}
    for key, field in section.model_fields.items():
        nested = list(sections_in(field.annotation))
        default = "see below" if field.annotation in nested else f"`{_default(field)}`"
        yield f"| `{key}` | {default} | {_meaning(field).replace('|', '&#124;')} |"
        for one in nested:
            inner.setdefault(one, []).append(f"`{key}`")
    for one, keys in inner.items():
        kind = one.model_fields.get("kind")
        of_kind = f" of kind `{kind.annotation.__args__[0]}`" if kind and kind.annotation else ""
        yield from _tables(f"### {', '.join(keys)}{of_kind}", one, one.__doc__ or "")


def manual() -> str:
    lines = [_INTRODUCTION.rstrip()]
    for name, section, about in _top_level():
        lines += _tables(f"## {name}", section, about) if section else ["", f"## {name}", "", about]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(manual(), end="")
