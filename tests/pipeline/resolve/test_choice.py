"""Which kind of model a run trains, and what it says before it starts."""

import re
from contextlib import nullcontext

import huggingface_hub.constants
import pytest

from captions.errors import InputError
from captions.records import Photo
from captions.settings import DataSettings
from captions.storage import atomic
from captions.storage.files import HOME_MARKER
from captions.synthetic import draw_scene
from pipeline.config import loading
from pipeline.config.settings import CROSSOVER
from pipeline.home.folder import Home
from pipeline.resolve import cost, resolve, size
from pipeline.runners import preflight
from showtell.commands import options
from tests.runs import showtell
from trainer.hardware import cuda, machine
from trainer.model.family import DataSize, family
from trainer.registry import LARGER, MODELS, PRETRAINED, SCRATCH
from trainer.stored import card

FEW = DataSize(240, 30, 30, captions=240)
FLICKR8K = DataSize(6000, 1000, 1000, 30_000, 10.8)


@pytest.fixture
def chosen(tiny_smolvlm, tmp_path, monkeypatch):
    def choose(settings=None, data=FEW, source=None):
        config = loading.load(
            source, "photos", {"model.weights": str(tiny_smolvlm), **(settings or {})}
        )
        with monkeypatch.context() as patch:
            patch.setattr(size, "measure", lambda *_: (data, True))
            return resolve(config, Home(tmp_path)).config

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
        ({"decoder.dropout": 0.3}, PRETRAINED, "240"),  # which is the default
        ({"decoder.dropout": 0}, SCRATCH, "decoder.dropout is set"),
        ({"ensemble.members": [{}]}, SCRATCH, "ensemble.members is set"),
        # What the pretrained model reads too says nothing about the kind.
        ({"vocabulary.keep_case": True}, PRETRAINED, "240"),
        ({"encoder.batch_size": 2, "encoder.precision": "float32"}, PRETRAINED, "240"),
        ({"train.epochs": 4, "train.learning_rate": 0.001}, PRETRAINED, "240"),
        ({"train.phases": [{"kind": "self_critical"}]}, PRETRAINED, "240"),
    ],
)
def test_in_a_new_home(chosen, said, settings, model, reason):
    assert chosen(settings).model.name == model
    assert reason in said() and re.search("` (trains|fine-tunes) a .* instead", said())


def test_many_captions_and_the_released_presets_mean_scratch(chosen):
    assert chosen(data=FEW._replace(captions=CROSSOVER)).model.name == SCRATCH
    presets = {name: chosen(source=name).model.name for name in loading.PRESETS}
    assert presets.pop("pretrained-best") == LARGER
    assert presets.pop("pretrained") == PRETRAINED and set(presets.values()) == {SCRATCH}


def serve(home, model, encoder="siglip", settings=None, **data):
    about = dict.fromkeys(["model_id", "weights_id", "uncalibrated_id"], "a")
    about["settings"] = {"encoder": {"name": encoder}, **(settings or {})}
    served = card.ModelCard(
        model=model, features=None, has_attention=False, search={}, data=data, **about
    )
    atomic.write_json(home / "serving/1" / card.EXTRAS / card.CARD, served.model_dump())


@pytest.mark.parametrize("marker", ['1, "mysql": null', '2, "model": "scratch"'])
def test_only_a_push_settles_a_homes_kind(chosen, tmp_path, marker):
    (tmp_path / HOME_MARKER).write_text(f'{{"format_version": {marker}}}')
    assert chosen().model.name == PRETRAINED
    serve(tmp_path, SCRATCH)
    assert chosen().model.name == SCRATCH
    serve(tmp_path, PRETRAINED)
    assert chosen({"train.epochs": 1}, FEW._replace(captions=10**6)).model.name == PRETRAINED
    assert chosen({"encoder.name": "tiny"}).model.name == SCRATCH


@pytest.mark.parametrize(
    "encoder, data, is_toy",
    [
        ("tiny", {"synthetic": True}, True),
        ("tiny", {"synthetic": False, "photos": 1050}, False),
        ("tiny", {"photos": 1050}, True),  # as earlier releases wrote it
        ("tiny", {"photos": 280}, False),
        ("resnet50", {"photos": 1050}, False),
    ],
)
def test_only_the_scenes_model_gives_way(chosen, tmp_path, encoder, data, is_toy):
    serve(tmp_path, SCRATCH, encoder, **data)  # with no metadata: the model itself knows
    assert chosen().model.name == (PRETRAINED if is_toy else SCRATCH)
    with nullcontext() if is_toy else pytest.raises(InputError, match="another --home"):
        preflight.check(loading.load(), Home(tmp_path))


