import random

import pytest

from captions.metrics import Scorer
from captions.synthetic import draw_scene
from components.gate import checks
from components.settings import GateSettings

REFERENCES = [draw_scene(index).captions for index in range(60)]
SCORER = Scorer(REFERENCES)
RIGHT = [captions[0] for captions in REFERENCES]
METRICS = pytest.mark.parametrize("metric", ["bleu4", "cider"])


def scored(captions, version=None):
    return checks.ScoredModel(captions, SCORER.score(captions), version)


def wrong_for(count):
    return ["a purple star"] * count + RIGHT[count:]


@METRICS
def test_the_floor_is_inclusive_and_follows_the_metric(metric):
    candidate = scored(wrong_for(20))
    score = candidate.scores[metric]
    assert checks.floors(candidate, GateSettings(metric=metric, **{f"min_{metric}": score}))[
        0
    ].passed
    (check,) = checks.floors(
        candidate, GateSettings(metric=metric, **{f"min_{metric}": score + 0.01})
    )
    assert not check.passed
    assert f"{score:.2f}" in check.sentence and f"gate.min_{metric}" in check.sentence


@METRICS
@pytest.mark.parametrize(
    "captions, passes", [(RIGHT, True), (RIGHT[:1] * 60, False), (RIGHT[1:] + RIGHT[:1], False)]
)
def test_captions_must_depend_on_the_photo(metric, captions, passes):
    settings = GateSettings(metric=metric, min_lift=0)
    assert checks.looks_at_the_photo(scored(captions), SCORER, settings).passed is passes


def test_beating_every_permutation_is_not_enough_without_the_lift():
    check = checks.looks_at_the_photo(scored(RIGHT), SCORER, GateSettings(min_lift=50))
    assert check.figures["score"] > check.figures["dealt_best"]
    assert not check.passed


def test_one_photo_proves_nothing():
    candidate = checks.ScoredModel(RIGHT[:1], {"bleu4": 100})
    assert not checks.looks_at_the_photo(candidate, Scorer(REFERENCES[:1]), GateSettings()).passed


@METRICS
@pytest.mark.parametrize(
    "mistakes, min_gain, passes", [(5, 0, True), (6, 0, False), (4, 50, False), (6, -50, True)]
)
def test_the_candidate_must_be_no_worse_than_now(metric, mistakes, min_gain, passes):
    settings, served = GateSettings(metric=metric, min_gain=min_gain), scored(wrong_for(5), 7)
    check = checks.no_worse_than_now(scored(wrong_for(mistakes)), [served], SCORER, settings)
    assert check.passed is passes
    low, high = check.figures["interval"]
    assert low <= check.figures["score"] - check.figures["baseline"] <= high


def test_a_negative_margin_counts_from_the_best_kept_version():
    best, served, candidate = scored(RIGHT, 1), scored(wrong_for(4), 2), scored(wrong_for(8))
    step = candidate.scores["bleu4"] - served.scores["bleu4"]
    settings = GateSettings(min_gain=step - 0.1)
    assert checks.no_worse_than_now(candidate, [served], SCORER, settings).passed
    check = checks.no_worse_than_now(candidate, [best, served], SCORER, settings)
    assert (check.passed, check.figures["version"]) == (False, 1)


@pytest.mark.parametrize("differing, passes", [(0, True), (1, True), (2, False)])
def test_the_signature_must_repeat_what_was_scored(differing, passes):
    assert checks.serves_what_was_scored(RIGHT[:16], wrong_for(differing)[:16]).passed is passes


def test_few_photos_bring_a_warning():
    assert "199" in checks.enough_photos(199).sentence
    assert [checks.enough_photos(photos).passed for photos in (199, 200)] == [False, True]


