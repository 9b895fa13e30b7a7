"""Running the command line in tests: in this process, which imports TFX once, or in a new one."""

import contextlib
import io
import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from showtell import cli

SHOWTELL = str(Path(sys.executable).with_name("showtell"))
SCENES = 400
# With SCENES scenes this learns well in a few seconds.
QUICK = ["--config", "synthetic", "--set", "train.validate_every=100"]


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def showtell(*arguments):
    """In this process. `err` holds errors but not progress, which goes to the descriptor."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = cli.invoke([str(argument) for argument in arguments])
    return Outcome(status, out.getvalue(), err.getvalue())


def showtell_process(*arguments, **options):
    done = subprocess.run(
        [SHOWTELL, *map(str, arguments)], capture_output=True, text=True, check=False, **options
    )
    return Outcome(done.returncode, done.stdout, done.stderr)


def run_arguments(data, home, *settings):
    changes = [part for setting in settings for part in ("--set", setting)]
    return ["run", "--data", str(data), "--home", str(home), *QUICK, *changes, "--json"]


def run(data, home, *settings, flags=()):
    """A run that must finish. Returns its JSON."""
    outcome = showtell(*run_arguments(data, home, *settings), *flags)
    assert outcome.status == 0, outcome.out + outcome.err[-3000:]
    return outcome.json


def ran(result):
    return {name for name, step in result["steps"].items() if step["state"] == "ran"}
