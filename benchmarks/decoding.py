"""What each decoding method does to the captions of a home's last model, on `eval`.

python -m benchmarks.decoding HOME [--ban WORD]...
"""

import argparse
from pathlib import Path
from statistics import fmean
from typing import Any

from captions.metrics import Scorer
from components.artifacts import layout
from components.artifacts.encoded import Encoded
from components.gate.held_out import HeldOut
from pipeline.home.folder import Home
from pipeline.home.metadata import Metadata
from showtell.inference.captioning import Loop
from showtell.inference.items import Item
from trainer.captioners.kinds import open_captioner
from trainer.request import Options, flag

COUNT = 3  # captions of each photo, of which the first is scored
METHODS: list[dict[str, Any]] = [
    {},
    {"no_repeat_ngram": 2},
    {"min_length": 12},
    {"diversity": 2},
    {"temperature": 1},
    {"top_k": 5},
    {"top_p": 0.8},
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("home", type=Path)
    parser.add_argument("--ban", action="append", default=[])
    given = parser.parse_args()
    metadata = Metadata(Home.existing(given.home))
    steps = metadata.steps([run for run in metadata.runs() if run.finished][-1].id)
    encoded = Encoded(steps["ImageEncoder"].outputs["encoded"])
    model = open_captioner(layout.saved_model(steps["Trainer"].outputs["model"]))
    held_out = HeldOut(encoded)
    records = held_out.scored(held_out.fair)
    photos = encoded.photos("eval").read(record.hash for record in records)
    contexts = [record.context(model.card.context) for record in records]
    items = [Item.of("", its, held=photo) for photo, its in zip(photos, contexts, strict=True)]
    scorer, plain = Scorer([record.captions for record in records]), None
    print(f"{len(records)} photos\n\n| option | BLEU-4 | gain | CIDEr | gain | distinct words |")
    print("|---" * 6 + "|")
    for method in METHODS + [{"banned_words": given.ban}] * bool(given.ban):
        name = " ".join(f"`{flag(key)} {value}`" for key, value in method.items()) or "none"
        options = Options(n_best=COUNT, **method)
        rows = Loop(model).caption(items, options)
        texts = [[each["caption"] for each in row["captions"]] for row in rows]
        first = [photo[0] for photo in texts]
        plain, cells = plain or first, [name]
        for metric in ("bleu4", "cider"):
            score, before = (scorer.score(each)[metric] for each in (first, plain))
            low, high = scorer.paired_interval(first, plain, metric)
            cells += [f"{score:.1f}", f"{score - before:+.1f} ({low:+.1f} to {high:+.1f})"]
        distinct = fmean(len(set(" ".join(photo).split())) for photo in texts)
        print(f"| {' | '.join(cells)} | {distinct:.1f} |", flush=True)


if __name__ == "__main__":
    main()
