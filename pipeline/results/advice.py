"""This module suggests commands to try after a run's model is rejected or gets a warning."""

from collections.abc import Sequence
from typing import Any

from captions.errors import InputError
from components.gate.checks import check_of
from components.gate.evidence import Tip
from pipeline.config import command, loading
from pipeline.config.settings import CROSSOVER, Config
from pipeline.home import migration
from pipeline.home.folder import Home
from pipeline.home.metadata import Run
from pipeline.resolve import cost, pinned
from pipeline.resolve.model import for_size
from trainer.model.family import DataSize
from trainer.registry import PRETRAINED

MOST = 2
_RETRAIN = ("data.", "vocabulary.", "model.", "encoder.", "decoder.", "train.", "ensemble.")
_CAN_REJECT = (*_RETRAIN, "search.", "gate.")
_AUDIT_SECONDS = 5  # the time that a person takes to review one caption


class Adviser:
    def __init__(
        self, config: Config, home: Home, result: dict[str, Any], runs: Sequence[Run] = ()
    ) -> None:
        self._config, self._result, self._home = config, result, home
        self._home_flag = "--home", home.path
        self._data = config.data.path or home.scenes
        self._preset, self._settings = command.shortest(config)
        self._reading = {
            k: v for k, v in command.differences(config, None).items() if k.startswith("data.")
        }
        served, self._runs = home.serving.current(), [run for run in runs if run.finished]
        served_run_id = served.release.get("run_id") if served else None
        self._served_run = next((run for run in self._runs if run.id == served_run_id), None)
        self._size = DataSize.of(result["data"]["splits"])

    def advise(self) -> list[str]:
        settings = loading.flatten(self._config.model_dump(mode="json"))

        def tips(entries: list[dict[str, Any]]) -> list[list[str]]:
            failed = [(check_of(e), e["figures"]) for e in entries if not e["passed"]]
            failed.sort(key=lambda each: not each[0].explains_the_rest)
            return [
                list(filter(None, map(self._with_command, check.advise(figures, settings))))
                for check, figures in failed
            ]

        rejecting, warning = tips(self._result["checks"]), tips(self._result["remarks"])
        undo = self._undo() if self._result["outcome"] == "rejected" else None
        first = [tip for each in rejecting or warning for tip in each[:1]]
        ranked = [undo, *first, *(tip for each in rejecting + warning for tip in each)]
        return list(dict.fromkeys(filter(None, ranked)))[:MOST]

    def _undo(self) -> str | None:
        ours = {k: v for k, v in self._settings.items() if k.startswith(_CAN_REJECT)}
        if self._served_run:
            since, earlier = "the served model's run", migration.config(self._served_run.config)
            if earlier.model.name != self._config.model.name:
                return None
            theirs = command.differences(earlier, self._preset)
        else:
            since = f"the preset {self._preset}" if self._preset else "the defaults"
            theirs = {
                k: v for k, v in ours.items() if k.startswith(("data.", "model.", "encoder."))
            }
            theirs = self._with_usual(theirs)
        usual = self._with_usual({})
        theirs |= {k: v for k, v in usual.items() if k not in theirs and ours.get(k) == v}
        kept = ("data.path", "model.name")
        theirs = {k: v for k, v in theirs.items() if k.startswith(_CAN_REJECT) and k not in kept}
        theirs |= {key: ours[key] for key in kept if key in ours}
        if not (changed := [key for key in ours | theirs if ours.get(key) != theirs.get(key)]):
            return None
        settings = {k: v for k, v in self._settings.items() if k not in ours} | theirs
        return self._run(f"Undo the changes from {since} ({', '.join(changed)})", settings)

    def _with_usual(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Add to `settings` the defaults that a run would choose for this amount of data."""
        asked = loading.load(self._preset, self._config.data.path, settings)
        sized = for_size(asked, self._config.model.name, self._size, None)
        return command.differences(sized, self._preset)

    def _with_command(self, tip: Tip) -> str | None:
        """Return advice as text with a command and its duration, or None if it does not apply."""
        match tip.command:
            case "run" | "serve anyway":
                must_push = tip.command == "serve anyway"
                return self._run(tip.why, self._settings | tip.settings, must_push)
            case "check":
                asked = ("check", self._data, "--samples", 10, *self._home_flag)
                line = command.line(*asked, settings=self._reading)
                return _sentence(tip.why, self._seconds("CaptionExampleGen"), line)
            case "audit":
                count, line = self._result["audit"].values()
                why = f"{tip.why}. There are {count:,} to review"
                return _sentence(why, _AUDIT_SECONDS * count, line) if count else None
            case "compare":
                if not self._served_run:
                    return None
                runs = self._served_run.id, self._result["run_id"]
                return _sentence(tip.why, 0, command.line("compare", *runs, *self._home_flag))
            case "untuned":
                line = command.line("caption", self._data, "--pretrained")
                return _sentence(tip.why, cost.untuned_seconds(self._size), line, two_cores=True)
        return self._with_the_pretrained_model(tip.why)

    def _with_the_pretrained_model(self, why: str) -> str | None:
        # Do not suggest another kind of model to a user who chose a preset.
        is_free = self._config.data.path and not (self._preset or self._config.family.has_untuned)
        if not is_free or self._size.captions >= CROSSOVER:
            return None
        seconds = sum(cost.seconds_on_two_cores(Config().for_model(PRETRAINED), self._size))
        line = command.run_line("pretrained", self._data, *self._flags(), settings=self._reading)
        return _sentence(why, seconds, line, two_cores=True)

    def command(self, changes: dict[str, Any]) -> str:
        return self._line(self._settings | changes, must_push=True)

    def _run(self, why: str, settings: dict[str, Any], must_push: bool = False) -> str | None:
        try:
            return _sentence(why, self._run_seconds(settings), self._line(settings, must_push))
        except InputError:  # a run would refuse those settings
            return None

    def _line(self, settings: dict[str, Any], must_push: bool = False) -> str:
        settings = pinned(settings, self._preset, self._config, self._home, self._size)
        flags = self._flags(must_push)
        return command.run_line(self._preset, self._config.data.path, *flags, settings=settings)

    def _flags(self, must_push: bool = False) -> tuple[object, ...]:
        pushes = must_push or "Pusher" in self._result["steps"]
        return self._home_flag if pushes else (*self._home_flag, "--no-push")

    def _run_seconds(self, settings: dict[str, Any]) -> float:
        """Estimate a suggested run's seconds, from the recorded times of the steps it repeats."""
        changed = [k for k in settings | self._settings if settings.get(k) != self._settings.get(k)]
        if all(key.startswith("gate.") for key in changed):
            return self._seconds("Evaluator")
        training = self._result["training_seconds"]
        seconds = max(self._seconds("Trainer") - training, 0)
        seconds += self._seconds("Calibrator") + self._seconds("Evaluator")
        if any(key.startswith(_RETRAIN) for key in changed):
            then = loading.load(self._preset, self._config.data.path, settings)
            seconds += self._training_seconds(then.for_model(self._config.model.name))
        if any(key.startswith(("data.", "encoder.")) for key in changed):
            seconds += self._seconds("ImageEncoder")
        return seconds

    def _training_seconds(self, config: Config) -> float:
        took = self._result["training_seconds"]
        ours, theirs = (cost.seconds_on_two_cores(c, self._size) for c in (self._config, config))
        if took >= cost.SHORTEST_SECONDS and ours.train:
            return took * theirs.train / ours.train
        return took + theirs.train

    def _seconds(self, step: str) -> float:
        results = [*(run.result or {} for run in self._runs), self._result]
        times = [each["steps"].get(step, {}) for each in results]
        return next((t["seconds"] for t in reversed(times) if t.get("state") == "ran"), 0)


def _sentence(why: str, seconds: float, line: str, two_cores: bool = False) -> str:
    minutes = seconds / 60
    time = f"about {minutes / 60:.1f} hours" if minutes > 90 else f"about {minutes:.0f} min"
    time = "under a minute" if minutes < 1 else time
    return f"{why}. This command takes {time}{' on two cores' if two_cores else ''}: `{line}`"
