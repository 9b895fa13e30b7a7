"""Describes the settings from their classes, for `showtell init` and for docs/settings.md."""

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

# A run chooses these from the data and the served model, if the user leaves them unset.
_CHOSEN = ("model.adapt_prompt", "encoder.name", "decoder.name", "train.phases")


def default_text(field: FieldInfo) -> str:
    if field.is_required():
        return "(required)"
    value = pydantic_core.to_jsonable_python(field.get_default(call_default_factory=True))
    return json.dumps(value)


def varying_default(section: str, key: str, field: FieldInfo) -> str | None:
    """Describe a default that depends on the model or the data. Return None if it is fixed."""
    usual = default_text(field)
    if key in (pretrained := family(PRETRAINED).defaults.get(section, {})):
        return f"{usual}, or {json.dumps(pretrained[key])} if pretrained"
    return f"{usual}, unless the run chooses" if f"{section}.{key}" in _CHOSEN else None


def one_line(docstring: str | None) -> str:
    return " ".join((docstring or "").split())


def top_level() -> Iterator[tuple[str, type[Section] | None, str]]:
    """Yield each top-level key of the config, its section class if any, and its description."""
    for name, field in Config.model_fields.items():
        section = next(sections_in(field.annotation), None)
        yield name, section, one_line(section.__doc__ if section else field.description)


def commented_config(data_path: str | None) -> str:
    """Return a YAML config in which every setting is explained and commented out."""
    lines = ["# Every setting, with its default. To change a setting, remove the `# ` before it."]
    for name, section, about in top_level():
        lines += ["", f"# {about}", f"{name}:"]
        fields: dict[str, Any] = section.model_fields if section else {}
        for key, field in fields.items():
            lines.append(f"  ## {one_line(field.description)}")
            if (name, key) == ("data", "path") and data_path:
                lines.append(f"  path: {json.dumps(data_path, ensure_ascii=False)}")
            elif choices := varying_default(name, key, field):
                lines.append(f"  # {key}: {UNSET}  # {choices}")
            else:
                lines.append(f"  # {key}: {default_text(field)}")
    return "\n".join(lines) + "\n"
