import re
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from captions.errors import InputError
from captions.metrics import Scorer
from tests.needs import ROOT
from tests.trainer.scenes import vary
from tests.trainer.training.replicas import EIGHT_WORDS
from trainer import decoders
from trainer.captioners.served import ServedModel
from trainer.decoders.adapter import DecoderModel
from trainer.decoders.base import Spec
from trainer.export.saved_model import export
from trainer.model.dropout import Dropout
from trainer.model.interface import repeat_rows
from trainer.registry import DECODERS
from trainer.settings import DecoderSettings, SearchSettings
from trainer.stored import migration
from trainer.training.run import folders, train


def small(name, **settings):
    sizes = DecoderSettings(
        name=name, embedding_size=6, hidden_size=8, attention_size=4, heads=2, **settings
    )
    return DecoderModel(Spec(sizes, 11, 7, 3 if decoders.needs_grid(name) else None), EIGHT_WORDS)


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """Put a module in the current directory, as a user would."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield (tmp_path / "my_decoder.py").write_text
    sys.modules.pop("my_decoder", None)


@pytest.mark.parametrize("name", DECODERS)
def test_the_whole_sequence_equals_its_steps_and_so_do_the_gradients(name):
    model = small(name, tie_embeddings=True)
    decoder, generator = model.decoder, np.random.default_rng(0)
    vector, grid, blend = (
        tf.constant(generator.normal(size=shape), tf.float32)
        for shape in [(2, 7), (2, 4, 3), (6, 5, 11)]
    )
    tokens = tf.constant(generator.integers(11, size=(6, 5)), tf.int32)

    def run(method, *extra):
        with tf.GradientTape() as tape:
            start = model.prefill({"vector": vector, "grid": grid}, 3, Dropout())
            logits = decoder.logits(method(tokens, *start, Dropout(), *extra))
            total = tf.reduce_sum(logits * blend)
        return [
            logits,
            *map(tf.convert_to_tensor, tape.gradient(total, [*model.trainable.values()])),
        ]

    for fast, slow in zip(run(decoder.sequence), run(decoder.unroll, "output"), strict=True):
        assert np.abs(slow).max() > 1e-4
        np.testing.assert_allclose(fast, slow, atol=1e-4)


@pytest.mark.parametrize("name", ["attention", "transformer"])
def test_captions_that_share_a_photos_memory_see_that_photo(name):
    model, generator = small(name), np.random.default_rng(0)
    features = [
        tf.constant(generator.normal(size=shape), tf.float32) for shape in [(2, 7), (2, 4, 3)]
    ]
    tokens = tf.constant(generator.integers(11, size=6), tf.int32)
    features = dict(zip(("vector", "grid"), features, strict=True))
    memory, state = model.prefill(features, 3, Dropout())
    shared = model.decoder.step(tokens, memory, state, Dropout())
    copied = model.decoder.step(
        tokens, *model.prefill(repeat_rows(features, 3), 1, Dropout()), Dropout()
    )
    np.testing.assert_allclose(shared.output, copied.output, atol=1e-5)
    np.testing.assert_allclose(shared.attention, copied.attention, atol=1e-5)


def test_show_and_tell_has_the_papers_weights():
    model = DecoderModel(Spec(DecoderSettings(tie_embeddings=False), 2542, 2048), EIGHT_WORDS)
    projection, embeddings, output = 2048 * 512, 2542 * 512, 513 * 2542
    lstm = (512 + 512 + 1) * 4 * 512
    count = sum(variable.shape.num_elements() for variable in model.trainable.values())
    assert count == projection + embeddings + lstm + output == 5_753_326


def test_built_in_weights_go_by_name_and_a_users_by_position(write_module):
    assert list(small("show_and_tell", tie_embeddings=False).variables) == [
        *("vector.mean", "vector.scale", "decoder.words.embeddings", "decoder.words.kernel"),
        *("decoder.words.bias", "decoder.project.kernel", "decoder.core.kernel"),
        *("decoder.core.recurrent", "decoder.core.bias"),
    ]
    write_module(INHERIT + "class Mine(ShowAndTell): pass")
    assert list(small("my_decoder:Mine").trainable) == [f"decoder.00{n}" for n in range(7)]


@pytest.mark.parametrize("name", ["show_and_tell", "attention"])
@pytest.mark.parametrize("tied, hidden", [(False, 8), (True, 8), (True, 6)])
def test_each_weight_of_format_1_finds_its_name(name, tied, hidden):
    settings = DecoderSettings(name=name, embedding_size=6, hidden_size=hidden, tie_embeddings=tied)
    model = DecoderModel(Spec(settings, 11, 7, 3), EIGHT_WORDS)
    names = migration.weight_names(settings)
    for position, weight in enumerate(model.decoder.weights):  # as format 1 numbered them
        assert model.variables[names[f"decoder.{position:03}"]] is weight.value


def test_dropout_keeps_the_mean_and_draws_anew_for_each_call_and_turn():
    ones, seed = tf.ones([301, 77]), tf.constant([1, 2])
    dropout = Dropout(seed)
    at = dropout.for_loop()
    masks = [each(ones, 0.35).numpy() for each in (dropout, dropout, at(0), at(1))]
    assert (masks[0] == 0).mean() == pytest.approx(0.35, abs=0.01)
    assert masks[0].mean() == pytest.approx(1, abs=0.02)
    assert len({mask.tobytes() for mask in masks}) == 4
    assert np.array_equal(Dropout(seed)(ones, 0.35), Dropout(seed)(ones, 0.35))
    assert np.array_equal(Dropout()(ones, 0.35), ones)


def test_the_registry_agrees_with_its_classes_and_needs_no_tensorflow():
    for name in DECODERS:
        assert decoders.needs_grid(name) == decoders.decoder_class(name).needs_grid
    code = (
        "import sys, trainer.stored.card, trainer.settings, trainer.decoders as d;"
        "assert d.needs_grid('attention') and d.source_file('attention') is None;"
        "assert not {'tensorflow', 'numpy'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


INHERIT = "from trainer.decoders.show_and_tell import ShowAndTell, Decoder\n"


@pytest.mark.parametrize(
    "source, said",
    [
        ("import no_such_module", "importing my_decoder failed .ModuleNotFoundError"),
        ("def broken(:", "importing my_decoder failed .SyntaxError"),
        ("", "defines no Mine"),
        ("class Mine: pass", "not a subclass"),
        (INHERIT + "class Mine(Decoder): pass", "does not define `start`"),
        (INHERIT + "class Mine(ShowAndTell):\n def logits(self, x): return x", r"shape \(2, 8\)"),
    ],
)
def test_a_bad_decoder_is_refused_with_a_sentence(write_module, source, said):
    write_module(source)
    with pytest.raises(InputError, match=said):
        small("my_decoder:Mine")


@pytest.mark.long
def test_the_documented_decoder_trains_exports_and_attends(job, tmp_path, write_module):
    page = (ROOT / "docs" / "scratch.md").read_text(encoding="utf-8")
    source = re.search(r"```python\n(# my_decoder\.py.*?)```", page, re.DOTALL)[1]
    write_module(source)
    job = vary(job, tmp_path, {"name": "my_decoder:AdaptiveAttention"}, validate_every=6)
    train(job)
    export(job, SearchSettings(), tmp_path / "model", {})

    seen = ServedModel(tmp_path / "model").attend(job.photos.read(r.hash for r in job.eval))
    scores = Scorer([r.captions for r in job.eval]).score([each.caption.text for each in seen])
    assert scores["bleu4"] > 70
    on_photo = np.concatenate([each.maps.sum(axis=(1, 2)) for each in seen])
    assert on_photo.max() <= 1.001 and on_photo.min() < 0.9  # the sentinel takes the rest

    before = folders(job)
    write_module(source + "# edited\n")
    assert folders(job) != before
