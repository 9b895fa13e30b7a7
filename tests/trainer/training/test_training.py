import gc
import logging
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
import yaml
from pydantic import ValidationError
from safetensors.numpy import load_file
from tensorflow.python.summary.summary_iterator import summary_iterator

from captions.errors import InputError, ShowtellError
from captions.metrics import CiderReward, Scorer
from tests.needs import ROOT
from tests.trainer.scenes import SMALL, from_features, result, vary, with_spec
from trainer.captioners.served import ServedModel
from trainer.data.inputs import Corpus, stored_features
from trainer.encoders.network import read_weights
from trainer.export.saved_model import export
from trainer.model.words import END
from trainer.settings import DecoderSettings, SearchSettings, TrainSettings
from trainer.stored.card import read_card
from trainer.training import checkpoints
from trainer.training.learner import Learner
from trainer.training.run import folders, train
from trainer.training.self_critical import RewardedSampler


def train_until_killed(job, steps, monkeypatch):
    """Ctrl-C during the step after this many."""
    learn, taken = Learner.learn, []

    def counted(*arguments):
        if len(taken) == steps:
            raise KeyboardInterrupt
        taken.append(None)
        return learn(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Learner, "learn", counted)
        train(job)


def test_it_learns_and_keeps_only_the_best_weights(trained):
    history = result(trained).history
    assert [point["epoch"] for point in history.curve] == [3, 6]
    assert history.curve[-1]["bleu4"] > 70
    assert history.best == max(point["cider"] for point in history.curve)
    assert history.seconds > 0 and history.notes[0].startswith("Training on ")
    kept = [path.name for path in folders(trained)[0].rglob("*") if path.is_file()]
    assert kept == ["decoder.safetensors"]


def test_tensorboard_gets_losses_rate_norm_histograms_and_captions(trained):
    events = (event for file in trained.logs.iterdir() for event in summary_iterator(str(file)))
    tags = {value.tag for event in events for value in event.summary.value}
    assert {
        "train/loss",
        "train/learning_rate",
        "train/gradient_norm",
        "eval/eval_loss",
        "captions",
    } <= tags
    assert any(tag.startswith("weights/") for tag in tags)


def test_a_finished_training_reads_no_data(trained):
    train(replace(trained, features=None, train=[]))
    assert result(trained).weights


def test_training_leaves_no_graph_behind_to_hold_its_weights(job, tmp_path):
    def graphs():
        gc.collect()
        return {each for each in gc.get_objects() if issubclass(type(each), tf.Graph)}

    before = graphs()
    train(vary(job, tmp_path, max_steps=1))
    assert "_on_all_replicas" not in [getattr(each, "name", "") for each in graphs() - before]


def test_a_run_killed_in_each_phase_ends_like_an_unbroken_one(job, tmp_path, monkeypatch):
    phases = [{"kind": "self_critical", "max_steps": 4, "learning_rate": 0.003}]
    settings = {"epochs": 1.2, "validate_every": 0.5, "average_decay": 0.8, "phases": phases}
    whole = vary(job, tmp_path / "whole", **settings)
    broken = vary(job, tmp_path / "broken", checkpoint_seconds=0, **settings)
    train(whole)
    train_until_killed(broken, 17, monkeypatch)
    (folders(broken)[0] / ".staging-0123456789ab").write_text("")
    train_until_killed(broken, 13 + 2, monkeypatch)
    train(broken)

    for phase in (0, 1):
        np.testing.assert_equal(result(broken, phase).weights, result(whole, phase).weights)
    history = result(broken).history
    assert history.curve == result(whole).history.curve
    assert "Phase 1 (cross_entropy) resumed at step 17 of 30." in history.notes
    assert "Phase 2 (self_critical) resumed at step 2 of 4." in history.notes
    assert [path.name for folder in folders(broken) for path in folder.iterdir()] == ["result"] * 2


def test_a_setting_renames_its_own_phase_and_the_later_ones(job):
    def names(rate=0.1, **settings):
        phases = [{"kind": "self_critical", "learning_rate": rate}, {"kind": "fine_tune"}]
        return np.array(folders(vary(job, phases=phases, **settings)))

    assert (names(rate=0.2) != names()).tolist() == [False, True, True]
    assert (names(seed=1) != names()).all()
    assert (names(decoder={"dropout": 0.2}) != names()).all()
    assert (names(warmup=0.1) != names()).all()
    assert (names(checkpoint_seconds=5, accumulation_steps=2) == names()).all()
    assert names()[0] == folders(job)[0]


def test_a_phase_that_does_harm_stops_early_and_keeps_the_earlier_weights(trained, caplog):
    harm = {"learning_rate": 3, "validate_every": 0.1, "patience": 2}
    job = vary(trained, phases=[{"kind": "cross_entropy", **harm}])
    with caplog.at_level(logging.INFO, "showtell"):
        train(job)
    assert "Reusing the 1 phase(s)" in caplog.text
    np.testing.assert_equal(result(job).weights, result(trained).weights)
    assert [point["phase_number"] for point in result(job).history.curve] == [1, 1, 2, 2]
    stopped, kept = result(job).history.notes[-2:]
    assert "stopped early, at step 4 of 50" in stopped
    assert "did not improve cider, so the earlier weights are kept" in kept


def test_self_critical_training_raises_its_reward(trained):
    # At temperature 1 the samples start further from the best caption, and have more to gain.
    phase = {"kind": "self_critical", "epochs": 4, "learning_rate": 0.004, "temperature": 1}
    job = vary(trained, phases=[phase])
    train(job)
    rewards = [point["reward"] for point in result(job).history.curve if "reward" in point]
    assert rewards[-1] > 1.08 * rewards[0]


