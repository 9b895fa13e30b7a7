from types import SimpleNamespace

import apache_beam as beam
import pytest

from pipeline.runners import beam_options, lifecycle


def _interrupted(_):
    raise KeyboardInterrupt


def test_ctrl_c_inside_a_beam_job_is_an_interruption_and_no_failure():
    def launch(name):
        with beam_options.make_pipeline({}) as pipeline:
            _ = pipeline | beam.Create([1]) | beam.Map(_interrupted)

    with pytest.raises(KeyboardInterrupt):
        lifecycle.launch_step(SimpleNamespace(launch=launch), "ImageEncoder")
