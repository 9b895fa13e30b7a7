"""The Checker on captions that no model wrote, with photo vectors that show their facts."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from captions.metrics.facts import Facts
from captions.text.context import as_text, padded
from tests.captions.metrics.test_contradictions import CASES, EXAMPLES
from tests.trainer.pretrained.tiny import spec_of
from trainer.confidence.checker import Checker
from trainer.confidence.claims import Claim, Claims
from trainer.data.records import Record
from trainer.model.words import WordTokenizer
from trainer.pretrained.smolvlm import SmolVlm

COLOURS, BRANDS, GENDERS = ["Red", "Blue", "Navy Blue"], ["Puma", "Red Tape"], ["Boys", "Men"]
CONTEXT, EQUAL = ["brand", "gender"], [["Navy Blue", "Marine"]]
FACTS = Facts({name: [] for name in (*CONTEXT, "colour")}, EQUAL)
ROW = {"brand": "Red Tape", "gender": "Boys"}


def photo(colour, printed=False):
    return np.array([*(each == colour for each in COLOURS), printed, not printed], np.float32)


def catalogue(count=240):
    records, vectors = [], []
    for n in range(count):
        row = {"brand": BRANDS[n % 2], "gender": GENDERS[n // 2 % 2], "colour": COLOURS[n % 3]}
        printed = n % 5 == 0
        title = " ".join([*row.values(), "Printed Shirt" if printed else "Shirt"])
        records.append(Record("", "", [title], [], row))
        vectors.append(photo(row["colour"], printed))
    return records * 8, np.array(vectors * 8)


@pytest.fixture(scope="module")
def tokenizer(tiny_smolvlm):
    return SmolVlm.load_tokenizer(spec_of(tiny_smolvlm))


@pytest.fixture(scope="module")
def checker(tokenizer):
    records, vectors = catalogue()
    claims = Claims(records, CONTEXT, FACTS)
    return Checker(claims, *claims.fit(vectors, None), tokenizer)


def features(tokenizer, vectors, rows):
    ids = [tokenizer.context_ids(as_text(row)) for row in rows]
    return {"vector": tf.constant(np.array(vectors)), "context": tf.constant(padded(ids))}


def check(checker, tokenizer, captions, vectors, rows):
    ids = padded([[*tokenizer.ids(caption), tokenizer.end] for caption in captions])
    ids = np.where(ids < 0, tokenizer.end, ids)
    return checker.check(tf.constant(ids), features(tokenizer, vectors, rows))


@pytest.mark.parametrize(
    "caption, doubt, alternative",
    [
        ("Red Tape Boys Navy Blue Shirt", "", ""),
        ("RED TAPE boy's navy-blue shirt", "", ""),
        ("Red Tape Boy Marine Shirt", "", ""),
        ("Red Tape Boys Blue Shirt", "Blue", "colour: Navy Blue"),
        ("Red Tape Boys Red Shirt", "Red", "colour: Navy Blue"),
        ("Red Tape Boys Navy Blue Printed Shirt", "Printed", ""),
        ("Red Tape Boys Navy Blue Silk Shirt", "Silk", ""),
        ("Red Tape Boys Shirt", "", "colour: Navy Blue"),
        ("Boys Navy Blue Shirt", "", "brand"),
    ],
)
def test_it_names_the_claim_in_doubt(checker, tokenizer, caption, doubt, alternative):
    found = check(checker, tokenizer, [caption], [photo("Navy Blue")], [ROW])
    assert tokenizer.text(found.doubt_tokens).numpy()[0].decode() == doubt
    assert checker.alternatives[int(found.alternative[0])] == alternative
    chance = np.exp(found.log_prob[0])
    assert chance < 0.3 if doubt or alternative else chance > 0.7


def test_a_word_is_likely_only_where_the_photo_shows_it(checker, tokenizer):
    vectors = [photo("Red", True), photo("Red")]
    found = check(checker, tokenizer, ["Red Tape Boys Red Printed Shirt"] * 2, vectors, [ROW] * 2)
    shown, absent = np.exp(found.log_prob)
    assert shown > 0.6 > 0.2 > absent


def test_it_finds_the_contradictions_that_facts_does(tokenizer):
    captions, rows, expected = zip(*CASES, strict=True)
    records = [Record("", "", [caption], [], row) for caption, row in EXAMPLES]
    claims = Claims(records, list(rows[0]), Facts({}))
    checker = Checker(claims, *claims.fit(np.eye(5), None), tokenizer)
    found = check(checker, tokenizer, captions, np.ones((len(rows), 5), "f4"), rows).contradicts
    assert dict(zip(captions, found.numpy(), strict=True)) == dict(
        zip(captions, expected, strict=True)
    )


_WORDS = [*COLOURS, *BRANDS, *GENDERS, "Marine", "boy's", "MENS", "Tape", "Navy", "Shirt", "Zoë"]


@given(
    st.lists(st.lists(st.sampled_from(_WORDS), max_size=6).map(" ".join), min_size=8, max_size=8),
    st.sampled_from([*BRANDS, "Zoë", "Zoë Blue", ""]),
    st.sampled_from([*GENDERS, ""]),
)
def test_any_caption_contradicts_its_context_when_facts_says_so(
    checker, tokenizer, captions, brand, gender
):
    row, known = {"brand": brand, "gender": gender}, Facts({"brand": BRANDS, "gender": GENDERS})
    found = check(checker, tokenizer, captions, [photo("Red")], [row])
    assert found.contradicts.numpy().tolist() == [known.contradicts(c, row) for c in captions]


def fitted(tokenizer, titles, rows, context, facts, vectors=None):
    records = [Record("", "", [title], [], row) for title, row in zip(titles, rows, strict=True)]
    claims = Claims(records, context, Facts({name: [] for name in facts}))
    vectors = np.eye(len(rows), 5) if vectors is None else vectors
    return Checker(claims, *claims.fit(vectors, np.zeros((len(claims.probed), 5))), tokenizer)


@pytest.mark.parametrize(
    "rows, wrong",
    [
        ([{"size": "1.5 L"}, {"size": "15 L"}], "15 L"),
        ([{"size": "500"}, {"size": "500S"}], "500S"),
        ([{"colour": "深蓝色和米白色"}, {"colour": "深蓝色和米黄色"}], "深蓝色和米黄色"),
        ([{"waist": "32", "leg": "34"}, {"waist": "36", "leg": "36"}], "32 36"),
    ],
)
def test_values_that_look_alike_contradict_each_other(tokenizer, rows, wrong):
    titles = [" ".join(row.values()) for row in rows]  # so that no word is left to probe
    checker = fitted(tokenizer, titles, rows, list(rows[0]), list(rows[0]))
    found = check(checker, tokenizer, [titles[0], wrong], [photo("Red")], rows[:1])
    assert found.contradicts.numpy().tolist() == [False, True]
    assert found.log_prob[0] == 0 > found.log_prob[1]


def test_two_facts_may_share_their_values(tokenizer):
    pairs = [(a, b) for a in ("Red", "Blue") for b in ("Red", "Blue")] * 100
    rows = [{"dial": dial, "strap": strap} for dial, strap in pairs]
    vectors = np.array(
        [[d == "Red", d == "Blue", s == "Red", s == "Blue", 0] for d, s in pairs], "f4"
    )
    checker = fitted(tokenizer, map(" ".join, pairs), rows, [], ["dial", "strap"], vectors)
    found = check(checker, tokenizer, ["Red Blue", "Red"], vectors[1:2], [{}])
    assert np.exp(found.log_prob[0]) > 0.8
    assert checker.alternatives[int(found.alternative[1])] == "strap: Blue"


def test_a_photo_of_a_rare_value_makes_no_common_value_likely(tokenizer, monkeypatch):
    monkeypatch.setattr("trainer.confidence.claims._MOST_VALUES", 1)
    rows = [{"brand": f"B{n}" if n % 2 else "Puma"} for n in range(200)]
    vectors = np.array([photo("Red" if n % 2 else "Blue") for n in range(200)])
    checker = fitted(tokenizer, (row["brand"] for row in rows), rows, [], ["brand"], vectors)
    found = check(checker, tokenizer, ["Puma"] * 2, vectors[:2], [{}] * 2)
    assert np.exp(found.log_prob[0]) > 0.8 > 0.2 > np.exp(found.log_prob[1])


def test_it_sees_an_empty_column_in_the_ids(checker, tokenizer):
    rows = [ROW, ROW | {"brand": ""}, {"brand": "gender:", "gender": ""}]
    found = checker.is_empty(features(tokenizer, [], rows)["context"])
    assert found.numpy().tolist() == [[False, False], [True, False], [False, True]]


def fitted_on_words(captions, rows, vectors, prompts=None):
    tokenizer = WordTokenizer(sorted({word for each in captions for word in each.split()}))
    records = [Record("", "", [c], [], row) for c, row in zip(captions, rows, strict=True)]
    claims = Claims(records, [], Facts({"colour": []}))
    prompts = prompts and np.array([prompts(claim) for claim in claims.probed])
    return claims, Checker(claims, *claims.fit(vectors, prompts), tokenizer), tokenizer


@pytest.mark.parametrize("ending, says_less", [("", True), (" hanging on a wooden rail", False)])
def test_the_search_is_steered_to_the_fact_and_only_titles_are_shortened(ending, says_less):
    rows = [{"colour": ("red", "blue")[n % 2], "type": "shirt"} for n in range(400)]
    plain = [f"{row['colour']} shirt{ending}" for row in rows]
    captions = [f"printed {each}" if n % 5 == 0 else each for n, each in enumerate(plain)]
    vectors = np.array([photo(row["colour"].title()) for row in rows])
    _, checker, tokenizer = fitted_on_words(captions, rows, vectors)
    bias = checker.bias({"vector": tf.constant([photo("Blue")])}).numpy()[0]
    blue, red, printed = bias[tokenizer.ids("blue red printed")]
    assert red < -1 and blue == 0 and bias[tokenizer.end] == 0
    assert printed < -1 if says_less else printed == 0


def test_free_text_is_not_doubted_for_its_length():
    captions = ["dog running on grass", "cat sleeping on sofa"] * 20
    _, checker, tokenizer = fitted_on_words(captions, [{}] * 40, np.ones((40, 5)))
    short, long = (
        checker.check(tf.constant([tokenizer.ids(text)]), {"vector": tf.ones([1, 5])}).log_prob[0]
        for text in ("dog", captions[0])
    )
    assert float(short) == pytest.approx(float(long), abs=0.01) and short < -0.3


def test_every_word_of_the_likeliest_value_is_free():
    rows = [{"colour": ("navy blue", "blue")[n % 2]} for n in range(200)]
    vectors = np.array([photo(row["colour"].title()) for row in rows])
    _, checker, tokenizer = fitted_on_words([row["colour"] for row in rows], rows, vectors)
    bias = checker.bias({"vector": tf.constant([photo("Navy Blue")])}).numpy()[0]
    assert bias[tokenizer.ids("navy blue")].tolist() == [0, 0]


def test_the_zero_shot_term_knows_a_value_from_very_few_examples():
    generator = np.random.default_rng(0)
    meanings = generator.normal(size=(12, 64))
    truth = np.r_[np.arange(24) % 12, generator.integers(12, size=300)]
    vectors = (0.35 * meanings[truth] + generator.normal(size=(len(truth), 64))).astype("f4")
    rows = [{"colour": f"c{n}"} for n in truth[:24]]

    def accuracy(prompts):
        captions = [row["colour"] for row in rows]
        claims, checker, _ = fitted_on_words(captions, rows, vectors[:24], prompts)
        places = [2 + claims.probed.index(Claim("colour", f"c{n}")) for n in range(12)]
        return np.mean(checker.log_probs(vectors[24:]).numpy()[:, places].argmax(1) == truth[24:])

    assert (
        accuracy(lambda c: meanings[int(c.value[1:] or 0)] * bool(c.value)) > accuracy(None) + 0.2
    )


def test_the_checker_learns_first_from_people_and_from_no_taught_photo_without_its_facts():
    records = [
        Record("without", "1", ["a mug"], [], {}, is_taught=True),
        Record("with", "2", ["a red mug"], [], {"colour": "Red"}, is_taught=True),
        Record("theirs", "3", ["a mug"], [], {}),
    ]
    assert [r.id for r in Claims(records, [], Facts({"colour": []})).records] == ["theirs", "with"]
    assert [r.id for r in Claims(records, [], Facts({})).records] == ["theirs", "without", "with"]
