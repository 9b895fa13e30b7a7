"""The two promises: a home and the programs of release 0.2 work with today's code."""

from pathlib import Path

import pytest

from captions.evidence import verdicts
from showtell import api
from tests.needs import ROOT
from tests.released import home_0_2
from tests.released.releases import holds, programs, source_of, unpacked
from tests.runs import showtell


@pytest.fixture
def old():
    with unpacked("0.2") as said:
        yield said


@pytest.fixture(scope="module")
def manual(tmp_path_factory):
    return programs(source_of("0.2", tmp_path_factory.mktemp("release")) / "docs/python.md")


def test_its_home_opens(old):
    assert old.run["outcome"] == "pushed" and "publish" in {r["decision"] for r in old.captions}

    assert holds(api.load_model("home/serving/1").caption("photos"), old.captions)
    assert holds(showtell("history", "--home", "home", "--json").json, old.history)
    standing = verdicts.current(Path("home/reviews"))
    assert [[v.name, v.caption, v.corrected] for v in standing] == old.verdicts
    status = showtell("status", "--home", "home", "--json")
    assert (status.status, status.json["promise"]) == (0, None)
    Path(old.run["report"]).unlink()
    assert showtell("report", "--home", "home", "--no-open").status == 0
    assert "this run had no promises" in Path(old.run["report"]).read_text()


@pytest.mark.long
def test_the_next_run_replaces_only_the_decisions(old):
    again = api.run("photos", config="synthetic", settings=home_0_2.QUICK, home="home")
    assert (again["outcome"], again["data"]["newly_encoded"]) == ("pushed", 0)
    assert holds(again, {key: old.run[key] for key in ("training_seconds", "scores")})
    assert again["data"]["splits"] == old.run["data"]["splits"]
    rows = api.load_model("home/serving/2").caption("photos")
    assert [row["caption"] for row in rows] == [row["caption"] for row in old.captions]
    assert any(row["decision"] == "publish" for row in rows) == bool(again["promise"])


def test_its_manuals_examples_of_the_interface_are_still_ours(manual):
    """tests/end_to_end/test_python_examples.py runs them."""
    *interface, _ = manual
    assert interface == programs(ROOT / "docs/python.md")[: len(interface)]


@pytest.mark.long
def test_its_manuals_own_pipeline_runs_unchanged(manual, scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").symlink_to(scenes)
    exec(manual[-1], {})
    model = api.load_model("mine/serving")
    assert model.evaluate("photos", split="eval")["bleu4"] >= 40
    assert {row["decision"] for row in model.caption("photos")} == {"review"}  # with no Calibrator
