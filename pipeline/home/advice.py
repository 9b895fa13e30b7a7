"""What to try after a rejection or a warning: at most two things, each with its command."""

import math
from collections.abc import Iterator
from typing import Any

from captions.limits import MAX_CAPTION_TOKENS
from components.settings import GateSettings
from pipeline.config import command
from pipeline.config.settings import Config
from pipeline.home.folder import Home
from trainer.registry import MODELS, PRETRAINED

MOST = 2
_DEFAULT_FLOORS = GateSettings().model_dump(include={"min_bleu4", "min_cider"})
_FEW_CAPTIONS = 30_000  # below this, the pretrained model has been the better one
# Of warnings, those that say most about the model come first.
_ORDER = ("knows the words", "yardstick", "room to finish", "unseen photos", "enough photos")


class Adviser:
    def __init__(self, config: Config, home: Home, summary: dict[str, Any], push: bool) -> None:
        """`summary` is CaptionExampleGen's."""
        self._config, self._home = config, ("--home", home.path)
        self._data = config.data.path or home.scenes
        self._preset, self._settings = command.shortest(config)
        self._reading = {
            k: v for k, v in command.differences(config, None).items() if k.startswith("data.")
        }
        self._serving, self._flags = home.serving, () if push else ("--no-push",)
        self._is_pretrained = MODELS[config.model.kind].pretrained
        self._has_few_captions = summary["splits"]["train"]["captions"] < _FEW_CAPTIONS

    def advise(self, verdict: dict[str, Any], run_id: str) -> list[str]:
        remarks = sorted(verdict["remarks"], key=lambda check: _ORDER.index(check["name"]))
        failed = [check for check in (*verdict["checks"], *remarks) if not check["passed"]]
        # Captions that ignore the photo explain every other failure.
        failed.sort(key=lambda check: check["name"] != "looks at the photo")
        options = [list(self._for(check["name"], check["figures"], run_id)) for check in failed]
        rejecting = options[: sum(not check["passed"] for check in verdict["checks"])] or options
        ranked = [each[0] for each in rejecting] + [tip for each in options for tip in each]
        return list(dict.fromkeys(ranked))[:MOST]

    def _for(self, name: str, figures: dict[str, Any], run_id: str) -> Iterator[str]:
        match name:
            case "looks at the photo":
                yield self._check("See whether the captions belong to their photos")
                yield from self._better_model()
            case "knows the words":
                yield self._pretrained()
                if self._config.vocabulary.min_count > 1:
                    yield self._run("Or keep rarer words", {"vocabulary.min_count": 1})
            case "no worse than now" if figures["within_noise"]:
                gain = figures["score"] - figures["baseline"]
                yield self._run(
                    "The gap is within noise. To serve the newer model all the same",
                    {"gate.min_gain": math.floor(10 * gain) / 10},
                )
            case "no worse than now" | "other metric holds":
                served = self._serving.current()
                runs = [served.release.get("run_id") if served else None, run_id]
                compare = command.line("compare", *filter(None, runs), *self._home)
                yield f"See which settings differ from the served model's: `{compare}`"
                yield self._check("Look for wrong captions in the newest data")
            case "no worse than untuned":
                yield self._check("Training made it worse, so read what it was taught")
                untuned = command.line("caption", self._data, "--pretrained")
                yield f"Use the model as it was published: `{untuned}`"
            case "not rolled back":
                yield self._run(
                    "Train another model, from the start",
                    {"train.warm_start": False, "train.seed": self._config.train.seed + 1},
                )
            case "serves what was scored":
                yield self._run("Score from exact features", {"encoder.precision": "float32"})
            case "room to finish":
                room = min(2 * int(figures["max_length"]), MAX_CAPTION_TOKENS)
                yield self._run("Let captions be longer", {"search.max_length": room})
            case "unseen photos":
                yield self._check("List the photos that are copies, and keep each in one split")
            case "enough photos":
                yield self._check("Add captioned photos until this shows 200 in eval")
            case "floor" if figures["score"] >= _DEFAULT_FLOORS[figures["setting"]]:
                yield next(self._better_model())
                setting = figures["setting"]
                yield self._run(
                    "If that floor was meant for other data, use the default",
                    {f"gate.{setting}": _DEFAULT_FLOORS[setting]},
                )
            case _:  # a floor, or the yardstick
                yield from self._better_model()

    def _better_model(self) -> Iterator[str]:
        if not self._is_pretrained and self._has_few_captions and self._config.data.path:
            yield self._pretrained()
        epochs = self._config.train.epochs
        yield self._run("Train for longer", {"train.epochs": math.ceil(2 * epochs)})

    def _pretrained(self) -> str:
        words = ("run", "--config", "pretrained", "--data", self._data, *self._home, *self._flags)
        line = command.line(*words, settings=self._reading)
        return f"Tune {PRETRAINED}, which needs few captions and can write any word: `{line}`"

    def _run(self, why: str, changes: dict[str, Any]) -> str:
        preset = ("--config", self._preset) if self._preset else ()
        data = ("--data", self._data) if self._config.data.path else ()
        line = command.line(
            "run", *preset, *data, *self._home, *self._flags, settings=self._settings | changes
        )
        return f"{why}: `{line}`"

    def _check(self, why: str) -> str:
        words = ("check", self._data, "--samples", 10, *self._home)
        return f"{why}: `{command.line(*words, settings=self._reading)}`"
