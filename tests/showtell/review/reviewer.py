"""A script that stands in for a reviewer, at the page or in a spreadsheet."""

import csv
import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from selenium.webdriver import ActionChains, Keys

from captions.evidence import verdicts
from captions.photos.identity import content_hash
from captions.synthetic import draw_scene
from pipeline.home.folder import Home
from showtell.inference.items import read_items
from showtell.review.app import app_for
from showtell.review.worklist import Worklist
from showtell.server.web import Listener
from tests.showtell import browser
from tests.showtell.server.test_serve import call
from trainer.captioners import kinds, store
from trainer.request import Caption, Options, Request
from trainer.settings import untuned_search


@contextmanager
def listening(app, port=0):
    """A server in this process. Gives its address."""
    listener = Listener(port)
    with listener.serving(app):
        yield listener.url


@contextmanager
def reviewing(paths, model, home, wait=True, port=0):
    """As `showtell review`, once every photo is captioned."""
    drafter = kinds.open_captioner(model)
    worklist = Worklist(read_items(paths, drafter.card.context), drafter, Home(home))
    with listening(app_for(worklist), port) as url, ThreadPoolExecutor(1) as background:
        captioning = background.submit(worklist.captioner.run)
        if wait:
            captioning.result()
        yield url


def drafted(folder, drafts, rows=None):
    """A worklist whose cache already has these drafts, in this order, so that no model is loaded.

    The photos are `0.jpg` and so on. `rows` are those of a table that names them under `image`.
    """
    home, cached = Home(folder / "home"), {}
    home.create()
    (photos := folder / "photos").mkdir(exist_ok=True)
    scenes = (draw_scene(index).jpeg for index in itertools.count())
    not_held_out = (scene for scene in scenes if content_hash(scene) > "5")
    for number, (draft, scene) in enumerate(zip(drafts, not_held_out, strict=False)):
        (photos / f"{number}.jpg").write_bytes(scene)
        row = Caption(draft, -1.0, number / 100, "review", "low confidence").row()
        other = row | {"caption": f"perhaps {draft}"}
        cached[Request(content_hash(scene)).digest] = row
        cached[Request(content_hash(scene), Options(n_best=4)).digest] = {"captions": [row, other]}
    card = kinds.card_for("none", "", untuned_search()).model_copy(update={"model_id": "0" * 64})
    model = kinds.LazyCaptioner("untuned:none", card, lambda: None)
    store.of_model(model, home.predictions).add(cached)
    items = read_items([write_sheet(photos / "feed.csv", rows) if rows else photos])
    worklist = Worklist(items, model, home)
    worklist.captioner.run()
    return worklist


def state(url, **wanted):
    return call(f"{url}/state", params=wanted).json()


def is_captioned(url):
    return (now := state(url))["captioned"] == now["files"]


def stands(home):
    return {v.name: (v.caption, v.corrected) for v in verdicts.current(home / verdicts.FOLDER)}


def read_sheet(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_sheet(path, rows, encoding="utf-8-sig", delimiter=","):
    with open(path, "w", encoding=encoding, errors="replace", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)
    return path


class Tab:
    """A page, used from the keyboard."""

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

    def type(self, text, seconds):
        """With so many seconds between keys, and without waiting for the page."""
        actions = ActionChains(self.page, duration=0)
        for key in text:
            actions.send_keys(key).pause(seconds)
        actions.perform()
        self.settle()

    def at_once(self, *keys):
        """In one turn of the page's script, so faster than any answer."""
        self.page.execute_script(
            "for (const key of arguments[0]) document.activeElement.dispatchEvent("
            "new KeyboardEvent('keydown', {key, bubbles: true}))",
            keys,
        )
        self.settle()

    def click(self, selector):
        element = browser.find(self.page, selector)[0]
        self.page.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
        element.click()
        self.settle()

    def fill(self, selector, text):
        browser.find(self.page, selector)[0].send_keys(Keys.CONTROL, "a", Keys.NULL, text)

    def write(self, caption):
        self.fill("#caption", caption)
        self.press(Keys.ENTER)

    def text(self, selector):
        return browser.find(self.page, selector)[0].text

    def wait_for(self, selector, words):
        browser.wait(self.page, lambda: words in self.text(selector))

    @property
    def name(self):
        return self.text("#name")

    @property
    def caption(self):
        return browser.find(self.page, "#caption")[0].get_property("value")
