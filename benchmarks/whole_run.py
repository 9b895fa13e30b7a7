"""A default run and a retraining, beside the peer's script doing the same work.

python -m benchmarks.whole_run DATA FOLDER [--more DATA] [--torch-python PATH] [--set KEY=VALUE]

DATA has a `metadata.jsonl` with `file_name`, a list as `caption`, and `split`. `--more` is the
same data with more training photos. FOLDER is the home, and the peer's work goes beside it.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.programs import SHOWTELL, install_torch
from captions.metrics import Scorer
from captions.metrics.support import unsupported_share
from showtell.commands import terminal
from trainer.hardware import machine
from trainer.registry import MODELS
from trainer.stored import card

HEADS = ["run", "minutes", "peak GB", "BLEU-4", "CIDEr", "unsupported words", "distinct captions"]


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int

    def cells(self) -> list[str]:
        return [f"{self.seconds / 60:.1f}", f"{self.peak_bytes / 1e9:.1f}"]


def measured(*command: object) -> tuple[Any, Cost]:
    """What it prints as JSON, and what that took."""
    began = time.monotonic()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE) as process:
        assert process.stdout
        printed, (*_, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    return json.loads(printed), Cost(time.monotonic() - began, usage.ru_maxrss * 1024)


def quality(captions: Sequence[str], references: Sequence[Sequence[str]]) -> list[str]:
    scores = Scorer(references).score(captions)
    pairs = zip(captions, references, strict=True)
    unsupported = unsupported_share([{"id": 0, "caption": c, "references": r} for c, r in pairs])
    shares = f"{unsupported:.1%}", f"{len(set(captions)) / len(captions):.1%}"
    return [f"{scores['bleu4']:.1f}", f"{scores['cider']:.1f}", *shares]


def peer(
    python: str, model: str, folder: Path, script: str = "peft_run.py", **work: Any
) -> tuple[Any, Cost]:
    source = {key: MODELS[model].arguments[key] for key in ("repository", "revision")}
    (file := folder.with_suffix(".peer.json")).write_text(json.dumps(source | work, default=str))
    return measured(python, Path(__file__).with_name(script), file, machine.cores())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--more", type=Path)
    parser.add_argument("--torch-python", help="one that has torch, transformers and peft")
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--set", action="append", default=[])
    given, table = parser.parse_args(), []
    rows = [json.loads(line) for line in (given.data / "metadata.jsonl").read_text().splitlines()]
    train, test = ([row for row in rows if row["split"] == name] for name in ("train", "test"))
    references, settings = [row["caption"] for row in test], [f"--set={s}" for s in given.set]

    for name, data in (("first run", given.data), ("retraining", given.more)):
        if data:
            command = SHOWTELL, "run", "--data", data, "--home", given.folder, *settings, "--json"
            result, cost = measured(*command)
            newest = max(given.folder.rglob("predictions-test.json"), key=os.path.getmtime)
            found = {each["image_id"]: each["caption"] for each in json.loads(newest.read_text())}
            captions = [found[Path(row["file_name"]).stem] for row in test]
            table.append(
                [f"{name}, {result['outcome']}", *cost.cells(), *quality(captions, references)]
            )
            print(table[-1], {k: v["seconds"] for k, v in result["steps"].items()}, file=sys.stderr)

    if not given.no_peer:
        about, others = card.read_card(result["model"]), [r for r in rows if r["split"] == "dev"]
        answer, cost = peer(
            given.torch_python or install_torch(),
            about.model,
            given.folder,
            dtype="bfloat16" if machine.has_fast_bfloat16() else "float32",
            train=[(given.data / r["file_name"], text) for r in train for text in r["caption"]],
            photos=[given.data / row["file_name"] for row in test + others],
            batch=32,
            max_length=about.search["max_length"],
        )
        table.append(["PEFT", *cost.cells(), *quality(answer["captions"][: len(test)], references)])
    terminal.show_table(HEADS, table)


if __name__ == "__main__":
    main()
