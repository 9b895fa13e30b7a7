import json
import os
import shutil
import threading
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from PIL import Image
from selenium.webdriver import Keys

from captions import verdicts
from captions.photos.identity import content_hash
from captions.synthetic import write_scenes
from components.artifacts import layout
from pipeline.config import loading
from pipeline.home.folder import Home
from pipeline.home.metadata import Metadata
from showtell.inference import captioning
from showtell.review import Review
from showtell.review.captioner import Photo
from tests.pipeline import browser
from tests.pipeline.markup import MARKUP, MARKUP_NAME
from tests.pipeline.test_serve import call, wait_until
from tests.runs import showtell
from trainer.request import Request


@pytest.fixture(scope="module")
def model(pushed_home):
    return captioning.load(pushed_home / "serving/1")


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
    """Starts a server in this process, and gives its address once every photo is captioned."""
    monkeypatch.setattr(captioning, "load", lambda _: model)

    @contextmanager
    def start(wait=True):
        review = Review(captioning.find_photos([photos]), pushed_home / "serving/1", Home(home), 0)
        thread = threading.Thread(target=review.run)
        thread.start()
        try:
            wait_until(lambda: not wait or is_captioned(review.url))
            yield review.url
        finally:
            review._listener.stop()
            thread.join()

    return start


def state(url):
    return call(f"{url}/state").json()


def is_captioned(url):
    return (now := state(url))["captioned"] == now["files"]


def line_for(photo, caption):
    about = {key: photo[key] for key in ("file_hash", "name")}
    return about | {"verdict": "edit", "caption": caption, "model_caption": photo["caption"]}


def stands(home):
    return {v.name: (v.caption, v.corrected) for v in verdicts.standing(home / verdicts.FOLDER)}


def listing(folder):
    return {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]}


class Tab:
    """The review page, used from the keyboard."""

    def __init__(self, page, url):
        self.page = page
        page.get(url)
        self.settle()
        browser.wait(page, lambda: self.name)

    def settle(self):
        browser.wait(self.page, lambda: browser.find(self.page, "main[aria-busy=false]"))

    def press(self, *keys):
        for key in keys:
            browser.press(self.page, key)
            self.settle()

    def write(self, caption):
        self.press("e")
        browser.find(self.page, "#caption")[0].send_keys(Keys.CONTROL, "a", Keys.NULL, caption)
        self.press(Keys.ENTER)

    def text(self, selector):
        return browser.find(self.page, selector)[0].text

    @property
    def name(self):
        return self.text("#name")

    @property
    def caption(self):
        return browser.find(self.page, "#caption")[0].get_property("value")


def shards_after_a_run(data, home):
    """The training captions by photo. A run's first two steps write them."""
    from pipeline.runners.launch import Launcher
    from trainer.data.records import read_records, shards_in

    config, place = loading.load("synthetic", data, {}), Home(home)
    Metadata(place).begin("run", config.without_secrets())
    launcher = Launcher(config, place, "run")
    launcher.launch("ImportHome")
    examples = launcher.launch("CaptionExampleGen").outputs["examples"]
    records = read_records(shards_in(layout.split(examples, "train")))
    return {record.hash: record.captions for record in records}


def test_corrections_outlive_a_kill_and_replace_the_captions_in_the_shards(
    pushed_home, home, tmp_path
):
    data, new = tmp_path / "data", tmp_path / "new"
    write_scenes(data, 40)
    write_scenes(new, 1, start=1000)
    rows = [json.loads(line) for line in (data / "metadata.jsonl").read_text().splitlines()]
    *chosen, untouched = [row for row in rows if row["split"] == "train"][:4]
    paths = [*(data / row["file_name"] for row in chosen), *new.glob("*.jpg")]
    before = listing(data)
    arguments = [*paths, "--model", pushed_home / "serving", "--home", home]
    written = {}

    def correct(tab):
        written[tab.name] = f"correction number {len(written)} of the day"
        tab.write(written[tab.name])

    with browser.chromium() as page:
        with browser.serving(*arguments, command="review") as (process, first):
            wait_until(lambda: is_captioned(first["url"]))
            tab = Tab(page, first["url"])
            correct(tab)
            correct(tab)
            process.kill()
            process.wait()
        correct(tab)
        assert tab.text("#problem").startswith("Not saved. The server has stopped.")
        assert tab.caption == written[tab.name] and len(stands(home)) == 2

        port = first["url"].rpartition(":")[2]
        with browser.serving(*arguments, "--port", port, command="review") as (process, _):
            tab.press(Keys.ENTER)
            correct(tab)
            assert tab.text("#empty h2") == "Nothing is left to review"
            process.terminate()
            assert process.wait(60) == 0

    hashes = {path.name: content_hash(path.read_bytes()) for path in paths}
    shutil.rmtree(new)
    trained = shards_after_a_run(data, home)
    assert len(written) == 4
    assert {name: trained[key] for name, key in hashes.items()} == {
        name: [caption] for name, caption in written.items()
    }
    assert (
        trained[content_hash((data / untouched["file_name"]).read_bytes())] == untouched["caption"]
    )
    assert listing(data) == before


