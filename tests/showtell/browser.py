"""Headless Chromium that reaches nothing but 127.0.0.1, and a server in a new process."""

import json
import os
import subprocess
from contextlib import contextmanager

from selenium import webdriver
from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from tests import needs
from tests.runs import SHOWTELL

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def chromium():
    os.environ.update(SE_OFFLINE="true", SE_AVOID_STATS="true")
    options = webdriver.ChromeOptions()
    options.binary_location = needs.program("chromium", "chromium-browser")
    for flag in FLAGS + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(needs.program("chromedriver"))) as page:
        yield page


def resize(page, width, height=900):
    size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    page.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)


def find(page, selector):
    return page.find_elements(By.CSS_SELECTOR, selector)


def texts(page, selector):
    """Read in one step, so that the page cannot change between finding and reading."""
    script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.innerText)"
    return page.execute_script(script, selector)


def wait(page, condition):
    return WebDriverWait(page, 180, poll_frequency=0.1).until(lambda _: condition())


def press(page, *keys):
    ActionChains(page, duration=0).send_keys(*keys).perform()


def scrolls_sideways(page):
    return page.execute_script(
        "return document.documentElement.scrollWidth > document.documentElement.clientWidth"
    )


def upload(page, *photos):
    find(page, "#files")[0].send_keys("\n".join(map(str, photos)))
    wait(page, lambda: len(find(page, ".done, .bad")) == len(photos))


@contextmanager
def serving(*arguments, stderr=None, command="serve"):
    """Yields the process, and the JSON that it prints once it listens."""
    command = [SHOWTELL, command, "--port", "0", "--json", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr, text=True) as process:
        try:
            lines = []
            for line in process.stdout:
                lines.append(line)
                if line == "}\n":
                    break
            yield process, json.loads("".join(lines))
        finally:
            process.terminate()
