"""The Pusher step tests a copy of a blessed model, then publishes it as the next version."""

import uuid
from pathlib import Path
from typing import Any

import tensorflow as tf
from tfx import components, types
from tfx.components.pusher import executor as stock
from tfx.orchestration.portable.data_types import ExecutionInfo
from tfx.proto import pusher_pb2
from tfx.utils import proto_utils

from captions.errors import ShowtellError
from captions.storage import atomic
from components.artifacts import layout
from components.artifacts.serving import Serving, Version
from components.artifacts.types import Artifacts, folder
from components.base import Versioned
from trainer.export.trial import try_out


class Executor(stock.Executor):
    def Do(self, inputs: Artifacts, outputs: Artifacts, properties: dict[str, Any]) -> None:
        destination = pusher_pb2.PushDestination()
        proto_utils.json_to_proto(properties["push_destination"], destination)
        serving = Serving(Path(destination.filesystem.base_directory))
        pushed = self._push(inputs, serving) if self.CheckBlessing(inputs) else None
        if pushed:
            self._MarkPushed(outputs["pushed_model"][0], str(pushed.path), pushed.path.name)
        else:
            self._MarkNotPushed(outputs["pushed_model"][0])
        note = {"version": pushed and pushed.number}
        atomic.write_json(folder(outputs, "pushed_model") / layout.PUSH, note)

    def _push(self, inputs: Artifacts, serving: Serving) -> Version | None:
        blessing = layout.read(folder(inputs, "model_blessing") / layout.BLESSING)
        current, run_id = serving.current(), self._context.pipeline_run_id
        if (current and current.number) == blessing["judged_at_version"]:
            if blessing["already_served"]:
                return None
            kept = ("model_id", "weights_id", "uncalibrated_id", "scores", "best_version", "cache")
            release = {key: blessing[key] for key in kept}
            release |= {"run_id": run_id, "tried_with": tf.__version__}
            # Skip the test if only the calibration differs from the served model, which passed it.
            same = ("uncalibrated_id", "tried_with")
            is_tried = current and all(current.release.get(key) == release[key] for key in same)
            model = Path(self.GetModelPath(inputs))
            return serving.publish(model, release, None if is_tried else try_out)
        if current and current.model_id == blessing["model_id"]:
            # The model was pushed by an earlier run, or by an earlier attempt of this step.
            return current if current.release.get("run_id") == run_id else None
        raise ShowtellError("The served model changed after the gate ran. Repeat the run.")


class Pusher(Versioned, components.Pusher):
    """A step that copies a blessed model to `serving/N`, unless that model is already served."""

    EXECUTOR = Executor

    def __init__(self, model: types.BaseChannel, blessing: types.BaseChannel, serving: Path):
        filesystem = pusher_pb2.PushDestination.Filesystem(base_directory=str(serving))
        super().__init__(
            model=model,
            model_blessing=blessing,
            push_destination=pusher_pb2.PushDestination(filesystem=filesystem),
        )

    @classmethod
    def observe(cls, info: ExecutionInfo) -> dict[str, str]:
        return {"never_cached": uuid.uuid4().hex}  # always check `serving/` itself
