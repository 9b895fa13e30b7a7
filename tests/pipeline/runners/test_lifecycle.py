import errno
import shutil
import subprocess
import sys
from types import SimpleNamespace

import apache_beam as beam
import pytest

from pipeline.home.folder import Home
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


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("The disk that holds /scratch/shards is full (No space left on device)."),
        OSError(errno.ENOSPC, "No space left on device", "/scratch/shards/part-1"),
        RuntimeError(
            "Traceback ...\nOSError: [Errno 122] Disk quota exceeded: '/scratch/shards/a'"
        ),
    ],
)
def test_a_full_disk_names_the_folder_of_the_file_that_failed(tmp_path, error):
    said = lifecycle.explain(error, Home(tmp_path))
    assert said.startswith("The disk is full: /scratch/shards has no space left.")
    assert f"`showtell prune --home {tmp_path}`" in said


@pytest.mark.parametrize("full", ["home", "temp"])
def test_a_full_disk_with_no_file_name_names_the_fuller_folder(tmp_path, monkeypatch, full):
    for name in ("home", "temp"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temp"))
    monkeypatch.setattr(
        shutil, "disk_usage", lambda folder: SimpleNamespace(free=0 if folder.name == full else 1e9)
    )
    error = OSError(errno.ENOSPC, "No space left on device")
    assert f"{tmp_path / full} has no space" in lifecycle.explain(error, Home(tmp_path / "home"))
