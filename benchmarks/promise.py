"""Whether the promise holds, over simulated teams whose true precision is known.

python -m benchmarks.promise [--teams 1000] [--years 500] [--precision 0.9]

The first table is of one run. A caption's score is normal, and its chance of being right is a
logistic function of the score. The second table is of a year of daily retraining on one `eval`
split, with models that all fall just short of the promise. The threshold and the gate's decisions
are the product's own.
"""

import argparse

import numpy as np

from showtell.commands import terminal
from tests.captions.evidence.teams import YEARS, simulate, year

PHOTOS = (33, 78, 150, 500, 2000)  # in eval
SLOPES = {"none": 0.0, "weak": 0.6, "fair": 1.2, "strong": 2.5}  # AUROC about 0.5, 0.65, 0.77, 0.9
RIGHT = (0.65, 0.85)  # of all captions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--teams", type=int, default=1000)
    parser.add_argument("--years", type=int, default=500)
    parser.add_argument("--precision", type=float, default=0.9)
    given, rows = parser.parse_args(), []
    for right in RIGHT:
        for name, slope in SLOPES.items():
            found = [simulate(n, slope, right, given.precision, given.teams) for n in PHOTOS]
            cells = [f"{published:.0%} / {broken:.1%}" for broken, published, _ in found]
            rows.append([f"{right:.0%}", name, f"{found[0][2]:.0%}", *cells])
    terminal.show("By the number of eval photos: the share published / teams with a false promise")
    terminal.show_table(["right", "evidence", "most possible", *map(str, PHOTOS)], rows)
    sizes, rows = PHOTOS[:4], []
    for name, day in YEARS.items():
        days = [[year(n, day, given.precision, t) for t in range(given.years)] for n in sizes]
        rows.append([name, *(f"{np.mean(each):.1%}" for each in days)])
    terminal.show("By the number of eval photos: the days of a year with a false promise")
    terminal.show_table(["models", *map(str, sizes)], rows)


if __name__ == "__main__":
    main()
