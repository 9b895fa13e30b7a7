"""Evaluator: caption held-out photos with the exported model, score them, and judge."""

from pathlib import Path
from typing import Any

from tfx import types
from tfx.dsl.components.base import base_beam_component, executor_spec
from tfx.orchestration.portable.data_types import ExecutionInfo
from tfx.types import standard_artifacts
from tfx.types.component_spec import ChannelParameter, ExecutionParameter

from captions import atomic
from components.artifacts import layout
from components.artifacts.cache_key import KeyDriver, digest
from components.artifacts.encoded import Encoded
from components.artifacts.serving import Serving, stamp
from components.artifacts.types import Artifacts, EncodedExamples, folder
from components.beam import held
from components.beam.jobs import JobExecutor
from components.gate import details
from components.gate.evaluation import Evaluation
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
            scores, judged = evaluation.scores(), evaluation.blessing()
            details.save(evaluation, folder(outputs, "evaluation"))
        finally:
            held.release()
        atomic.write_json(folder(outputs, "evaluation") / layout.SCORES, scores)

        blessing = folder(outputs, "blessing")
        cache = {"question": properties["question"], "served": properties["served"]}
        atomic.write_json(blessing / layout.BLESSING, judged | {"scores": scores, "cache": cache})
        # The standard form, which any TFX Pusher understands.
        (blessing / ("BLESSED" if judged["blessed"] else "NOT_BLESSED")).touch()
        outputs["blessing"][0].set_int_custom_property("blessed", int(judged["blessed"]))


class Driver(KeyDriver):
    VERSION = "5"

    def observe(self, info: ExecutionInfo) -> dict[str, str]:
        inputs = sorted(artifacts[0].uri for artifacts in info.input_dict.values())
        question = digest(inputs, info.exec_properties["gate"], self.VERSION)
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
        "encoded": ChannelParameter(type=EncodedExamples),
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
                gate=settings.model_dump_json(exclude_unset=True),
                serving=str(serving),
                predictions=str(predictions),
                evaluation=types.Channel(type=standard_artifacts.ModelEvaluation),
                blessing=types.Channel(type=standard_artifacts.ModelBlessing),
            )
        )
