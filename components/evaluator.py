"""Evaluator: caption held-out photos with the exported model, score them, and give the verdict."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tfx import types
from tfx.dsl.components.base import base_beam_component, executor_spec
from tfx.orchestration.portable.data_types import ExecutionInfo
from tfx.types import standard_artifacts
from tfx.types.component_spec import ChannelParameter, ExecutionParameter

from captions import atomic, metrics
from captions.errors import ShowtellError
from captions.text.tokenizer import detokenize
from components.artifacts import layout
from components.artifacts.cache_key import KeyDriver, digest, source_digest
from components.artifacts.encoded import Encoded
from components.artifacts.serving import Serving, Version, stamp
from components.artifacts.types import Artifacts, folder
from components.baseline import is_usable
from components.beam.jobs import JobExecutor
from components.gate import checks as gate
from components.gate import gallery, predictions
from components.settings import GateSettings
from trainer import card
from trainer.data.records import Record

SIGNATURE_SAMPLE = 16


def _rivals(serving: Serving, model_id: str, settings: GateSettings) -> list[Version]:
    """The pushed models to compare with, the served one last."""
    versions = serving.versions()
    if settings.min_gain >= 0:
        versions = versions[-1:]
    excluded = serving.withdrawn() | {model_id}
    by_model = {v.model_id or v.number: v for v in versions if v.model_id not in excluded}
    distinct = sorted(by_model.values(), key=lambda version: version.number)
    return [version for version in distinct if is_usable(version, settings.skip_broken_baseline)]


class Evaluation:
    """One candidate against what is served, on the photos that none of them was trained on."""

    def __init__(self, executor: JobExecutor, inputs: Artifacts, properties: dict[str, Any]):
        self._executor, self._stored = executor, Path(properties["predictions"])
        self._settings = GateSettings.model_validate_json(properties["gate"])
        self._encoded = Encoded(folder(inputs, "encoded"))
        self._model = layout.saved_model(folder(inputs, "model"))
        self._model_id = card.read_card(self._model)["model_id"]
        self._serving = Serving(Path(properties["serving"]))
        self._current = current = self._serving.current()
        self._is_served = (
            current is not None
            and current.model_id == self._model_id
            and is_usable(current, self._settings.skip_broken_baseline)
        )
        versions = [] if self._is_served else _rivals(self._serving, self._model_id, self._settings)

        self._warnings: list[str] = []
        seen = card.trained_hashes(self._model)
        self._test = self._unseen("test", seen, "the candidate")
        seen = seen.union(*(card.trained_hashes(version.path) for version in versions))
        self._eval = self._unseen("eval", seen, "the candidate or a model it is compared with")
        if not self._eval:
            raise ShowtellError(f"No eval photo is left to judge by. {self._warnings[-1]}")
        self._warnings += gate.noise_warnings(len(self._eval))

        self._scorer = metrics.Scorer([record.captions for record in self._eval])
        self._rivals = [self._enter(version.path, version.number) for version in versions]
        # The candidate goes last, and with its test photos, so that it is loaded once.
        self._captions = self._caption(self._model, self._eval + self._test)
        self._candidate = self._enter(self._model)
        self._photos = self._encoded.photos("eval")

    def _unseen(self, split: str, seen: set[str], by: str) -> list[Record]:
        records = sorted(self._encoded.records(split), key=lambda record: record.id)
        unseen = [record for record in records if record.hash not in seen]
        if left_out := len(records) - len(unseen):
            self._warnings.append(
                f"{left_out} of {len(records)} {split} photos are left out of the scores, "
                f"because {by} was trained on them."
            )
        return unseen

    def _caption(self, model: Path, records: list[Record]) -> list[str]:
        hashes = [record.hash for record in records]
        known = predictions.predict(self._executor, model, hashes, self._encoded, self._stored)
        return [known[photo] for photo in hashes]

    def _enter(self, model: Path, version: int | None = None) -> gate.Entrant:
        captions = self._caption(model, self._eval)
        return gate.Entrant(captions, self._scorer.score(captions), version)

    @property
    def _served(self) -> gate.Entrant | None:
        number = self._current and self._current.number
        return next((rival for rival in self._rivals if rival.version == number), None)

    def scores(self) -> dict[str, Any]:
        """The six figures for each split, with what they were computed on."""
        about = {"split": "eval", "images": len(self._eval), "signature": metrics.SIGNATURE}
        scores = {"eval": self._candidate.scores | about, "test": None, "served": None}
        if self._test:
            scorer = metrics.Scorer([record.captions for record in self._test])
            figures = scorer.score(self._captions[len(self._eval) :])
            scores["test"] = figures | about | {"split": "test", "images": len(self._test)}
        if served := self._served:
            scores["served"] = served.scores | about | {"version": served.version}
        return scores

    def verdict(self) -> dict[str, Any]:
        candidate, settings = self._candidate, self._settings
        sample = self._photos.read(record.hash for record in self._eval[:SIGNATURE_SAMPLE])
        from_photos = [caption.text for caption in predictions.load(self._model).caption(sample)]
        checks = [
            gate.floor(candidate, settings),
            gate.looks_at_the_photo(candidate, self._scorer, settings),
            gate.already_served(self._current.number)
            if self._current and self._is_served
            else gate.no_worse_than_now(candidate, self._rivals, self._scorer, settings),
            gate.serves_what_was_scored(candidate.captions[: len(sample)], from_photos),
        ]
        if self._model_id in self._serving.withdrawn():
            checks.append(gate.rolled_back())
        best = max([candidate, *self._rivals], key=lambda one: one.scores[settings.metric])
        return {
            "blessed": all(check.passed for check in checks),
            "checks": [asdict(check) for check in checks],
            "warnings": self._warnings,
            "model_id": self._model_id,
            "already_served": self._is_served,
            "judged_at_version": self._current and self._current.number,
            "best_version": best.version,
        }

    def save_details(self, target: Path) -> None:
        """Predictions in COCO's results layout, and what the report and `compare` read."""
        results = [
            {"image_id": record.id, "caption": caption}
            for record, caption in zip(self._eval + self._test, self._captions, strict=True)
        ]
        atomic.write_json(target / "predictions-eval.json", results[: len(self._eval)])
        atomic.write_json(target / "predictions-test.json", results[len(self._eval) :])

        rows: list[dict[str, Any]] = [
            {"id": r.id, "hash": r.hash, "references": r.captions, "labels": r.labels}
            for r in self._eval
        ]
        for prefix, entrant in (("", self._candidate), ("served_", self._served)):
            if entrant:
                ciders = self._scorer.per_photo(entrant.captions)
                for row, caption, cider in zip(rows, entrant.captions, ciders, strict=True):
                    row.update({f"{prefix}caption": caption, f"{prefix}cider": cider})
        made = Counter(self._candidate.captions)
        taught = {
            text
            for record in self._encoded.records("train")
            for text in map(detokenize, record.tokens)
            if text in made
        }
        for row in rows:
            row["in_training"] = row["caption"] in taught
        atomic.write_json(target / layout.PHOTOS, rows)
        shown = gallery.build(rows, self._photos, predictions.load(self._model))
        atomic.write_json(target / layout.GALLERY, shown)
        intervals = {metric: self._intervals(metric) for metric in gate.NAMES}
        atomic.write_json(target / layout.INTERVALS, intervals)

    def _intervals(self, metric: str) -> dict[str, tuple[float, float]]:
        ours = self._candidate.captions
        found = {"candidate": self._scorer.interval(ours, metric)}
        if served := self._served:
            found["served"] = self._scorer.interval(served.captions, metric)
            found["gain"] = self._scorer.paired_interval(ours, served.captions, metric)
        return found


