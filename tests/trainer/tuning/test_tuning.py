"""Which trials go on, with scores that are made up; and that a pause changes no training."""

from types import SimpleNamespace

import numpy as np
import pytest

from captions.errors import InputError
from pipeline.config.loading import load
from tests.trainer.scenes import result, vary
from trainer.hardware import machine
from trainer.model.family import family
from trainer.registry import MODELS
from trainer.training import run
from trainer.training.job import Diverged
from trainer.tuning.halving import NUMBER, SuccessiveHalving
from trainer.tuning.settings import Range, TuneSettings
from trainer.tuning.trials import TrialRunner

SPACE = {
    "train.learning_rate": Range(min=0.001, max=1.0, log=True),
    "model.rank": Range(min=1, max=9),
}


@pytest.fixture
def search(tmp_path, monkeypatch):
    def make_job(number, values):
        return SimpleNamespace(number=number, settings=SimpleNamespace(validation_metric="cider"))

    def go(objective, space=SPACE):
        monkeypatch.setattr(machine, "release_memory", lambda: None)
        monkeypatch.setattr(run, "train_until", lambda job, share: objective(job.number, share))
        oracle = SuccessiveHalving(space, dict.fromkeys(space, 0.5), 12, 0)
        tuner = TrialRunner(oracle, make_job, str(tmp_path))
        tuner.search()
        reached = {row["trial"]: row["scores"][-1]["share"] for row in tuner.rows if row["scores"]}
        return tuner.get_best_hyperparameters()[0].values[NUMBER], reached, tuner.rows

    return go


def test_the_best_quarter_goes_on_and_twelve_trials_cost_under_five_trainings(search):
    # 12, 11 and 10 lead at first, and then 10 does. Early scores are the highest, and never win.
    best, reached, rows = search(lambda n, share: {1 / 6: 100 + n, 0.5: -n, 1.0: n}[share])
    assert best == 10 and reached == dict.fromkeys(range(2, 10), 1 / 6) | {
        1: 1,
        10: 1,
        11: 0.5,
        12: 0.5,
    }
    assert (
        sum(reached.values()) == pytest.approx(TuneSettings().trainings)
        and TuneSettings().trainings < 5
    )
    for values in (row["settings"] for row in rows[1:]):
        assert list(values) == list(SPACE)  # trial 1's order, which heads the tables' columns
        assert 0.001 <= values["train.learning_rate"] <= 1 and values["model.rank"] in range(1, 10)
    assert [row["settings"] for row in search(lambda n, share: 0)[2]] == [
        r["settings"] for r in rows
    ]


def test_the_config_as_it_stands_wins_a_tie_and_a_small_space_is_tried_once(search):
    best, _, rows = search(lambda n, share: 1.0, {"decoder.dropout": [0, 0.1, 0.5]})
    assert best == 1 and sorted(row["settings"]["decoder.dropout"] for row in rows) == [0, 0.1, 0.5]


def test_a_trial_that_diverges_is_out_and_any_other_failure_ends_the_search(search):
    def failing(error, numbers):
        def objective(number, share):
            if number in numbers:
                raise error
            return number

        return objective

    best, _, rows = search(failing(Diverged("Lower it."), [1, 9, 10, 11, 12]))
    assert best == 8 and rows[11]["error"] == "Lower it."
    with pytest.raises(Diverged, match="No trial finished training"):
        search(failing(Diverged("Lower it."), range(13)))
    with pytest.raises(OSError, match="full"):
        search(failing(OSError("full"), [3]))


def test_a_paused_training_ends_as_an_unbroken_one_and_keeps_its_scores(trained, tmp_path, caplog):
    job = vary(trained, tmp_path)
    with caplog.at_level("DEBUG", "showtell"):
        early = run.train_until(job, 1 / 6)
    bars = {record.bar[0]: record.bar[1:] for record in caplog.records if hasattr(record, "bar")}
    done, total = bars["Phase 1 (cross_entropy)"]
    assert done == total  # or the next trial would show this one's bar
    assert early < run.train_until(job, 1) == result(trained).history.best
    for name, weights in result(trained).weights.items():
        np.testing.assert_allclose(result(job).weights[name], weights, atol=1e-5)
    assert run.train_until(job, 1 / 6) == early


@pytest.mark.parametrize("name", MODELS)
def test_each_kind_of_models_own_space_is_one_that_a_user_could_give(name):
    given = load(None, "photos", {"model.name": name, "tune.space": dict(family(name).space)})
    assert given.tune.for_model(family(name)) == TuneSettings().for_model(family(name)) != {}


@pytest.mark.parametrize(
    "key, values, sentence",
    [
        ("encoder.name", ["tiny"], "must be one of the sections"),
        ("train.validation_metric", ["loss"], "cannot be tuned"),
        ("train.learning_rate", 0.1, "must be a list"),
        ("train.learning_rate", {"min": 0, "max": 1, "log": True}, "above 0 if log is true"),
        ("decoder.dropout", {"min": 0.1, "max": 1.5}, "tune.space.decoder.dropout: input should"),
        ("decoder.droput", [0.1], "no such setting"),
    ],
)
def test_a_bad_space_is_refused(key, values, sentence):
    with pytest.raises(InputError, match=sentence):
        load(None, "photos", {f"tune.space.{key}": values})
