"""Runs Beam pipelines on a Dask scheduler that the user has started."""

import importlib.metadata
from typing import Any

from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.dask import dask_runner
from apache_beam.runners.runner import PipelineResult, PipelineState
from dask import distributed

from captions import progress
from captions.errors import InputError
from pipeline.config.settings import BeamOptions


class Runner(dask_runner.DaskRunner):
    """A Dask runner that waits for the results itself, as Beam 2.59's wait fails on recent Dask."""

    def run_pipeline(self, pipeline: Any, options: PipelineOptions) -> PipelineResult:
        result = super().run_pipeline(pipeline, options)
        with result.client as client:
            client.gather(result.futures)
        return PipelineResult(PipelineState.DONE)


def complete(options: BeamOptions) -> BeamOptions:
    """Add showtell's Dask defaults to Beam's options. Drop `runner`, which Dask would get."""
    options = {name: value for name, value in options.items() if name != "runner"}
    if "partition_size" in _parsed({}) and "dask_npartitions" not in options:
        options.setdefault("dask_partition_size", 1)  # by default, 128 jobs go to one worker
    return options


def check(options: BeamOptions) -> None:
    """Check the Dask options, the scheduler's address, and its workers' version of showtell."""
    for name, value in options.items():
        if not name.startswith("dask_") or not _parsed({name: value}, drop_default=True):
            raise InputError(f"beam.{name} is not an option of this Beam's DaskRunner.")
    given = _parsed(options, drop_default=True)
    place = {name: given[name] for name in ("address", "scheduler_file") if name in given}
    if not place:
        raise InputError("Give the Dask scheduler's address as beam.dask_client_address.")
    try:
        with distributed.Client(**place, timeout=given.get("timeout", 30)) as client:
            theirs = client.run(importlib.metadata.version, "showtell", on_error="return")
    except (OSError, ValueError) as error:
        raise InputError(f"The Dask scheduler cannot be reached: {error}") from None
    ours = importlib.metadata.version("showtell")
    if others := sorted(worker for worker, version in theirs.items() if version != ours):
        raise InputError(f"The Dask worker {others[0]} lacks showtell {ours}. Install it there.")
    if not theirs:
        progress.warn("The Dask scheduler has no workers yet. The jobs will wait for one.")


def _parsed(options: BeamOptions, drop_default: bool = False) -> dict[str, Any]:
    flags = [f"--{name}={value}" for name, value in options.items()]
    return dask_runner.DaskOptions(flags).get_all_options(drop_default=drop_default)
