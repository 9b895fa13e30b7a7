import datetime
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
        ("train.epocs=1", "Did you mean train.epochs"),
        ("trian.epochs=1", "Did you mean train?"),
        ("train.beam_size=1", "Did you mean search.beam_size"),
        ("train.phases=[{kind: self_critical, sample: 3}]", "Did you mean train.phases.samples"),
        ("train.epochs=-1", "train.epochs: input should be greater than 0 (got -1)"),
        ("gate.min_gain=.nan", "finite"),
        ("encoder.name=vgg", "resnet50"),
        ("machines=[alone]", "machines.0 takes HOST:PORT, but got 'alone'."),
        ("webhook.url=slack", "webhook.url takes a URL that starts with http"),
        ("data.caption_column=[a, b]", "caption_column takes text, but got the list ['a', 'b']."),
        ("model.weights=https://example.com/w", "model.weights takes a path on this machine, but"),
        ("encoder.weights=s3://bucket/w", "but got the URL s3://bucket/w."),
        ("train.epochs=many", "train.epochs takes a number, but got the text 'many'."),
        ("train.epochs=yes", "train.epochs takes a number, but got true."),
        ("train.epochs=", "train.epochs takes a number, but got no value."),
        ("train.batch_size=1.5", "takes a whole number, but got the number 1.5."),
        ("train.warm_start=maybe", "takes true or false or 'auto', but got the text 'maybe'."),
        ("data.facts=[a, 3]", "each item is text, but got the number 3 in its entry 1."),
        ("train.phases=[{kind: fine_tune, crop: 3}]", "train.phases.0.crop takes true or false"),
        ("train.phases=[{kind: other}]", "train.phases.0 needs a `kind`: 'cross_entropy', "),
        ("ensemble.members=[{train: {epochs: a}}]", "members.0.train.epochs takes a number, but"),
        ("tune.space={train: {epochs: [a]}}", "tune.space.train.epochs takes a number, but got"),
        ("train.phases.3.epochs=1", "train.phases"),
        ("train.epochs", "KEY=VALUE"),
    ],
)
def test_a_bad_setting_gets_a_sentence(assignment, says):
    with pytest.raises(InputError, match=re.escape(says)):
        load(assignment)


@pytest.mark.parametrize(
    "assignment",
    ["mlflow.uri=http://a:hush/1@h", "mlflow=a:hush@h", "webhook=s3://hush", "webhook.url=hush"],
)
def test_a_refused_url_is_not_shown(assignment):
    with pytest.raises(InputError) as refusal:
        load(assignment)
    assert "hush" not in str(refusal.value)


@pytest.mark.parametrize(
    "text, says",
    [
        (b"train:\n  epochs: 1\ntrain:\n  seed: 2", "line 3: train is given twice"),
        (b"train:\n\tepochs: 1", "line 2"),
        (b"- train", "must hold sections"),
        (b"train: 3", "train takes a mapping of settings, but got the number 3."),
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


def settings_in(section, place=()):
    for name, field in section.model_fields.items():
        yield ".".join([*place, name])
        if field.annotation in loading.sections_in(field.annotation):
            yield from settings_in(field.annotation, (*place, name))


@pytest.mark.parametrize("key", settings_in(Config))
def test_every_setting_refuses_a_wrong_kind_and_says_what_it_takes_and_got(key):
    usual = Config().model_dump(mode="json")
    for name in key.split("."):
        usual = usual[name]
    wrong = {"date": datetime.date(2024, 1, 2)}
    if not isinstance(usual, dict):
        wrong["mapping"] = {"a": 1}
    if not (isinstance(usual, list) or key == "data.files"):
        wrong["list"] = ["a", "b"]
    if not (isinstance(usual, bool) or key == "train.warm_start"):
        wrong["true"] = True
    if isinstance(usual, int | float | dict):
        wrong["text"] = "many"
    for kind, value in wrong.items():
        with pytest.raises(InputError, match=rf"{key} takes .+, but got (the |a )?{kind}"):
            loading.load(overrides={key: value})


def test_a_column_in_brackets_is_still_text():
    assert load("data.caption_column=[title]").data.caption_column == "[title]"


def test_a_wrong_kind_of_beam_options_shows_no_secret():
    with pytest.raises(InputError, match="beam takes a mapping .* but got a list.$"):
        load("beam=[--s3_secret_access_key=hush]")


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
