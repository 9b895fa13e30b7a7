import re

import pytest

from captions.errors import InputError
from pipeline.config import loading, reference
from pipeline.config.settings import Config


def load(*assignments, source=None, data="/photos"):
    return loading.load(source, data, loading.parse_overrides(assignments))


@pytest.mark.parametrize("name", loading.PRESETS)
def test_a_preset_loads_and_opens_with_its_command(name):
    assert load(source=name).data.path == "/photos"
    assert "showtell " in loading.PRESETS[name].read_text().partition("\n\n")[0]


def test_a_member_that_sets_nothing_is_still_listed():
    config = load("ensemble.members=[{}, {train: {epochs: 2}}]")
    assert loading.flatten(config.ensemble.model_dump()) == {
        "members.0": {},
        "members.1.train.epochs": 2,
    }


def test_real_data_gets_siglip_and_no_data_the_synthetic_preset():
    assert load().encoder.name == "siglip"
    plain = load("train.epochs=3", data=None)
    assert (plain.encoder.name, plain.train.epochs, plain.train.learning_rate) == ("tiny", 3, 0.01)
    with pytest.raises(InputError, match="--data"):
        load(source="flickr8k", data=None)


def test_set_wins_over_the_file_whose_paths_are_its_own(tmp_path):
    file = tmp_path / "team.yaml"
    file.write_text("data: {path: photos}\ngate:\ntrain: {epochs: 2, seed: 4, learning_rate: 1e-3}")
    found = load("train.epochs=5", source=file, data=None)
    assert found.data.path == str(tmp_path / "photos")
    assert (found.train.epochs, found.train.seed, found.train.learning_rate) == (5, 4, 0.001)


def test_set_reaches_into_phases_and_keeps_text_as_text():
    found = load(
        "train.phases=[{kind: self_critical}]",
        "train.phases.0.epochs=7",
        "data.caption_column=no",
        "data.id_column=2024",
        "data.marker=null",
    )
    assert found.train.phases[0].epochs == 7
    assert (found.data.caption_column, found.data.id_column, found.data.marker) == (
        "no",
        "2024",
        None,
    )


@pytest.mark.parametrize(
    "assignment, says",
    [
        ("train.epocs=1", "the nearest is train.epochs"),
        ("trian.epochs=1", "the nearest is train."),
        ("train.beam_size=1", "the nearest is search.beam_size"),
        ("train.phases=[{kind: self_critical, sample: 3}]", "the nearest is train.phases.samples"),
        ("train.epochs=-1", "train.epochs: input should be greater than 0 (got -1)"),
        ("gate.min_gain=.nan", "finite"),
        ("encoder.name=vgg", "resnet50"),
        ("machines=[alone]", "machines"),
        ("train.phases.3.epochs=1", "train.phases"),
        ("train.epochs", "KEY=VALUE"),
    ],
)
def test_a_bad_setting_gets_a_sentence(assignment, says):
    with pytest.raises(InputError, match=re.escape(says)):
        load(assignment)


@pytest.mark.parametrize(
    "text, says",
    [
        (b"train:\n  epochs: 1\ntrain:\n  seed: 2", "line 3: train is given twice"),
        (b"train:\n\tepochs: 1", "line 2"),
        (b"- train", "must hold sections"),
        (b"train: 3", "train: "),
        (b"\xff\x00\x01", "not YAML"),
        (b"[" * 5000, "bad.yaml"),
        (b"#" * (loading.MAX_FILE_BYTES + 1), "too large"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_gets_a_sentence(tmp_path, text, says):
    (tmp_path / "bad.yaml").write_bytes(text)
    with pytest.raises(InputError, match=says):
        load(source=tmp_path / "bad.yaml")


def test_secrets_are_not_kept():
    kept = load("webhook.url=http://127.0.0.1/hush", "beam.s3_secret_access_key=hush")
    assert "hush" not in str(kept.without_secrets())


def test_the_commented_config_holds_the_defaults(tmp_path):
    text = reference.commented_config("/photos")
    uncommented = re.sub(r"^  # ", "  ", text, flags=re.MULTILINE)
    assert uncommented.count("\n  epochs: ") == 1
    for version in (text, uncommented):
        (tmp_path / "showtell.yaml").write_text(version)
        assert loading.load(tmp_path / "showtell.yaml") == Config(data={"path": "/photos"})
