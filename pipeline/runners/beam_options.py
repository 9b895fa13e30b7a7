"""Checks the `beam` section of the config, and makes Beam pipelines from it."""

import difflib
import logging
import shlex
from types import ModuleType
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, PortableOptions
from apache_beam.portability import python_urns
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.environments import Environment

from captions.errors import InputError
from pipeline.config.settings import BeamOptions
from pipeline.runners import engines
from trainer import PYTHON_M

# The engine behind DirectRunner. Given that short name, newer Beams try to download Prism.
LOCAL_RUNNER = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"

# Workers in containers, as on Dataflow, have our code only if one of these options brings it.
_CODE_OPTIONS = ("sdk_container_image", "environment_config", "environment_option", "extra_package")
_NO_PACKAGE_LIST = "disable_logging_submission_environment"


class _LocalRunner(FnApiRunner):
    """Runs pipelines on this machine. Workers import our packages, not the current folder's."""

    def run_via_runner_api(self, pipeline_proto: Any, options: PipelineOptions) -> Any:
        worker = "apache_beam.runners.worker.sdk_worker_main"
        for environment in pipeline_proto.components.environments.values():
            if environment.urn == python_urns.SUBPROCESS_SDK:
                environment.payload = shlex.join([*PYTHON_M, worker]).encode()
        try:
            return super().run_via_runner_api(pipeline_proto, options)
        except RuntimeError as error:
            if str(error).startswith("KeyboardInterrupt"):  # Beam wraps a Ctrl-C during a job
                raise KeyboardInterrupt from error
            raise


def complete(options: BeamOptions) -> BeamOptions:
    """Return the user's options with our defaults added. This contacts no server."""
    options = {name.lstrip("-"): value for name, value in options.items()}
    if str(options.get("runner", "direct")).lower() in ("direct", "directrunner", "fnapirunner"):
        options["runner"] = LOCAL_RUNNER
    if _is_dask(options):
        return options
    if options["runner"] != LOCAL_RUNNER:
        options.setdefault("sdk_location", "container")  # or Beam would download itself
        asked = options.pop("experiment", None) or options.get("experiments", [])
        listed = asked if isinstance(asked, list) else [str(asked)]
        options["experiments"] = list(dict.fromkeys([*listed, _NO_PACKAGE_LIST]))
    elif options.get("direct_num_workers", 1) != 1:
        options.setdefault("direct_running_mode", "multi_processing")
    return engines.with_defaults(options) if engines.engine(options) else options


def to_flags(options: BeamOptions) -> list[str]:
    """Return the options as Beam's command-line flags. A list becomes a repeated flag."""
    flags = []
    for name, value in options.items():
        if isinstance(value, bool):
            flags += [f"--{name}"] if value else []
        else:
            flags += [f"--{name}={one}" for one in (value if isinstance(value, list) else [value])]
    return flags


def check(options: BeamOptions) -> None:
    """Raise InputError for bad options. Beam would ignore unknown ones, and exit on bad values."""
    options, known = complete(options), list(PipelineOptions([]).get_all_options())
    if _is_dask(options):
        _dask().check(_dask().complete(options))
        return
    # A job server adds its engine's own options, which cannot be known here.
    if options["runner"] == LOCAL_RUNNER:
        for name in options:
            if name not in known:
                nearest = difflib.get_close_matches(name, known, 1, cutoff=0)[0]
                raise InputError(f"beam.{name} is not an option; the nearest is beam.{nearest}.")
    elif str(options.get("environment_type", "DOCKER")).upper() == "DOCKER" and not any(
        name.startswith(_CODE_OPTIONS) for name in options
    ):
        raise InputError(
            f"The workers of {options['runner']} would lack showtell's code. Build them an image "
            "with `docker build -f deploy/Dockerfile --target beam-worker -t IMAGE .` and "
            "`docker push IMAGE`, and give `--set beam.sdk_container_image=IMAGE`."
        )
    for name in filter(known.__contains__, options):
        try:
            PipelineOptions(to_flags({name: options[name]})).get_all_options()
        except SystemExit:
            raise InputError(f"beam.{name}: Apache Beam does not accept that value.") from None
    try:
        portable = make_pipeline(options).options.view_as(PortableOptions)
        if str(portable.environment_type).upper() in ("PROCESS", "EXTERNAL"):
            Environment.from_options(portable)  # Beam would check this only when it submits
    except (ValueError, TypeError) as error:
        raise InputError(f"Apache Beam refuses the beam settings: {error}") from None


def make_pipeline(options: BeamOptions) -> beam.Pipeline:
    """Return an empty pipeline for the runner that the options name."""
    logging.getLogger("apache_beam").setLevel(logging.WARNING)
    options = complete(options)
    if _is_dask(options):
        return beam.Pipeline(_dask().Runner(), PipelineOptions(to_flags(_dask().complete(options))))
    runner: Any = _LocalRunner() if options["runner"] == LOCAL_RUNNER else None
    if engine := engines.engine(options):
        options = engines.connect(options)
        runner = engines.Runner(engine, to_flags(options))
    return beam.Pipeline(runner, PipelineOptions(to_flags(options)))


def _is_dask(options: BeamOptions) -> bool:
    return "dask" in str(options["runner"]).lower()


def _dask() -> ModuleType:
    try:
        from pipeline.runners import dask
    except ModuleNotFoundError:
        raise InputError("DaskRunner needs Dask: pip install 'showtell[dask]'.") from None
    return dask
