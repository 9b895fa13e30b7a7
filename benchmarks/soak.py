"""A month of unattended retraining on synthetic scenes, with bad data, a rollback and kills.

python -m benchmarks.soak FOLDER [--days 30] [--kills 22]
"""

import argparse
import io
import itertools
import json
import multiprocessing
import os
import random
import shutil
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from captions.files import LocalFiles
from captions.metrics import Scorer
from captions.photos import survey
from captions.settings import DataSettings, VocabularySettings
from captions.synthetic import draw_scene, write_scenes
from pipeline import cli
from pipeline.home.folder import Home
from trainer.export.served import ServedModel

WINDOW, SCENES_PER_DROP = 8, 60
MIN_BLEU4, MIN_GAIN, VERSIONS = 60, -1.0, 3
SETTINGS = [
    f"data.window={WINDOW}",
    "train.warm_start=true",
    "train.checkpoint_seconds=0.5",
    "train.validate_every=100",
    f"gate.min_bleu4={MIN_BLEU4}",
    f"gate.min_gain={MIN_GAIN}",
    "retention.automatic=true",
    f"retention.versions={VERSIONS}",
    "retention.runs=2",
    "retention.reports=3",
]
FINISHING = "finishing"  # the report and pruning, after the last step
STEPS = [
    *("CaptionExampleGen", "ImportSchemaGen", "BaselineCheck", "StatisticsGen"),
    *("ExampleValidator", "Transform", "ImageEncoder", "Trainer", "Evaluator", "Pusher", FINISHING),
]


class Broken(Exception):
    """The soak found what it looks for."""


def require(condition: object, what: str) -> None:
    if not condition:
        raise Broken(what)


def _command(arguments: list[str], out: Path, err: Path) -> None:
    for descriptor, path in ((1, out), (2, err)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_TRUNC), descriptor)
    sys.exit(cli.invoke(arguments))


class Soak:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        self.folder, self.home = folder, Home(folder / "home")
        self.data = DataSettings(path=str(folder / "drops" / "day-{SPAN}"), window=WINDOW)
        self.drops = 0
        self.kills: Counter[str] = Counter()
        self._seconds: dict[str, float] = {}  # how long each step takes, to aim kills
        self._random = random.Random(0)
        self._checked_version = 0
        # Every run is a process of its own, forked from one that has already imported TFX.
        self._processes = multiprocessing.get_context("forkserver")
        self._processes.set_forkserver_preload(["pipeline.runners.launch", __name__])

    def add_drop(self) -> Path:
        self.drops += 1
        drop = self.folder / "drops" / f"day-{self.drops}"
        write_scenes(drop, SCENES_PER_DROP, start=self.drops * SCENES_PER_DROP)
        return drop

    @contextmanager
    def scrambled_captions(self) -> Iterator[None]:
        """Give the training captions to the wrong photos, for a day."""
        originals = {path: path.read_text() for path in self.folder.glob("drops/*/metadata.jsonl")}
        for path, text in originals.items():
            rows = [json.loads(line) for line in text.splitlines()]
            train = [row for row in rows if row["split"] == "train"]
            shuffled = self._random.sample([row["caption"] for row in train], len(train))
            for row, captions in zip(train, shuffled, strict=True):
                row["caption"] = captions
            path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        yield
        for path, text in originals.items():
            path.write_text(text)

    def run(self, kill_in: str | None = None) -> dict[str, Any] | None:
        """The run's JSON, or None if it was killed. Then the served model is checked."""
        out, err = self.folder / "out.json", self.folder / "err.txt"
        out.write_text("")
        err.write_text("")
        arguments = ["run", "--config", "synthetic", "--data", str(self.data.path), "--json"]
        arguments += ["--home", str(self.home.path), *(f"--set={one}" for one in SETTINGS)]
        process = self._processes.Process(target=_command, args=(arguments, out, err))
        process.start()
        if kill_in:
            while process.is_alive() and STEPS.index(_step_in(err)) < STEPS.index(kill_in):
                time.sleep(0.002)
            process.join(self._random.uniform(0.1, 0.7) * self._seconds.get(kill_in, 0.2))
            process.kill()
        process.join()
        result = None
        if process.exitcode == -9:
            self.kills[_step_in(err)] += 1
        else:
            result = json.loads(out.read_text())
            steps = result.get("steps", {}).items()
            self._seconds |= {name: s["seconds"] for name, s in steps if s["state"] == "ran"}
        self._check_served()
        return result

    def roll_back(self) -> None:
        with redirect_stdout(io.StringIO()):
            require(cli.invoke(["rollback", "--home", str(self.home.path)]) == 0, "rollback failed")
        self._check_served()

    def megabytes(self) -> float:
        return sum(p.stat().st_size for p in self.home.path.rglob("*") if p.is_file()) / 1e6

    def _check_served(self) -> None:
        versions = self.home.serving.versions()
        if not versions:
            require(not self._checked_version, "the served model is gone")
            return
        model = ServedModel(versions[-1].path)
        require(model.caption([draw_scene(0).jpeg])[0].text, "the served model says nothing")
        if versions[-1].number > self._checked_version and "copy_of" not in versions[-1].release:
            # The gate again, from the photos and without anything that the run stored.
            new = self._bleu4(model)
            old = self._bleu4(ServedModel(versions[-2].path)) if len(versions) > 1 else 0
            require(new >= max(MIN_BLEU4, old + MIN_GAIN), f"BLEU-4 {new} replaced {old}")
        self._checked_version = versions[-1].number

    def _bleu4(self, model: ServedModel) -> float:
        held_out = survey.check(self.data, VocabularySettings(), LocalFiles()).splits["eval"]
        captions = model.caption([Path(one.photo.path).read_bytes() for one in held_out])
        scorer = Scorer([one.photo.captions for one in held_out])
        return scorer.score([caption.text for caption in captions])["bleu4"]


