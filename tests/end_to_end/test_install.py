"""The package, as pip builds it, away from the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.needs import ROOT
from tests.runs import showtell_process

PACKAGES = ("captions", "trainer", "components", "pipeline")


def test_the_wheel_holds_every_file_and_runs_elsewhere(tmp_path):
    source, ignored = tmp_path / "source", shutil.ignore_patterns("__pycache__")
    for package in (*PACKAGES, "showtell"):
        shutil.copytree(ROOT / package, source / package, ignore=ignored)
    shutil.copy(ROOT / "showtell_command.py", source)
    wanted = {str(path.relative_to(source)) for path in source.rglob("*") if path.is_file()}
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = f"from setuptools import build_meta; build_meta.build_wheel({str(tmp_path)!r})"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)

    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == wanted
        wheel.extractall(tmp_path / "site")
    script = "import showtell, showtell_command as c; print(showtell.__file__); c.main()"
    done = subprocess.run(
        [sys.executable, "-c", script, "init"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        check=True,
        capture_output=True,
        text=True,
    )
    assert done.stdout.startswith(str(tmp_path / "site"))
    assert (tmp_path / "showtell.yaml").exists()


def python(code, folder):
    return subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)


def test_import_showtell_gives_the_interface_even_beside_folders_of_data(tmp_path):
    for package in PACKAGES:
        (tmp_path / package).mkdir()
    code = """
import showtell
from showtell import api
assert sorted(name for name in dir(showtell) if name[0] != "_") == sorted(showtell.__all__)
assert all(getattr(showtell, name) is getattr(api, name) for name in showtell.__all__)
assert showtell.run is api.run
"""
    assert python(code, tmp_path).stderr == ""


@pytest.mark.parametrize("theirs", [*(f"{name}/__init__.py" for name in PACKAGES), "pipeline.py"])
def test_a_teams_package_with_one_of_our_names(theirs, scenes, tmp_path):
    (tmp_path / theirs).parent.mkdir(exist_ok=True)
    (tmp_path / theirs).write_text("raise SystemExit('theirs was imported')")
    path = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert showtell_process("check", scenes, cwd=tmp_path, env=path).status == 0
    hiding = tmp_path / theirs.removesuffix("/__init__.py")
    assert f"ImportError: {hiding} hides" in python("import showtell", tmp_path).stderr