def test_the_larger_model_is_taken_where_the_machine_allows_and_a_home_keeps_its_own(
    chosen, monkeypatch, said, tmp_path
):
    from_the_hub = {"model.weights": None}
    monkeypatch.setattr(machine, "memory", lambda: 8e9)
    monkeypatch.setattr(machine, "cores", lambda: 8)
    assert chosen(from_the_hub).model.name == PRETRAINED and "12 GB of memory" in said()
    monkeypatch.setattr(machine, "memory", lambda: 16e9)
    with monkeypatch.context() as slow:
        slow.setattr(machine, "cores", lambda: 2)
        slow.setattr(cuda, "has_driver", lambda: False)
        assert chosen(from_the_hub).model.name == PRETRAINED
    assert chosen(from_the_hub).model.name == LARGER and chosen().model.name == PRETRAINED
    assert options.Settings().load_untuned("photos").model.name == LARGER
    assert options.Settings("pretrained").load_untuned("photos").model.name == PRETRAINED
    many = FEW._replace(captions=1000)
    assert [chosen(data=data).train.epochs for data in (FEW, many)] == [3, 2]
    assert chosen({"train.epochs": 3}, many).train.epochs == 3

    serve(tmp_path, PRETRAINED, settings={"model": {"rank": 8}})  # as 0.2 wrote it
    kept = chosen(from_the_hub, many)
    assert (kept.model.name, kept.model.adapt_prompt, kept.train.epochs) == (PRETRAINED, True, 3)
    assert not chosen({"model.adapt_prompt": False}).model.adapt_prompt


def test_from_scratch_the_decoder_is_the_best_within_the_budget(chosen, tmp_path):
    def recipe(settings=None, data=FLICKR8K, source=None):
        config = chosen(settings, data, source)
        return config.decoder.name, [phase.kind for phase in config.train.phases]

    default, preset = chosen(data=FLICKR8K), chosen(data=FLICKR8K, source="flickr8k")
    for section in ("vocabulary", "encoder", "decoder", "train", "search"):
        assert getattr(default, section).model_dump() == getattr(preset, section).model_dump()
    assert recipe({"train.phases": []}) == ("attention", [])
    assert recipe(data=FLICKR8K._replace(train=30_000)) == ("attention", [])  # one caption each
    assert recipe(data=DataSize(10**6, captions=10**6)) == ("show_and_tell", [])
    assert recipe({"decoder.name": "show_and_tell"}) == ("show_and_tell", [])
    assert recipe(source="paper")[0] == recipe(source="synthetic")[0] == "show_and_tell"
    serve(tmp_path, SCRATCH, settings={"decoder": {"name": "show_and_tell"}})
    assert recipe() == ("show_and_tell", [])


def test_check_gives_the_cost_of_a_first_run(scenes):
    def first_run(*settings):
        return showtell("check", scenes, *(f"--set={s}" for s in settings), "--json").json[
            "first_run"
        ]

    plain, attending = first_run("decoder.name=show_and_tell"), first_run("model.name=scratch")
    assert attending["decoder"] == "attention" and attending["bytes"] > plain["bytes"]
    assert first_run(f"model.name={LARGER}")["minutes"] > attending["minutes"]
    assert "A first run would train smolvlm-" in showtell("check", scenes).out


def test_adapting_the_prompt_takes_more_time_and_memory(chosen, monkeypatch, tmp_path):
    plain, adapting = chosen(), chosen({"model.adapt_prompt": True})
    assert cost.seconds_on_two_cores(adapting, FEW) > cost.seconds_on_two_cores(plain, FEW)
    backbone = plain.family.locate(plain.model, plain.encoder, True)
    backbone = plain.family.with_checker(backbone, plain.model)
    enough, _ = plain.family.memory(backbone, plain.model, plain.train, FEW)
    monkeypatch.setattr(machine, "free_memory", lambda: enough)
    monkeypatch.setattr(size, "measure", lambda *_: (FEW, True))
    preflight.check(plain, Home(tmp_path))
    with pytest.raises(InputError, match="Or raise train.accumulation_steps"):
        preflight.check(adapting, Home(tmp_path))


