"""What each decoding method does to the captions of a home's last model, on `eval`.

python -m benchmarks.decoding HOME [--ban WORD]...

It reads the stored features, so the model must be no ensemble, and its encoder not fine-tuned.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

import tensorflow as tf

from captions.metrics import Scorer
from components.artifacts import layout
from components.artifacts.encoded import Encoded
from components.gate.held_out import HeldOut
from pipeline.home.folder import Home
from pipeline.home.metadata import Metadata
from trainer import card
from trainer.data.inputs import signature_of, stored_features
from trainer.decoding.constraints import Constraints
from trainer.decoding.sampling import sample
from trainer.decoding.search import Captions, Options, beam_search
from trainer.interface import CaptionModel, Features, ModelSpec
from trainer.registry import model_class
from trainer.settings import DecoderSettings, ModelSettings
from trainer.training.checkpoints import read_arrays

COUNT = 3  # captions of each photo, of which the first is scored


def methods(
    model: CaptionModel, about: card.ModelCard, banned: list[str]
) -> dict[str, Callable[[Features], Captions]]:
    options = Options(**about.search, n_best=COUNT)

    def search(diversity: float = 0.0, **given: Any) -> Callable[[Features], Captions]:
        return lambda features: beam_search(
            model,
            features,
            options,
            about.bonus_tokens,
            Constraints(model.tokenizer, **given),
            tf.constant(diversity),
        )

    def draw(**given: Any) -> Callable[[Features], Captions]:
        seed = tf.constant([0, 0])
        return lambda features: sample(
            model, features, COUNT, options.max_length, 1.0, seed, **given
        )

    return {
        "none": search(),
        "`--no-repeat-ngram 2`": search(no_repeat_ngram=2),
        "`--min-length 12`": search(min_length=12),
        **(
            {f"`--ban {' --ban '.join(banned)}`": search(banned_words="\n".join(banned))}
            if banned
            else {}
        ),
        "`--diversity 2`": search(2.0),
        "`--temperature 1`": draw(),
        "`--top-k 5`": draw(top_k=5),
        "`--top-p 0.8`": draw(top_p=0.8),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("home", type=Path)
    parser.add_argument("--ban", action="append", default=[])
    given = parser.parse_args()
    metadata = Metadata(Home.existing(given.home))
    steps = metadata.steps([run for run in metadata.runs() if run.finished][-1].id)
    encoded = Encoded(steps["ImageEncoder"].outputs["encoded"])
    folder = layout.saved_model(steps["Trainer"].outputs["model"])
    about = card.read_card(folder)
    settings = (
        ModelSettings(**about.settings["model"]),
        DecoderSettings(**about.settings["decoder"]),
    )
    spec = ModelSpec(encoded.backbone, *settings, card.vocabulary(folder), about.keep_case)
    model = model_class(about.model).build(spec)
    model.set_weights(read_arrays(folder / model.weights_file)[0])

    held_out = HeldOut(encoded.captions)
    records, size = held_out.judging(held_out.fair), model.photos_per_batch
    read = stored_features(encoded.store, with_grids=encoded.backbone.grid_size is not None)
    batches = [read([r.hash for r in records[n : n + size]]) for n in range(0, len(records), size)]
    scorer, plain = Scorer([record.captions for record in records]), None
    print(f"{len(records)} photos\n\n| option | BLEU-4 | gain | CIDEr | gain | distinct words |")
    print("|---" * 6 + "|")
    for name, decode in methods(model, about, given.ban).items():
        traced = tf.function(decode, [signature_of(batches[0])], autograph=False)
        texts = [
            [text.decode() for text in photo]
            for batch in batches
            for photo in model.tokenizer.text(traced(batch).tokens).numpy()
        ]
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