class Executor(JobExecutor):
    def Do(self, inputs: Artifacts, outputs: Artifacts, properties: dict[str, Any]) -> None:
        try:
            evaluation = Evaluation(self, inputs, properties)
            scores, verdict = evaluation.scores(), evaluation.verdict()
            evaluation.save_details(folder(outputs, "evaluation"))
        finally:
            predictions.release_memory()
        atomic.write_json(folder(outputs, "evaluation") / layout.SCORES, scores)

        blessing = folder(outputs, "blessing")
        cache = {"question": properties["question"], "served": properties["served"]}
        atomic.write_json(blessing / layout.VERDICT, verdict | {"scores": scores, "cache": cache})
        # The standard form, which any TFX Pusher understands.
        (blessing / ("BLESSED" if verdict["blessed"] else "NOT_BLESSED")).touch()
        outputs["blessing"][0].set_int_custom_property("blessed", int(verdict["blessed"]))


class Driver(KeyDriver):
    SOURCES = (
        "captions/metrics/*.py",
        "components/evaluator.py",
        "components/gate/gallery.py",
        "components/gate/checks.py",
        "components/gate/predictions.py",
    )

    def observe(self, info: ExecutionInfo) -> dict[str, str]:
        inputs = sorted(artifacts[0].uri for artifacts in info.input_dict.values())
        question = digest(inputs, info.exec_properties["gate"], source_digest(*self.SOURCES))
        serving = Serving(Path(info.exec_properties["serving"]))
        # If the answer to this very question made the last push, it still stands: ask it as it
        # was asked then, so that the cache answers and the model is not compared with itself.
        if current := serving.current():
            release = current.release
            intact = release.get("stamp") == stamp(current.path)
            if intact and release.get("cache", {}).get("question") == question:
                return release["cache"]
        return {"question": question, "served": serving.state()}


class Spec(types.ComponentSpec):
    PARAMETERS = {
        "gate": ExecutionParameter(type=str),
        "serving": ExecutionParameter(type=str),
        "predictions": ExecutionParameter(type=str),
    }
    INPUTS = {
        "encoded": ChannelParameter(type=standard_artifacts.Examples),
        "model": ChannelParameter(type=standard_artifacts.Model),
    }
    OUTPUTS = {
        "evaluation": ChannelParameter(type=standard_artifacts.ModelEvaluation),
        "blessing": ChannelParameter(type=standard_artifacts.ModelBlessing),
    }


class Evaluator(base_beam_component.BaseBeamComponent):
    """Judges `model` against the one served from `serving`. Captions are kept in `predictions`."""

    SPEC_CLASS = Spec
    EXECUTOR_SPEC = executor_spec.BeamExecutorSpec(Executor)
    DRIVER_CLASS = Driver

    def __init__(
        self,
        encoded: types.BaseChannel,
        model: types.BaseChannel,
        settings: GateSettings,
        serving: Path,
        predictions: Path,
    ) -> None:
        super().__init__(
            Spec(
                encoded=encoded,
                model=model,
                gate=settings.model_dump_json(),
                serving=str(serving),
                predictions=str(predictions),
                evaluation=types.Channel(type=standard_artifacts.ModelEvaluation),
                blessing=types.Channel(type=standard_artifacts.ModelBlessing),
            )
        )