def test_another_size_is_one_entry(chosen, monkeypatch):
    monkeypatch.setitem(MODELS, "smolvlm-tiny", MODELS[PRETRAINED])
    config = chosen({"model.name": "smolvlm-tiny"})
    assert (config.train.batch_size, config.family.has_untuned) == (8, True)
    assert config.family.locate(config.model, config.encoder, True).model == "smolvlm-tiny"
    assert config.family.model_class is family(PRETRAINED).model_class


def test_each_kind_has_its_defaults_and_the_user_has_the_last_word(chosen):
    phases = [{"kind": "self_critical", "samples": 3}]
    config = chosen({"train.epochs": 8, "train.phases": phases}, source="pretrained")
    assert (config.train.epochs, config.train.batch_size) == (8, 8)
    assert (config.train.phases[0].samples, config.train.phases[0].batch_size) == (3, 4)
    assert config.search.max_length is None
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
    with pytest.raises(InputError, match="is only for model.name=scratch"):
        chosen(settings, source="pretrained")


def test_a_schedule_that_only_scratch_can_follow_is_refused_and_does_not_choose_it(chosen):
    with pytest.raises(
        InputError, match="only for model.name=scratch.* `--set model.name=scratch`"
    ):
        chosen({"train.precision": "float16"})


def test_what_scratch_ignores_is_named(chosen, said):
    chosen({"model.rank": 4, "model.name": SCRATCH})
    assert "model.weights, model.rank, which only a pretrained model reads" in said()


@pytest.mark.parametrize("command", ["run --data", "run --config=pretrained --data"])
def test_weights_out_of_reach_are_a_refusal(offline, monkeypatch, scenes, tmp_path, command):
    monkeypatch.setattr(machine, "memory", lambda: 8e9)
    outcome = showtell(*command.split(), scenes, "--home", tmp_path / "home")
    assert outcome.status == 2 and not (tmp_path / "home").exists()
    assert "showtell download smolvlm-256m DIR" in outcome.err and "name=scratch" in outcome.err
    outcome = showtell("caption", "--pretrained", scenes)
    assert (outcome.status, "showtell download smolvlm-256m DIR" in outcome.err) == (1, True)


@pytest.mark.parametrize("preset", [None, "pretrained"])
def test_too_little_memory_is_a_refusal(monkeypatch, scenes, tiny_smolvlm, tmp_path, preset):
    monkeypatch.setattr(machine, "free_memory", lambda: 10**9)
    config = loading.load(preset, scenes, {"model.weights": str(tiny_smolvlm)})
    with pytest.raises(InputError, match="needs about .* 1.0 GB is free.* model.name=scratch"):
        preflight.check(config, Home(tmp_path))


@pytest.mark.parametrize("flags, warns", [([], False), (["--set=model.name=scratch"], True)])
def test_check_warns_of_unknown_words_only_for_a_model_from_scratch(tmp_path, capfd, flags, warns):
    for number in range(40):
        (tmp_path / f"{number}.jpg").write_bytes(draw_scene(number).jpeg)
        (tmp_path / f"{number}.txt").write_text(f"word{number} other{number}")
    outcome = showtell("check", tmp_path, *flags)
    assert ("can never write" in outcome.err + capfd.readouterr().err) == warns


def test_the_size_of_data_whose_split_the_hash_decides():
    photos = [Photo(str(n), "", ("a b", "a b c d")) for n in range(100)]
    photos += [Photo("given", "", ("a b c",), "eval")]
    assert size.size_of(photos, DataSettings()) == DataSize(80, 11, 10, 160, 3.0, 4)


def test_check_gives_no_estimate_for_data_that_a_run_would_refuse(tmp_path, capfd):
    (tmp_path / "data.csv").write_text("image,caption\na.jpg,a dog\nb.jpg,a cat\n")
    outcome = showtell("check", tmp_path / "data.csv", "--home", tmp_path / "home")
    assert "A run would refuse this data" in outcome.err + capfd.readouterr().err
    assert "Format:" in outcome.out and "A first run" not in outcome.out
