"""The whole loop on a catalogue, from an empty home, with a script standing in for the reviewer.

python -m benchmarks.rounds CATALOGUE FOLDER [--rounds 3] [--verdicts 50]

The table's `title` column is hidden from showtell. The script accepts a draft that is right by the
rules of docs/confidence.md, and otherwise types the true title. FOLDER must be new.
"""

import argparse
import csv
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from captions.metrics.facts import Facts, is_right
from showtell.commands import terminal

CONTEXT, FACTS = ["brand", "gender", "type"], ["brand", "gender", "colour"]

Rows = list[dict[str, str]]


def read(path: Path) -> Rows:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write(path: Path, rows: Rows, columns: list[str]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, columns, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)


def showtell(folder: Path, *arguments: str) -> Any:
    command = [str(Path(sys.executable).with_name("showtell")), *arguments, "--json"]
    return json.loads(subprocess.check_output(command, cwd=folder))


def review(folder: Path, rows: Rows, facts: Facts) -> str:
    """Through a spreadsheet. Returns how many drafts needed no edit."""
    write(folder / "new.csv", rows, ["image", *dict.fromkeys(CONTEXT + FACTS)])
    showtell(folder, "review", "new.csv", "--export", "queue.csv")
    queue, truth = read(folder / "queue.csv"), {Path(row["image"]).name: row for row in rows}
    drafts = sum(bool(each["caption"]) for each in queue)
    for each in queue:
        row = dict(truth[Path(each["file"]).name])
        title = row.pop("title")
        is_accepted = is_right(each["caption"], [title], row, facts)
        corrected = {"caption": title, "verdict": "corrected"}
        each.update({"verdict": "right"} if is_accepted else corrected)
    write(folder / "queue.csv", queue, list(queue[0]))
    showtell(folder, "review", "--import", "queue.csv")
    return f"{sum(each['verdict'] == 'right' for each in queue)} of {drafts}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("catalogue", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--verdicts", type=int, default=50)
    given, table = parser.parse_args(), []
    every, size = read(given.catalogue), given.verdicts
    rows = [row for row in every if row["split"] == "train"][: (given.rounds + 1) * size]
    given.folder.mkdir(parents=True)
    for row in rows:
        (given.folder / row["image"]).parent.mkdir(exist_ok=True)
        shutil.copy(given.catalogue.parent / row["image"], given.folder / row["image"])
    settings = [f"--set=data.context={CONTEXT}", f"--set=data.facts={FACTS}"]
    for number in range(given.rounds + 1):
        line = [f"{number * size}", "", "untuned", ""]
        if number:
            began = time.monotonic()
            result = showtell(given.folder, "run", *settings)
            (compared,) = [c for c in result["checks"] if c["id"] == "no_worse_than_served"]
            minutes = f"{(time.monotonic() - began) / 60:.1f}"
            line[1:] = minutes, result["outcome"], compared["figures"].get("decided_by", "")
        new = rows[number * size :][:size]
        table.append([*line, review(given.folder, new, Facts.of(FACTS, every))])
        print(table[-1], file=sys.stderr)
    heads = ["verdicts", "minutes to retrain", "model", "decided by", "next drafts with no edit"]
    terminal.show_table(heads, table)


if __name__ == "__main__":
    main()