def _step_in(progress: Path) -> str:
    """The step after the last that the run has reported."""
    done = {line.partition(":")[0] for line in progress.read_text().splitlines()}
    return next(step for step in STEPS if step not in done)


def live_through(soak: Soak, days: Sequence[tuple[str, Sequence[str]]]) -> list[dict[str, Any]]:
    """Each day is what happens to the data or the home, and the steps in which runs are killed."""
    for _ in range(WINDOW - 1):
        soak.add_drop()
    diary = []
    for number, (event, kills) in enumerate(days, 1):
        if event == "new photos":
            soak.add_drop()
        elif event == "corrupt files":
            spoilt = soak.add_drop()
            for photo in spoilt.rglob("*.jpg"):
                photo.write_bytes(photo.read_bytes()[:400])
        elif event == "rollback":
            soak.roll_back()
        for step in kills:
            soak.run(kill_in=step)
        if event == "scrambled captions":
            with soak.scrambled_captions():
                result = soak.run()
        else:
            result = soak.run()
        assert result is not None
        outcome = result.get("outcome", "refused")
        if event == "corrupt files":
            require("would be skipped" in result.get("error", ""), f"corrupt files gave {result}")
            shutil.rmtree(spoilt)
        else:
            require("error" not in result, f"day {number} failed: {result}")
        if event in ("scrambled captions", "rollback"):
            require(outcome != "pushed", f"a push followed the {event}")
        size = round(soak.megabytes(), 1)
        diary.append({"day": number, "event": event, "outcome": outcome, "megabytes": size})
        print(diary[-1], file=sys.stderr, flush=True)
    require(len(soak.home.serving.versions()) <= VERSIONS + 1, "old versions pile up")
    require(not list(soak.home.path.rglob(".staging-*")), "half-written files pile up")
    return diary


def month(days: int, kills: int) -> list[tuple[str, list[str]]]:
    special = {days // 3: "scrambled captions", days // 2: "corrupt files"}
    special[days * 2 // 3] = "rollback"
    plan: list[tuple[str, list[str]]] = [
        (special.get(day, "new photos" if day % 7 else "nothing"), []) for day in range(1, days + 1)
    ]
    # Only with new photos does every step have work to be killed in. Day 1 measures the steps.
    busy = [steps for event, steps in plan[1:] if event == "new photos"]
    for steps, step in itertools.islice(zip(itertools.cycle(busy), itertools.cycle(STEPS)), kills):
        steps.append(step)
    return plan


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder to work in")
    parser.add_argument("--days", type=int, default=30)
    parser.add_argument("--kills", type=int, default=2 * len(STEPS))
    arguments = parser.parse_args()
    soak = Soak(arguments.folder.absolute())
    diary = live_through(soak, month(arguments.days, arguments.kills))
    third = len(diary) // 3
    middle, last = (
        max(day["megabytes"] for day in part) for part in (diary[third:-third], diary[-third:])
    )
    summary = {
        "outcomes": Counter(day["outcome"] for day in diary),
        "kills": soak.kills,
        "most_megabytes": {"middle third": middle, "last third": last},
    }
    print(json.dumps(summary, indent=1))
    require(last <= 1.25 * middle, "the home keeps growing")


if __name__ == "__main__":
    main()
