"""`make bench`: our rates beside a plain baseline and the processor's limit.

docs/performance.md has the method. Results go to benchmarks/results.json.
"""

import argparse
import io
import json
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import commands, encoding, keras_parts, pretrained, search, training
from benchmarks.programs import install_torch
from benchmarks.rates import Row, row
from captions.synthetic import draw_scene
from showtell.commands import terminal
from trainer.hardware import devices

RESULTS = Path(__file__).with_name("results.json")
PARTS = ("train", "encode", "search", "pretrained", "keras", "commands")


def photos(count: int) -> list[bytes]:
    """Grainy 224 by 224 JPEGs, which cost as much to decode as photos of that size."""
    generator, made = np.random.default_rng(0), []
    for index in range(count):
        scene = np.asarray(Image.open(io.BytesIO(draw_scene(index).jpeg)).resize((224, 224)))
        grainy = np.clip(scene + generator.normal(0, 12, scene.shape), 0, 255).astype(np.uint8)
        Image.fromarray(grainy).save(buffer := io.BytesIO(), "JPEG", quality=90)
        made.append(buffer.getvalue())
    return made


def show(rows: list[Row]) -> None:
    def cell(value: float | None) -> str:
        return "" if value is None else f"{value:,.2f}" if value < 100 else f"{value:,.0f}"

    table = []
    for each in rows:
        references = [each["baseline"], each["limit"]]
        ratios = [reference and each["ours"] / reference for reference in references]
        table.append([each["name"], each["unit"], *map(cell, [each["ours"], *references, *ratios])])
    header = ["name", "unit", "ours", "baseline", "limit", "ours / baseline", "ours / limit"]
    terminal.show_table(header, table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument(
        "--torch-python", help="an interpreter that has torch, transformers and peft"
    )
    arguments = parser.parse_args()
    devices.configure()
    rows: list[Row] = []
    with tempfile.TemporaryDirectory() as scratch:
        if "train" in arguments.only:
            rows += training.measure(Path(scratch, "train"))
        if "encode" in arguments.only:
            torch_python = arguments.torch_python or install_torch()
            for name in ("resnet50", "siglip"):
                rows += encoding.measure(name, photos(256), torch_python)
        if "search" in arguments.only:
            rows.append(search.measure())
        if "pretrained" in arguments.only:
            torch_python = arguments.torch_python or install_torch()
            rows += pretrained.measure(photos(4), torch_python, Path(scratch, "pretrained"))
        if "keras" in arguments.only:
            rows += keras_parts.measure()
        if "commands" in arguments.only:
            for name, times in commands.measure(Path(scratch)).items():
                sized = zip(commands.SIZES, times, strict=True)
                rows += [row(f"{name} ({size:,})", "CPU s", seconds) for size, seconds in sized]
    RESULTS.write_text(json.dumps(rows, indent=1) + "\n")
    show(rows)


if __name__ == "__main__":
    main()
