"""The server's rate, its behaviour under overload, and a backfill that is killed.

python -m benchmarks.serving FOLDER --data PATH --model DIR [--small DIR]
    [--only server|overload|backfill]... [--photos 200]

--model was trained on --data, whose test split is captioned. --small is the synthetic scenes'
model, for the backfill. It prints a line of JSON for each measurement.
"""

import argparse
import asyncio
import json
import multiprocessing
import shutil
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil

from benchmarks.scale import write_photos
from captions.settings import DataSettings
from components.artifacts.serving import Serving
from showtell.inference import evaluation
from showtell.inference.captioning import Loop
from showtell.inference.items import Item
from trainer.captioners.kinds import open_captioner
from trainer.request import AS_EXPORTED, Options

SHOWTELL = [sys.executable, "-c", "import showtell_command; showtell_command.main()"]
CLIENTS, ALONE, OVERLOAD, OVERLOAD_SECONDS = 16, 20, 10, 300
BACKFILL_PHOTOS, KILLS = 100_000, 3


def require(condition: bool, fault: str) -> None:
    if not condition:
        raise RuntimeError(fault)


def in_a_new_process(function: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def direct(
    folder: Path, paths: list[str], alone: int, options: Options = AS_EXPORTED
) -> dict[str, Any]:
    """What `caption` does, after loading and one batch; then photo by photo."""
    loop, items = Loop(open_captioner(folder)).share_cores(), [Item.of(path, {}) for path in paths]
    list(loop.caption(items[:2], options))
    began = time.monotonic()
    list(loop.caption(items, options))
    rate, seconds = len(paths) / (time.monotonic() - began), []
    for path in paths[:alone]:
        photo, began = Path(path).read_bytes(), time.monotonic()
        loop.model.loaded().caption([photo])
        seconds.append(time.monotonic() - began)
    return {"photos_a_second": rate, "latency": statistics.median(seconds)}


@contextmanager
def _serving(model: Path, folder: Path) -> Iterator[tuple[int, psutil.Process, Serving]]:
    shutil.rmtree(folder / "serving", ignore_errors=True)
    versions = Serving(folder / "serving")
    versions.publish(model, {})
    command = [*SHOWTELL, "serve", "--port=0", "--json", f"--model={versions.folder}"]
    with (
        (folder / "requests.log").open("w") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as server,
    ):
        try:
            assert server.stdout
            url = json.loads("".join(iter(server.stdout.readline, "}\n")) + "}")["url"]
            yield urlsplit(url).port, psutil.Process(server.pid), versions
        finally:
            server.terminate()


async def _post(port: int, photo: bytes) -> tuple[int, float, Any]:
    """The status, the seconds and the version. A bare client leaves the cores to the server."""
    began = time.monotonic()
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    head = f"POST /caption HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(photo)}\r\n\r\n"
    writer.write(head.encode() + photo)
    status = int((await reader.readuntil(b"\r\n\r\n")).split()[1])
    answer = json.loads(await reader.readuntil(b"}"))
    writer.close()
    return status, time.monotonic() - began, answer.get("version")


async def _clients(port: int, photos: list[bytes], count: int) -> list[float]:
    waiting, seconds = iter(photos), []

    async def client() -> None:
        for photo in waiting:
            status, took, _ = await _post(port, photo)
            require(status == 200, f"status {status}")
            seconds.append(took)

    await asyncio.gather(*(client() for _ in range(count)))
    return seconds


def server(model: Path, paths: list[str], folder: Path, alone: int = ALONE) -> dict[str, Any]:
    photos = _read(paths)
    with _serving(model, folder) as (port, _, _):
        asyncio.run(_clients(port, photos[:2], 2))
        began = time.monotonic()
        asyncio.run(_clients(port, photos, CLIENTS))
        rate = len(photos) / (time.monotonic() - began)
        latency = statistics.median(asyncio.run(_clients(port, photos[:alone], 1)))
    return {"photos_a_second": rate, "latency": latency}


def overload(model: Path, paths: list[str], folder: Path, capacity: float) -> dict[str, Any]:
    """Requests at a fixed rate, whatever the answers, and a push after two of the five minutes."""

    async def flood(port: int, process: psutil.Process, versions: Serving) -> dict[str, Any]:
        photos, requests, memory = _read(paths), [], [0] * (OVERLOAD_SECONDS // 60)
        began, push = time.monotonic(), None
        for number in range(round(OVERLOAD * capacity * OVERLOAD_SECONDS)):
            due = number / (OVERLOAD * capacity)
            await asyncio.sleep(began + due - time.monotonic())
            requests.append(asyncio.create_task(_post(port, photos[number % len(photos)])))
            memory[int(due // 60)] = max(memory[int(due // 60)], process.memory_info().rss)
            if due >= 120 and not push:
                push = asyncio.create_task(asyncio.to_thread(versions.publish, model, {}))
        answers = await asyncio.gather(*requests)  # raises if any got none
        return {
            "requests_a_second": OVERLOAD * capacity,
            "statuses": Counter(status for status, _, _ in answers),
            "by_version": Counter(version for status, _, version in answers if status == 200),
            "longest_wait": max(seconds for _, seconds, _ in answers),
            "peak_gb_by_minute": [round(each / 1e9, 2) for each in memory],
        }

    with _serving(model, folder) as up:
        return asyncio.run(flood(*up))


def backfill(model: Path, folder: Path) -> dict[str, Any]:
    photos, output, peaks = folder / "photos", folder / "captions", []
    if not photos.exists():
        write_photos(photos, BACKFILL_PHOTOS, (64, 64), "folder")
    shutil.rmtree(output, ignore_errors=True)
    began = time.monotonic()
    for attempt in range(1, KILLS + 2):
        command = [*SHOWTELL, "backfill", str(photos), str(output), f"--model={model}", "--json"]
        with psutil.Popen(command, stdout=subprocess.DEVNULL) as job:
            peaks.append(0)
            while job.poll() is None:
                peaks[-1] = max(peaks[-1], job.memory_info().rss)
                done = len(list(output.glob("*.jsonl"))) * 256 / BACKFILL_PHOTOS
                time.sleep(0.3)
                if attempt <= KILLS and done >= attempt / (KILLS + 1):
                    job.kill()
            require(job.returncode == (-9 if attempt <= KILLS else 0), f"status {job.returncode}")
    seconds = time.monotonic() - began
    rows = (json.loads(line) for part in output.glob("*.jsonl") for line in part.open())
    times = Counter(row["file"] for row in rows if "caption" in row)
    require(times == Counter(map(str, photos.glob("*.jpg"))), "a photo is missing or repeated")
    return {"photos": len(times), "seconds": seconds, "peak_gb": [round(p / 1e9, 2) for p in peaks]}


def _read(paths: list[str]) -> list[bytes]:
    return [Path(path).read_bytes() for path in paths]


def main() -> None:
    parts = ["server", "overload", "backfill"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data", required=True)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--small", type=Path)
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--photos", type=int, default=200)
    given = parser.parse_args()
    folder, wanted = given.folder.absolute(), given.only or parts
    folder.mkdir(parents=True, exist_ok=True)
    photos, _ = evaluation.choose_photos(
        open_captioner(given.model), DataSettings(path=given.data), "test"
    )
    paths = [photo.path for photo in photos[: given.photos]]

    def show(name: str, figures: dict[str, Any]) -> None:
        print(json.dumps({"name": name, **figures}), flush=True)

    if {"server", "overload"} & set(wanted):
        show("caption", in_a_new_process(direct, given.model, paths, ALONE))
        show("server", figures := server(given.model, paths, folder))
    if "overload" in wanted:
        show("overload", overload(given.model, paths, folder, figures["photos_a_second"]))
    if "backfill" in wanted and given.small:
        show("backfill", backfill(given.small, folder))


if __name__ == "__main__":
    main()