@pytest.mark.parametrize(
    "given, pretrained, references, metric",
    [
        ({}, True, 999, "cider"),
        ({"metric": None}, True, 999, "cider"),
        ({}, True, 1000, "bleu4"),
        ({}, False, 50, "bleu4"),
        ({"metric": "bleu4"}, True, 50, "bleu4"),
    ],
)
def test_cider_decides_for_a_pretrained_model_on_few_references(
    given, pretrained, references, metric
):
    settings, why = checks.with_metric(GateSettings(**given), pretrained, references)
    (floor,) = checks.floors(scored(RIGHT), settings, why)
    assert settings.metric == metric
    assert ("CIDEr decides, because" in floor.sentence) == (metric == "cider")


def test_a_floor_that_the_user_set_for_bleu_holds_when_cider_is_chosen():
    settings, why = checks.with_metric(GateSettings(min_bleu4=101), True, 50)
    assert [check.passed for check in checks.floors(scored(RIGHT), settings, why)] == [True, False]


@pytest.mark.parametrize("mistakes, passes", [(4, True), (5, True), (6, False)])
def test_a_first_model_must_not_score_below_the_untuned_one(mistakes, passes):
    candidate, untuned = scored(wrong_for(mistakes)), scored(wrong_for(5))
    settings = GateSettings(min_gain=-100)
    assert checks.no_worse_than_untuned(candidate, untuned, SCORER, settings).passed is passes


def judged(references, captions):
    """The checks of a first model, with default settings."""
    scorer = Scorer(references)
    candidate, bleu = (
        checks.ScoredModel(captions, scorer.score(captions)),
        f"bleu{scorer.highest_order}",
    )
    gate, why = checks.with_metric(GateSettings(), False, len(references), bleu)
    return [
        *checks.floors(candidate, gate, why, bleu),
        checks.looks_at_the_photo(candidate, scorer, gate),
    ]


@pytest.mark.parametrize(
    "template, says",
    [
        ("{0.shape}", "BLEU-1 decides"),
        ("{0}", "BLEU-2 decides"),
        ("a {0}", "BLEU-3 decides"),
        (
            "our catalogue shows this fine {0} on a plain dark background, "
            "photographed in the studio and shipped within two working days",
            "share most of their words",
        ),
    ],
)
def test_short_and_templated_captions_pass_unless_they_are_scrambled(template, says):
    right = [template.format(draw_scene(index).objects[0]) for index in range(60)]
    references = [[caption] for caption in right]
    made = judged(references, right)
    assert all(check.passed for check in made)
    assert says in " ".join(check.sentence for check in made)
    for wrong in (*(random.Random(seed).sample(right, 60) for seed in range(5)), right[:1] * 60):
        assert not judged(references, wrong)[-1].passed


def test_a_few_long_references_do_not_raise_the_order():
    assert Scorer([["red circle"]] * 9 + [["a red circle on the left"]]).highest_order == 2


@pytest.mark.parametrize(
    "mistakes, min_gain, passes", [(1, 0, True), (20, 0, False), (20, -1, False), (20, -50, True)]
)
@METRICS
def test_the_other_metric_may_fall_only_within_noise_or_the_margin(
    metric, mistakes, min_gain, passes
):
    other = "cider" if metric == "bleu4" else "bleu4"
    gate = GateSettings(metric=metric, min_gain=min_gain)
    check = checks.other_metric_holds(
        scored(wrong_for(mistakes)), [scored(RIGHT, 1)], SCORER, gate, other
    )
    assert check.figures["score"] < check.figures["baseline"]
    assert check.passed is passes


@pytest.mark.parametrize(
    "rate, limit, passes",
    [(0.03, None, True), (0.23, None, False), (0.23, 0.3, True), (0.03, 0.01, False)],
)
def test_unknown_words_are_shown_and_may_reject(rate, limit, passes):
    check = checks.knows_the_words(129, rate, GateSettings(max_unknown_rate=limit))
    assert check.passed is passes
    assert "129 words" in check.sentence
    assert ("smolvlm-256m" in check.sentence) == (rate > 0.1)


def test_cider_of_one_photo_comes_with_a_warning(said):
    assert Scorer(REFERENCES[:1]).report(RIGHT[:1], "test")["cider"] == 0
    assert "CIDEr is 0 for the one photo" in said()
