"""What TFX's cache key lacks: the code that a step runs, and the state of the world."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

from tfx.dsl.components.base import base_driver as dsl_driver
from tfx.orchestration.portable import base_driver, data_types
from tfx.proto.orchestration import driver_output_pb2

_SOURCE_ROOT = Path(__file__).resolve().parents[2]


def digest(*values: Any) -> str:
    """A short, stable name for JSON-able values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:20]


def file_digest(paths: Iterable[Path]) -> str:
    return digest([hashlib.sha256(path.read_bytes()).hexdigest() for path in paths])


def source_digest(*patterns: str) -> str:
    """A digest of this project's source files that match the glob patterns."""
    paths = []
    for pattern in patterns:
        matches = sorted(_SOURCE_ROOT.glob(pattern))
        if not matches:
            raise FileNotFoundError(f"no source file matches {pattern}")
        paths += matches
    return file_digest(paths)


class KeyDriver(dsl_driver.BaseDriver, base_driver.BaseDriver):
    """Adds properties to a step when it is launched, just before TFX looks in its cache."""

    SOURCES: ClassVar[tuple[str, ...]] = ()

    def observe(self, info: data_types.ExecutionInfo) -> dict[str, str]:
        """Whatever else should rerun the step when it changes. The executor receives it too."""
        return {}

    def run(self, execution_info: data_types.ExecutionInfo) -> driver_output_pb2.DriverOutput:
        artifact = execution_info.output_dict[min(execution_info.output_dict)][0]
        properties = {
            "source": source_digest(*self.SOURCES),
            # A copy of a home must not be handed artifacts that lie in the original.
            "outputs": str(Path(artifact.uri).parent),
            **self.observe(execution_info),
        }
        output = driver_output_pb2.DriverOutput()
        for name, value in properties.items():
            output.exec_properties[name].string_value = value
        return output
