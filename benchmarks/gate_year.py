"""How often the gate errs, over simulated years of daily retraining on a fixed `eval` split.

python -m benchmarks.gate_year [--years 100] [--spread 28] [--likelihood-spread 9]

Scores are drawn, so that each model's true CIDEr is known. The decision is the gate's own, and each
day's model has learnt from more. `benchmarks.gate_pairs` measures the two spreads.
"""

import argparse
import math
import random
from collections import Counter
from typing import NamedTuple

from components.gate.against_served import decide
from components.gate.evidence import Gain
from showtell.commands import terminal

DAYS = 365
TRUE_SPREAD = 1.4  # of true CIDEr, between trainings
CLEARLY = 1.0  # a model is worse or better when its true CIDEr differs by this much


class Model(NamedTuple):
    true: float
    cider: float
    choosing_cider: float  # on the third of the photos that choose
    likelihood: float  # on that third, in CIDEr's points


def _gain(ours: float, theirs: float, error: float) -> Gain:
    return Gain(ours - theirs, ours - theirs - 1.96 * error, ours - theirs + 1.96 * error)


def year(gain: float, errors: tuple[float, ...], by_margin: bool, seed: int) -> Counter[str]:
    """`errors` are of a difference in CIDEr and in likelihood. A model keeps its luck for good."""
    draw, tally = random.Random(seed), Counter[str]()

    cider_error, (close_error, likelihood_error) = errors[0], (e * math.sqrt(3) for e in errors)

    def train(day: int) -> Model:
        true = draw.gauss(50 + gain * day / DAYS, TRUE_SPREAD)
        thirds = [draw.gauss(true, close_error / math.sqrt(2)) for _ in range(3)]
        likelihood = draw.gauss(true, likelihood_error / math.sqrt(2))
        return Model(true, sum(thirds) / 3, thirds[0], likelihood)

    first = best = served = train(0)
    for day in range(1, DAYS):
        new = train(day)
        cider = _gain(new.cider, served.cider, cider_error)
        close = _gain(new.choosing_cider, served.choosing_cider, close_error)
        likelihood = _gain(new.likelihood, served.likelihood, likelihood_error)
        if by_margin:
            pushed = cider.low > 0 or (cider.high >= 0 and close.mean >= 0)
        else:
            holds = _gain(new.cider, best.cider, cider_error).high >= 0
            pushed = holds and decide({"cider": cider}, close, likelihood, 1).is_better
        if abs(new.true - served.true) >= CLEARLY:
            kind = "better" if new.true > served.true else "worse"
            tally.update({kind: 1, f"{kind} pushed": pushed})
        if pushed:
            served, best = new, max(new, best, key=lambda model: model.choosing_cider)
            tally["pushes"] += 1
    tally["change"] = round(100 * (served.true - first.true))
    return tally


def row(gain: float, photos: int, by_margin: bool, years: int, *spreads: float) -> list[str]:
    errors, total = tuple(spread / math.sqrt(photos) for spread in spreads), Counter[str]()
    for seed in range(years):
        total.update(year(gain, errors, by_margin, seed))
    return [
        f"+{gain:g}",
        f"{photos:,}",
        "min_gain=0" if by_margin else "default",
        f"{total['pushes'] / years:.0f}",
        f"{total['worse pushed'] / total['worse']:.1%}",
        f"{1 - total['better pushed'] / total['better']:.0%}",
        f"{total['change'] / 100 / years:+.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--years", type=int, default=100)
    parser.add_argument("--spread", type=float, default=28, help="of a photo's CIDEr gain")
    parser.add_argument("--likelihood-spread", type=float, default=9, help="in the same units")
    given = parser.parse_args()
    terminal.show_table(
        [
            *("true gain a year", "eval photos", "rule", "pushes a year"),
            *("worse pushed", "better refused", "true change in a year"),
        ],
        [
            row(gain, photos, by_margin, given.years, given.spread, given.likelihood_spread)
            for gain in (0, 10)
            for photos in (150, 400, 1000)
            for by_margin in (False, True)
        ],
    )


if __name__ == "__main__":
    main()
