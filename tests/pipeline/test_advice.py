import re
import shlex

import pytest

from pipeline.config import command, loading
from pipeline.home.advice import Adviser
from pipeline.home.folder import Home

DATA = "/data/it's $mine"
SUMMARY = {"splits": {"train": {"captions": 300}}}
REJECTIONS = {
    "floor": {"score": 12, "setting": "min_bleu4"},
    "looks at the photo": {},
    "no worse than now": {"within_noise": True, "score": 18.56, "baseline": 18.8},
    "other metric holds": {},
    "no worse than untuned": {},
    "not rolled back": {},
    "serves what was scored": {},
}
WARNINGS = {
    "knows the words": {},
    "yardstick": {},
    "room to finish": {"max_length": 20},
    "unseen photos": {},
    "enough photos": {},
}


def config_of(words):
    """What `showtell run` would make of these arguments."""

    def values(flag):
        return [words[n + 1] for n, word in enumerate(words) if word == flag]

    source, data = (next(iter(values(flag)), None) for flag in ("--config", "--data"))
    config = loading.load(source, data, loading.parse_overrides(values("--set")))
    return config.for_model(config.model.kind)


def advise(config, home, rejections=(), warnings=()):
    def failed(names):
        return [{"name": n, "passed": False, "figures": (REJECTIONS | WARNINGS)[n]} for n in names]

    verdict = {"checks": failed(rejections), "remarks": failed(warnings)}
    tips = Adviser(config, Home(home), SUMMARY, push=True).advise(verdict, "run-1")
    return [shlex.split(re.search("`(.*)`$", tip)[1]) for tip in tips]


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
    config = loading.load(preset, DATA, settings)
    config = config.for_model(config.model.kind)
    found, rest = command.shortest(config)
    words = shlex.split(command.line("--config", found, "--data", DATA, settings=rest))
    assert found == preset and len(rest) <= len(settings) + 1
    assert config_of(words if found else words[3:]).model_dump() == config.model_dump()


@pytest.mark.parametrize("name", [*REJECTIONS, *WARNINGS])
def test_every_failed_check_has_advice_that_can_be_run(name, tmp_path):
    from showtell import cli

    secrets = {"webhook.url": "https://example.com/s3cret", "beam.s3_secret_access_key": "s3cret"}
    config = loading.load("flickr8k", DATA, secrets).for_model("scratch")
    commands = advise(config, tmp_path, *(([name], []) if name in REJECTIONS else ([], [name])))
    assert 1 <= len(commands) <= 2 and "s3cret" not in str(commands)
    for _, verb, *arguments in commands:
        cli.showtell.get_command(None, verb).make_context(verb, list(arguments))
        if verb == "run":
            assert config_of(arguments).data.path == DATA


def test_a_rejection_comes_before_warnings_and_the_margin_covers_the_gap(tmp_path):
    config = loading.load("flickr8k", DATA).for_model("scratch")
    first, second = advise(
        config, tmp_path, ["no worse than now"], ["enough photos", "knows the words"]
    )
    assert config_of(first).gate.min_gain == -0.3
    assert config_of(second).model.name == "smolvlm-256m"
    assert advise(config, tmp_path) == []
