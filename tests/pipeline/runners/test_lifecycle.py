import subprocess
import sys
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


IN_A_FINALIZER = """
import os, signal, time
from showtell import cli

class Set:
    def __del__(self):
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(30)

@cli.showtell.command()
def work():
    Set()
    time.sleep(30)

cli.main()
"""


def test_a_sigterm_inside_a_finalizer_still_stops_the_command():
    done = subprocess.run([sys.executable, "-c", IN_A_FINALIZER, "work"], capture_output=True)
    assert (done.returncode, done.stderr.strip()) == (130, b"Interrupted.")
