import re
import shlex

import pytest

from captions.storage import safe_json
from components.gate.checks import CHECKS
from pipeline.config import command, loading
from pipeline.home.folder import FORMAT_VERSION, Home
from pipeline.home.metadata import Run
from pipeline.resolve import remembered
from pipeline.resolve.model import choose, for_size
from pipeline.results.advice import Adviser
from trainer.model.family import DataSize

DATA = "/data/it's $mine"
FIGURES = {
    "score": 18.56,
    "baseline": 18.8,
    "within_noise": True,
    "setting": "min_bleu4",
    "max_length": 20,
}
SIZE = DataSize(300, 100, 200, captions=300)
SECONDS = {"CaptionExampleGen": 9, "ImageEncoder": 300, "Trainer": 660, "Evaluator": 30}


def resolved(preset, data, settings=None):
    config = loading.load(preset, data, settings)
    return for_size(config, choose(config, None, SIZE).model, SIZE, None)


def config_of(words):
    """What `showtell run` would make of these arguments."""

    def values(flag):
        return [words[n + 1] for n, word in enumerate(words) if word == flag]

    source, data = (next(iter(values(flag)), None) for flag in ("--config", "--data"))
    return resolved(source, data, loading.parse_overrides(values("--set")))


def tips(config, home, rejections=(), warnings=(), push=True, runs=(), training=600):
    def failed(ids):
        return [{"id": id, "passed": False, "figures": FIGURES} for id in ids]

    steps = SECONDS | ({"Pusher": 1} if push else {})
    sizes = {"train": 300, "eval": 100, "test": 200}
    result = {
        "run_id": "run-2",
        "outcome": "rejected" if rejections else "pushed",
        "audit": {"captions": 30, "command": "showtell review --audit"},
        "checks": failed(rejections),
        "remarks": failed(warnings),
        "data": {"splits": {name: {"images": n, "captions": n} for name, n in sizes.items()}},
        "training_seconds": training,
        "steps": {name: {"state": "ran", "seconds": n} for name, n in steps.items()},
    }
    return Adviser(config, Home(home), result, runs).advise()


def advise(*arguments, **options):
    return [shlex.split(re.search("`(.*)`$", tip)[1]) for tip in tips(*arguments, **options)]


@pytest.mark.parametrize(
    "preset, settings",
    [
        ("flickr8k", {}),
        ("pretrained", {"data.caption_column": "2024", "train.epochs": 1}),
        ("paper", {"train.phases.0.epochs": 3, "gate.metric": "cider"}),
        (None, {"encoder.name": "resnet50", "beam.direct_num_workers": 2}),
    ],
)
def test_a_config_gives_a_command_that_gives_it_again(preset, settings):
    config = resolved(preset, DATA, settings)
    found, rest = command.shortest(config)
    words = shlex.split(command.line("--config", found, "--data", DATA, settings=rest))
    assert found == preset and len(rest) <= len(settings) + 2  # the model and the decoder
    assert config_of(words if found else words[3:]).model_dump() == config.model_dump()


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.id)
def test_every_failed_check_has_advice_that_can_be_run_and_has_a_time(check, tmp_path):
    from showtell import cli

    secrets = {"webhook.url": "https://example.com/s3cret", "beam.s3_secret_access_key": "s3cret"}
    config = resolved("flickr8k", DATA, secrets)
    failed = ([check.id], []) if check.rejects(config.gate) else ([], [check.id])
    commands = advise(config, tmp_path, *failed)
    assert 1 <= len(commands) <= 2 and "s3cret" not in str(commands)
    assert all(
        re.search("takes (under a minute|about .*):", t) for t in tips(config, tmp_path, *failed)
    )
    for _, verb, *arguments in commands:
        cli.showtell.get_command(None, verb).make_context(verb, list(arguments))
        if verb == "run":
            assert config_of(arguments).data.path == DATA and "flickr8k" in arguments


