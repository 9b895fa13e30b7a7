"""Time and memory at COCO's size, on photos that this benchmark makes. Needs 30 GB of disk.

python -m benchmarks.scale FOLDER [--only sharding|pipeline]
"""

import argparse
import io
import json
import multiprocessing
import random
import shutil
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from PIL import Image

from pipeline.config import loading
from pipeline.home.folder import Home

FLICKR8K_PHOTOS, COCO_PHOTOS = 8_091, 123_000
WORDS = [f"word{number}" for number in range(25_000)]


def _noise_jpeg(size: tuple[int, int], seed: int) -> bytes:
    """At 640 by 480 this is about 160 kB, like a COCO photo."""
    pixels = np.random.RandomState(seed).randint(256, size=(size[1], size[0], 3), dtype=np.uint8)
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=67)
    return buffer.getvalue()


def write_photos(folder: Path, count: int, size: tuple[int, int]) -> int:
    """Distinct photos with five captions each, in Karpathy's proportions. Returns their bytes."""
    folder.mkdir(parents=True)
    pictures, generator, total = (
        [_noise_jpeg(size, seed) for seed in range(64)],
        random.Random(0),
        0,
    )
    zipf = np.cumsum(np.arange(1, len(WORDS) + 1) ** -1.2).tolist()
    with (folder / "metadata.jsonl").open("w") as metadata:
        for number in range(count):
            picture = pictures[number % len(pictures)]
            comment = b"\xff\xfe\x00\x0a%08d" % number  # a JPEG segment that makes it distinct
            total += (folder / f"{number}.jpg").write_bytes(picture[:2] + comment + picture[2:])
            captions = [
                " ".join(generator.choices(WORDS, cum_weights=zipf, k=generator.randint(8, 13)))
                for _ in range(5)
            ]
            split = {0: "val", 1: "test"}.get(number % 25, "train")
            row = {"file_name": f"{number}.jpg", "caption": captions, "split": split}
            metadata.write(json.dumps(row) + "\n")
    return total


def _launch(data: Path, home_path: Path, only: Sequence[str]) -> dict[str, dict[str, float]]:
    """All steps in one process, as `showtell run` has them, with the most memory seen in each."""
    from pipeline.runners.launch import Launcher

    home = Home(home_path)
    home.create()
    settings = {"encoder.name": "tiny", "train.max_steps": 50}
    launcher = Launcher(loading.load(None, data, settings), home, "scale")
    process, samples, figures = psutil.Process(), [], {}

    def watch() -> None:
        while True:
            samples.append(process.memory_info().rss)
            time.sleep(0.05)

    threading.Thread(target=watch, daemon=True).start()
    for name in only or launcher.steps:
        samples[:] = [process.memory_info().rss]
        began = time.process_time()
        seconds = launcher.launch(name).seconds
        figures[name] = {
            "seconds": round(seconds, 1),
            "cpu_seconds": round(time.process_time() - began, 1),
            "peak_gb": round(max(samples) / 1e9, 2),
        }
    return figures


def measure(folder: Path, count: int, size: tuple[int, int], only: Sequence[str]) -> dict[str, Any]:
    photo_bytes = write_photos(folder / "data", count, size)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        steps = fresh.submit(_launch, folder / "data", folder / "home", only).result()
    shards = folder.glob("home/artifacts/CaptionExampleGen/*/*/Split-*/*")
    ratio = sum(path.stat().st_size for path in shards) / photo_bytes
    shutil.rmtree(folder)
    return {
        "photos": count,
        "kb_per_photo": round(photo_bytes / count / 1e3, 1),
        "shards_to_photos": round(ratio, 3),
        "steps": steps,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to make scratch folders")
    parser.add_argument("--only", choices=["sharding", "pipeline"])
    arguments = parser.parse_args()
    cases = [
        ("sharding", FLICKR8K_PHOTOS, (640, 480), ["CaptionExampleGen"]),
        ("sharding", 10 * FLICKR8K_PHOTOS, (640, 480), ["CaptionExampleGen"]),
        ("pipeline", COCO_PHOTOS, (64, 64), []),
    ]
    for name, count, size, steps in cases:
        if arguments.only in (None, name):
            folder = arguments.folder.absolute() / f"{name}-{count}"
            folder.mkdir(parents=True)  # it is deleted afterwards, so it must be new
            print(json.dumps({"name": name, **measure(folder, count, size, steps)}), flush=True)


if __name__ == "__main__":
    main()
