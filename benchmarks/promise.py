"""Whether the promise holds, over simulated teams whose true precision is known.

python -m benchmarks.promise [--teams 1000] [--precision 0.9]

A caption's score is normal, and its chance of being right is a logistic function of the score.
The threshold is the product's own.
"""

import argparse

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, ndtri

from captions import promise
from showtell.commands import terminal

PHOTOS = (30, 60, 150, 500, 2000)
SLOPES = {"none": 0.0, "weak": 0.6, "fair": 1.2, "strong": 2.5}  # AUROC about 0.5, 0.65, 0.77, 0.9
RIGHT = (0.65, 0.85)  # of all captions
_SCORES = ndtri(np.linspace(1, 0, 10_002)[1:-1])  # of a team's whole future, falling


def simulate(
    photos: int, slope: float, right: float, precision: float, teams: int
) -> tuple[float, float, float]:
    """The share of teams with a false promise, the mean share published, and the most possible."""
    shift = brentq(lambda x: expit(slope * _SCORES + x).mean() - right, -20, 20)
    chances = expit(slope * _SCORES + shift)
    true = np.cumsum(chances) / np.arange(1, len(chances) + 1)  # the precision down to each score
    generator, broken, published = np.random.default_rng(0), 0, 0.0
    for _ in range(teams):
        drawn = generator.integers(len(_SCORES), size=photos)
        are_right = (generator.random(photos) < chances[drawn]).tolist()
        if made := promise.certify(_SCORES[drawn].tolist(), are_right, precision):
            count = int((made.threshold <= _SCORES).sum())
            broken += true[count - 1] < precision
            published += count / len(_SCORES)
    return broken / teams, published / teams, float((true >= precision).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--teams", type=int, default=1000)
    parser.add_argument("--precision", type=float, default=0.9)
    given, rows = parser.parse_args(), []
    for right in RIGHT:
        for name, slope in SLOPES.items():
            found = [simulate(n, slope, right, given.precision, given.teams) for n in PHOTOS]
            cells = [f"{published:.0%} / {broken:.1%}" for broken, published, _ in found]
            rows.append([f"{right:.0%}", name, f"{found[0][2]:.0%}", *cells])
    terminal.show("By the number of eval photos: the share published / teams with a false promise")
    terminal.show_table(["right", "evidence", "most possible", *map(str, PHOTOS)], rows)


if __name__ == "__main__":
    main()
