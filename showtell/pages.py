"""Render the HTML templates of the report, the server and the review page, escaping all values."""

from pathlib import Path
from typing import Any

import jinja2

MAX_TEXT = 300
_FOLDERS = ("templates", "report/templates", "server/templates", "review/templates")


def _clip(value: object, most: int = MAX_TEXT) -> str:
    text = str(value)
    return text if len(text) <= most else f"{text[:most]}…"


_environment = jinja2.Environment(
    loader=jinja2.FileSystemLoader([Path(__file__).parent / folder for folder in _FOLDERS]),
    autoescape=True,
    extensions=["jinja2.ext.do"],
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.filters.update(clip=_clip, spec=format)


def render(template: str, **values: Any) -> str:
    return _environment.get_template(template).render(values)
