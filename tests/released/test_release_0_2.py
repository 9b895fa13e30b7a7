"""The two promises: a home and the programs of release 0.2 work with today's code."""

from pathlib import Path

import pytest

from captions.evidence import verdicts
from showtell import api
from tests.needs import ROOT
from tests.released import home_0_2
from tests.released.releases import build, holds, programs, source_of, write_photos
from tests.runs import showtell


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return source_of("c9ed134", tmp_path_factory.mktemp("release"))


def test_its_home_opens_and_the_next_run_replaces_only_the_decisions(
    release, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write_photos(Path("photos"), range(440))
    old = build(home_0_2, release, tmp_path)
    assert old.run["outcome"] == "pushed" and "publish" in {r["decision"] for r in old.captions}

    assert holds(api.load_model("home/serving/1").caption("photos"), old.captions)
    assert holds(showtell("history", "--home", "home", "--json").json, old.history)
    standing = verdicts.standing(Path("home/reviews"))
    assert [[v.name, v.caption, v.corrected] for v in standing] == old.verdicts
    status = showtell("status", "--home", "home", "--json")
    assert (status.status, status.json["promise"]) == (0, None)
    Path(old.run["report"]).unlink()
    assert showtell("report", "--home", "home", "--no-open").status == 0
    assert "release made no promise" in Path(old.run["report"]).read_text()

    again = api.run("photos", config="synthetic", settings=home_0_2.QUICK, home="home")
    assert (again["outcome"], again["data"]["newly_encoded"]) == ("pushed", 0)
    assert holds(again, {key: old.run[key] for key in ("training_seconds", "scores")})
    assert again["data"]["splits"] == old.run["data"]["splits"]
    rows = api.load_model("home/serving/2").caption("photos")
    assert [row["caption"] for row in rows] == [row["caption"] for row in old.captions]
    assert any(row["decision"] == "publish" for row in rows) == bool(again["promise"])


def test_the_programs_of_its_manual_run_unchanged(release, scenes, tmp_path, monkeypatch):
    *interface, own_pipeline = programs(release / "docs/python.md")
    assert (
        interface == programs(ROOT / "docs/python.md")[: len(interface)]
    )  # which another test runs
    monkeypatch.chdir(tmp_path)
    Path("photos").symlink_to(scenes)
    exec(own_pipeline, {})
    model = api.load_model("mine/serving")
    assert model.evaluate("photos", split="eval")["bleu4"] >= 40
    assert {row["decision"] for row in model.caption("photos")} == {"review"}  # with no Calibrator
