"""These steps import the data schema, and stop the run if the data does not fit it."""

from pathlib import Path
from typing import Any

from tensorflow_metadata.proto.v0 import anomalies_pb2
from tfx import components
from tfx.components.example_validator import executor as stock
from tfx.components.schema_gen.import_schema_gen import component as schema_gen
from tfx.dsl.components.base import executor_spec
from tfx.orchestration.portable.data_types import ExecutionInfo

from captions.errors import InputError
from components.artifacts.cache_key import file_digest
from components.artifacts.types import Artifacts, folder
from components.base import Versioned

SCHEMA_FILE = Path(__file__).with_name("schema.pbtxt")


class ImportSchemaGen(Versioned, schema_gen.ImportSchemaGen):
    """TFX's ImportSchemaGen, extended to rerun when the schema file's content changes."""

    def __init__(self, schema_file: str | None = None) -> None:
        super().__init__(schema_file or str(SCHEMA_FILE))

    @classmethod
    def observe(cls, info: ExecutionInfo) -> dict[str, str]:
        return {"content": file_digest([Path(info.exec_properties["schema_file"])])}


class Executor(stock.Executor):
    def Do(self, inputs: Artifacts, outputs: Artifacts, properties: dict[str, Any]) -> Any:
        result = super().Do(inputs, outputs, properties)
        problems = []
        for path in sorted(folder(outputs, "anomalies").glob(f"*/{stock.DEFAULT_FILE_NAME}")):
            anomalies = anomalies_pb2.Anomalies.FromString(path.read_bytes())
            found = dict(anomalies.anomaly_info)
            if anomalies.HasField("dataset_anomaly_info"):
                found["the whole split"] = anomalies.dataset_anomaly_info
            split = path.parent.name.removeprefix("Split-")
            problems += [f"{split}, {name}: {info.description}" for name, info in found.items()]
        if problems:
            raise InputError(
                f"The data does not fit the schema (validation.schema_file). {' '.join(problems)}"
            )
        return result


class ExampleValidator(components.ExampleValidator):
    """TFX's ExampleValidator, extended to fail the run on an anomaly and not only report it."""

    EXECUTOR_SPEC = executor_spec.ExecutorClassSpec(Executor)
