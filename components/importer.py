"""ImportHome: what a home knows of its photos, as an artifact, so that lineage shows it."""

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
        standing = verdicts.current(Path(properties["reviews"]))
        state = {
            "fingerprint": properties["fingerprint"],
            "synthetic": bool(properties["synthetic"]),
            "home": str(Path(properties["reviews"]).parent),
            "splits": safe_json.read(Path(properties["splits"])),
            "verdicts": [asdict(each) | {"path": str(each.path)} for each in standing],
        }
        atomic.write_json(folder(outputs, "state") / layout.STATE, state)


class ImportHome(Component):
    """Outputs `state`: the verdicts, and the splits as they stood when this data was first seen."""

    VERSION = "2"
    EXECUTOR = Executor
    OUTPUTS = {"state": HomeState}

    def __init__(self, data: DataSettings, synthetic: bool, splits: Path, reviews: Path) -> None:
        given = data.model_dump_json()
        super().__init__(data=given, synthetic=synthetic, splits=splits, reviews=reviews)

    @classmethod
    def observe(cls, info: ExecutionInfo) -> dict[str, str]:
        """Not the splits: every run adds to them, and the same photos are split the same again."""
        data = DataSettings.model_validate_json(info.exec_properties["data"])
        fingerprint = teacher.fingerprint(data, AnyFiles())
        reviews = Path(info.exec_properties["reviews"])
        if data.pseudo_labels:  # such a verdict takes a photo away from the teacher
            fingerprint = digest(fingerprint, sorted(verdicts.marked_wrong(reviews)))
        reviewed = sorted(
            (v.file_hash, v.caption, v.corrected, v.is_reference, v.path.exists(), v.held_out)
            + tuple(sorted(v.context.items()))
            for v in verdicts.current(reviews)
        )
        return {"fingerprint": digest(fingerprint, reviewed) if reviewed else fingerprint}
