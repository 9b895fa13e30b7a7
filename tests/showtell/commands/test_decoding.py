"""The decoding options, from the command, from Python and from a request."""

import pytest

from captions.errors import InputError
from captions.synthetic import draw_scene
from showtell import api
from showtell.server import Server, access, web
from tests.runs import showtell
from tests.showtell.server.test_serve import b64, call

PHOTO = draw_scene(3).jpeg


@pytest.fixture(scope="module")
def model(pushed_home):
    return api.load_model(home=pushed_home)


@pytest.fixture(scope="module")
def url(model):
    with Server("cap", web.HOST, 0, access.guard(web.HOST, None, False), 10**8) as server:
        server.load(model.path)
        yield server.url


def test_all_three_keep_the_constraints_and_agree(model, url, tmp_path):
    banned = model.caption(PHOTO)[0]["caption"].split()[1:3]
    options = {"n_best": 3, "diversity": 2, "min_length": 12, "no_repeat_ngram": 1}
    [row] = model.caption(PHOTO, banned_words=banned, **options)
    assert len(row["captions"]) > 1
    for words in (each["caption"].split() for each in row["captions"]):
        assert len(set(words)) == len(words) >= 12 and set(words).isdisjoint(banned)

    (tmp_path / "a.jpg").write_bytes(PHOTO)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    flags += [f"--ban={word}" for word in banned]
    [printed] = showtell("caption", tmp_path, "--model", model.path, *flags, "--json").json
    answered = call(f"{url}/caption", data=PHOTO, params=options | {"banned_words": banned}).json()
    assert printed["captions"] == answered["captions"] == row["captions"]


def test_top_k_and_top_p_sample_and_a_seed_repeats_a_request(model, url):
    def texts(**options):
        return {c["caption"] for c in model.caption(PHOTO, n_best=16, **options)[0]["captions"]}

    assert len(texts(top_k=1)) == len(texts(top_p=0.01, temperature=9)) == 1
    assert len(texts(top_k=5, temperature=9)) > 8

    def ask():
        body, options = (
            {"instances": [b64(draw_scene(n).jpeg) for n in range(3)]},
            {"top_p": 0.99, "temperature": 5, "seed": 4},
        )
        return [
            c["caption"]
            for c in call(f"{url}/captions", json=body, params=options).json()["captions"]
        ]

    assert ask() == ask() and len(set(ask())) == 3


def test_a_photo_with_no_possible_caption_gets_an_error(model):
    [row] = model.caption(PHOTO, no_repeat_ngram=1, min_length=150, max_length=150)
    assert (
        row["error"] == "no caption meets the constraints (minimum length, repeats, banned words)"
    )


@pytest.mark.parametrize(
    "query, sentence",
    [
        ("top_k=1.5", "top_k must be from 0 to 1,000,000 (a whole number)"),
        ("banned_word=red", "Did you mean banned_words"),
        ("t=1", "is not an option"),
        ("n_best=1&n_best=2", "more than once"),
        ("top_p=nan", "top_p must be from"),
        ("top_p=0.5&beam_size=2", "not both"),
        ("diversity=1", "n_best of 2 or more"),
        ("min_length=99", "must not be above max_length"),
        ("banned_words=", "must be a word or phrase"),
        ("banned_words=" + "a" * 10_001, "10,000 bytes"),
    ],
    ids=lambda value: value[:20],
)
def test_a_request_with_bad_options_is_refused(url, query, sentence):
    answer = call(f"{url}/caption?{query}", data=PHOTO)
    assert answer.status_code == 400 and sentence in answer.json()["error"]


def test_an_onnx_model_says_what_it_cannot_do(onnx_export):
    with pytest.raises(InputError, match="does not take banned_words. Use the SavedModel"):
        api.load_model(onnx_export["path"]).caption(PHOTO, banned_words="red")
