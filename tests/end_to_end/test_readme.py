"""The README's commands, word for word."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from pipeline.home.folder import Home
from tests.needs import ROOT

# These need real data, never end, or are running now.
CANNOT_RUN = ("DATA=", "flickr8k", "serve", "make test", "PHOTOS")


@pytest.mark.long
def test_the_readmes_commands_work(tmp_path):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    lines = [line.partition("  #")[0] for block in blocks for line in block.splitlines()]
    runnable = [line for line in lines if not any(word in line for word in CANNOT_RUN)]
    assert len(runnable) >= 4

    # A checkout whose environment is already built, as far as make can tell.
    for name in ("Makefile", "requirements"):
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / "setup.py").touch()
    (tmp_path / ".venv").mkdir()
    (tmp_path / ".venv/bin").symlink_to(Path(sys.executable).parent)
    (tmp_path / ".venv/.installed").touch()
    inherited = ("MAKEFLAGS", "ARGS", "DATA", "VENV")
    done = subprocess.run(
        ["bash", "-e", "-c", "\n".join(runnable)],
        cwd=tmp_path,
        env={name: value for name, value in os.environ.items() if name not in inherited},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "synthetic scenes" in done.stderr and "tensorflow" not in done.stderr.lower()
    assert "Pushed to" in done.stdout and "showtell run --data PATH" in done.stdout
    assert Home(tmp_path / "showtell-home").served_card().is_synthetic  # so real data replaces it
    assert len(re.findall(r"scene-\d+.* (circle|square|triangle)", done.stdout)) >= 5
