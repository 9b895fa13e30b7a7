"""Explain what the verdicts mean for the promise and the next run, and give that run's command."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from captions import progress
from captions.errors import ShowtellError
from captions.evidence import verdicts
from captions.evidence.promise import eval_needed
from captions.evidence.spot_checks import checks_needed, clearly_false
from captions.progress import counted
from components.artifacts import layout
from pipeline.config import command
from pipeline.config.settings import Config
from pipeline.home import migration
from pipeline.home.folder import DEFAULT, Home
from pipeline.home.promises import Promises
from trainer.confidence.reasons import explain
from trainer.model.family import DataSize
from trainer.stored.card import ModelCard

if TYPE_CHECKING:
    from pipeline.home.metadata import Run

# With fewer held-out photos, the gate can seldom show that captions depend on the photo.
WORTH_A_RUN = {"train": 30, "eval": 12}


class NextRunAdvisor:
    def __init__(
        self,
        home: Home,
        log: verdicts.Verdicts,
        card: ModelCard | None,
        holds_out: bool,
        options: Sequence[str] = (),
    ) -> None:
        """Follow the verdicts in `log`, to say what they mean for the promise and the next run.

        `holds_out` says that review sets photos aside for `eval`, as the home has no other
        captions. `options` are arguments to repeat in the suggested `showtell run` command.
        """
        self._card, self._promises, self._holds_out = card, Promises(home.path, log), holds_out
        self._home = home.path
        self._precision = migration.remembered(home).get("confidence.precision", 0.9)
        self._verdicts, self._changes = log, log.follow()
        self._photos: dict[str, set[str]] = {"train": set(), "eval": set(), "unused": set()}
        self.command = line(home, "run", *options, *(() if holds_out else ("--data", "PATH")))
        self.held_out_in_data: set[str] = set()
        # A serving-only install has no ML Metadata, and a pruned run has no shards.
        with suppress(ModuleNotFoundError, ShowtellError, KeyError):
            if home.runs.exists():
                self._follow_the_last_run(home)

    def _follow_the_last_run(self, home: Home) -> None:
        from pipeline.home.metadata import Metadata

        metadata = Metadata(home)
        for run in [run for run in metadata.runs() if run.finished][-1:]:
            if self._holds_out and not run.config["data"]["path"]:
                return  # that run used synthetic scenes
            self.command = repeating(run, home)
            captions = metadata.steps(run.id)["CaptionExampleGen"].outputs["captions"]
            self.held_out_in_data = {
                row["hash"]
                for split in ("eval", "test")
                for _, row in layout.records(captions, split)
            }

    def next_run(self) -> dict[str, Any]:
        latest = self._verdicts.latest()
        for key in next(self._changes):
            for photos in self._photos.values():
                photos.discard(key)
            if (last := latest.get(key)) and last.gives_caption:
                use = "unused" if key in self.held_out_in_data else "train"
                self._photos["eval" if last.held_out else use].add(key)
        train, held, unused = map(len, self._photos.values())
        said = f"The next run trains on {counted(train, 'caption')} from review"
        said += f", and is evaluated on {held:,} held out." if held or self._holds_out else "."
        if unused:
            said += f" It does not train on {unused:,} more, whose photos are in eval or test."
        more = max(WORTH_A_RUN["train"] - train, 0), max(WORTH_A_RUN["eval"] - held, 0)
        needed = sum(more) if self._holds_out else 0
        if needed:
            said = (
                f"Training is worthwhile after {counted(needed, 'more verdict')}: {more[0]:,} on "
                f"drafts, and {more[1]:,} on held-out photos, which have an empty box."
            )
        elif self._holds_out and (lacking := eval_needed(self._precision) - held) > 0:
            said += f" To publish without review, it needs at least {lacking:,} more held out."
        counts = {"train": train, "eval": held, "needed": needed}
        return counts | {"sentence": said, "command": self.command}

    def withdrawal(self) -> str | None:
        return self._promises.withdrawal(self._card) if self._card else None

    def spot_checks(self) -> dict[str, Any]:
        """Summarise the random checks of published captions, and how many more are needed."""
        card, reason = self._card, self.withdrawal()
        if not (card and (precision := card.tested_precision)):
            return {"needed": 0, "withdrawn": bool(reason), "sentence": ""}
        right = self._promises.spot_checks(card)
        needed = 0 if reason else max(checks_needed(precision) - len(right), 0)
        said = f"Spot checks so far: {right.count(False):,} wrong of {len(right):,}."
        if reason:
            said += f" The promise of {precision:g} is withdrawn. {explain(reason, self._home)}"
        elif not card.promise:
            verb = "certify" if card.onnx or not card.pixels else "run"
            said += f" Judge {needed:,} more, and then {verb}" if needed else f" {verb.title()}"
            said += f" again to earn the promise of {precision:g}."
        elif needed:
            said += (
                f" The promise of {precision:g} needs {needed:,} more, which would reveal it if "
                f"only {clearly_false(precision):.0%} of published captions were right."
            )
        return {"needed": needed, "withdrawn": bool(reason), "sentence": said}

    def say(self, with_next_run: bool) -> None:
        if (checks := self.spot_checks())["sentence"]:
            (progress.warn if checks["withdrawn"] else progress.say)(checks["sentence"])
        if with_next_run:
            progress.say(f"{self.next_run()['sentence']} Then: {self.command}")


def repeating(run: "Run", home: Home, changes: Mapping[str, Any] | None = None) -> str:
    from pipeline.resolve import pinned

    config = migration.config(run.config)
    for name in ("ensemble", "confidence", "validation", "retention", "mlflow", "beam"):
        with suppress(KeyError, ValidationError):  # as in a run of an earlier release
            section = getattr(Config.model_validate({name: run.config[name]}), name)
            config = config.model_copy(update={name: section})
    preset, settings = command.shortest(config)
    size = DataSize.of((run.result or {})["data"]["splits"])
    settings = pinned(settings, preset, config, home, size) | dict(changes or {})
    data = None if config.data.path == str(home.reviews / verdicts.PHOTOS) else config.data.path
    return command.run_line(preset, data, *_home_option(home), settings=settings)


def certifying(model: str, home: Home, precision: float) -> str:
    settings = {"confidence.precision": precision}
    return command.line("certify", "--model", model, *_home_option(home), settings=settings)


def line(home: Home, *words: str) -> str:
    return command.line(*words, *_home_option(home))


def _home_option(home: Home) -> tuple[object, ...]:
    return () if home.path == Path(DEFAULT).absolute() else ("--home", home.path)
