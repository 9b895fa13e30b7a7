"""BaselineCheck: before the expensive steps, does the served model load, and has the data moved?"""

from pathlib import Path
from typing import Any

from tfx import types
from tfx.dsl.components.base import base_component, base_executor, executor_spec
from tfx.orchestration.portable.data_types import ExecutionInfo
from tfx.types import standard_artifacts
from tfx.types.component_spec import ChannelParameter, ExecutionParameter

from captions import progress
from captions.errors import InputError
from captions.storage import atomic
from components.artifacts import layout
from components.artifacts.cache_key import KeyDriver
from components.artifacts.encoded import CaptionShards
from components.artifacts.serving import Serving
from components.artifacts.types import Artifacts, DataDrift, folder, shards
from components.gate import drift
from components.gate.predictions import is_usable
from components.settings import ValidationSettings
from trainer.stored import card


class Executor(base_executor.BaseExecutor):
    def Do(self, inputs: Artifacts, outputs: Artifacts, properties: dict[str, Any]) -> None:
        served = Serving(Path(properties["serving"])).current()
        entries = []
        if served and is_usable(served, bool(properties["skip_broken"])):
            about, captions = card.read_card(served.path), CaptionShards(folder(inputs, "captions"))
            now = drift.profile(captions, card.vocabulary(served.path), about.keep_case)
            limits = ValidationSettings.model_validate_json(properties["limits"])
            entries = drift.compare(about.data, now, limits)
            changes = "; ".join(entry["sentence"] for entry in entries)
            if any(entry["exceeded"] for entry in entries):
                raise InputError(f"The data has drifted from the served model's: {changes}.")
            progress.say(f"Since the served model's data: {changes}.")
        atomic.write_json(folder(outputs, "drift") / layout.DRIFT, entries)


class Driver(KeyDriver):
    VERSION = "1"

    def observe(self, info: ExecutionInfo) -> dict[str, str]:
        return {"served": Serving(Path(info.exec_properties["serving"])).state()}


class Spec(types.ComponentSpec):
    PARAMETERS = {
        "serving": ExecutionParameter(type=str),
        "limits": ExecutionParameter(type=str),
        "skip_broken": ExecutionParameter(type=int),
    }
    INPUTS = {"captions": ChannelParameter(type=standard_artifacts.Examples)}
    OUTPUTS = {"drift": ChannelParameter(type=DataDrift)}


class BaselineCheck(base_component.BaseComponent):
    """Reports drift against the model served from `serving`, and fails past a limit."""

    SPEC_CLASS = Spec
    EXECUTOR_SPEC = executor_spec.ExecutorClassSpec(Executor)
    DRIVER_CLASS = Driver

    def __init__(
        self,
        captions: types.BaseChannel,
        serving: Path,
        limits: ValidationSettings,
        skip_broken: bool = False,
    ) -> None:
        super().__init__(
            Spec(
                captions=shards(captions, "captions"),
                serving=str(serving),
                limits=limits.model_dump_json(),
                skip_broken=int(skip_broken),
                drift=types.Channel(type=DataDrift),
            )
        )
