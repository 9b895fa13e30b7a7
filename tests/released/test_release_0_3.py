"""A home of release 0.3, with its verdicts and its model, works with today's code."""

import shutil
from pathlib import Path

import pytest

from captions.evidence import verdicts
from pipeline.home.folder import FORMAT_VERSION, Home
from showtell import api
from tests.released import home_0_3
from tests.released.releases import holds, unpacked
from tests.runs import showtell


def standing():
    return [[v.name, v.caption, v.corrected] for v in verdicts.current(Path("home/reviews"))]


@pytest.fixture
def old():
    with unpacked("0.3") as said:
        yield said


def test_its_home_opens_and_keeps_its_format(old):
    assert old.run["outcome"] == "pushed" and "publish" in {r["decision"] for r in old.captions}

    assert holds(api.load_model(home="home").caption("photos"), old.captions)
    assert holds(showtell("history", "--home", "home", "--json").json, old.history)
    assert standing() == old.verdicts
    status = showtell("status", "--home", "home", "--json")
    assert status.status == 0 and holds(status.json["promise"], old.run["promise"])
    Path(old.run["report"]).unlink()
    assert showtell("report", "--home", "home", "--no-open").status == 0
    assert "Pushed as version 1" in Path(old.run["report"]).read_text()
    assert Home("home").format_version == 3


def test_the_next_run_encodes_and_trains_nothing(old):
    again = api.run("photos", config="synthetic", settings=home_0_3.QUICK, home="home")
    assert Home("home").format_version == FORMAT_VERSION
    assert again["confidence"]["precision"] == home_0_3.PRECISION  # which this run left out
    assert again["data"]["newly_encoded"] == 0
    assert holds(again, {key: old.run[key] for key in ("training_seconds", "scores")})
    assert again["data"]["splits"] == old.run["data"]["splits"]
    rows = api.load_model(again["model"]).caption("photos")
    assert [row["caption"] for row in rows] == [row["caption"] for row in old.captions]
    shutil.rmtree("home/reviews")
    assert standing() == old.verdicts  # from the backup that the migration made
