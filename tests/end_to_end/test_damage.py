"""Every kind of file that a real home holds, damaged in every way. The tests share one home."""

import shutil

import pytest

from tests import damage
from tests.runs import QUICK


@pytest.fixture(scope="module")
def home(pushed_home, tmp_path_factory):
    return shutil.copytree(pushed_home, tmp_path_factory.mktemp("damage") / "home")


@pytest.fixture(scope="module")
def trial(scenes, home):
    return damage.Trial(home, ["--data", str(scenes), *QUICK])


def test_the_manifests_notice_each_file_of_each_output_alone(trial, home):
    outputs = {path for name, path in damage.kinds(home).items() if name.startswith("artifacts/")}
    assert set(trial.outputs_one_at_a_time()) >= outputs and len(outputs) > 40


@pytest.mark.parametrize(
    "way",
    # A flipped bit is the hardest to notice.
    [way if way == "flip" else pytest.param(way, marks=pytest.mark.long) for way in damage.WAYS],
)
def test_the_next_run_heals_every_kind_of_file(trial, home, way):
    for names in damage.rounds(damage.kinds(home)):
        trial.heals(names, way)


@pytest.mark.long
def test_a_new_kind_of_file_that_nothing_checks_fails_this_test(trial, home):
    (home / "new.bin").write_bytes(b"new")
    with pytest.raises(damage.Broken, match="new.bin is not rebuilt"):
        trial.heals(["new.bin"], "flip")
