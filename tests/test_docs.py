import re

import click
import pytest

from pipeline.config import loading
from showtell import cli
from tests.needs import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
CHANGELOG = ROOT / "CHANGELOG.md"  # which also names settings that are gone
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def code_of(text):
    """The shell blocks and the inline code of a page, without its prose and sample output."""
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    inline = re.findall(r"`[^`\n]+`", re.sub(r"```.*?```", "", text, flags=re.DOTALL))
    return "\n".join([*(body for kind, body in blocks if kind in ("sh", "console")), *inline])


@pytest.mark.parametrize("page", [*PAGES, CHANGELOG], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@each_page
def test_the_settings_that_a_page_names_exist(page):
    keys = loading.known_keys()
    sections = "|".join(key for key in keys if "." not in key and key != "beam")
    named = re.findall(rf"(?:`|--set )((?:{sections})\.[a-z_0-9.]+)(?=[`=:])", page.read_text())
    files = (".py", ".md", ".json", ".yaml", ".safetensors", ".txt", ".csv", ".jsonl")
    files += (".onnx", ".onnx.data")
    assert {re.sub(r"\.\d+", "", key) for key in named if not key.endswith(files)} <= set(keys)


@each_page
def test_the_commands_and_options_that_a_page_shows_exist(page):
    text = page.read_text().replace("\\\n", " ")
    for line in re.findall(r"(?:^|`|/bin/)showtell ([a-z][^`#|\n]*)", code_of(text), re.MULTILINE):
        words, command = line.split(), cli.showtell
        while isinstance(command, click.Group) and words:
            command = command.commands[words.pop(0)]
        known = {name for option in command.params for name in option.opts}
        assert {word for word in words if word.startswith("--")} <= known, line


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if str(page.relative_to(ROOT)) not in readme] == []


def test_the_pages_that_the_source_names_exist():
    folders = ("benchmarks", "captions", "components", "deploy", "pipeline", "showtell", "trainer")
    files = (f for name in folders for f in (ROOT / name).rglob("*") if f.suffix != ".pyc")
    texts = (file.read_text(errors="ignore") for file in files if file.is_file())
    named = {page for text in texts for page in re.findall(r"\bdocs/[\w-]+\.md", text)}
    assert named and [page for page in named if not (ROOT / page).exists()] == []


def test_the_packages_version_heads_the_changelog():
    [version] = re.findall(r'^    version="(.*?)"', (ROOT / "setup.py").read_text(), re.MULTILINE)
    assert re.findall(r"^## (.*)", CHANGELOG.read_text(), re.MULTILINE)[0] == version


def test_the_timers_config_loads():
    assert loading.load(ROOT / "deploy/timer/showtell.yaml").retention.automatic
