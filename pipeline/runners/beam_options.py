"""From the `beam` section to a Beam pipeline."""

import difflib
import logging

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from captions.errors import InputError
from pipeline.config.settings import BeamOptions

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


def complete(options: BeamOptions) -> BeamOptions:
    """The user's options, with those that follow from them."""
    options = {name.lstrip("-"): value for name, value in options.items()}
    if str(options.get("runner", "direct")).lower() in ("direct", "directrunner", "fnapirunner"):
        options["runner"] = LOCAL_RUNNER
    if options["runner"] != LOCAL_RUNNER:
        options.setdefault("sdk_location", "container")  # or Beam would download itself
    elif options.get("direct_num_workers", 1) != 1:
        options.setdefault("direct_running_mode", "multi_processing")
    return options


def to_flags(options: BeamOptions) -> list[str]:
    flags = []
    for name, value in options.items():
        if isinstance(value, bool):
            flags += [f"--{name}"] * value
        else:
            flags += [f"--{name}={one}" for one in (value if isinstance(value, list) else [value])]
    return flags


def check(options: BeamOptions) -> None:
    """Beam ignores an option that it does not know, and exits on a value that it dislikes."""
    options, known = complete(options), list(PipelineOptions([]).get_all_options())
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
            f"The workers of {options['runner']} would lack showtell's code. Set "
            "beam.sdk_container_image to an image that has it, or beam.environment_type to "
            "EXTERNAL, PROCESS or LOOPBACK."
        )
    for name, value in options.items():
        try:
            PipelineOptions(to_flags({name: value})).get_all_options()
        except SystemExit:
            raise InputError(f"beam.{name}: Apache Beam does not accept that value.") from None
    try:
        make_pipeline(options)
    except ValueError as error:
        raise InputError(f"Apache Beam refuses the beam settings: {error}") from None


def make_pipeline(options: BeamOptions) -> beam.Pipeline:
    logging.getLogger("apache_beam").setLevel(logging.WARNING)
    return beam.Pipeline(options=PipelineOptions(to_flags(complete(options))))
