import json
import os
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from PIL import Image
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select

from captions.evidence import verdicts
from captions.photos.identity import content_hash
from captions.synthetic import write_scenes
from tests.runs import showtell
from tests.showtell import browser
from tests.showtell.markup import MARKUP, MARKUP_NAME
from tests.showtell.review import reviewer
from tests.showtell.review.reviewer import Tab, is_captioned, read_sheet, stands, state, write_sheet
from tests.showtell.server.test_serve import call, wait_until
from trainer.captioners import kinds
from trainer.request import Request


@pytest.fixture(scope="module")
def model(pushed_home):
    return kinds.load(pushed_home / "serving/1")


@pytest.fixture
def photos(scenes, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for path in sorted(scenes.glob("*.jpg"))[:5]:
        shutil.copy(path, folder)
    return folder


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


@pytest.fixture
def reviewing(pushed_home, model, photos, home, monkeypatch):
    monkeypatch.setattr(kinds, "load", lambda _: model)
    return partial(reviewer.reviewing, [photos], pushed_home / "serving/1", home)


@pytest.fixture
def review(reviewing, pushed_home, home, tmp_path, monkeypatch):
    """The command, in a folder that holds the photos."""
    monkeypatch.chdir(tmp_path)
    return partial(showtell, "review", "--home", home, "--model", pushed_home / "serving", "--json")


def line_for(photo, caption):
    about = {key: photo[key] for key in ("file_hash", "name")}
    return about | {"verdict": "edit", "caption": caption, "model_caption": photo["caption"]}


def test_the_keyboard_undo_a_second_tab_and_another_site(reviewing, page, photos, home):
    for number, path in enumerate(sorted(photos.iterdir())):
        path.rename(photos / f"{MARKUP_NAME}{number}.jpg")
    with reviewing() as url:
        one, two, three, four, _ = state(url)["photos"]
        tab = Tab(page, url)
        assert (tab.name, tab.caption) == (one["name"], one["caption"])
        browser.wait(page, lambda: len(browser.find(page, "#choices button")) == 4)
        other = browser.texts(page, "#choices .words")[1]
        tab.press(Keys.DOWN, Keys.ENTER, Keys.F4, Keys.RIGHT, " unsure", Keys.ESCAPE, Keys.ENTER)
        assert stands(home) == {
            one["name"]: (other, False),
            three["name"]: (three["caption"], False),
        }
        assert browser.texts(page, "nav span") == ["2", "1", "2", "0", "5"]

        tab = Tab(page, url)  # a reload
        assert tab.name == four["name"]
        tab.press(Keys.F8, Keys.F8)
        assert tab.name == two["name"] and list(stands(home)) == [one["name"]]

        first_window = page.current_window_handle
        page.switch_to.new_window("tab")
        second = Tab(page, url)
        browser.wait(page, lambda: len(browser.find(page, "#choices button")) == 4)
        theirs = browser.texts(page, "#choices .words")[2]
        second.press(Keys.DOWN, Keys.DOWN, Keys.ENTER)
        page.switch_to.window(first_window)
        tab.write(f"{MARKUP} mine")
        assert f"“{theirs}” elsewhere" in tab.text("#problem") and tab.caption == f"{MARKUP} mine"
        tab.press(Keys.ENTER)
        assert stands(home)[two["name"]] == (f"{MARKUP} mine", True)

        tab.press(Keys.F6, Keys.F6)
        assert tab.name == two["name"]
        tab.press(Keys.F10)  # and not back to the other tab's
        assert list(stands(home)) == [one["name"]]
        tab.press(Keys.F8)
        assert stands(home) == {one["name"]: (other, False), two["name"]: (f"{MARKUP} mine", True)}
        assert len(browser.find(page, "script, iframe")) == 1

        browser.wait(page, lambda: browser.find(page, "#photo")[0].get_property("naturalWidth"))
        for width in (360, 320):
            browser.resize(page, width, 640)
            assert not browser.scrolls_sideways(page)
            boxes = [element.rect for element in browser.find(page, "#photo, #caption, #accept")]
            assert max(box["y"] + box["height"] for box in boxes) <= 640
            targets = [each.rect for each in browser.find(page, "button, a") if each.is_displayed()]
            assert min(min(box["width"], box["height"]) for box in targets) >= 44

        before = stands(home)
        with ThreadingHTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as site:
            threading.Thread(target=site.serve_forever).start()
            try:
                page.get(f"http://127.0.0.1:{site.server_port}/absent")
                sent = page.execute_script(
                    "const [url, body] = arguments;"
                    "return fetch(url, {method: 'POST', mode: 'no-cors', body}).then(r => r.type)",
                    f"{url}/verdicts",
                    json.dumps(line_for(three, "planted")),
                )
            finally:
                site.shutdown()
        assert sent == "opaque" and stands(home) == before


def test_no_slip_of_the_hand_loses_work(reviewing, page, home):
    with reviewing() as url:
        one, two, three, four, five = state(url)["photos"]
        tab = Tab(page, url)
        tab.fill("#caption", "a kite")
        tab.at_once("Enter", *"and a puppy runs")  # typed while the first is being saved
        assert (tab.name, tab.caption) == (two["name"], "and a puppy runs")

        edit = tab.caption
        browser.wait(page, lambda: len(browser.find(page, "#choices button")) == 4)
        tab.click("#choices button:nth-child(2)")
        assert tab.caption != edit
        tab.press(*[Keys.DOWN] * 3, Keys.ENTER)
        saved = {one["name"]: ("a kite", True), two["name"]: (edit, True)}
        assert stands(home) == saved

        tab = Tab(page, url)
        tab.press(Keys.F2)
        assert [each["name"] for each in state(url, view="wrong")["photos"]] == [three["name"]]
        button = browser.find(page, "#accept")[0]
        ActionChains(page).click(button).pause(0.2).click().perform()
        tab.settle()
        assert tab.name == five["name"] and list(stands(home)) == [*saved, four["name"]]

    tab.write("a last one")
    assert tab.text("#problem").startswith("Not saved. The server has stopped.")
    with reviewing(port=int(url.rpartition(":")[2])):
        tab.wait_for("#problem", "The server is back")
        tab.click("#retry")
        assert stands(home)[five["name"]] == ("a last one", True)
        assert (tab.text("#problem"), tab.text("#empty h2")) == ("", "Nothing is left to review")


def test_search_the_grid_replace_and_the_finished_table(reviewing, pushed_home, page, home):
    rows = [
        {"sku": f"00{number}", "image": f"{shelf}/scene-{number:06}.jpg", "shelf": shelf}
        for shelf, numbers in {"top": range(8), "low": range(8, 20)}.items()
        for number in numbers
    ]
    write_scenes(home.parent / "top", 8)
    write_scenes(home.parent / "low", 12, start=8)
    table = write_sheet(home.parent / "shop.csv", [*rows, rows[0] | {"image": "gone.jpg"}])
    with reviewer.reviewing([table], pushed_home / "serving/1", home) as url:
        drafts = {each["name"]: each["caption"] for each in state(url, count=20)["photos"]}
        assert sorted(drafts) == sorted(row["image"] for row in rows)
        tab = Tab(page, url)
        wanted = browser.find(page, "#upcoming button")[2].get_attribute("title")
        tab.click("#upcoming button:nth-child(3)")
        page.refresh()
        tab.settle()
        assert tab.name == wanted and f"shelf {wanted[:3]}" in tab.text("#labels")

        tab.fill("#search", "SCENE-000011")
        tab.wait_for("#progress", "Found 1 photo.")
        assert tab.name == "low/scene-000011.jpg"
        tab.fill("#search", "circle")
        circles = {name: text for name, text in drafts.items() if "circle" in text}
        tab.wait_for("#progress", f"Found {len(circles)} photos")
        tab.click("#replace")
        tab.fill("#phrase", "circle")
        tab.fill("#by", "=disc")
        browser.wait(page, lambda: "=disc" in tab.text("#preview"))
        assert len(browser.find(page, "#preview li")) == len(circles) and not stands(home)
        tab.click("#confirm")
        assert stands(home) == {
            name[4:]: (text.replace("circle", "=disc"), True) for name, text in circles.items()
        }
        tab.press(Keys.F8)
        assert not stands(home)
        assert call(f"{url}/replacements?phrase=circ&by=x").json()["found"] == 0

        tab = Tab(page, url)
        Select(browser.find(page, "#label")[0]).select_by_visible_text("shelf: top")
        tab.wait_for("#progress", "Found 8 photos")
        tab.click("#layout")
        left = browser.find(page, "#grid label")[0].get_attribute("title")
        tab.click("#grid input")
        tab.press(Keys.ENTER)
        accepted = {row["image"] for row in rows[:8]} - {left}
        assert stands(home) == {name[4:]: (drafts[name], False) for name in accepted}
        assert len(state(url, view="all", only="verdict=accept", count=20)["photos"]) == 7
        link = browser.find(page, "#save")[0].get_attribute("href")
        table.with_name("finished.csv").write_bytes(call(link).content)

    *finished, gone = read_sheet(table.with_name("finished.csv"))
    assert [(row["sku"], row["caption"], row["source"]) for row in finished] == [
        (row["sku"], drafts[row["image"]], "person" if row["image"] in accepted else "model")
        for row in rows
    ]
    assert (gone["caption"], gone["decision"]) == ("", "review") and "missing" in gone["reason"]
    assert {each.context["shelf"] for each in verdicts.current(home / "reviews")} == {"top"}


def test_the_queue_goes_through_a_spreadsheet_and_back(review, reviewing, home, said):
    assert review("photos", "--export", "q.csv").json["rows"] == 5
    right, changed, wrong, taken, deleted = rows = read_sheet("q.csv")
    assert all(Path(row["file"]).is_file() and row["file"].startswith("photos/") for row in rows)
    right["verdict"], wrong["verdict"] = " RIGHT", "wrong"
    changed["caption"], taken["caption"] = '\'=un café; "noir"\non two lines', "from the sheet"
    with reviewing() as url:
        [photo] = state(url, search=Path(taken["file"]).name)["photos"]
        assert call(f"{url}/verdicts", json=line_for(photo, "from the page")).ok
    write_sheet("q.csv", rows[3::-1], "cp1252", ";")

    for counts in ([1, 1, 1, 0], [0, 0, 0, 3]):
        found = review("--import", "q.csv").json
        assert [found[name] for name in ("right", "wrong", "corrected", "unchanged")] == counts
        assert ["from the page" in each for each in found["conflicts"]] == [True]
        assert len((home / "reviews/verdicts.jsonl").read_text().splitlines()) == 4
    assert "decided elsewhere" in said()
    expected = {
        Path(right["file"]).name: (right["caption"], False),
        Path(changed["file"]).name: ('=un café; "noir" on two lines', True),
        Path(taken["file"]).name: ("from the page", True),
    }
    assert stands(home) == expected

    changed["caption"] = "second thoughts"
    bare = [{name: row[name] for name in ("caption", "verdict", "file")} for row in rows[:3]]
    assert review("--import", write_sheet("q.csv", bare)).json["replaced"] == 1
    assert stands(home) == expected | {Path(changed["file"]).name: ("second thoughts", True)}
    review("photos", "--export", "left.xlsx")
    assert review("--import", "left.xlsx").json["left_alone"] == 2


def test_a_sheet_that_cannot_be_trusted_changes_nothing(review, model, home, monkeypatch):
    real = model.answer
    monkeypatch.setattr(
        model, "answer", lambda some: [[c._replace(text="синий круг")] for c, *_ in real(some)]
    )
    review("photos", "--export", "q.csv")
    one, two, *_ = rows = read_sheet("q.csv")
    good = one | {"verdict": "right"}
    for sheet, encoding, sentence in [
        ([good, two | {"verdict": "ok"}], "utf-8", "line 3: a verdict is right, wrong, corr"),
        ([good, two | {"file": one["file"]}], "utf-8", "only some columns were sorted"),
        ([good, one | {"verdict": "wrong"}], "utf-8", "disagrees with"),
        ([{"file": "other.jpg", "caption": "a kite"}], "utf-8", "not exported from this home"),
        (rows, "cp1252", "letters of the caption were lost"),
        (rows, "cp1251", "data.encoding"),
    ]:
        outcome = review("--import", write_sheet("bad.csv", sheet, encoding))
        assert outcome.status == 2 and sentence in outcome.err, outcome.err
    assert not stands(home)
    assert review("--import", "bad.csv", "--set", "data.encoding=cp1251").json["left_alone"] == 5

    Path("mine.csv").write_text("file,caption\nother.jpg,a kite\n")
    assert "not an export from this home" in review("photos", "--export", "mine.csv").err
    assert "a model's drafts" in showtell("check", "q.csv", "--home", home).err


def test_a_row_is_the_models_context(context_model, photos, home, tmp_path):
    names = [path.name for path in sorted(photos.iterdir())]
    rows = [
        {"image": names[0], "brand": "Puma", "gender": "Men"},
        {"image": names[1], "brand": "Red Tape", "gender": "Women"},
    ]
    table, sheet = write_sheet(photos / "feed.csv", rows), tmp_path / "q.csv"
    review = partial(showtell, "review", "--home", home, "--export", sheet)
    assert "brand" in review(photos, "--model", context_model).err
    assert review(table, "--model", context_model).status == 0
    drafts = read_sheet(sheet)
    assert {row["caption"] for row in drafts} == {"Puma Men shoe", "Red Tape Women shoe"}
    write_sheet(sheet, [row | {"verdict": "right"} for row in drafts])
    showtell("review", "--home", home, "--import", sheet)
    assert {v.name: v.context for v in verdicts.current(home / "reviews")} == {
        row.pop("image"): row for row in rows
    }


def test_rows_that_share_a_photo_are_reviewed_once_for_each_context(context_model, photos, home):
    name = min(photos.iterdir()).name
    rows = [
        {"image": name, "brand": brand, "gender": "Men", "size": size}
        for brand in ("Puma", "Red Tape")
        for size in "89"
    ]
    table, sheet = write_sheet(photos / "feed.csv", rows), home.with_name("q.csv")
    export = ["review", table, "--home", home, "--model", context_model, "--export", sheet]
    showtell(*export)
    puma, tape = sorted(read_sheet(sheet), key=lambda row: row["brand"])
    write_sheet(sheet, [puma | {"caption": "A boot"}, tape])
    assert showtell("review", "--home", home, "--import", sheet).status == 0
    assert showtell(*export).status == 0
    [left] = read_sheet(sheet)
    assert left["caption"] == "Red Tape Men shoe"
    showtell(
        "review", "--home", home, "--import", write_sheet(sheet, [left | {"verdict": "right"}])
    )
    with reviewer.reviewing([table], context_model, home) as url:
        assert [state(url)["counts"][view] for view in ("waiting", "reviewed", "all")] == [0, 2, 2]
        finished = call(f"{url}/table.json").json()
    assert [row["caption"] for row in finished] == ["A boot"] * 2 + ["Red Tape Men shoe"] * 2


def test_what_is_refused_leaves_no_verdict(reviewing, photos, home):
    with reviewing() as url:
        first, changed, *_ = state(url)["photos"]
        Path(changed["path"]).write_bytes(b"another photo")
        good = line_for(first, "a kite")
        for line, headers, status, sentence in [
            (good, {"Origin": "http://127.0.0.1:1"}, 403, "Only the review page"),
            (good, {"Origin": "null"}, 403, "Only the review page"),
            (good, {"Content-Type": "text/plain"}, 403, "Only the review page"),
            (good, {"Host": "photos.invalid"}, 400, "Invalid host"),
            (good | {"caption": " ? "}, {}, 400, "the caption has no words"),
            (good | {"caption": "a " * 3000}, {}, 400, "at most 5000"),
            (good | {"caption": "a" * 16 * 10**6}, {}, 413, "16 MB"),
            (good | {"file_hash": "0" * 64}, {}, 400, "not among those under review"),
            (line_for(changed, "a kite"), {}, 400, "has changed since it was captioned"),
        ]:
            answer = call(f"{url}/verdicts", json=line, headers=headers)
            assert answer.status_code == status and sentence in answer.text, sentence
        assert call(url).headers["X-Frame-Options"] == "DENY"
        assert stands(home) == {}

        [other, *_] = call(f"{url}/photos/{first['file_hash']}/alternatives").json()["alternatives"]
        assert call(f"{url}/verdicts", json=line_for(first, other["caption"])).ok
        assert stands(home) == {first["name"]: (other["caption"], False)}


def test_a_restart_captions_only_what_is_new(reviewing, model, scenes, photos, home, monkeypatch):
    asked, real = [], model.answer
    monkeypatch.setattr(
        model, "answer", lambda some: asked.extend(r.photo for r in some) or real(some)
    )
    (photos / "torn.jpg").write_bytes(b"torn")
    with reviewing() as url:
        before = state(url)
    assert len(asked) == 5 and "torn.jpg: it is not a photo" in before["problems"]["first"][0]
    asked.clear()
    with reviewing() as url:
        assert state(url) == before and not asked

    moved, replaced, copied, damaged, _ = sorted(photos.glob("scene*"))
    moved.rename(photos / os.fsdecode(b"caf\xe9.jpg"))
    replaced.write_bytes((scenes / "scene-000100.jpg").read_bytes())
    shutil.copy(copied, photos / "copy.jpg")
    [cache] = (home / "predictions").iterdir()
    key = Request(content_hash(damaged.read_bytes())).digest
    cache.write_text(cache.read_text().replace(f'{key} {{"caption": "', f'{key} {{"caption": "x'))
    mine = [cache.with_name(f"{n * 64}.captions") for n in "abcd"] + [cache.with_name("a.txt")]
    for path in mine:
        path.write_text("mine")
    with reviewing() as url:
        after = state(url)
    assert all(path.exists() for path in mine)
    assert asked == [replaced.read_bytes(), damaged.read_bytes()]
    assert (after["counts"]["waiting"], after["copies"]) == (5, 1)
    assert "caf\ufffd.jpg" in [photo["name"] for photo in after["photos"]]


def test_verdicts_are_taken_while_captioning_goes_on(reviewing, model, home, monkeypatch):
    go_on, real = threading.Semaphore(1), model.answer
    monkeypatch.setattr(model, "answer", lambda batch: go_on.acquire() and real(batch))
    with reviewing(wait=False) as url:
        try:
            wait_until(lambda: state(url)["photos"])
            assert call(f"{url}/verdicts", json=line_for(state(url)["photos"][0], "a kite")).ok
            assert not is_captioned(url) and len(stands(home)) == 1
        finally:
            go_on.release(5)


def test_the_least_certain_come_first(reviewing, model, photos):
    write_scenes(photos, 40, start=3000)
    Image.new("RGB", (64, 64)).save(photos / "z-black.png")
    with reviewing() as url:
        shown = [photo for photo in state(url, count=100)["photos"] if not photo["spot_check"]]
        assert state(url, only="reason=empty photo")["photos"][0]["name"] == "z-black.png"
    order = [(photo["decision"] == "publish", photo["confidence"]) for photo in shown]
    assert order == sorted(order) and order[0] < order[-1]


def test_refusals(pushed_home, photos, home, tmp_path):
    model = ["--model", pushed_home / "serving"]
    for options, sentence in [
        (["--home", home, "--audit"], "Give one of these"),
        (["absent", "--home", home, *model], "There is no file or folder absent"),
        (["--home", photos / "home", *model], "A new home would be made inside"),
    ]:
        outcome = showtell("review", photos, "--port", 0, *options)
        assert outcome.status == 2 and sentence in outcome.err
    assert not home.exists() and not (photos / "home").exists()

    broken = shutil.copytree(pushed_home / "serving/1", tmp_path / "model")
    (broken / "saved_model.pb").write_bytes(b"damaged")
    outcome = showtell("review", photos, "--port", 0, "--home", home, "--model", broken)
    assert outcome.status == 1 and "Captioning stopped." in outcome.err
