import json
import shutil
from pathlib import Path

import pytest

from tests import sharing
from tests.runs import run
from tests.showtell import browser
from tests.showtell.markup import MARKUP, MARKUP_NAME


@pytest.fixture(scope="session")
def marked_up_run(scenes, first_run):
    """A rejected second run, with attention, whose names, captions and labels all hold markup."""
    first_home = Path(first_run["pushed"]).parents[1]
    return sharing.fixture("marked-up", lambda folder: run_with_markup(scenes, first_home, folder))


def run_with_markup(scenes, first_home, folder):
    data, lines = folder / "data", []
    data.mkdir()
    for number, line in enumerate((scenes / "metadata.jsonl").read_text().splitlines()):
        row, name = json.loads(line), f"{MARKUP_NAME}{number}.jpg"
        shutil.copy(scenes / row["file_name"], data / name)
        captions = [f"{MARKUP} {text}" for text in row["caption"]]
        lines.append(json.dumps(row | {"file_name": name, "caption": captions, MARKUP: MARKUP}))
    (data / "metadata.jsonl").write_text("\n".join(lines))
    (data / f"{MARKUP_NAME} uncaptioned.jpg").touch()
    settings = ["decoder.name=attention", "vocabulary.keep_case=true", "search.max_length=40"]
    home = shutil.copytree(first_home, folder / "home")
    return run(data, home, *settings, "train.epochs=3", "gate.min_bleu4=101")


@pytest.fixture(scope="module")
def shared_browser():
    with browser.chromium() as page:
        yield page


@pytest.fixture
def page(shared_browser):
    """A new tab, which remembers nothing."""
    shared_browser.switch_to.new_window("tab")
    browser.resize(shared_browser, 1200, 900)
    yield shared_browser
    for window in shared_browser.window_handles[1:]:
        shared_browser.switch_to.window(window)
        shared_browser.execute_script("window.onbeforeunload = null")
        shared_browser.close()
    shared_browser.switch_to.window(shared_browser.window_handles[0])
