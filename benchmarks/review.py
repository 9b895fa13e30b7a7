"""How long the review page waits for a verdict and for a search, among many photos.

python -m benchmarks.review MODEL [--photos 100000] [--judged 0.5]

The model captions 200 scenes, whose captions then fill the cache for every photo. The times are
those of the page's own requests: a verdict is its post, and the state that follows.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from itertools import cycle
from pathlib import Path

import requests

from captions.evidence import verdicts
from captions.photos.identity import content_hash
from captions.synthetic import draw_scene
from pipeline.home.folder import Home
from showtell.commands import terminal
from showtell.inference.captioning import Loop
from showtell.inference.items import Item, read_items
from showtell.review.app import app_for
from showtell.review.captioner import stamp
from showtell.review.judging import open_verdicts
from showtell.review.worklist import Worklist
from showtell.server.web import Listener
from trainer.captioners import store
from trainer.captioners.kinds import LazyCaptioner, open_captioner
from trainer.request import Request

SCENES, TIMES = 200, 30
SEARCHES = ("red circle", "photo-0123", "a", "nothing like it")


def prepare(folder: Path, home: Home, drafter: LazyCaptioner, photos: int, judged: float) -> None:
    scenes = [draw_scene(index).jpeg for index in range(SCENES)]
    drafts = [each.row for each in Loop(drafter).drafts(Item.of("", {}, held=s) for s in scenes)]
    log, rows, lines = open_verdicts(home), {}, []
    for number, scene, row in zip(range(photos), cycle(scenes), cycle(drafts), strict=False):
        path = folder / f"photo-{number:06}.jpg"
        path.write_bytes(data := scene + str(number).encode())  # so that no two are one file
        rows[stamp(Item.of(str(path), {}))] = {"hash": (key := content_hash(data))}
        rows[Request(key).digest] = row
        if number < judged * photos:
            line = verdicts.Line(
                file_hash=key, name=path.name, verdict="accept", caption=row["caption"]
            )
            lines.append(json.dumps(line.model_dump(exclude_none=True)) + "\n")
    for file in (log.file, log.backup / verdicts.FILE):
        file.write_text("".join(lines))
    store.of_model(drafter, home.predictions).add(rows)


def timed(name: str, action: Callable[[int], object]) -> list[str]:
    times, worked = [], time.process_time()
    for number in range(TIMES):
        began = time.perf_counter()
        action(number)
        times.append(1000 * (time.perf_counter() - began))
    cpu = 1000 * (time.process_time() - worked) / TIMES
    return [name, *(f"{each:.0f}" for each in (statistics.median(times), max(times), cpu))]


def measure(url: str) -> list[list[str]]:
    session = requests.Session()
    session.trust_env = False
    shown = session.get(f"{url}/state").json()["photos"]

    def judge(number: int) -> None:
        line = {name: shown[0][name] for name in ("file_hash", "name", "caption")}
        session.post(f"{url}/verdicts", json=line | {"verdict": "accept"}).raise_for_status()
        shown[:] = session.get(f"{url}/state").json()["photos"]

    def search(number: int) -> None:
        wanted = {"view": "all", "search": SEARCHES[number % len(SEARCHES)]}
        session.get(f"{url}/state", params=wanted).raise_for_status()

    return [timed("a verdict", judge), timed("a search", search)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--photos", type=int, default=100_000)
    parser.add_argument("--judged", type=float, default=0.5, help="the share that has a verdict")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        (folder := Path(temporary, "photos")).mkdir()
        home, drafter = Home(Path(temporary, "home")), open_captioner(given.model)
        prepare(folder, home, drafter, given.photos, given.judged)
        began, listener = time.perf_counter(), Listener(0)
        app = app_for(Worklist(read_items([folder]), drafter, home))
        terminal.show(f"A restart takes {time.perf_counter() - began:.1f} s.")
        with listener.serving(app):
            terminal.show_table(
                ["", "median ms", "slowest ms", "mean CPU ms"], measure(listener.url)
            )


if __name__ == "__main__":
    main()
