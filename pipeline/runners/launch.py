"""Launch one step of the graph. The only file that uses the private side of TFX's orchestration."""

from functools import partial
from pathlib import Path
from typing import Any

from tfx.dsl.compiler import compiler, constants
from tfx.orchestration import metadata as tfx_metadata
from tfx.orchestration.local import runner_utils
from tfx.orchestration.portable import launcher, runtime_parameter_utils
from tfx.orchestration.portable.beam_executor_operator import BeamExecutorOperator
from tfx.proto.orchestration import executable_spec_pb2

from captions import atomic
from captions.errors import ShowtellError
from pipeline import graph
from pipeline.config.settings import BeamOptions, Config
from pipeline.home.folder import Home
from pipeline.home.metadata import Metadata, Step, connection_config
from pipeline.runners import beam_options

# The others read captions only, and are quicker done where they are launched.
_SPREAD = ("CaptionExampleGen", "ImageEncoder", "Evaluator")


class _BeamOperator(BeamExecutorOperator):
    """Supplies Beam's options at launch. In the graph they would be part of the cache key."""

    def __init__(self, options: BeamOptions, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._options = options

    def run_executor(self, execution_info: Any) -> Any:
        make_pipeline = partial(beam_options.make_pipeline, self._options)
        return super().run_executor(execution_info, make_pipeline)


class _NodeLauncher(launcher.Launcher):
    """A retried step reuses its execution and its folders. Nothing of the last attempt may stay."""

    def _run_executor(self, execution_info: Any) -> Any:
        for artifacts in execution_info.output_dict.values():
            for artifact in artifacts:
                atomic.remove(Path(artifact.uri))
        return super()._run_executor(execution_info)

    def _publish_failed_execution(
        self, execution_id: int, contexts: list[Any], executor_output: Any = None
    ) -> None:
        # Without the cache key, which comes last: the retry may see other data.
        own = contexts[: len(self._pipeline_node.contexts.contexts)]
        super()._publish_failed_execution(execution_id, own, executor_output)


class Launcher:
    def __init__(self, config: Config, home: Home, run_id: str, push: bool = True) -> None:
        self._beam, self._home, self._run_id = config.beam, home, run_id
        self._compiled = compiler.Compiler().compile(graph.build(config, home, push))
        runtime_parameter_utils.substitute_runtime_parameter(
            self._compiled, {constants.PIPELINE_RUN_ID_PARAMETER_NAME: run_id}
        )
        nodes = [node.pipeline_node for node in self._compiled.nodes]
        self._nodes = {node.node_info.id: node for node in nodes}

    @property
    def steps(self) -> dict[str, list[str]]:
        """Each step's name and those it waits for, in an order in which they can run."""
        return {name: list(node.upstream_nodes) for name, node in self._nodes.items()}

    def launch(self, name: str) -> Step:
        """Run a step or take it from the cache. Doing so again in the same run is harmless."""
        deployment = runner_utils.extract_local_deployment_config(self._compiled)
        operator = partial(_BeamOperator, self._beam if name in _SPREAD else {})
        _NodeLauncher(
            pipeline_node=self._nodes[name],
            mlmd_connection=tfx_metadata.Metadata(connection_config(self._home)),
            pipeline_info=self._compiled.pipeline_info,
            pipeline_runtime_spec=self._compiled.runtime_spec,
            executor_spec=runner_utils.extract_executor_spec(deployment, name),
            custom_driver_spec=runner_utils.extract_custom_driver_spec(deployment, name),
            custom_executor_operators={executable_spec_pb2.BeamExecutableSpec: operator},
        ).launch()
        # When it cannot find a step's inputs, TFX returns as if all were well.
        step = Metadata(self._home).steps(self._run_id).get(name)
        if step is None or step.state == "failed":
            raise ShowtellError(f"{name} did not run: the steps before it left no output.")
        return step
