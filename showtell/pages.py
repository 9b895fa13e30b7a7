"""HTML from templates, for the report and the two servers' pages. Every value is escaped."""

import functools
from pathlib import Path
from typing import Any

import jinja2

MAX_TEXT = 300


def _clip(value: object, most: int = MAX_TEXT) -> str:
    text = str(value)
    return text if len(text) <= most else f"{text[:most]}…"


@functools.cache
def _environment() -> jinja2.Environment:
    folders = [
        Path(__file__).parent / package / "templates" for package in ("report", "server", "review")
    ]
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folders),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(clip=_clip, spec=format)
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)
