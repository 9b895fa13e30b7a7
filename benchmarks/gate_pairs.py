"""How often the gate lets the better of two real models replace the worse, and the reverse.

python -m benchmarks.gate_pairs HOME NAME=RUN,RUN... [--draws 1000]

Each draw is of held-out photos with one reference each. The better model is the one with the
higher CIDEr on all the other held-out photos, with all their references.
"""

import argparse
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from captions.evidence.promise import calibrating
from captions.metrics import Scorer
from components.artifacts import layout
from components.artifacts.encoded import Encoded
from components.gate import likelihood, predictions
from components.gate.against_served import decide
from components.gate.evidence import Gain
from components.gate.held_out import HeldOut
from pipeline.home.folder import Home
from pipeline.home.metadata import Metadata
from showtell.commands import terminal
from trainer.data.records import Record
from trainer.model.family import family
from trainer.request import Request, Row
from trainer.stored import card

SIZES = (50, 150)


class _Here:
    def map_jobs(self, label: str, jobs: Sequence[Callable[[], Any]], sizes: Any) -> list[Any]:
        return [job() for job in jobs]


class Pair:
    def __init__(self, home: Home, runs: Sequence[str]) -> None:
        steps = [Metadata(home).steps(run) for run in runs]
        models = [layout.saved_model(each["Calibrator"].outputs["model"]) for each in steps]
        cards, encoded = (
            list(map(card.read_card, models)),
            Encoded(steps[0]["ImageEncoder"].outputs["encoded"]),
        )
        trained = [card.trained_hashes(model) for model in models]
        every = [*encoded.captions.records("eval"), *encoded.captions.records("test")]
        self.photos = HeldOut(encoded).unseen(every, set().union(*trained))
        self.more_data = len(trained[0]) - len(trained[1])
        self.metrics = ("bleu4", "cider")[:: -1 if family(cards[0].model).few_references else 1]
        here: Any = _Here()

        def measure(model: Path, records: Sequence[Record], ids: Any = ()) -> list[Row]:
            columns = card.read_card(model).context
            requests = [Request(each.hash, context=each.context(columns)) for each in records]
            return predictions.predict(here, model, requests, encoded, home.predictions, ids)

        found = [measure(model, self.photos) for model in models]
        self.captions = [[row["caption"] for row in rows] for rows in found]
        cut = max(sum(row["reason"] == "cut short" for row in rows) for rows in found)
        self.likelihood: dict[tuple[str, str], float] = {}
        if not likelihood.misleads(cards[0], cards[1], cut > len(self.photos) // 100):
            singles = [replace(r, captions=[text]) for r in self.photos for text in r.captions]
            read = []
            for model in models:
                references = likelihood.ReferenceIds.for_model(model, singles, encoded.backbone)
                rows = measure(model, singles, references.ids)
                read.append((references, [row["log_probs"] for row in rows]))
            gains = likelihood.gains(*read)
            self.likelihood = {
                (r.id, r.captions[0]): g for r, g in zip(singles, gains, strict=True)
            }
        self.true_gains = self.gains([record.captions for record in self.photos])

    def gains(self, references: Sequence[Sequence[str]]) -> list[float]:
        first, second = map(Scorer(references).per_photo, self.captions)
        return [a - b for a, b in zip(first, second, strict=True)]

    def draw(self, size: int, generator: random.Random) -> Iterator[str]:
        """Each rule, with each of the two models that it lets replace the other."""
        chosen = generator.sample(range(len(self.photos)), size)
        references = [generator.choice(self.photos[n].captions) for n in chosen]
        scores, count = self._scores(chosen, references), size - calibrating(size)
        close = self._scores(chosen[:count], references[:count])[self.metrics[0]]
        keys = zip((self.photos[n].id for n in chosen[:count]), references, strict=False)
        likely = Gain.of([self.likelihood[key] for key in keys]) if self.likelihood else None
        truth, more = sum(self.true_gains) - sum(self.true_gains[n] for n in chosen), self.more_data
        for which in ("better", "worse")[:: 1 if truth > 0 else -1]:
            if decide(scores, close, likely, more).is_better:
                yield f"default {which}"
            main, other = (scores[metric] for metric in self.metrics)
            if (main.low > 0 or (main.high >= 0 and close.mean >= 0)) and other.high >= 0:
                yield f"min_gain=0 {which}"
            scores = {metric: _reversed(gain) for metric, gain in scores.items()}
            close, likely, more = _reversed(close), likely and _reversed(likely), -more

    def _scores(self, chosen: Sequence[int], references: Sequence[str]) -> dict[str, Gain]:
        scorer = Scorer([[text] for text in references])
        first, second = ([captions[n] for n in chosen] for captions in self.captions)
        ours, theirs = scorer.score(first), scorer.score(second)
        return {
            m: Gain(ours[m] - theirs[m], *scorer.paired_interval(first, second, m))
            for m in self.metrics
        }

    def noise(self) -> list[str]:
        """The true gain, and how one photo's varies: in CIDEr, and in likelihood scaled to it."""
        true, likely = fmean(self.true_gains), list(self.likelihood.values())
        single = self.gains([record.captions[:1] for record in self.photos])
        scaled = f"{abs(stdev(likely) * true / fmean(likely)):.0f}" if likely else "not used"
        return [f"{true:+.1f}", f"{abs(stdev(single) * true / fmean(single)):.0f}", scaled]


def _reversed(gain: Gain) -> Gain:
    return Gain(-gain.mean, -gain.high, -gain.low)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("home", type=Home.existing)
    parser.add_argument("pairs", nargs="+", metavar="NAME=RUN,RUN")
    parser.add_argument("--draws", type=int, default=1000)
    given, rows = parser.parse_args(), []
    columns = [
        f"{rule} {which}" for rule in ("default", "min_gain=0") for which in ("better", "worse")
    ]
    for name, _, runs in (each.rpartition("=") for each in given.pairs):
        pair, generator = Pair(given.home, runs.split(",")), random.Random(0)
        for size in SIZES:
            pushed = Counter(
                each for _ in range(given.draws) for each in pair.draw(size, generator)
            )
            shares = [f"{pushed[column] / given.draws:.1%}" for column in columns]
            rows.append([name, f"{size}", *shares, *pair.noise()])
    noise = ["true gain", "spread of CIDEr", "of likelihood"]
    terminal.show_table(["pair", "photos", *(f"{c} pushed" for c in columns), *noise], rows)


if __name__ == "__main__":
    main()
