"""How often the gate errs, over simulated years of daily retraining on a fixed `eval` split.

python -m benchmarks.gate_year [--years 100] [--spread 96]

Scores are drawn, so that each model's true CIDEr is known. The decision is the gate's own.
"""

import argparse
import math
import random
from collections import Counter
from typing import Any

from components.gate.checks import NoWorseThanNow
from components.gate.evidence import Evidence, ScoredModel
from components.settings import GateSettings
from showtell.commands import terminal

DAYS, CHECKPOINTS = 365, 8
TRUE_SPREAD = 1.0  # of true CIDEr, between trainings, and again between a training's checkpoints
CLEARLY = 1.0  # a model is worse or better when its true CIDEr differs by this much


class _NoInterval:
    """The interval is shown in a result, and does not decide this check."""

    def paired_interval(self, *arguments: Any) -> tuple[float, float]:
        return 0.0, 0.0


def train(quality: float, noise: float, divided: bool, draw: random.Random) -> tuple[float, float]:
    """The true and the judged score of the checkpoint that validation chose.

    `noise` is the error of one model's score. Half of its variance is common to the checkpoints.
    """
    part = noise / math.sqrt(2)
    quality, common = draw.gauss(quality, TRUE_SPREAD), draw.gauss(0, part)
    truths = [draw.gauss(quality, TRUE_SPREAD) for _ in range(CHECKPOINTS)]
    seen, true = max((draw.gauss(true + common, part), true) for true in truths)
    return true, draw.gauss(true, noise) if divided else seen


def year(gain: float, noise: float, divided: bool, gate: GateSettings, seed: int) -> Counter[str]:
    draw, tally, waited = random.Random(seed), Counter[str](), 0
    scorer: Any = _NoInterval()
    kept: list[ScoredModel] = []  # the best version, and the served one
    served = 0.0
    for day in range(DAYS):
        true, judged = train(50 + gain * day / DAYS, noise, divided, draw)
        candidate = ScoredModel([], {"cider": judged}, day)
        pushed = next(NoWorseThanNow().judge(Evidence(gate, scorer, candidate, kept))).passed
        if kept and abs(true - served) >= CLEARLY:
            kind = "better" if true > served else "worse"
            tally.update({kind: 1, f"{kind} pushed": pushed})
        waited = 0 if pushed else waited + 1
        tally["longest wait"] = max(tally["longest wait"], waited)
        if pushed:
            best = max([candidate, *kept], key=lambda model: model.scores["cider"])
            kept, served = [best, candidate], true
            tally.update({"pushes": 1, "flattery": judged - true})
    return tally


def row(
    gain: float, photos: int, divided: bool, min_gain: float, years: int, spread: float
) -> list[str]:
    # The spread is of a difference between two models, on one photo.
    noise = spread / math.sqrt(2 * (photos / 2 if divided else photos))
    gate, total = GateSettings(metric="cider", min_gain=min_gain), Counter[str]()
    for seed in range(years):
        total.update(year(gain, noise, divided, gate, seed))
    return [
        f"+{gain:g}",
        f"{photos:,}" + (", divided" if divided else ""),
        f"{min_gain:g}",
        f"{total['pushes'] / years:.0f}",
        f"{total['worse pushed'] / total['worse']:.1%}",
        f"{1 - total['better pushed'] / total['better']:.0%}",
        f"{total['longest wait'] / years:.0f}",
        f"{total['flattery'] / total['pushes']:+.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--years", type=int, default=100)
    parser.add_argument("--spread", type=float, default=96, help="of a photo's CIDEr gain")
    given = parser.parse_args()
    cases = [
        (100, False, 0),
        (400, False, 0),
        (400, True, 0),
        (400, True, -10),
        (2000, False, 0),
        (2000, True, 0),
        (2000, True, -5),
    ]
    terminal.show_table(
        [
            *("true gain a year", "eval photos", "min_gain", "pushes a year"),
            *("worse pushed", "better refused", "longest wait, days", "pushed score over true"),
        ],
        [row(gain, *case, given.years, given.spread) for gain in (0, 10) for case in cases],
    )


if __name__ == "__main__":
    main()
