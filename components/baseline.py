"""BaselineCheck: before the expensive steps, does the served model load, and has the data moved?"""

from pathlib import Path
from typing import Any

from tfx import types
from tfx.dsl.components.base import base_executor
from tfx.orchestration.portable.data_types import ExecutionInfo
from tfx.types import standard_artifacts

from captions import progress
from captions.errors import InputError
from captions.storage import atomic
from components.artifacts import layout
from components.artifacts.encoded import CaptionShards
from components.artifacts.serving import Serving
from components.artifacts.types import Artifacts, DataDrift, folder, shards
from components.base import Component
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


class BaselineCheck(Component):
    """Reports drift against the model served from `serving`, and fails past a limit."""

    VERSION = "1"
    EXECUTOR = Executor
    INPUTS = {"captions": standard_artifacts.Examples}
    OUTPUTS = {"drift": DataDrift}

    def __init__(
        self,
        captions: types.BaseChannel,
        serving: Path,
        limits: ValidationSettings,
        skip_broken: bool = False,
    ) -> None:
        super().__init__(
            captions=shards(captions, "captions"),
            serving=serving,
            limits=limits.model_dump_json(),
            skip_broken=skip_broken,
        )

    @classmethod
    def observe(cls, info: ExecutionInfo) -> dict[str, str]:
        return {"served": Serving(Path(info.exec_properties["serving"])).state()}
