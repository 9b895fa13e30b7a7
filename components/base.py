"""These base classes give showtell's TFX components their spec, driver and cache key.

TFX's cache key includes the import paths of a component and of its executor, and the names and
values of its parameters. Renaming one of those reruns the step in every home.
"""

from pathlib import Path
from typing import Any, ClassVar

from tfx import types
from tfx.dsl.components.base import base_driver as dsl_driver
from tfx.dsl.components.base.base_beam_component import BaseBeamComponent
from tfx.dsl.components.base.base_beam_executor import BaseBeamExecutor
from tfx.dsl.components.base.base_component import BaseComponent
from tfx.dsl.components.base.base_executor import BaseExecutor
from tfx.dsl.components.base.executor_spec import BeamExecutorSpec, ExecutorClassSpec
from tfx.orchestration.portable import base_driver
from tfx.orchestration.portable.data_types import ExecutionInfo
from tfx.proto.orchestration.driver_output_pb2 import DriverOutput
from tfx.types.component_spec import ChannelParameter, ExecutionParameter
from tfx.utils.import_utils import import_class_by_path


class Driver(dsl_driver.BaseDriver, base_driver.BaseDriver):
    """A TFX driver that adds a step's VERSION and `observe` result to the step's cache key."""

    def run(self, execution_info: ExecutionInfo) -> DriverOutput:
        component = import_class_by_path(execution_info.pipeline_node.node_info.type.name)
        artifact = execution_info.output_dict[min(execution_info.output_dict)][0]
        properties = {
            "step_version": component.VERSION,
            # Keeps a copied home from reusing artifacts that are stored in the original home.
            "outputs": str(Path(artifact.uri).parent),
            **component.observe(execution_info),
        }
        output = DriverOutput()
        for name, value in properties.items():
            output.exec_properties[name].string_value = value
        return output


class Versioned(BaseComponent):
    """A component that reruns when its VERSION, or anything that `observe` returns, changes."""

    # Raise a step's version when a code change alters its output, so that cached outputs are not
    # reused. The tests in tests/golden fail if you forget.
    VERSION: ClassVar[str] = "1"
    EXECUTOR: ClassVar[type[BaseExecutor]]
    DRIVER_CLASS = Driver

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "EXECUTOR" in vars(cls):
            uses_beam = issubclass(cls.EXECUTOR, BaseBeamExecutor)
            cls.EXECUTOR_SPEC = (BeamExecutorSpec if uses_beam else ExecutorClassSpec)(cls.EXECUTOR)

    @classmethod
    def observe(cls, info: ExecutionInfo) -> dict[str, str]:
        """Return state outside TFX, such as file hashes, for the cache key and the executor."""
        return {}


class _EmptySpec(types.ComponentSpec):
    PARAMETERS: dict[str, ExecutionParameter] = {}
    INPUTS: dict[str, ChannelParameter] = {}
    OUTPUTS: dict[str, ChannelParameter] = {}


class Component(Versioned):
    """A base component that builds its TFX spec from the subclass's INPUTS and OUTPUTS."""

    INPUTS: ClassVar[dict[str, type[types.Artifact]]] = {}
    OPTIONAL_INPUTS: ClassVar[tuple[str, ...]] = ()
    OUTPUTS: ClassVar[dict[str, type[types.Artifact]]] = {}
    SPEC_CLASS = _EmptySpec

    def __init__(self, **arguments: Any) -> None:
        """Take a channel for each input. Any other argument becomes an executor property."""
        base = self.SPEC_CLASS
        inputs = base.INPUTS | {
            name: ChannelParameter(kind, optional=name in self.OPTIONAL_INPUTS)
            for name, kind in self.INPUTS.items()
        }
        outputs = base.OUTPUTS | {n: ChannelParameter(kind) for n, kind in self.OUTPUTS.items()}
        values = {name: _storable(value) for name, value in arguments.items()}
        parameters = {
            name: ExecutionParameter(type(values[name])) for name in values if name not in inputs
        }
        fields = {"INPUTS": inputs, "OUTPUTS": outputs, "PARAMETERS": parameters | base.PARAMETERS}
        channels = {name: types.Channel(type=output.type) for name, output in outputs.items()}
        # Skip `super()`, because a standard TFX component's constructor would build its own spec.
        BaseComponent.__init__(self, type("Spec", (base,), fields)(**values, **channels))


class BeamComponent(Component, BaseBeamComponent):
    """A component whose executor runs Beam pipelines, and so takes Beam's options."""


def _storable(value: Any) -> Any:
    """Convert a path to text and a boolean to an integer, since ML Metadata stores neither."""
    if isinstance(value, Path):
        return str(value)
    return int(value) if isinstance(value, bool) else value
