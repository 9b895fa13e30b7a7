import json
from collections import defaultdict
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge, my_lcs
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from captions.errors import InputError
from captions.metrics import CiderReward, Scorer, scoring_tokens
from captions.metrics.rouge import common_length
from tests.captions.samples import read
from tests.needs import program, shared_data

REFERENCES = [[f"a photo of thing{n} near place{n}", f"thing{n} is here"] for n in range(30)]
RIGHT = [texts[0] for texts in REFERENCES]
MIXED = [text if n % 2 else "a photo of nothing" for n, text in enumerate(RIGHT)]
AWKWARD = [
    "The dogs' toys aren't \"new\" -- they're (mostly) old...",
    "A $5.50 T-shirt, 50% off, at 12:30pm in the U.S. on St. Mark's Ave.",
    "He cannot; she's gonna win! Rock'n'roll at one o'clock, ma'am?!",
    "A black/white AT&T sign, a&w, 1/2 of a 6.1-inch café in the 1990's",
    "“Curly” ‘quotes’ and a dog’s dash — <unk> UNK [sic] y'all",
    "See www.example.com or http://example.com/x, one.Two,three",
]


def oracle_tokens(groups):
    program("java")
    texts = {i: [{"caption": text} for text in group] for i, group in enumerate(groups)}
    return PTBTokenizer().tokenize(texts)


def oracle_scores(truths, answers):
    bleus = Bleu(4).compute_score(truths, answers, verbose=0)[0]
    others = [metric().compute_score(truths, answers)[0] for metric in (Rouge, Cider)]
    return [100 * value for value in (*bleus, *others)]


def coco_model():
    folder, references = shared_data("scoring"), defaultdict(list)
    for each in json.loads((folder / "captions_val2017.json").read_bytes())["annotations"]:
        references[each["image_id"]].append(each["caption"])
    results = json.loads((folder / "results_val2017.json").read_bytes())
    return [[each["caption"], *references[each["image_id"]]] for each in results]


def flickr_people():
    return [each.captions for each in read(shared_data("flickr8k")).photos if each.split == "eval"]


@pytest.mark.parametrize("source", [coco_model, flickr_people])
def test_real_captions_score_as_in_pycocoevalcap(source):
    groups = source()  # a caption, then its references
    tokens = oracle_tokens(groups)
    expected = oracle_scores(
        {i: texts[1:] for i, texts in tokens.items()}, {i: texts[:1] for i, texts in tokens.items()}
    )
    scores = Scorer([group[1:] for group in groups]).score([group[0] for group in groups])
    assert list(scores.values()) == pytest.approx(expected, abs=0.01)


def test_awkward_text_is_tokenized_as_in_pycocoevalcap():
    assert [" ".join(scoring_tokens(text)) for text in AWKWARD] == oracle_tokens([AWKWARD])[0]


SENTENCE = st.lists(st.sampled_from("abcd"), min_size=1, max_size=8).map(" ".join)


@given(st.lists(st.lists(SENTENCE, min_size=2, max_size=4), min_size=2, max_size=5))
def test_repeats_ties_and_short_captions_score_as_in_pycocoevalcap(groups):
    expected = oracle_scores(
        {i: group[1:] for i, group in enumerate(groups)},
        {i: group[:1] for i, group in enumerate(groups)},
    )
    scores = Scorer([group[1:] for group in groups]).score([group[0] for group in groups])
    assert list(scores.values()) == pytest.approx(expected, abs=1e-5)


@given(st.text("abc"), st.text("abc"))
def test_the_longest_common_subsequence(first, second):
    assert common_length(first, second) == my_lcs(first, second)


def test_empty_captions_score_nothing():
    assert set(Scorer([["a dog"], ["..."]]).score(["", "?"]).values()) == {0}
    with pytest.raises(InputError, match="a reference for every photo"):
        Scorer([["a dog"], []])


def test_chinese_is_scored_by_character():
    scores = Scorer([["一只狗在跑。"], ["两只猫"]]).score(["一只狗在走", "两只猫"])
    assert scores["bleu1"] == pytest.approx(100 * 7 / 8)


def test_the_reward_on_ids_is_the_metric_on_words():
    ids = defaultdict(lambda: len(ids))
    reward = CiderReward([[[ids[w] for w in t.split()] for t in texts] for texts in REFERENCES])
    rewards = [100 * reward(n, [ids[w] for w in text.split()]) for n, text in enumerate(MIXED)]
    assert rewards == pytest.approx(Scorer(REFERENCES).per_photo(MIXED))
    assert fmean(rewards) > 100


def test_no_photo_keeps_its_own_caption_in_a_permutation():
    captions = [f"a{n} b{n} c{n} d{n}" for n in range(4)]
    permuted = Scorer([[text] for text in captions]).permuted(captions, "bleu4")
    assert len(permuted) == 99 and max(permuted) < 1e-6


def test_one_caption_for_everything_scores_the_same_when_permutationt():
    scorer, same = Scorer(REFERENCES), [RIGHT[0]] * 30
    assert scorer.permuted(same, "bleu4", count=3) == [scorer.score(same)["bleu4"]] * 3


def test_permutations_follow_their_seed():
    scorer = Scorer([[f"a b c d {n % 3}"] for n in range(30)])
    captions = [f"a b c d {n % 3}" for n in range(30)]
    first, again, other = (scorer.permuted(captions, "bleu4", 5, seed) for seed in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize("metric", ["bleu4", "cider"])
def test_intervals(metric):
    scorer = Scorer(REFERENCES)
    right, mixed = (scorer.score(captions)[metric] for captions in (RIGHT, MIXED))
    low, high = scorer.interval(MIXED, metric)
    assert 0 < low < mixed < high < right
    low, high = scorer.paired_interval(RIGHT, MIXED, metric)
    assert 0 < low < right - mixed < high
    assert scorer.paired_interval(MIXED, MIXED, metric) == (0, 0)
