"""What TFX's cache key lacks: the version of a step's code, and the state of the world."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

from tfx.dsl.components.base import base_driver as dsl_driver
from tfx.orchestration.portable import base_driver, data_types
from tfx.proto.orchestration import driver_output_pb2


def digest(*values: Any) -> str:
    """A short, stable name for JSON-able values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:20]


def file_digest(paths: Iterable[Path]) -> str:
    return digest([hashlib.sha256(path.read_bytes()).hexdigest() for path in paths])


class KeyDriver(dsl_driver.BaseDriver, base_driver.BaseDriver):
    """Adds properties to a step when it is launched, just before TFX looks in its cache."""

    # Raise a step's version when the same inputs give it another output, so that the cache does
    # not answer. tests/golden notices if you forget.
    VERSION: ClassVar[str] = "1"

    def observe(self, info: data_types.ExecutionInfo) -> dict[str, str]:
        """Whatever else should rerun the step when it changes. The executor receives it too."""
        return {}

    def run(self, execution_info: data_types.ExecutionInfo) -> driver_output_pb2.DriverOutput:
        artifact = execution_info.output_dict[min(execution_info.output_dict)][0]
        properties = {
            "step_version": self.VERSION,
            # A copy of a home must not be handed artifacts that lie in the original.
            "outputs": str(Path(artifact.uri).parent),
            **self.observe(execution_info),
        }
        output = driver_output_pb2.DriverOutput()
        for name, value in properties.items():
            output.exec_properties[name].string_value = value
        return output
