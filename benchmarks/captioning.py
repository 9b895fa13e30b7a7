"""SmolVLM's photos a second through each interface, beside `transformers` and OpenVINO.

python -m benchmarks.captioning PHOTOS MODEL [OTHER_MODEL]... [--photos 64] [--torch-python PATH]
    [--only caption|serve|backfill|tower]...

PHOTOS is a folder of JPEGs. MODEL is a SavedModel of a run with `search.beam_size=1`, since the
peer searches greedily. Other models, such as int8, are timed in `caption` alone, greedily
and at their own width.
No rate includes start-up. The peer runs before and after us, and its better rate counts.
"""

import argparse
import shutil
import tempfile
from pathlib import Path
from typing import Any

from benchmarks import serving
from benchmarks.programs import SHOWTELL, install_torch
from benchmarks.torch_baseline import best_rate
from benchmarks.whole_run import measured, peer
from showtell.commands import terminal
from trainer.encoders.settings import EncoderSettings
from trainer.hardware import machine
from trainer.model.family import family
from trainer.request import Options
from trainer.settings import ModelSettings
from trainer.stored.card import read_card

PARTS = ("caption", "serve", "backfill", "tower")
_PEER_PHOTOS, _PEER_BATCHES, _TOWER_PHOTOS = 32, (16, 32), 8


def transformers(python: str, model: Path, paths: list[str], batch: int, folder: Path) -> float:
    """It is untuned, so it is stopped at the mean length of the model's training captions."""
    about, photos = read_card(model), paths[:_PEER_PHOTOS]
    dtype = "bfloat16" if machine.has_fast_bfloat16() else "float32"
    work: dict[str, Any] = {
        "dtype": dtype,
        "train": [],
        "photos": photos,
        "max_length": about.bonus_tokens,
    }
    answer, _ = peer(python, about.model, folder / "peer", batch=batch, **work)
    return len(photos) / answer["seconds"]


def backfill(model: Path, paths: list[str], folder: Path) -> float:
    """The whole command, less the time that it takes for one photo."""
    seconds = []
    for count in (1, len(paths)):
        (photos := folder / f"photos-{count}").mkdir()
        for path in paths[:count]:
            shutil.copy(path, photos)
        output = folder / f"captions-{count}"
        seconds.append(
            measured(SHOWTELL, "backfill", photos, output, "--model", model, "--json")[1]
        )
    return (len(paths) - 1) / (seconds[1].seconds - seconds[0].seconds)


def tower(name: str, paths: list[str]) -> float:
    """From JPEG bytes, and without the Checker's tower, which the peer lacks."""
    from trainer.data.encoding import FrozenEncoder

    backbone = family(name).locate(ModelSettings(name=name), EncoderSettings(), grid=True)
    return best_rate(FrozenEncoder(backbone), [Path(path).read_bytes() for path in paths])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--photos", type=int, default=64)
    parser.add_argument("--only", choices=PARTS, action="append")
    parser.add_argument("--torch-python", help="one that has torch, transformers, peft, openvino")
    given = parser.parse_args()
    python, wanted, model = (
        given.torch_python or install_torch(),
        given.only or PARTS,
        given.models[0],
    )
    paths = [str(path) for path in sorted(given.folder.absolute().glob("*.jpg"))[: given.photos]]
    ours: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        theirs = transformers(python, model, paths, _PEER_BATCHES[0], folder)
        for each in given.models if "caption" in wanted else ():
            for beams in {1, int(read_card(each).search["beam_size"])}:
                asked = each, paths, 1, Options(beam_size=beams)
                found = serving.in_a_new_process(serving.direct, *asked)
                ours[f"caption, {each}, width {beams}"] = found["photos_a_second"]
        if "serve" in wanted:
            ours["serve"] = serving.server(model, paths, folder, alone=1)["photos_a_second"]
        if "backfill" in wanted:
            ours["backfill"] = backfill(model, paths, folder)
        theirs = max(theirs, transformers(python, model, paths, _PEER_BATCHES[1], folder))
        rows = [(name, rate, theirs) for name, rate in ours.items()]
        if "tower" in wanted:
            name, photos = read_card(model).model, paths[:_TOWER_PHOTOS]
            rate, _ = peer(python, name, folder / "peer", "openvino_baseline.py", photos=photos)
            rows.append(("vision tower", serving.in_a_new_process(tower, name, photos), rate))
    table = [[name, f"{a:.2f}", f"{b:.2f}", f"{a / b:.2f}"] for name, a, b in rows]
    terminal.show_table(["photos a second", "ours", "peer", "ratio"], table)


if __name__ == "__main__":
    main()
