"""The published weights, held to the outputs of `transformers`."""

import io
import json

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from tests.needs import shared_data
from tests.runs import showtell
from tests.trainer.pretrained.tiny import spec_of
from tests.trainer.pretrained.values import check_subwords
from trainer.data.encoding import FrozenEncoder
from trainer.hardware import machine
from trainer.model.dropout import Dropout
from trainer.pretrained.smolvlm import SmolVlm


@pytest.fixture(scope="module")
def reference():
    return json.loads(shared_data("encoders/smolvlm.json").read_text())


def path_of(name):
    return shared_data(f"flickr8k/Flicker8k_Dataset/{name}")


def resized(name):
    """As the reference was made."""
    photo = Image.open(path_of(name)).convert("RGB").resize((512, 512), Image.Resampling.LANCZOS)
    photo.save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def test_the_prompt_the_photo_tokens_and_the_first_words(reference):
    spec, expected = spec_of(None, prompt=reference["prompt"]), reference["photos"].values()
    vectors, grids = FrozenEncoder(spec.backbone, True)([*map(resized, reference["photos"])])
    for grid, photo in zip(grids, expected, strict=True):
        for place, token in photo["image_tokens"].items():
            np.testing.assert_allclose(grid[int(place)], token, atol=0.005, rtol=0.001)

    model = SmolVlm.untuned(spec)
    tokenizer = model.tokenizer
    prompt = [*tokenizer.before, *[49190] * 64, *tokenizer.after, tokenizer.start]
    assert prompt == reference["prompt_ids"]
    outputs = model.sequence({"grid": grids}, tf.fill([3, 1, 1], tokenizer.start), Dropout())
    for ours, photo in zip(tf.nn.log_softmax(model.logits(outputs[:, 0])), expected, strict=True):
        ids, theirs = zip(*photo["next_token_log_probs"].items(), strict=True)
        np.testing.assert_allclose(ours.numpy()[list(map(int, ids))], theirs, atol=0.005)
        assert [*tokenizer.ids(photo["greedy_text"].strip()), tokenizer.end] == photo["greedy_ids"]


def test_the_graph_gives_a_context_the_published_subwords(reference):
    check_subwords(SmolVlm.load_tokenizer(spec_of(None)), 3000)


def test_caption_pretrained_needs_no_home_and_writes_the_reference_captions(
    reference, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(machine, "has_fast_bfloat16", lambda: False)  # the reference is float32
    greedy = ["--beam-size=1", "--set=search.word_bonus=0", "--set=search.length_penalty=0"]
    options = [*greedy, f"--set=model.prompt={reference['prompt']}", "--json"]
    rows = showtell("caption", "--pretrained", *map(path_of, reference["photos"]), *options).json
    expected = [photo["greedy_text"].strip() for photo in reference["photos"].values()]
    assert [row["caption"] for row in rows] == expected
    assert not list(tmp_path.iterdir())
