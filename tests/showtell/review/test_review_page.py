"""The review page keeps what the reviewer meant, however fast or slowly they work."""

import threading

import pytest
from selenium.webdriver import Keys

from captions.synthetic import write_scenes
from showtell.review.app import app_for
from tests.showtell import browser
from tests.showtell.review.reviewer import (
    Tab,
    drafted,
    listening,
    reviewing,
    stands,
    state,
    write_sheet,
)
from tests.showtell.server.test_serve import call

DRAFTS = [
    "Women's sandal",
    "Men's boot",
    "a kite",
    "a hen",
    "a red door",
    "a bus",
    "a cup",
    "a fox",
]

SLOWLY = pytest.param(0.3, marks=pytest.mark.long)  # seconds a key: 40 words a minute


@pytest.fixture
def worklist(tmp_path):
    return drafted(tmp_path, DRAFTS)


@pytest.fixture
def url(worklist):
    with listening(app_for(worklist)) as address:
        yield address


@pytest.fixture
def tab(page, url):
    return Tab(page, url)


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


def ticks(page):
    return [box.is_selected() for box in browser.find(page, "#grid input")]


@pytest.mark.parametrize("seconds", [0, 0.1, SLOWLY])
def test_typing_always_replaces_the_draft(tab, home, seconds):
    typed = ["Under a tree", "white walrus", "Elderly man", "2/3 yak"]
    for text in typed:
        tab.type(text + Keys.ENTER, seconds)
        if text == "white walrus":
            tab.click("#name")  # so that the box has lost the focus
    assert stands(home) == {f"{n}.jpg": (text, True) for n, text in enumerate(typed)}


def test_typing_with_long_pauses_and_editing_in_place(tab, home):
    tab.type(f"us{Keys.ENTER}", 1.1)
    tab.press(Keys.RIGHT, "s", Keys.ENTER, "x", Keys.ENTER)
    assert "more than one letter" in tab.text("#problem")
    tab.press(Keys.ESCAPE, Keys.ENTER)
    assert list(stands(home).values()) == [("us", True), ("Men's boots", True), ("a kite", False)]


def test_words_typed_during_a_failed_save_are_not_saved_with_it(tab, tmp_path, home):
    photo = tmp_path / "photos/0.jpg"
    photo.rename(away := tmp_path / "away.jpg")
    tab.press("a slipper")
    tab.at_once("Enter", *"a b")
    away.rename(photo)
    tab.press("oot", Keys.ENTER)
    assert not stands(home) and "did not reach a caption" in tab.text("#problem")


def test_the_grid_remembers_what_was_unticked(tab, page, url, home):
    browser.resize(page, 760, 560)
    tab.press(Keys.F7)
    assert ticks(page) == [True] * 3
    tab.click("#grid figure:nth-child(1) input")
    tab.click("#grid figure:nth-child(2) input")
    tab.press(Keys.PAGE_DOWN, Keys.PAGE_UP)
    assert ticks(page) == [False, False, True]
    tab.click("#grid figure:nth-child(1) button")
    tab.press("a slipper", Keys.ENTER, Keys.F7)
    page.refresh()
    tab.settle()
    assert ticks(page) == [False, True, True]

    tab.type(f"a sock{Keys.ENTER}", 0.05)
    assert list(stands(home)) == ["0.jpg"]
    tab.press(Keys.ESCAPE)
    browser.find(page, "#grid input")[2].send_keys(Keys.SPACE)  # which leaves it with the focus
    tab.press(Keys.ENTER)
    assert stands(home) == {"0.jpg": ("a slipper", True), "2.jpg": ("a kite", False)}


