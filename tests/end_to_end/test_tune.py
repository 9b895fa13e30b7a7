"""`showtell tune`, interrupted and resumed; then a run of its config, as an ensemble."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.plugins.hparams import metadata

from components.gate import neighbours
from pipeline.home.folder import Home
from pipeline.home.metadata import Metadata
from tests.runs import ran, run_arguments, showtell
from trainer.data.features import FeatureStore
from trainer.data.records import read_records
from trainer.training.learner import Learner

SETTINGS = [
    *("train.epochs=4", "train.learning_rate=0.00001", "train.checkpoint_seconds=0"),
    "tune.space.train.learning_rate=[0.0001, 0.02]",
    "webhook.url=http://127.0.0.1:9/secret",
]


@pytest.fixture(scope="module")
def tuned(scenes, tmp_path_factory):
    """What there was to see right after the search, since a later test changes the home."""
    home, steps, read = tmp_path_factory.mktemp("tuned"), [], set()
    learn, vectors = Learner.learn, FeatureStore.vectors

    def counting(self, batch, step, *rest):
        rate = self._phase.learning_rate
        if (rate, step) == (0.02, 3) and "stopped" not in steps:
            steps.append("stopped")
            raise KeyboardInterrupt
        steps.append((rate, step))
        return learn(self, batch, step, *rest)

    def noting(self, hashes):
        read.update(hashes)
        return vectors(self, hashes)

    arguments = ["tune", *run_arguments(scenes, home, *SETTINGS[:-1])[1:], "--trials", 3]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Learner, "learn", counting)
        patch.setattr(FeatureStore, "vectors", noting)
        patch.setattr(neighbours, "edited_copies", lambda *_: {})  # which tunes nothing
        assert showtell(*arguments).status == 130
        outcome = showtell(*arguments, "--set", SETTINGS[-1])
    assert outcome.status == 0, outcome.err
    home, result = Home(home), outcome.json
    hashes = {
        name: {
            r.hash for r in read_records(list(home.artifacts.glob(f"Cap*/captions/*/*-{name}/*")))
        }
        for name in ("eval", "test")
    }
    return SimpleNamespace(
        home=home,
        result=result,
        steps=steps,  # each that was taken
        read=read,  # the photos whose features were read
        hashes=hashes,
        versions=home.serving.versions(),
        page=Path(result["report"]).read_text(),
        board=EventMultiplexer().AddRunsFromDirectory(str(home.tensorboard)).Reload(),
    )


def test_it_resumes_stops_the_poor_trial_and_pushes_nothing(tuned):
    result, steps, page = tuned.result, tuned.steps, tuned.page
    assert "stopped" in steps and len(set(steps)) == len(steps)
    reached = {
        t["settings"]["train.learning_rate"]: t["scores"][-1]["share"] for t in result["trials"]
    }
    assert reached == {0.00001: 1, 0.0001: 1 / 6, 0.02: 1}
    assert result["outcome"] == "tuned" and ran(result) <= {
        "Tuner",
        "ImportHome",
        "ImportSchemaGen",
    }
    assert not tuned.versions
    assert "Trials" in page and ">stopped<" in page and result["config"] in page


def test_it_reads_neither_test_nor_the_photos_that_calibrate(tuned):
    read, held_out, test = tuned.read, tuned.hashes["eval"], tuned.hashes["test"]
    assert test and read.isdisjoint(test) and len(held_out & read) == len(held_out) // 3


def test_tensorboard_names_each_trial_and_has_its_settings(tuned):
    result, board = tuned.result, tuned.board
    name = f"{result['run_id']}-trial-{result['best']}"
    content = board.PluginRunToTagToContent("hparams")[name][metadata.SESSION_START_INFO_TAG]
    settings = metadata.parse_session_start_info_plugin_data(content).hparams
    assert settings["train.learning_rate"].number_value == 0.02
    assert board.Tensors(name, "eval/cider")


@pytest.mark.long
def test_its_config_is_pushed_with_only_the_new_member_trained(tuned, monkeypatch):
    home, result = tuned.home, tuned.result
    config = yaml.safe_load(Path(result["config"]).read_text())
    assert config["train"]["learning_rate"] == 0.02 and not config["webhook"]
    widths, learn = set(), Learner.learn
    monkeypatch.setattr(
        Learner,
        "learn",
        lambda self, *a: widths.add(self._model.spec.settings.hidden_size) or learn(self, *a),
    )
    assert showtell("prune", "--home", home.path).status == 0
    member = "ensemble.members=[{decoder: {hidden_size: 40}}]"
    run = showtell(
        "run", "--config", result["config"], "--home", home.path, "--set", member, "--json"
    ).json
    assert run["outcome"] == "pushed" and widths == {40}
    assert "in an ensemble of 2" in Path(run["report"]).read_text()
    assert showtell("prune", "--home", home.path).status == 0
    links = {link.name: link.exists() for link in home.tensorboard.iterdir()}
    assert all(links.values()) and f"{run['run_id']}-member-2" in links
    assert f"{result['run_id']}-trial-1" not in links

    # A run without the member would cost another export, and only its settings are in question.
    real = Metadata.run

    def recorded(self, run_id):
        found = real(self, run["run_id"])
        alone = found.config | {"ensemble": found.config["ensemble"] | {"members": []}}
        return replace(found, config=alone) if run_id == "alone" else found

    monkeypatch.setattr(Metadata, "run", recorded)
    rows = showtell("compare", "alone", run["run_id"], "--home", home.path, "--json").json
    assert rows[1]["settings"] == {"ensemble.members.0.decoder.hidden_size": 40}
