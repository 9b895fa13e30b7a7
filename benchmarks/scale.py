"""Time and memory at COCO's size, on photos that this benchmark makes. Needs 30 GB of disk.

python -m benchmarks.scale FOLDER [--only sharding|pipeline|containers]
"""

import argparse
import io
import itertools
import json
import multiprocessing
import random
import resource
import shutil
import tarfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow.parquet
from PIL import Image

from pipeline.config import loading
from pipeline.home import repair
from pipeline.home.folder import Home
from showtell import cli

FLICKR8K_PHOTOS, COCO_PHOTOS = 8_091, 123_000
PHOTOS_PER_FILE = 4000
WORDS = [f"word{number}" for number in range(25_000)]


def _noise_jpeg(size: tuple[int, int], seed: int) -> bytes:
    """At 640 by 480 this is about 160 kB, like a COCO photo."""
    pixels = np.random.default_rng(seed).integers(256, size=(size[1], size[0], 3), dtype=np.uint8)
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=67)
    return buffer.getvalue()


def _rows(count: int, size: tuple[int, int], captions: int) -> Iterator[dict[str, Any]]:
    """Distinct photos, in Karpathy's proportions."""
    generator, zipf = random.Random(0), np.cumsum(np.arange(1, len(WORDS) + 1) ** -1.2).tolist()
    for number in range(count):
        yield {
            "file_name": f"{number}.jpg",
            "image": _noise_jpeg(size, number),
            "caption": [
                " ".join(generator.choices(WORDS, cum_weights=zipf, k=generator.randint(8, 13)))
                for _ in range(captions)
            ],
            "split": {0: "val", 1: "test"}.get(number % 25, "train"),
        }


def _write_folder(folder: Path, number: int, rows: list[dict[str, Any]]) -> None:
    with (folder / "metadata.jsonl").open("a") as metadata:
        for row in rows:
            (folder / row["file_name"]).write_bytes(row.pop("image"))
            metadata.write(json.dumps(row) + "\n")


def _write_parquet(folder: Path, number: int, rows: list[dict[str, Any]]) -> None:
    for row in rows:  # as Hugging Face stores photos
        row["image"] = {"bytes": row["image"], "path": row.pop("file_name")}
    table = pyarrow.Table.from_pylist(rows)
    pyarrow.parquet.write_table(table, folder / f"{number:05}.parquet", row_group_size=1000)


def _write_tar(folder: Path, number: int, rows: list[dict[str, Any]]) -> None:
    with tarfile.open(folder / f"{number:05}.tar", "w") as archive:
        for row in rows:
            key, photo = row.pop("file_name").removesuffix(".jpg"), row.pop("image")
            for suffix, data in {"jpg": photo, "json": json.dumps(row).encode()}.items():
                member = tarfile.TarInfo(f"{key}.{suffix}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))


WRITERS = {"folder": _write_folder, "parquet": _write_parquet, "tar": _write_tar}


def write_photos(folder: Path, count: int, size: tuple[int, int], layout: str) -> int:
    """Five captions each in a folder, and one in a container. Returns the photos' bytes."""
    folder.mkdir(parents=True)
    rows, total = _rows(count, size, 5 if layout == "folder" else 1), 0
    for number in range(0, count, PHOTOS_PER_FILE):
        some = list(itertools.islice(rows, PHOTOS_PER_FILE))
        total += sum(len(row["image"]) for row in some)
        WRITERS[layout](folder, number // PHOTOS_PER_FILE, some)
    return total


def _check(data: Path) -> dict[str, float]:
    began, cpu = time.monotonic(), time.process_time()
    with redirect_stdout(io.StringIO()):
        assert cli.invoke(["check", str(data), "--json"]) == 0
    return {
        "seconds": round(time.monotonic() - began, 1),
        "cpu_seconds": round(time.process_time() - cpu, 1),
        "peak_gb": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, 2),
    }


def _launch(data: Path, home_path: Path, only: Sequence[str]) -> dict[str, dict[str, float]]:
    """All steps in one process, as `showtell run` has them, with the most memory seen in each."""
    from pipeline.runners.launch import Launcher

    home = Home(home_path)
    home.create()
    repair.records(home)
    settings = {"encoder.name": "tiny", "train.max_steps": 50}
    launcher = Launcher(loading.load(None, data, settings).for_model("scratch"), home, "scale")
    process, samples, figures = psutil.Process(), [], {}

    def watch() -> None:
        while True:
            samples.append(process.memory_info().rss)
            time.sleep(0.05)

    threading.Thread(target=watch, daemon=True).start()
    for name in ["ImportHome", *only] if only else launcher.steps:
        samples[:] = [process.memory_info().rss]
        began = time.process_time()
        seconds = launcher.launch(name).seconds
        figures[name] = {
            "seconds": round(seconds, 1),
            "cpu_seconds": round(time.process_time() - began, 1),
            "peak_gb": round(max(samples) / 1e9, 2),
        }
    return figures


def measure(
    folder: Path, count: int, size: tuple[int, int], only: Sequence[str], layout: str
) -> dict[str, Any]:
    photo_bytes, steps = write_photos(folder / "data", count, size, layout), {}
    fresh = partial(ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"))
    if layout != "folder":
        with fresh() as process:
            steps["check"] = process.submit(_check, folder / "data").result()
    with fresh() as process:
        steps |= process.submit(_launch, folder / "data", folder / "home", only).result()
    shards = folder.glob("home/artifacts/CaptionExampleGen/*/*/Split-*/*")
    ratio = sum(path.stat().st_size for path in shards) / photo_bytes
    shutil.rmtree(folder)
    return {
        "layout": layout,
        "photos": count,
        "kb_per_photo": round(photo_bytes / count / 1e3, 1),
        "shards_to_photos": round(ratio, 3),
        "steps": steps,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to make scratch folders")
    parser.add_argument("--only", choices=["sharding", "pipeline", "containers"])
    arguments = parser.parse_args()
    cases = [
        ("sharding", FLICKR8K_PHOTOS, (640, 480), ["CaptionExampleGen"], "folder"),
        ("sharding", 10 * FLICKR8K_PHOTOS, (640, 480), ["CaptionExampleGen"], "folder"),
        ("pipeline", COCO_PHOTOS, (64, 64), [], "folder"),
        *(
            ("containers", count, (64, 64), ["CaptionExampleGen"], layout)
            for layout in ("parquet", "tar")
            for count in (12_000, 120_000)
        ),
    ]
    for name, count, size, steps, layout in cases:
        if arguments.only in (None, name):
            folder = arguments.folder.absolute() / f"{name}-{count}"
            folder.mkdir(parents=True)  # it is deleted afterwards, so it must be new
            print(
                json.dumps({"name": name, **measure(folder, count, size, steps, layout)}),
                flush=True,
            )


if __name__ == "__main__":
    main()
