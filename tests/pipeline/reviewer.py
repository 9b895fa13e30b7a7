"""A script that stands in for a reviewer, at the page or in a spreadsheet."""

import csv
import threading
from contextlib import contextmanager, nullcontext

from selenium.webdriver import Keys

from captions import verdicts
from pipeline.home.folder import Home
from showtell.inference.items import read_items
from showtell.review.app import review_app
from showtell.review.captioner import Drafter
from showtell.review.worklist import Worklist
from showtell.server.web import Listener
from tests.pipeline import browser
from tests.pipeline.test_serve import call, wait_until


@contextmanager
def listening(app, meanwhile=lambda stop: nullcontext(), port=0):
    """A server in this process. Gives its address."""
    listener = Listener(port)
    thread = threading.Thread(target=listener.run, args=[app])
    with meanwhile(listener.stop):
        thread.start()
        try:
            yield listener.url
        finally:
            listener.stop()
            thread.join()


@contextmanager
def reviewing(paths, model, home, wait=True, port=0):
    """As `showtell review`, once every photo is captioned."""
    drafter = Drafter.exported(model)
    worklist = Worklist(read_items(paths, drafter.card.context), drafter, Home(home))
    with listening(review_app(worklist), worklist.captioner.running, port) as url:
        wait_until(lambda: not wait or is_captioned(url))
        yield url


def state(url, **wanted):
    return call(f"{url}/state", params=wanted).json()


def is_captioned(url):
    return (now := state(url))["captioned"] == now["files"]


def stands(home):
    return {v.name: (v.caption, v.corrected) for v in verdicts.standing(home / verdicts.FOLDER)}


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

    def at_once(self, *keys):
        """In one turn of the page's script, so faster than any answer. Each is a key, or a pair."""
        self.page.execute_script(
            "for (const [key, code] of arguments[0]) document.activeElement.dispatchEvent("
            "new KeyboardEvent('keydown', {key, code, bubbles: true}))",
            [key if isinstance(key, tuple) else (key, "") for key in keys],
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