def test_a_missing_file_does_not_block_the_grid(page, url, tmp_path, home):
    (tmp_path / "photos/7.jpg").unlink()
    (tab := Tab(page, url)).press(Keys.F7)
    tab.wait_for("#grid", "The photo cannot be shown")
    loaded = "return [...document.querySelectorAll('#grid img')].every((image) => image.complete)"
    browser.wait(page, lambda: page.execute_script(loaded))
    (tmp_path / "photos/0.jpg").unlink()
    tab.press(Keys.ENTER)
    assert list(stands(home)) == [f"{n}.jpg" for n in range(1, 7)]
    assert "Saved 6 of 7" in tab.text("#problem") and "0.jpg" in tab.text("#problem")
    tab.press(Keys.F8)
    assert not stands(home)


def test_search_finds_words_in_every_list(tab):
    tab.press(Keys.F4, Keys.ENTER, Keys.F3, "men")
    tab.wait_for("#progress", "Found 1 photo.")
    assert tab.caption == "Men's boot"
    tab.fill("#search", Keys.BACKSPACE)
    browser.wait(tab.page, lambda: tab.caption == "a kite")


def test_enter_waits_for_the_results_of_a_search(tab, worklist, home, monkeypatch):
    go_on, real = threading.Event(), worklist.state
    monkeypatch.setattr(worklist, "state", lambda wanted: go_on.wait() and real(wanted))
    try:
        browser.press(tab.page, Keys.F3, "fox", Keys.ENTER, Keys.ENTER, Keys.F2)
    finally:
        go_on.set()
    tab.settle()
    assert tab.caption == "a fox" and not worklist.verdicts.latest()
    tab.press(Keys.ENTER)
    assert list(stands(home)) == ["7.jpg"]


def test_redo_claims_only_what_it_changes(tab, url, home):
    tab.press("a slipper", Keys.ENTER, Keys.F8, "a clog", Keys.ENTER, Keys.F9)
    assert stands(home) == {"0.jpg": ("a clog", True)} and "Redone" not in tab.text("#status")

    tab.press(Keys.F8)
    elsewhere = {name: state(url)["photos"][0][name] for name in ("file_hash", "name")}
    assert call(f"{url}/verdicts", json=elsewhere | {"verdict": "edit", "caption": "a mule"}).ok
    tab.press(Keys.F9)
    assert tab.text("#problem").startswith("Not redone.") and tab.caption == "a mule"


def test_enter_leaves_a_correction_a_correction(tab, url, worklist):
    tab.press("a slipper", Keys.ENTER, Keys.F6, Keys.F6)
    before = worklist.verdicts.file.read_bytes()
    tab.press(Keys.ENTER)
    assert worklist.verdicts.file.read_bytes() == before and "Unchanged" in tab.text("#status")
    assert state(url, view="all", only="verdict=edit")["found"] == 1


@pytest.mark.parametrize("seconds", [0, SLOWLY])
def test_rows_of_a_model_that_reads_context(context_model, page, tmp_path, home, seconds):
    write_scenes(tmp_path / "shop", 1)
    rows = [
        {"image": "scene-000000.jpg", "size": size, "brand": brand, "gender": gender}
        for brand, gender in [("Puma", "Men"), ("Puma", "Women"), ("Red Tape", "Men")]
        for size in "89"
    ]
    with reviewing([write_sheet(tmp_path / "shop/feed.csv", rows)], context_model, home) as url:
        tab = Tab(page, url)
        tab.press(Keys.F7)
        cards = [text.split("\n") for text in browser.texts(page, "#grid ul")]
        assert len(cards) == 3
        assert ["scene-000000.jpg", "brand Puma", "gender Women", "size 8"] in cards
        tab.press(Keys.F7, Keys.F3, "puma men", Keys.ENTER)
        assert "Found 1 photo." in tab.text("#progress") and tab.caption == "Puma Men shoe"
        tab.type(f"Wellington{Keys.ENTER}", seconds)
        assert browser.texts(page, "nav span") == ["2", "0", "1", "0", "3"]
        finished = [row["caption"] for row in call(f"{url}/table.json").json()]
    assert finished[::2] == finished[1::2] == ["Wellington", "Puma Women shoe", "Red Tape Men shoe"]
