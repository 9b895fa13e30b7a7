"""The Evaluator step scores the new model on held-out photos and applies the release gate."""

from pathlib import Path
from typing import Any

from tfx import types
from tfx.orchestration.portable.data_types import ExecutionInfo
from tfx.types.standard_artifacts import Model, ModelBlessing, ModelEvaluation

from captions.evidence.verdicts import Verdicts
from captions.storage import atomic
from components.artifacts import layout
from components.artifacts.cache_key import digest
from components.artifacts.encoded import Encoded
from components.artifacts.serving import Serving, stamp
from components.artifacts.types import Artifacts, EncodedExamples, folder
from components.base import BeamComponent
from components.beam import held
from components.beam.jobs import JobExecutor
from components.gate import details
from components.gate.evaluation import Evaluation
from components.gate.refutation import SpotChecks
from components.settings import GateSettings


class Executor(JobExecutor):
    def Do(self, inputs: Artifacts, outputs: Artifacts, properties: dict[str, Any]) -> None:
        try:
            evaluation = Evaluation(
                self,
                Encoded(folder(inputs, "encoded")),
                layout.saved_model(folder(inputs, "model")),
                GateSettings.model_validate_json(properties["gate"]),
                Serving(Path(properties["serving"])),
                Path(properties["predictions"]),
            )
            evidence = evaluation.gather(served_is_refuted=bool(properties["refuted"]))
            files = details.files(evaluation, evidence)
        finally:
            held.release()
        for name, value in files.items():
            atomic.write_json(folder(outputs, "evaluation") / name, value)

        blessing = folder(outputs, "blessing")
        cache = {name: properties[name] for name in ("question", "served", "refuted")}
        judged = details.blessing(evaluation, evidence)
        judged |= {"scores": files[layout.SCORES], "cache": cache}
        atomic.write_json(blessing / layout.BLESSING, judged)
        # Also write the blessing in TFX's standard form, which any TFX Pusher understands.
        (blessing / ("BLESSED" if judged["blessed"] else "NOT_BLESSED")).touch()
        outputs["blessing"][0].set_int_custom_property("blessed", int(judged["blessed"]))


class Evaluator(BeamComponent):
    """A step that compares `model` with the served one, and blesses it if it passes the gate.

    Captions are cached in the folder `predictions`. If the verdicts in `reviews` refute the served
    model's promise, the new model does not have to match that promise.
    """

    VERSION = "7"
    EXECUTOR = Executor
    INPUTS = {"encoded": EncodedExamples, "model": Model}
    OUTPUTS = {"evaluation": ModelEvaluation, "blessing": ModelBlessing}

    def __init__(
        self,
        encoded: types.BaseChannel,
        model: types.BaseChannel,
        settings: GateSettings,
        serving: Path,
        predictions: Path,
        reviews: Path | None = None,
    ) -> None:
        super().__init__(
            encoded=encoded,
            model=model,
            gate=settings.model_dump_json(),
            serving=serving,
            predictions=predictions,
            reviews=reviews,
        )

    @classmethod
    def observe(cls, info: ExecutionInfo) -> dict[str, str]:
        serving = Serving(Path(info.exec_properties["serving"]))
        inputs = sorted(artifacts[0].uri for artifacts in info.input_dict.values())
        question = digest(inputs, info.exec_properties["gate"], cls.VERSION)
        # If an evaluation of these same inputs led to the last push, reuse its cache key. TFX then
        # returns the cached result, and the model is not compared with itself.
        if current := serving.current():
            release = current.release
            intact = release.get("stamp") == stamp(current.path)
            if intact and release.get("cache", {}).get("question") == question:
                return release["cache"]
        reviews = info.exec_properties.get("reviews")
        checks = reviews and SpotChecks.of_served(serving, Verdicts(Path(reviews)))
        refuted = "yes" if checks and checks.refute_the_promise else ""
        return {"question": question, "served": serving.state(), "refuted": refuted}
