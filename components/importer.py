"""The ImportHome step makes an artifact of the home's verdicts and splits, for TFX's lineage."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from tfx.dsl.components.base import base_executor
from tfx.orchestration.portable.data_types import ExecutionInfo

from captions.evidence import verdicts
from captions.readers import teacher
from captions.settings import DataSettings
from captions.storage import atomic, safe_json
from components.artifacts import layout
from components.artifacts.cache_key import digest
from components.artifacts.types import Artifacts, HomeState, folder
from components.base import Component
from components.beam.storage import AnyFiles


class Executor(base_executor.BaseExecutor):
    def Do(self, inputs: Artifacts, outputs: Artifacts, properties: dict[str, Any]) -> None:
        current = verdicts.current(Path(properties["reviews"]))
        state = {
            "fingerprint": properties["fingerprint"],
            "synthetic": bool(properties["synthetic"]),
            "home": str(Path(properties["reviews"]).parent),
            "splits": safe_json.read(Path(properties["splits"])),
            "verdicts": [asdict(each) | {"path": str(each.path)} for each in current],
        }
        atomic.write_json(folder(outputs, "state") / layout.STATE, state)


class ImportHome(Component):
    """A step that copies reviewers' verdicts and the photos' stored splits into an artifact."""

    VERSION = "2"
    EXECUTOR = Executor
    OUTPUTS = {"state": HomeState}

    def __init__(self, data: DataSettings, synthetic: bool, splits: Path, reviews: Path) -> None:
        given = data.model_dump_json()
        super().__init__(data=given, synthetic=synthetic, splits=splits, reviews=reviews)

    @classmethod
    def observe(cls, info: ExecutionInfo) -> dict[str, str]:
        """Hash the data and verdicts for the cache key. Splits are omitted, as runs add to them."""
        data = DataSettings.model_validate_json(info.exec_properties["data"])
        fingerprint = teacher.fingerprint(data, AnyFiles())
        reviews = Path(info.exec_properties["reviews"])
        if data.pseudo_labels:  # a photo whose caption was marked wrong loses its teacher's caption
            fingerprint = digest(fingerprint, sorted(verdicts.marked_wrong(reviews)))
        reviewed = sorted(
            (v.file_hash, v.caption, v.corrected, v.is_reference, v.path.exists(), v.held_out)
            + tuple(sorted(v.context.items()))
            for v in verdicts.current(reviews)
        )
        return {"fingerprint": digest(fingerprint, reviewed) if reviewed else fingerprint}
