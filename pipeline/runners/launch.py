"""This module launches one step. It is the only user of TFX's private orchestration API."""

import copy
import gc
import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from tfx.dsl.compiler import compiler, constants
from tfx.orchestration import metadata as tfx_metadata
from tfx.orchestration.local import runner_utils
from tfx.orchestration.portable import (
    cache_utils,
    execution_publish_utils,
    launcher,
    runtime_parameter_utils,
)
from tfx.orchestration.portable.beam_executor_operator import BeamExecutorOperator
from tfx.proto.orchestration import executable_spec_pb2

from captions import progress
from captions.errors import InputError, ShowtellError
from captions.storage import atomic, checksums, wildcards
from pipeline import graph
from pipeline.config.settings import BeamOptions, Config
from pipeline.home import splits
from pipeline.home.folder import Home
from pipeline.home.metadata import MANIFEST, Metadata, StepRun, connection_config, damage
from pipeline.runners import beam_options

# Exempt TFX's modules from garbage collection, which would scan them for 0.5 s after each step.
gc.collect()
gc.freeze()

# These steps get the user's Beam options. The others read only captions, and are faster locally.
_DISTRIBUTED_STEPS = ("CaptionExampleGen", "ImageEncoder", "Calibrator", "Evaluator")
# TFX's executors for these steps pass their paths to Beam and TensorFlow as glob patterns.
_TAKE_PATTERNS = ("StatisticsGen", "ExampleValidator", "Transform")


def _each(artifacts: dict[str, list[Any]]) -> list[Any]:
    return [artifact for group in artifacts.values() for artifact in group]


class _BeamOperator(BeamExecutorOperator):
    """Passes Beam's options to a step at launch, which keeps them out of the cache key."""

    def __init__(self, options: BeamOptions, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._options = options

    def run_executor(self, execution_info: Any) -> Any:
        make_pipeline = partial(beam_options.make_pipeline, self._options)
        return super().run_executor(execution_info, make_pipeline)


class _NodeLauncher(launcher.Launcher):
    """TFX's step launcher, extended to reuse a cached output only if its checksums still match."""

    def _prepare_execution(self) -> Any:
        # Turn off TFX's cache lookup, which would record a hit before checksums are verified.
        self._pipeline_node.execution_options.caching_options.enable_cache = False
        prepared = super()._prepare_execution()
        if not prepared.is_execution_needed:
            return prepared
        with self._mlmd_connection as store:
            outputs = cache_utils.get_cached_outputs(store, prepared.contexts[-1])
            if outputs is None or not self._are_intact(_each(outputs)):
                return prepared
            execution_publish_utils.publish_cached_executions(
                store, prepared.contexts, [prepared.execution_metadata], [outputs]
            )
        self._clean_up_stateless_execution_info(prepared.execution_info)
        self._clean_up_stateful_execution_info(prepared.execution_info)
        prepared.is_execution_needed = False
        return prepared

    def _are_intact(self, artifacts: list[Any]) -> bool:
        for artifact in artifacts:
            if not (manifest := artifact.get_string_custom_property(MANIFEST)):
                return False
            if found := damage(Path(artifact.uri), manifest, quick=True):
                progress.warn(f"{found}, so {self._pipeline_node.node_info.id} runs again.")
                atomic.remove(Path(artifact.uri))
                return False
        return True

    def _run_executor(self, execution_info: Any) -> Any:
        folders = {key: Path(one.uri) for key, (one,) in execution_info.output_dict.items()}
        # A retried step reuses its output folders, so clear what the last attempt left in them.
        for folder in folders.values():
            atomic.remove(folder)
        with self._without_wildcards(execution_info) as info:
            result = super()._run_executor(info)
        for key, folder in folders.items():
            (artifact,) = result.output_artifacts[key].artifacts
            artifact.uri = str(folder)
            manifest = json.dumps(checksums.of_folder(folder))
            artifact.custom_properties[MANIFEST].string_value = manifest
        return result

    @contextmanager
    def _without_wildcards(self, info: Any) -> Iterator[Any]:
        root = self._pipeline_runtime_spec.pipeline_root.field_value.string_value
        if self._pipeline_node.node_info.id not in _TAKE_PATTERNS:
            yield info
            return
        with wildcards.avoided(root) as link:
            info = copy.deepcopy(info)
            for artifact in _each(info.input_dict) + _each(info.output_dict):
                artifact.uri = str(link / Path(artifact.uri).relative_to(root))
            info.tmp_dir = str(link / Path(info.tmp_dir).relative_to(root))
            yield info

    def _publish_failed_execution(
        self, execution_id: int, contexts: list[Any], executor_output: Any = None
    ) -> None:
        # Leave out the last context, which is the cache key, because a retry may see other data.
        own = contexts[: len(self._pipeline_node.contexts.contexts)]
        super()._publish_failed_execution(execution_id, own, executor_output)


class Launcher:
    def __init__(
        self, config: Config, home: Home, run_id: str, push: bool = True, tune: bool = False
    ) -> None:
        self._beam, self.home, self._run_id = config.beam, home, run_id
        self._compiled = compiler.Compiler().compile(graph.build(config, home, push, tune))
        runtime_parameter_utils.substitute_runtime_parameter(
            self._compiled, {constants.PIPELINE_RUN_ID_PARAMETER_NAME: run_id}
        )
        nodes = [node.pipeline_node for node in self._compiled.nodes]
        self._nodes = {node.node_info.id: node for node in nodes}

    @property
    def steps(self) -> dict[str, list[str]]:
        """A map from each step's name to the steps that it waits for, in a valid running order."""
        return {name: list(node.upstream_nodes) for name, node in self._nodes.items()}

    def launch(self, name: str) -> StepRun:
        """Run a step, or reuse its cached output. It is safe to repeat this within a run."""
        deployment = runner_utils.extract_local_deployment_config(self._compiled)
        operator = partial(_BeamOperator, self._beam if name in _DISTRIBUTED_STEPS else {})
        node = _NodeLauncher(
            pipeline_node=self._nodes[name],
            mlmd_connection=tfx_metadata.Metadata(connection_config(self.home)),
            pipeline_info=self._compiled.pipeline_info,
            pipeline_runtime_spec=self._compiled.runtime_spec,
            executor_spec=runner_utils.extract_executor_spec(deployment, name),
            custom_driver_spec=runner_utils.extract_custom_driver_spec(deployment, name),
            custom_executor_operators={executable_spec_pb2.BeamExecutableSpec: operator},
        )
        try:
            node.launch()
        except InputError:
            raise
        except Exception:
            self._discard_damaged_outputs()
            raise
        # TFX returns without an error when it cannot find a step's inputs, so check that it ran.
        step = Metadata(self.home).steps(self._run_id).get(name)
        if step is None or step.state == "failed":
            raise ShowtellError(f"{name} did not run: the steps before it left no output.")
        splits.record(self.home, step.outputs)
        return step

    def _discard_damaged_outputs(self) -> None:
        """Verify the run's outputs in full after a failure, and delete those that are damaged."""
        for name, step in Metadata(self.home).steps(self._run_id).items():
            for output, folder in step.outputs.items():
                if found := step.damage(output):
                    atomic.remove(folder)
                    progress.warn(f"{found}, so the next run repeats the step {name}.")
