"""Unattended retraining on synthetic scenes, with bad data, damaged files, rollbacks and kills.

python -m benchmarks.soak FOLDER [--days 100] [--kills 100]

The same command carries on from the last whole day in FOLDER/diary.json.
"""

import argparse
import itertools
import json
from collections import Counter
from pathlib import Path

from tests.damage import require
from tests.soak import STEPS, Soak, live_through


def calendar(days: int, kills: int) -> list[tuple[str, list[str]]]:
    special = {days // 5: "near-duplicates", days // 3: "scrambled captions"}
    special |= {days // 2: "corrupt photos", days * 2 // 3: "rollback"}

    def usual(day: int) -> str:
        if day % 7 == 0:
            return "nothing" if day % 14 else "damaged files, no new photos"
        return "new photos" if day % 4 else "damaged files"

    plan: list[tuple[str, list[str]]] = [
        (special.get(day, usual(day)), []) for day in range(1, days + 1)
    ]
    # Only with new photos does every step have work to be killed in. Day 1 measures the steps.
    busy = [steps for event, steps in plan[1:] if event in ("new photos", "damaged files")]
    for steps, step in itertools.islice(zip(itertools.cycle(busy), itertools.cycle(STEPS)), kills):
        steps.append(step)
    for steps in busy:
        steps.sort(key=STEPS.index)
    return plan


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder to work in")
    parser.add_argument("--days", type=int, default=100)
    parser.add_argument("--kills", type=int, default=100)
    arguments = parser.parse_args()
    soak = Soak(arguments.folder.absolute())
    diary = live_through(soak, calendar(arguments.days, arguments.kills))
    third = len(diary) // 3
    middle, last = (
        max(day["megabytes"] for day in part) for part in (diary[third:-third], diary[-third:])
    )
    summary = {
        "outcomes": Counter(day["outcome"] for day in diary),
        "kills": soak.kills,
        "damaged_files": sum(len(day["damaged"]) for day in diary),
        "new_scenes_bleu4": soak.diary.new_scenes_bleu4,
        "most_megabytes": {"middle third": middle, "last third": last},
    }
    print(json.dumps(summary, indent=1))
    require(soak.kills.total() >= arguments.kills, "too few kills landed")
    require(last <= 1.25 * middle, "the home keeps growing")


if __name__ == "__main__":
    main()
