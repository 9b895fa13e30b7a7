"""Days of unattended retraining, with bad data, damaged files, rollbacks and kills."""

import io
import json
import multiprocessing
import os
import random
import shutil
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from PIL import Image

from captions.metrics import Scorer
from captions.photos import survey
from captions.settings import DataSettings, VocabularySettings
from captions.storage import atomic, checksums
from captions.storage.files import LocalFiles
from captions.synthetic import draw_scene, split_of, write_scenes
from pipeline.home.folder import Home
from showtell import cli
from tests import damage
from tests.damage import require
from trainer.captioners.served import ServedModel
from trainer.stored.card import read_card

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
KINDS_DAMAGED = 12  # on a day of damage
NEW_SCENES = range(10**6, 10**6 + 100)  # that no run ever sees
FINISHING = "finishing"  # the report and pruning, after the last step
STEPS = [
    *("ImportHome", "CaptionExampleGen", "ImportSchemaGen", "BaselineCheck", "StatisticsGen"),
    *("ExampleValidator", "Transform", "ImageEncoder", "Trainer", "Calibrator", "Evaluator"),
    *("Pusher", FINISHING),
]


def _command(arguments: list[str], out: Path, err: Path) -> None:
    for descriptor, path in ((1, out), (2, err)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_TRUNC), descriptor)
    sys.exit(cli.invoke(arguments))


@dataclass
class Diary:
    days: list[dict[str, Any]] = field(default_factory=list)
    begun: int = 0  # the last day whose event has happened
    drops: int = 0
    seconds: dict[str, float] = field(
        default_factory=dict
    )  # how long each step takes, to aim kills
    checked_version: int = 0
    bad_models: list[str] = field(default_factory=list)  # those that were rolled back from
    damaged: list[str] = field(default_factory=list)  # today
    new_scenes_bleu4: dict[str, float] = field(default_factory=dict)  # by version


class Soak:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.home = folder, Home(folder / "home")
        self.data = DataSettings(path=str(folder / "drops" / "day-{SPAN}"), window=WINDOW)
        saved = folder / "diary.json"
        self.diary = Diary(**json.loads(saved.read_text())) if saved.exists() else Diary()
        self.kills = Counter(step for day in self.diary.days for step in day["killed_in"])
        self._random = random.Random(len(self.diary.days))
        self._loaded: object = None  # the checksums of the model that was loaded last
        # Every run is a process of its own, forked from one that has already imported TFX.
        self._processes = multiprocessing.get_context("forkserver")
        self._processes.set_forkserver_preload(
            ["pipeline.runners.launch", "scipy.sparse.csgraph", __name__]
        )

    def add_drop(self) -> Path:
        self.diary.drops += 1
        write_scenes(self.drop(), SCENES_PER_DROP, start=self.diary.drops * SCENES_PER_DROP)
        return self.drop()

    def drop(self) -> Path:
        return self.folder / "drops" / f"day-{self.diary.drops}"

    def add_copies(self) -> None:
        """A drop that also has earlier training photos, saved again and offered as `eval`."""
        earlier, first = self.drop(), self.diary.drops * SCENES_PER_DROP
        with (self.add_drop() / "metadata.jsonl").open("a") as listing:
            for index in range(first, first + SCENES_PER_DROP):
                if split_of(index) == "train":
                    side, quality = [(64, 70), (96, 90), (128, 80)][index % 3]
                    name, captions = f"copy-{index}.jpg", draw_scene(index).captions
                    with Image.open(earlier / f"scene-{index:06d}.jpg") as photo:
                        photo.resize((side, side)).save(self.drop() / name, quality=quality)
                    row = {"file_name": name, "caption": captions, "split": "eval"}
                    listing.write(json.dumps(row) + "\n")

    def damage_files(self) -> None:
        found = damage.kinds(self.home.path)
        together = self._random.choice(damage.rounds(found)[:2])
        for name in self._random.sample(together, KINDS_DAMAGED):
            way = self._random.choice(list(damage.WAYS))
            damage.spoil([found[name]], way)
            self.diary.damaged.append(f"{way} {name}")

    def save(self) -> None:
        atomic.write_json(self.folder / "diary.json", asdict(self.diary))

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
        try:
            yield
        finally:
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
            process.join(self._random.uniform(0.1, 0.7) * self.diary.seconds.get(kill_in, 0.2))
            process.kill()
        process.join()
        result = None
        if process.exitcode == -9:
            self.kills[_step_in(err)] += 1
            if self.diary.damaged:  # it may have been killed before it could mend the served model
                return None
        else:
            result = json.loads(out.read_text())
            steps = result.get("steps", {}).items()
            self.diary.seconds |= {name: s["seconds"] for name, s in steps if s["state"] == "ran"}
        self._check_served()
        return result

    def roll_back(self) -> None:
        self.diary.bad_models.append(read_card(self.home.served_model()).model_id)
        with redirect_stdout(io.StringIO()):
            require(cli.invoke(["rollback", "--home", str(self.home.path)]) == 0, "rollback failed")
        self._check_served()

    def megabytes(self) -> float:
        """Without the metadata and its copies, which keep every run's history on purpose."""
        files = (
            p for p in self.home.path.rglob("*") if not p.name.startswith(self.home.sqlite.name)
        )
        return sum(p.stat().st_size for p in files if p.is_file()) / 1e6

    def _check_served(self) -> None:
        versions, diary = self.home.serving.versions(), self.diary
        if not versions:
            require(not diary.checked_version, "the served model is gone")
            return
        served = versions[-1]
        if (files := (served.number, checksums.of_folder(served.path))) == self._loaded:
            return
        model = ServedModel(served.path)
        require(model.caption([draw_scene(0).jpeg])[0].text, "the served model says nothing")
        line = {model.card.model_id, *model.card.ancestors}
        require(
            line.isdisjoint(diary.bad_models), "a rolled-back model or its descendant is served"
        )
        if served.number > diary.checked_version and "copy_of" not in served.release:
            # The gate again, from the photos and without anything that the run stored.
            photos = self._fair_eval()
            new = _bleu4(model, photos)
            old = _bleu4(ServedModel(versions[-2].path), photos) if len(versions) > 1 else 0
            require(new >= max(MIN_BLEU4, old + MIN_GAIN), f"BLEU-4 {new} replaced {old}")
            scenes = [(scene.jpeg, scene.captions) for scene in map(draw_scene, NEW_SCENES)]
            score = diary.new_scenes_bleu4[str(served.number)] = round(_bleu4(model, scenes), 1)
            require(score >= MIN_BLEU4, f"version {served.number} scores {score} on new scenes")
        diary.checked_version, self._loaded = served.number, files

    def _fair_eval(self) -> list[tuple[bytes, Sequence[str]]]:
        splits = survey.check(self.data, VocabularySettings(), LocalFiles()).splits
        trained = {one.group for one in splits["train"] if one.group}
        fair = [one.photo for one in splits["eval"] if one.group not in trained]
        return [(Path(photo.path).read_bytes(), photo.captions) for photo in fair]


