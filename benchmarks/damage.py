"""Damage every kind of file in a home in every way, and see that the next run heals it.

python -m benchmarks.damage HOME [--one-at-a-time] -- [ARGUMENTS OF `showtell run`]

The kinds are found by walking the home, which is made if need be, and is pruned. Never give it one
that matters.
"""

import argparse
import sys
from pathlib import Path

from tests.damage import WAYS, Trial, kinds, rounds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("home", type=Path)
    parser.add_argument("--one-at-a-time", action="store_true", help="a run for each kind and way")
    parser.add_argument("run", nargs="*", help="arguments of `showtell run`")
    arguments = parser.parse_intermixed_args()
    home = arguments.home.absolute()
    trial = Trial(home, arguments.run)
    print(f"{len(list(trial.outputs_one_at_a_time()))} files of steps' outputs: noticed")
    for way in WAYS:
        names = sorted(kinds(home))
        for group in [[name] for name in names] if arguments.one_at_a_time else rounds(names):
            trial.heals(group, way)
            print(f"{way} of {group[0] if len(group) == 1 else f'{len(group)} kinds'}: healed")
            sys.stdout.flush()


if __name__ == "__main__":
    main()