def test_a_rejection_comes_before_warnings_and_the_margin_covers_the_gap(tmp_path):
    config = resolved(None, DATA, {"encoder.name": "resnet50"})
    failed = ["no_worse_than_served"], ["knows_the_words", "enough_photos"]
    first, second = advise(config, tmp_path, *failed, push=False)
    assert config_of(first).gate.min_gain == -0.3 and "--no-push" not in first
    assert config_of(second).model.name == "smolvlm-256m" and "--no-push" in second
    assert "takes about 9 min on two cores" in tips(config, tmp_path, *failed)[1]
    assert advise(config, tmp_path) == []


@pytest.mark.parametrize("data", [None, DATA])
def test_advice_first_undoes_what_differs_from_the_preset_and_keeps_it(tmp_path, data):
    config = resolved("synthetic", data, {"train.epochs": 1, "beam.direct_num_workers": 2})
    undo, longer = tips(config, tmp_path, ["floor"], ["knows_the_words"])
    assert "(train.epochs)" in undo and "takes about 17 min" in longer
    first, second = map(config_of, advise(config, tmp_path, ["floor"], ["knows_the_words"]))
    assert (first.train.epochs, second.train.epochs) == (10, 2) and first.beam == config.beam
    assert first.encoder.name == second.encoder.name == "tiny"


def test_with_a_served_model_it_goes_back_to_that_ones_settings(tmp_path):
    safe_json.write(tmp_path / "serving/1/assets.extra/release.json", {"run_id": "run-1"})
    before = resolved("synthetic", DATA, {"train.epochs": 30})
    runs = [
        Run("run-1", None, before.without_secrets(), {"outcome": "pushed", "steps": {}}, None, None)
    ]
    now = resolved("synthetic", DATA, {"train.epochs": 30, "decoder.dropout": 0.9})
    assert "(decoder.dropout)" in tips(now, tmp_path, ["floor"], runs=runs)[0]
    assert (
        config_of(advise(now, tmp_path, ["floor"], runs=runs)[0]).model_dump()
        == before.model_dump()
    )
    assert "Undo" not in str(tips(before, tmp_path, ["floor"], runs=runs))


def test_the_time_of_a_very_short_training_is_not_scaled_up(tmp_path):
    config = resolved("synthetic", DATA, {"train.max_steps": 1})
    undo, *_ = tips(config, tmp_path, ["floor"], training=10)
    assert "(train.max_steps). This command takes about 12 min" in undo  # mostly the other steps


def test_training_for_longer_raises_the_limit_that_holds_and_never_past_what_is_allowed(tmp_path):
    longer, _ = advise(resolved("paper", DATA), tmp_path, ["floor"])
    assert config_of(longer).train.max_steps == 2 * resolved("paper", DATA).train.max_steps
    most = resolved("flickr8k", DATA, {"train.epochs": 100_000})
    assert "Train for twice as long" not in str(tips(most, tmp_path, ["floor"]))


def test_undoing_a_setting_that_the_home_remembers_names_its_default(tmp_path):
    safe_json.write(tmp_path / "serving/1/assets.extra/release.json", {"run_id": "run-1"})
    before = resolved("pretrained", DATA)
    made = {"outcome": "pushed", "steps": {}}
    runs = [Run("run-1", None, before.without_secrets(), made, None, None)]
    changes = {"data.context": ["brand"], "model.prompt": "Hi", "confidence.precision": 0.8}
    now, home = resolved("pretrained", DATA, changes), Home(tmp_path)
    home.write_marker(format_version=FORMAT_VERSION, remembered={})
    home.write_marker(**remembered.after(now, home, True))
    undo = config_of(advise(now, tmp_path, ["floor"], runs=runs)[0])
    assert remembered.offered(undo, home, undo.model.name) == {}
    assert (undo.data.context, undo.model.prompt) == ([], before.model.prompt)
    assert undo.confidence.precision == 0.8
