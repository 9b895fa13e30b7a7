"""`make bench`: our rates beside a plain baseline and the processor's limit.

docs/performance.md has the method. Results go to benchmarks/results.json.
"""

import argparse
import io
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import encoding, keras_parts, pretrained, search, training
from benchmarks.rates import Row, row
from benchmarks.torch_baseline import best_seconds
from captions.synthetic import draw_scene, write_scenes
from showtell.commands import terminal
from trainer.hardware import devices

RESULTS = Path(__file__).with_name("results.json")
SHOWTELL = Path(sys.executable).with_name("showtell")
TORCH_ENVIRONMENT = Path(sys.prefix + ".torch")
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


def install_torch() -> str:
    """PyTorch is the pretrained networks' baseline, and stays out of the product's environment."""
    python = TORCH_ENVIRONMENT / "bin/python"
    if not python.exists():
        subprocess.run(["python3", "-m", "venv", TORCH_ENVIRONMENT], check=True)
    # Later versions of transformers give SmolVLM's patches other positions.
    packages = ["torch==2.13.0", "transformers==4.54.1", "peft==0.17.0", "pillow", "openvino"]
    subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
    return str(python)


def command_times(scratch: Path) -> list[Row]:
    """Wall time of whole commands. `check` and `score` get little data, so this is their start."""

    def seconds(*command: object, status: int = 0, repeats: int = 3) -> float:
        def call() -> None:
            done = subprocess.run([str(part) for part in command], capture_output=True, text=True)
            if done.returncode != status:
                raise RuntimeError(f"{command} ended with {done.returncode}: {done.stderr}")

        return best_seconds(call, repeats)

    data, home, results = scratch / "scenes", scratch / "home", scratch / "results.json"
    write_scenes(data, 20)
    photo = next(data.rglob("*.jpg"))
    results.write_text(json.dumps([{"image_id": photo.stem, "caption": "a red circle"}]))
    small = ["--set=encoder.name=resnet50", "--set=train.max_steps=1", "--no-push", "--json"]
    made = subprocess.run(
        [SHOWTELL, "run", "--data", data, "--home", home, *small], capture_output=True, check=True
    )
    # A copy outside the home, which would remember the caption.
    model = str(shutil.copytree(json.loads(made.stdout)["model"], scratch / "model"))
    load = f"import tensorflow as tf; tf.saved_model.load({model!r})"
    times = {
        "start_help": (seconds(SHOWTELL, "--help"), None),
        "start_config_error": (seconds(SHOWTELL, "run", "--set=train.epocs=1", status=2), None),
        "start_check": (seconds(SHOWTELL, "check", data), None),
        "start_score": (seconds(SHOWTELL, "score", results, "--references", data), None),
        "caption_one_photo": (
            seconds(SHOWTELL, "caption", photo, "--model", model),
            seconds(sys.executable, "-c", load),
        ),
    }
    return [row(name, "s", ours, baseline) for name, (ours, baseline) in times.items()]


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
            rows += command_times(Path(scratch))
    RESULTS.write_text(json.dumps(rows, indent=1) + "\n")
    show(rows)


if __name__ == "__main__":
    main()
