"""The one estimate of a run's time."""

import re

import pytest

from pipeline.config import loading
from pipeline.home.folder import Home
from pipeline.home.metadata import Metadata
from pipeline.resolve import cost, resolve
from tests.runs import showtell
from trainer.hardware import machine
from trainer.model.family import DataSize
from trainer.registry import PRETRAINED, SCRATCH

FLICKR8K = DataSize(6000, 1000, 1000, 30_000, 10.8)
FEW = DataSize(300, 100, 200, 300, 10.8)


@pytest.fixture
def home(tmp_path, monkeypatch):
    """On the two cores that the rates come from."""
    monkeypatch.setattr(machine, "cores", lambda: 2)
    monkeypatch.setattr(machine, "has_fast_bfloat16", lambda: True)
    made = Home(tmp_path / "home")
    made.create()
    made.runs.mkdir(exist_ok=True)
    return made


def config_for(name, **settings):
    return loading.load(None, "photos", settings).for_model(name)


def minutes(config, data, home):
    return cost.minutes_here(config, cost.seconds_on_two_cores(config, data), home)


def test_it_is_near_the_run_that_the_manual_timed(home, monkeypatch):
    config, timed = config_for(PRETRAINED), FEW._replace(test=50)
    fast = minutes(config, timed, home)
    assert fast.encode == 3 and sum(fast) == pytest.approx(6.4, rel=0.3)
    monkeypatch.setattr(machine, "has_fast_bfloat16", lambda: False)
    assert minutes(config, timed, home).encode == pytest.approx(450 / 0.9 / 60, rel=0.15)


@pytest.mark.parametrize("tuning", [False, True])
@pytest.mark.parametrize("name, data", [(SCRATCH, FLICKR8K), (PRETRAINED, FEW)])
def test_the_parts_add_up(home, said, name, data, tuning):
    cost.announce(config_for(name), data, home, 0, tuning)
    total, *parts = map(int, re.findall(r"(\d+) (?:min:|to encode|to train|for the)", said()))
    assert len(parts) == 3 and sum(parts) == total


def test_check_and_run_give_the_same_time(home, scenes, said):
    resolved = resolve(loading.load("pretrained", scenes), home)
    cost.announce(resolved.config, resolved.size, home, stored=0)
    checked = showtell("check", scenes, "--config=pretrained", "--home", home.path, "--json").json
    assert f"about {checked['first_run']['minutes']} min" in said()


def test_a_first_run_names_the_quicker_encoder(home, said):
    cost.announce(config_for(SCRATCH), FLICKR8K, home, stored=0)
    assert "7 to encode 8,000 photos" in said()
    assert "`--set encoder.name=resnet50` would encode the photos in 2 min" in said()


def test_only_photos_without_features_count(home, said):
    cost.announce(config_for(SCRATCH, **{"encoder.name": "resnet101"}), FLICKR8K, home, stored=4000)
    assert "1 to encode 4,000 photos" in said() and "--set" not in said()


@pytest.mark.parametrize("stored", [7999, 8000, 9000])
def test_a_repeated_run_expects_no_work_although_duplicates_share_features(home, said, stored):
    cost.announce(config_for(SCRATCH), FLICKR8K, home, stored)
    assert said() == ""


def test_limits_members_and_long_captions_change_the_training():
    def training(data=FLICKR8K, **settings):
        return cost.seconds_on_two_cores(config_for(SCRATCH, **settings), data).train

    assert training(**{"train.max_steps": 10}) < training() / 10
    assert training(**{"ensemble.members": [{}, {}]}) == pytest.approx(3 * training())
    assert training(FLICKR8K._replace(words=44)) == pytest.approx(4 * training())


def test_the_times_that_a_home_measured_correct_the_estimate(home):
    config, metadata = config_for(PRETRAINED), Metadata(home)
    expected = cost.seconds_on_two_cores(config, FEW)

    def finished(name, encoded, steps, training, served=None):
        stored = {"expected": expected._asdict()}
        metadata.begin(name, config.without_secrets())
        metadata.note_config(name, config.without_secrets(), stored)
        splits = {s: {"images": getattr(FEW, s), "captions": 0} for s in ("train", "eval", "test")}
        seconds = dict(zip(("ImageEncoder", "Trainer", "Evaluator"), steps, strict=True))
        result = {
            "outcome": "pushed",
            "data": {"splits": splits, "newly_encoded": encoded},
            "steps": {step: {"seconds": each} for step, each in seconds.items()},
            "training_seconds": training,
            "served_scores": served,
        }
        metadata.end(name, result)
        return minutes(config, FEW, home)

    other = minutes(config_for(SCRATCH), FLICKR8K, home)
    assert finished("first", 600, (2400, 660, 540), 600) == (40, 10, 10)
    assert finished("cached", 0, (9, 0, 0), 600, {"version": 1}) == (40, 10, 10)
    # A fifth of the photos at twice the speed. A warm start says nothing about a whole training.
    assert finished("warm", 120, (240, 90, 270), 60, {"version": 1}) == (20, 10, 5)
    assert minutes(config_for(SCRATCH), FLICKR8K, home) == other


def test_a_real_run_leaves_what_the_next_estimate_needs(pushed_home):
    run = Metadata(Home(pushed_home)).runs()[0]
    pace = cost._ratios(cost.Parts(**run.resolved["expected"]), run.result, run.config)
    assert 0 < pace["evaluate"] < 100
