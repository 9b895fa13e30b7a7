"""From the `beam` section to a Beam pipeline."""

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
from trainer import PYTHON_M

# The direct runner's engine. Under its short name, newer Beams first try to download Prism.
LOCAL_RUNNER = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"

# Workers have our code if one of these brings it, or if the user starts them.
_CODE_OPTIONS = (
    "sdk_container_image",
    "environment_config",
    "environment_options",
    "extra_package",
)
_OWN_WORKERS = ("LOOPBACK", "EXTERNAL", "PROCESS")
_NO_PACKAGE_LIST = "disable_logging_submission_environment"
_WORKER_IMAGE = (
    "Build them an image with `docker build -f deploy/Dockerfile --target beam-worker -t IMAGE .` "
    "and `docker push IMAGE`, and give `--set beam.sdk_container_image=IMAGE`. If you start the "
    "workers yourself, set beam.environment_type to EXTERNAL, PROCESS or LOOPBACK."
)


class _LocalRunner(FnApiRunner):
    """Its worker processes import our packages, whatever the current folder holds."""

    def run_via_runner_api(self, pipeline_proto: Any, options: PipelineOptions) -> Any:
        worker = "apache_beam.runners.worker.sdk_worker_main"
        for environment in pipeline_proto.components.environments.values():
            if environment.urn == python_urns.SUBPROCESS_SDK:
                environment.payload = shlex.join([*PYTHON_M, worker]).encode()
        try:
            return super().run_via_runner_api(pipeline_proto, options)
        except RuntimeError as error:
            if str(error).startswith("KeyboardInterrupt"):  # Beam wraps one that lands in its work
                raise KeyboardInterrupt from error
            raise


def complete(options: BeamOptions) -> BeamOptions:
    """The user's options, with those that follow from them."""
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
    return options


def to_flags(options: BeamOptions) -> list[str]:
    flags = []
    for name, value in options.items():
        if isinstance(value, bool):
            flags += [f"--{name}"] if value else []
        else:
            flags += [f"--{name}={one}" for one in (value if isinstance(value, list) else [value])]
    return flags


def check(options: BeamOptions) -> None:
    """Beam ignores an option that it does not know, and exits on a value that it dislikes."""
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
    elif str(options.get("environment_type")).upper() not in _OWN_WORKERS and not any(
        name.startswith(_CODE_OPTIONS) for name in options
    ):
        raise InputError(
            f"The workers of {options['runner']} would lack showtell's code. {_WORKER_IMAGE}"
        )
    for name, value in options.items():
        try:
            PipelineOptions(to_flags({name: value})).get_all_options()
        except SystemExit:
            raise InputError(f"beam.{name}: Apache Beam does not accept that value.") from None
    try:
        portable = make_pipeline(options).options.view_as(PortableOptions)
        if str(portable.environment_type).upper() in ("PROCESS", "EXTERNAL"):
            Environment.from_options(portable)  # which Beam builds only when it submits
    except (ValueError, TypeError) as error:
        raise InputError(f"Apache Beam refuses the beam settings: {error}") from None


def make_pipeline(options: BeamOptions) -> beam.Pipeline:
    logging.getLogger("apache_beam").setLevel(logging.WARNING)
    options = complete(options)
    if _is_dask(options):
        return beam.Pipeline(_dask().Runner(), PipelineOptions(to_flags(_dask().complete(options))))
    runner = _LocalRunner() if options["runner"] == LOCAL_RUNNER else None
    return beam.Pipeline(runner, PipelineOptions(to_flags(options)))


def _is_dask(options: BeamOptions) -> bool:
    return "dask" in str(options["runner"]).lower()


def _dask() -> ModuleType:
    try:
        from pipeline.runners import dask
    except ModuleNotFoundError:
        raise InputError("DaskRunner needs Dask: pip install 'showtell[dask]'.") from None
    return dask