def test_the_keyboard_undo_a_second_tab_and_another_site(reviewing, photos, home, tmp_path):
    for number, path in enumerate(sorted(photos.iterdir())):
        path.rename(photos / f"{MARKUP_NAME}{number}.jpg")
    with reviewing() as url, browser.chromium() as page:
        one, two, three, *_ = order = state(url)["photos"]
        tab = Tab(page, url)
        assert (tab.name, tab.caption) == (one["name"], one["caption"])
        browser.wait(page, lambda: len(browser.find(page, "#choices button")) == 4)
        other = browser.texts(page, "#choices .words")[1]
        tab.press("2", Keys.ENTER, "s", "e", " unsure", Keys.ESCAPE, Keys.ENTER)
        assert stands(home) == {
            one["name"]: (other, False),
            three["name"]: (three["caption"], False),
        }
        assert browser.texts(page, "nav span") == ["2", "1", "2"]

        tab = Tab(page, url)  # a reload
        assert tab.name == order[3]["name"]
        tab.press("u", "u")
        assert tab.name == two["name"] and list(stands(home)) == [one["name"]]

        first_window = page.current_window_handle
        page.switch_to.new_window("tab")
        Tab(page, url).write(f"{MARKUP} mine")
        page.switch_to.window(first_window)
        tab.press(Keys.ENTER)
        assert "corrected elsewhere" in tab.text("#problem") and tab.caption == f"{MARKUP} mine"
        tab.press(Keys.ENTER)
        assert stands(home)[two["name"]] == (f"{MARKUP} mine", True)

        tab.press("l", "l", Keys.ARROW_RIGHT)
        assert (tab.name, tab.caption) == (one["name"], other)
        tab.press("w")
        assert list(stands(home)) == [two["name"]]
        assert len(browser.find(page, "script, iframe")) == 1

        browser.wait(page, lambda: browser.find(page, "#photo")[0].get_property("naturalWidth"))
        browser.resize(page, 390, 700)
        assert not browser.scrolls_sideways(page)
        boxes = [element.rect for element in browser.find(page, "#photo, #caption, #accept")]
        assert max(box["y"] + box["height"] for box in boxes) <= 700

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
        assert sent == "opaque" and list(stands(home)) == [two["name"]]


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
            (good | {"caption": "a" * 10**6}, {}, 413, "1 MB"),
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
    assert len(asked) == 5 and "torn.jpg: it is damaged" in before["problems"]["first"][0]
    asked.clear()
    with reviewing() as url:
        assert state(url) == before and not asked

    moved, replaced, copied, damaged, _ = sorted(photos.glob("scene*"))
    moved.rename(photos / os.fsdecode(b"caf\xe9.jpg"))
    replaced.write_bytes((scenes / "scene-000100.jpg").read_bytes())
    shutil.copy(copied, photos / "copy.jpg")
    [cache] = (home / "reviews/captions").iterdir()
    key = Request(content_hash(damaged.read_bytes())).digest
    cache.write_text(
        cache.read_text().replace(f'{key}", {{"caption": "', f'{key}", {{"caption": "x')
    )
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
    def certainty(confidence, decision="review", log_prob=-1.0, caption="a b"):
        row = {"confidence": confidence, "decision": decision, "log_prob": log_prob}
        return Photo("", "", row | {"caption": caption}).certainty

    assert certainty(0.1) < certainty(0.5) < certainty(0.99) < certainty(0.9, "publish")
    assert certainty(None, log_prob=-6) < certainty(None, log_prob=-8, caption="a b c d e f g")
    Image.new("RGB", (64, 64)).save(photos / "z-black.png")
    rows = captioning.caption_sources(model, captioning.find_photos([photos]))
    rows.sort(key=lambda row: Photo("", "", row).certainty)
    with reviewing() as url:
        shown = state(url)["photos"]
    assert [photo["path"] for photo in shown] == [row["file"] for row in rows]
    assert (
        "empty photo" in [photo.get("reason") for photo in shown]
        and shown[0]["decision"] == "review"
    )


def test_refusals(pushed_home, photos, home, tmp_path):
    model = ["--model", pushed_home / "serving"]
    for options, sentence in [
        (["--home", home], "No model has been pushed"),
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