def test_the_reward_counts_the_end_and_each_sample_is_judged_against_the_others(trained):
    job = vary(trained, phases=[{"kind": "self_critical", "samples": 3}])
    model = job.model.build(job.spec)
    corpus, look_up = Corpus(job.train, model.tokenizer), model.tokenizer.look_up
    batch = corpus.batch(
        [0, 1], [corpus.captions[0][:1]] * 2, 1, stored_features(job.features, False)
    )
    model.set_weights(result(trained).weights)
    judged, mean = RewardedSampler(model, corpus, job.settings.phases[0], [0, 0])(
        tf.nest.map_structure(tf.constant, batch), 0
    )

    reward = CiderReward([[[*look_up(t), END] for t in r.tokens] for r in job.train])
    samples = enumerate(judged["tokens"].numpy().tolist())
    rewards = np.array([[reward(p, s[: s.index(END) + 1]) for s in each] for p, each in samples])
    assert mean == pytest.approx(rewards.mean()) and rewards.std() > 0
    others = (np.roll(rewards, 1, axis=1) + np.roll(rewards, 2, axis=1)) / 2
    np.testing.assert_allclose(judged["weight"], rewards - others, atol=1e-5)


def test_fine_tuning_changes_the_encoder_lowers_the_loss_and_is_exported(
    trained, tmp_path, monkeypatch
):
    # It tunes on photos that are new to the decoder, whose rate is next to nothing. So any gain
    # on them is the encoder's.
    rates = {"learning_rate": 1e-9, "encoder_learning_rate": 0.001}
    steps = {"epochs": 30, "batch_size": 50, "validate_every": 15, "label_smoothing": 0}
    phase = {"kind": "fine_tune", "layers": 2, "crop": False, "colour": False, **rates, **steps}
    job = replace(vary(trained, checkpoint_seconds=0, phases=[phase]), train=trained.eval)
    train_until_killed(job, 27, monkeypatch)
    train(job)
    history, first = result(job).history, result(trained).history.curve[-1]
    assert history.curve[-1]["eval_loss"] < 0.98 * first["eval_loss"]
    before, after = read_weights("tiny", None), load_file(result(job).tuned_encoder)
    changed = {name for name in after if not np.array_equal(before[name], after[name])}
    assert {"edges.weight", "cells.weight"} <= changed
    assert not any(name.startswith("colours") or "running" in name for name in after)

    export(job, SearchSettings(), tmp_path / "model", {})
    assert read_card(tmp_path / "model").features is None
    model, hashes = ServedModel(tmp_path / "model"), [record.hash for record in job.eval]
    served = model.caption(job.photos.read(hashes))
    scores = Scorer([r.captions for r in job.eval]).score([caption.text for caption in served])
    assert scores["cider"] == pytest.approx(history.best)
    frozen = from_features(model, job)
    assert served[0].log_prob != pytest.approx(frozen[0].log_prob, abs=1e-3)


def test_a_loss_that_is_not_finite_fails_the_run(job, tmp_path):
    job = vary(job, tmp_path, optimizer="sgd", learning_rate=1000, weight_decay=10, clip_norm=None)
    with pytest.raises(ShowtellError, match="not finite.*learning_rate"):
        train(job)
    with pytest.raises(ShowtellError, match="Training has not finished"):
        export(job, SearchSettings(), tmp_path / "model", {})


def test_an_empty_vocabulary_is_refused(job):
    with pytest.raises(InputError, match="vocabulary.min_count"):
        train(with_spec(job, words=[]))


def test_a_newer_checkpoint_is_refused_and_a_damaged_one_is_passed_over(
    tmp_path, monkeypatch, caplog
):
    folder = checkpoints.PhaseFolder(tmp_path, DecoderSettings())
    state = checkpoints.Checkpoint(
        checkpoints.History(), checkpoints.Position(3), {"a": {"b": np.ones(2)}}
    )
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "FORMAT_VERSION", 3)
        folder.save(state)
    with pytest.raises(InputError, match="has format 3"):
        folder.discard_if_unusable(set())
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:-4])
    folder.discard_if_unusable(set())
    assert folder.load() is None
    assert "is damaged" in caplog.text


@pytest.mark.parametrize(
    "settings, said",
    [
        ({"phases": [{"kind": "fine_tune"}, {"kind": "self_critical"}]}, "before fine_tune"),
        ({"phases": [{"kind": "self_critical"}], "validation_metric": "loss"}, "cider or bleu4"),
        ({"phases": [{"kind": "self_critical", "label_smoothing": 0.1}]}, "label_smoothing"),
        ({"epochs": 0}, "greater than 0"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, said):
    with pytest.raises(ValidationError, match=said):
        TrainSettings(**settings)


@pytest.mark.parametrize("name", ["paper", "coco"])
def test_the_full_size_presets_take_a_few_steps_of_each_phase(job, tmp_path, name):
    preset = yaml.safe_load((ROOT / "pipeline/config/presets" / f"{name}.yaml").read_text())
    phases = [{**phase, "max_steps": 2} for phase in preset["train"]["phases"]]
    job = replace(
        vary(job, tmp_path, DecoderSettings(**{**preset["decoder"], **SMALL}).model_dump()),
        settings=TrainSettings(**{**preset["train"], "max_steps": 2, "phases": phases}),
    )
    train(job)
    assert [point["step"] for point in result(job).history.curve] == [2, 4]
