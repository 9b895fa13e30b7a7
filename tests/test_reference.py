"""The reference pages that `make docs` generates."""

import re

import click
import pytest

from components.gate.checks import CHECKS
from pipeline.config import loading
from scripts import write_reference
from showtell.cli import showtell
from trainer.confidence.reasons import REASONS

NAMES = ["checks.md", "commands.md", "settings.md"]


@pytest.fixture(scope="module")
def pages():
    return {path.name: text for path, text in write_reference.pages().items()}


@pytest.mark.parametrize("name", NAMES)
def test_the_page_is_up_to_date(pages, name):
    committed = (write_reference.DOCS / name).read_text(encoding="utf-8")
    assert committed == pages[name], "run `make docs`"


@pytest.mark.parametrize("name", NAMES)
def test_every_row_has_a_description(pages, name):
    assert re.findall(r"^.*\|  \|$", pages[name], re.MULTILINE) == []


def test_every_setting_is_listed(pages):
    page = pages["settings.md"]
    assert [key for key in loading.known_keys() if key.rpartition(".")[2] not in page] == []


def test_every_command_is_listed_with_its_options(pages):
    parts = dict(part.split("\n", 1) for part in pages["commands.md"].split("\n## "))
    everywhere = parts["# Commands"] + parts["Decoding options"]
    todo = [("showtell", showtell)]
    for path, command in todo:
        if isinstance(command, click.Group):
            todo += [(f"{path} {name}", each) for name, each in command.commands.items()]
        elif command.hidden:
            assert path not in parts
        else:
            options = [each for each in command.params if isinstance(each, click.Option)]
            for flag in (flag for each in options if not each.hidden for flag in each.opts):
                assert re.search(rf"{flag}[ ,`]", parts[path] + everywhere), (path, flag)
    assert "showtell kubeflow submit" in parts


def test_every_check_and_reason_is_listed_once(pages):
    listed = re.findall(r"^\| `([\w ]+)` \|", pages["checks.md"], re.MULTILINE)
    expected = [*(check.id for check in CHECKS), *filter(None, REASONS), "marked wrong"]
    assert sorted(listed) == sorted(expected)
    gate, warnings, _ = pages["checks.md"].split("\n## ")[1:]
    assert "`floor`" in gate and "`nearest_neighbour`" in warnings
