"""How many edited copies of training photos are found, and how many distinct photos with them.

python -m benchmarks.edited_copies PHOTOS [--training 300] [--held-out 200] [--copies 40]
                                          [--encoder siglip | --model smolvlm-256m]

The copies are made here: cropped by up to 15% at each edge, mirrored, or watermarked, and then
scaled and compressed.
"""

import argparse
import hashlib
import random
import tempfile
from pathlib import Path

from components.gate.neighbours import edited_copies
from showtell.commands import terminal
from tests.captions.photos.edits import EDITS, edited
from trainer.data.encoding import FrozenEncoder
from trainer.data.features import FeatureStore
from trainer.encoders.settings import EncoderSettings
from trainer.model.family import family
from trainer.registry import SCRATCH
from trainer.settings import ModelSettings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--training", type=int, default=300)
    parser.add_argument("--held-out", type=int, default=200)
    parser.add_argument("--copies", type=int, default=40, help="of each kind")
    parser.add_argument("--model", default=SCRATCH)
    parser.add_argument("--encoder", default="siglip")
    parser.add_argument("--store", type=Path, help="a folder of features to use, and to add to")
    parser.add_argument("--seed", type=int, default=0)
    given, photos = parser.parse_args(), {}
    draw = random.Random(given.seed)

    def named(each: list[bytes]) -> list[str]:
        found = {hashlib.sha256(photo).hexdigest(): photo for photo in each}
        photos.update(found)
        return list(found)

    paths = draw.sample(sorted(given.photos.rglob("*.jpg")), given.training + given.held_out)
    every = named([path.read_bytes() for path in paths])
    training, kinds = every[: given.training], {"distinct": every[given.training :]}
    for name, edit in EDITS.items():
        originals = draw.sample(training, given.copies)
        kinds[name] = named([edited(photos[each], edit, draw) for each in originals])

    settings = ModelSettings(name=given.model), EncoderSettings(name=given.encoder)
    backbone = family(given.model).locate(*settings, False)
    encoder = FrozenEncoder(backbone, False)
    with tempfile.TemporaryDirectory() as folder:
        store = FeatureStore(given.store or Path(folder), backbone.grid_size)
        missing = store.missing(list(photos), False)
        for batch in (missing[first : first + 32] for first in range(0, len(missing), 32)):
            store.add(batch, *encoder([photos[each] for each in batch]), encoder.exact)
        held_out = [photo for each in kinds.values() for photo in each]
        found = edited_copies(held_out, training, store, lambda keys: [photos[k] for k in keys])
    rows = [
        [name, f"{len(each)}", f"{len(found.keys() & each) / len(each):.1%}"]
        for name, each in kinds.items()
    ]
    terminal.show_table(["held-out photos", "count", "left out"], rows)


if __name__ == "__main__":
    main()
