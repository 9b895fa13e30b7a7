"""What a test may need beyond the Python packages. Its absence is a skip, but in CI a failure."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


def unavailable(reason):
    if os.environ.get("CI"):
        pytest.fail(f"CI must provide this: {reason}")
    pytest.skip(reason)


def shared_data(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        unavailable(f"the real data in ../shared/data/{name} is absent")
    return path


def program(*names):
    for name in names:
        if path := shutil.which(name):
            return path
    return unavailable(f"{names[0]} is not installed")


def exiftool():
    return program("exiftool")


def only_loopback():
    """The start of a command line, for programs whose servers listen on every interface."""
    # Beam tells its workers the host's name, which must lead to loopback too.
    prepare = f'{program("ip")} link set lo up && hostname localhost && exec "$@"'
    isolated = [program("unshare"), "--net", "--uts"]
    isolated += ["--map-root-user"] * (os.getuid() != 0) + ["sh", "-c", prepare, "sh"]
    if subprocess.run([*isolated, "true"], capture_output=True, check=False).returncode:
        unavailable("this user cannot make a network namespace")
    return isolated