def _bleu4(model: ServedModel, photos: Sequence[tuple[bytes, Sequence[str]]]) -> float:
    captions = model.caption([photo for photo, _ in photos])
    scorer = Scorer([references for _, references in photos])
    return scorer.score([caption.text for caption in captions])["bleu4"]


def _step_in(progress: Path) -> str:
    """The step after the last that the run has reported."""
    done = {line.partition(":")[0] for line in progress.read_text().splitlines()}
    return next(step for step in STEPS if step not in done)


def live_through(soak: Soak, days: Sequence[tuple[str, Sequence[str]]]) -> list[dict[str, Any]]:
    """Each day is what happens to the data or the home, and the steps in which runs are killed."""
    diary = soak.diary
    while diary.drops < WINDOW - 1:
        soak.add_drop()
    for number, (event, kills) in list(enumerate(days, 1))[len(diary.days) :]:
        if diary.begun < number:
            _happen(soak, event)
            diary.begun = number
            soak.save()
        before = soak.kills.copy()
        # A run can end before its kill lands. Those are made up for, in a step that is slow.
        owed = sum(len(steps) for _, steps in days[: number - 1]) - before.total()
        for step in ["Trainer"] * min(owed, len(kills)) + list(kills):
            soak.run(kill_in=step)
        with soak.scrambled_captions() if event == "scrambled captions" else nullcontext():
            result = soak.run()
        assert result is not None
        day = {"day": number, "event": event, "outcome": result.get("outcome", "refused")}
        day |= _judge(soak, event, result)
        day |= {"killed_in": list((soak.kills - before).elements()), "damaged": diary.damaged}
        diary.days.append(day | {"megabytes": round(soak.megabytes(), 1)})
        diary.damaged = []
        soak.save()
        print(diary.days[-1], file=sys.stderr, flush=True)
    require(len(soak.home.serving.versions()) <= VERSIONS + 1, "old versions pile up")
    require(not list(soak.home.path.rglob(".staging-*")), "half-written files pile up")
    return diary.days


def _happen(soak: Soak, event: str) -> None:
    if event in ("new photos", "damaged files"):
        soak.add_drop()
    if event.startswith("damaged files"):
        soak.damage_files()
    elif event == "near-duplicates":
        soak.add_copies()
    elif event == "corrupt photos":
        for photo in soak.add_drop().rglob("*.jpg"):
            photo.write_bytes(photo.read_bytes()[:400])
    elif event == "rollback":
        soak.roll_back()


def _judge(soak: Soak, event: str, result: dict[str, Any]) -> dict[str, Any]:
    """Raises if the day went wrong, and returns what else its entry should say."""
    if event == "corrupt photos":
        require("would be skipped" in result.get("error", ""), f"corrupt photos gave {result}")
        shutil.rmtree(soak.drop())
        return {}
    require("error" not in result, f"a day needs a person: {result}")
    require(event != "scrambled captions" or not result["pushed"], "scrambled captions were pushed")
    if event != "near-duplicates":
        return {}
    copies = len(list(soak.drop().glob("copy-*")))
    left_out = result["data"]["splits"]["eval"]["images"] - result["scores"]["eval"]["images"]
    require(left_out >= 0.9 * copies, f"only {left_out} of {copies} copies were left out")
    return {"copies": copies, "left_out": left_out}
