"""Which kind of model a run trains, and what it says before it starts."""

import huggingface_hub.constants
import pytest

from captions import atomic
from captions.errors import InputError
from captions.files import HOME_MARKER
from captions.records import Photo
from captions.settings import DataSettings
from pipeline.config import loading
from pipeline.home.folder import Home
from pipeline.runners import choice, cost, preflight
from tests.runs import showtell
from trainer import card, machine
from trainer.backbone import Backbone
from trainer.encoders import ENCODERS
from trainer.encoders.weights import Weights
from trainer.registry import PRETRAINED, SCRATCH

FEW = cost.DataSize(240, 30, 30, captions=240)


@pytest.fixture
def chosen(tiny_smolvlm, tmp_path):
    def choose(settings=None, data=FEW, source=None):
        config = loading.load(
            source, "photos", {"model.weights": str(tiny_smolvlm), **(settings or {})}
        )
        return choice.choose(config, Home(tmp_path), data)

    return choose


@pytest.fixture
def offline(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "empty"))


@pytest.mark.parametrize(
    "settings, model, reason",
    [
        ({}, PRETRAINED, "about 240 training captions"),
        ({"train.seed": 1, "search.beam_size": 1, "gate.min_gain": 1}, PRETRAINED, "240"),
        ({"encoder.name": "siglip"}, SCRATCH, "encoder.name is set"),
        ({"decoder.dropout": 0}, SCRATCH, "decoder.dropout is set"),
        ({"vocabulary.keep_case": True}, SCRATCH, "vocabulary.keep_case is set"),
        ({"train.epochs": 8}, SCRATCH, "train.epochs is set"),
        ({"train.phases": [{"kind": "self_critical"}]}, SCRATCH, "train.phases is set"),
    ],
)
def test_in_a_new_home(chosen, said, settings, model, reason):
    assert chosen(settings).model.name == model
    assert reason in said() and "chooses the other kind" in said()


def test_many_captions_and_the_released_presets_mean_scratch(chosen):
    assert chosen(data=FEW._replace(captions=choice.CROSSOVER)).model.name == SCRATCH
    presets = {name: chosen(source=name).model.name for name in loading.PRESETS}
    assert presets.pop("pretrained") == PRETRAINED and set(presets.values()) == {SCRATCH}


def test_a_home_keeps_its_kind(chosen, tmp_path):
    (tmp_path / HOME_MARKER).write_text('{"format_version": 1, "mysql": null}')
    assert chosen().model.name == SCRATCH
    Home(tmp_path).note_model(PRETRAINED)
    assert chosen({"train.epochs": 1}, FEW._replace(captions=10**6)).model.name == PRETRAINED
    assert chosen({"encoder.name": "tiny"}).model.name == SCRATCH
    assert not Home(tmp_path).hashes_files


@pytest.mark.parametrize("encoder, model", [("resnet50", SCRATCH), ("tiny", PRETRAINED)])
def test_what_is_served_counts_unless_it_is_the_scenes_model(chosen, tmp_path, encoder, model):
    ids = {"model_id": "a", "weights_id": "a", "settings": {"encoder": {"name": encoder}}}
    served = card.ModelCard(model=SCRATCH, features=None, has_attention=False, search={}, **ids)
    atomic.write_json(tmp_path / "serving/1" / card.EXTRAS / card.CARD, served.model_dump())
    Home(tmp_path).note_model(PRETRAINED)  # an experiment that was not pushed
    assert chosen().model.name == model


def test_each_kind_has_its_defaults_and_the_user_has_the_last_word(chosen):
    phases = [{"kind": "self_critical", "samples": 3}]
    config = chosen({"train.epochs": 8, "train.phases": phases}, source="pretrained")
    assert (config.train.epochs, config.train.batch_size) == (8, 8)
    assert (config.train.phases[0].samples, config.train.phases[0].batch_size) == (3, 4)
    assert config.search.as_given()["max_length"] is None
    assert chosen({"model.name": SCRATCH}).train.batch_size == 64


@pytest.mark.parametrize(
    "settings",
    [
        {"decoder.name": "attention"},
        {"encoder.name": "resnet50"},
        {"train.phases": [{"kind": "fine_tune"}]},
        {"train.precision": "float16"},
    ],
)
def test_what_the_pretrained_model_would_ignore_is_refused(chosen, settings):
    with pytest.raises(InputError, match="is only for scratch"):
        chosen(settings, source="pretrained")


def test_what_scratch_ignores_is_named(chosen, said):
    chosen({"model.rank": 4, "train.epochs": 1})
    assert "Only a pretrained model reads model.rank" in said()


def test_without_the_weights(chosen, offline, said, scenes, tmp_path):
    assert chosen({"model.weights": None}).model.name == SCRATCH
    assert "showtell download smolvlm-256m DIR" in said()
    for command in (["caption", "--pretrained"], ["run", "--config=pretrained", "--data"]):
        outcome = showtell(*command, scenes, "--home", tmp_path / "home")
        assert (outcome.status, "showtell download smolvlm-256m DIR" in outcome.err) == (1, True)
    assert not (tmp_path / "home").exists()


def test_with_too_little_memory(chosen, said, monkeypatch, scenes, tiny_smolvlm, tmp_path):
    monkeypatch.setattr(machine, "free_memory", lambda: 10**9)
    assert chosen().model.name == SCRATCH and "1.0 GB is free" in said()
    config = loading.load("pretrained", scenes, {"model.weights": str(tiny_smolvlm)})
    with pytest.raises(InputError, match="needs about .* GB of memory"):
        preflight.check(config, Home(tmp_path))


def test_the_size_of_data_whose_split_the_hash_decides():
    photos = [Photo(str(n), "", ("a b", "a b c d")) for n in range(100)]
    photos += [Photo("given", "", ("a b c",), "eval")]
    assert cost.size_of(photos, DataSettings()) == (80, 11, 10, 160, 3.0, 4)


@pytest.fixture
def estimate(monkeypatch, said):
    """What a run on Flickr8k says first, where float32 products reach 240 GFLOP/s."""

    def announce(encoder, stored, reduced=240):
        rates = {"exact": 240, "encode": reduced, "train": reduced}
        monkeypatch.setattr(cost, "_rates", lambda *_: rates)
        config = loading.load(None, "photos", {"encoder.name": encoder})
        backbone = Backbone(
            model=SCRATCH,
            name=encoder,
            encoder=config.encoder,
            feature_key="",
            weights=Weights(None, ""),
            gflop=ENCODERS[encoder].gflop,
        )
        cost.announce(config, backbone, cost.DataSize(6000, 1000, 1000, 30_000, 10.8), stored)
        return said()

    return announce


def test_a_first_run_says_how_long_it_will_take_and_names_the_quicker_encoder(estimate):
    sentences = estimate("siglip", stored=0)
    assert "23 to encode 8,000 photos with siglip" in sentences
    assert "`--set encoder.name=resnet50` would encode in 5 min" in sentences


def test_bfloat16_speeds_up_the_training_photos(estimate):
    assert "15 to encode" in estimate("siglip", stored=0, reduced=480)


def test_only_photos_without_features_count(estimate):
    sentences = estimate("resnet50", stored=4000)
    assert "3 to encode 4,000 photos" in sentences and "--set" not in sentences


@pytest.mark.parametrize("stored", [7999, 8000, 9000])
def test_a_repeated_run_expects_no_work_although_duplicates_share_features(estimate, stored):
    assert estimate("siglip", stored) == ""
