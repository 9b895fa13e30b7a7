import random
from dataclasses import replace
from types import SimpleNamespace

import pytest

from captions.metrics import Scorer
from captions.synthetic import draw_scene
from components.gate import checks, likelihood
from components.gate.against_served import (
    decide,
    facts_hold,
    keeps_the_promise,
    no_worse_than_served,
    other_metric,
)
from components.gate.evaluation import more_data as counted_as_more
from components.gate.evidence import Evidence, Gain, ScoredModel
from components.settings import GateSettings
from trainer.model.family import family
from trainer.registry import PRETRAINED, SCRATCH
from trainer.stored.card import FORMAT_VERSION, Calibration, Promise

REFERENCES = [draw_scene(index).captions for index in range(60)]
SCORER = Scorer(REFERENCES)
RIGHT = [captions[0] for captions in REFERENCES]
METRICS = pytest.mark.parametrize("metric", ["bleu4", "cider"])


def scored(captions, version=None):
    return ScoredModel(captions, SCORER, version)


def findings(check, candidate, gate=None, **evidence):
    return list(check.evaluate(Evidence(gate or GateSettings(), candidate, **evidence)))


def finding(*arguments, **evidence):
    (only,) = findings(*arguments, **evidence)
    return only


def wrong_for(count):
    return ["a purple star"] * count + RIGHT[count:]


@METRICS
def test_the_floor_is_inclusive_and_follows_the_metric(metric):
    candidate = scored(wrong_for(20))
    score = candidate.scores[metric]
    at, above = (GateSettings(metric=metric, **{f"min_{metric}": score + n}) for n in (0, 0.01))
    assert finding(checks.floor, candidate, at).passed
    check = finding(checks.floor, candidate, above)
    assert not check.passed
    assert f"{score:.2f}" in check.sentence and f"gate.min_{metric}" in check.sentence


@METRICS
@pytest.mark.parametrize(
    "captions, passes", [(RIGHT, True), (RIGHT[:1] * 60, False), (RIGHT[1:] + RIGHT[:1], False)]
)
def test_captions_must_depend_on_the_photo(metric, captions, passes):
    settings = GateSettings(metric=metric, min_lift=0)
    assert finding(checks.depends_on_photo, scored(captions), settings).passed is passes


def test_beating_every_permutation_is_not_enough_without_the_lift():
    check = finding(checks.depends_on_photo, scored(RIGHT), GateSettings(min_lift=50))
    assert check.figures["score"] > check.figures["permuted_best"]
    assert not check.passed


def test_a_fall_is_stated_as_a_positive_number_with_its_interval():
    gain, words, _ = scored(wrong_for(30)).against(scored(RIGHT), "the served model", "cider")
    assert f"a fall of {-gain.mean:.2f} (95% interval {-gain.high:.2f} to {-gain.low:.2f})" in words


def test_one_photo_proves_nothing():
    candidate = ScoredModel(RIGHT[:1], Scorer(REFERENCES[:1]))
    assert not finding(checks.depends_on_photo, candidate).passed


@METRICS
@pytest.mark.parametrize(
    "mistakes, min_gain, passes", [(5, 0, True), (6, 0, False), (4, 50, False), (6, -50, True)]
)
def test_the_candidate_must_be_no_worse_than_now(metric, mistakes, min_gain, passes):
    settings, served = GateSettings(metric=metric, min_gain=min_gain), scored(wrong_for(5), 7)
    check = finding(no_worse_than_served, scored(wrong_for(mistakes)), settings, baselines=[served])
    assert check.passed is passes
    low, high = check.figures["interval"]
    assert low <= check.figures["score"] - check.figures["baseline"] <= high


CLOSE, UP, DOWN = Gain(-0.5, -5, 4), Gain(6, 1, 11), Gain(-6, -11, -1)


@pytest.mark.parametrize(
    "cider, bleu, likely, more_data, expected",
    [
        (CLOSE, CLOSE, UP, -5, (True, "likelihood")),
        (CLOSE, CLOSE, DOWN, 5, (False, "likelihood")),
        (CLOSE, UP, DOWN, 0, (True, "clear gain")),
        (UP, DOWN, UP, 5, (False, "clear fall")),
        (CLOSE, CLOSE, CLOSE, 5, (True, "data")),
        (CLOSE, CLOSE, Gain(0.5, -4, 5), -5, (False, "data")),
        (CLOSE, CLOSE, CLOSE, 0, (False, "likelihood")),
        (CLOSE, CLOSE, None, 5, (True, "data")),
        (Gain(-4, -9, 1), CLOSE, None, 5, (False, "score")),
        (Gain(0, 0, 0), Gain(0, 0, 0), Gain(0, 0, 0), 0, (True, "likelihood")),
    ],
)
def test_which_evidence_decides(cider, bleu, likely, more_data, expected):
    assert decide({"cider": cider, "bleu4": bleu}, cider, likely, more_data)[:2] == expected


@pytest.mark.parametrize(
    "evidence, passes, says",
    [
        ({"likelihood": [1, 2] * 30}, True, "loss is lower than the served model's"),
        ({"likelihood": [-1, -2] * 30, "more_data": 9}, False, "validation loss is higher"),
        ({"likelihood": [-1, 1] * 30, "more_data": 9}, True, "trained on 9 more photos"),
        ({"likelihood": "the search changed"}, False, "not compared, because the search changed"),
        ({"likelihood": [1, 2] * 30, "gate": GateSettings(min_gain=0)}, False, "is short of"),
        ({"likelihood": [1, 2] * 30, "gate": GateSettings(metric="bleu4")}, False, "is short of"),
    ],
)
def test_a_score_within_noise_leaves_it_to_finer_evidence_unless_the_user_chose(
    evidence, passes, says
):
    served = [scored(wrong_for(5), 1)]
    check = finding(no_worse_than_served, scored(wrong_for(6)), baselines=served, **evidence)
    assert check.passed is passes and says in check.sentence


def test_small_losses_cannot_add_up():
    best, served, candidate = scored(RIGHT, 1), scored(wrong_for(11), 2), scored(wrong_for(12))
    likely = {"likelihood": [1, 2] * 30}
    assert finding(no_worse_than_served, candidate, baselines=[served], **likely).passed
    check = finding(no_worse_than_served, candidate, baselines=[best, served], **likely)
    assert (check.passed, check.figures["version"]) == (False, 1)


def described(model=SCRATCH, phases=(), smoothing=0.1, **changes):
    train = {"label_smoothing": smoothing, "phases": list(phases)}
    usual = {"format_version": FORMAT_VERSION, "keep_case": False, "features": None}
    search = {"beam_size": 3, "max_length": 20} | changes.pop("search", {})
    return SimpleNamespace(model=model, settings={"train": train}, search=search, **usual | changes)


@pytest.mark.parametrize(
    "served, is_cut, why",
    [
        (described(), True, None),
        (described(search={"max_length": 24}), False, None),
        (described(search={"max_length": 5}), True, "search"),
        (described(search={"beam_size": 1}), False, "search"),
        (described(PRETRAINED), False, "tokenize text"),
        (described(keep_case=True), False, "tokenize text"),
        (described(phases=[{"kind": "self_critical"}]), False, "self-critical"),
        (described(smoothing=0), False, "smoothing"),
        (described(format_version=2), False, "earlier release"),
    ],
)
def test_likelihood_is_not_used_where_it_would_mislead(served, is_cut, why):
    found = likelihood.misleads(described(), served, is_cut)
    assert why in found if why else found is None


@pytest.mark.parametrize("lost, passes", [(0, True), (2, True), (10, False)])
def test_a_clear_fall_in_facts_rejects(lost, passes):
    served = replace(scored(RIGHT, 1), facts=[3] * 60)
    candidate = replace(scored(RIGHT), facts=[2] * lost + [3] * (60 - lost))
    assert finding(facts_hold, candidate, baselines=[served]).passed is passes
    assert findings(facts_hold, scored(RIGHT), baselines=[scored(RIGHT, 1)]) == []


@pytest.mark.parametrize("ours, theirs, passes", [(50, 35, True), (35, 50, False)])
def test_a_clear_change_in_right_captions_decides_when_the_scores_tie(ours, theirs, passes):
    served = replace(scored(RIGHT, 1), right=[n < theirs for n in range(60)])
    candidate = replace(scored(RIGHT), right=[n < ours for n in range(60)])
    found = finding(no_worse_than_served, candidate, baselines=[served], more_data=theirs - ours)
    assert found.passed is passes and f"{ours} of its 60 captions are entirely" in found.sentence


def calibrated(share, precision=0.9, photos=30, **fields):
    made = share and Promise(precision=precision, published_share=share, photos=photos, wrong=0)
    return Calibration.model_construct(precision=precision, promise=made, **fields)


AUDITED = calibrated(0.4, needs_verdicts=True)


@pytest.mark.parametrize(
    "candidate, served, gate, passes",
    [
        (calibrated(0.31, to_judge=5), AUDITED, {}, True),
        (calibrated(0.29, to_judge=5), AUDITED, {}, False),
        (calibrated(None, to_judge=5), AUDITED, {}, False),
        (calibrated(None, 0.95, to_judge=5), AUDITED, {}, True),
        (calibrated(None, to_judge=5), AUDITED, {"keep_promise": False}, True),
        # A promise that may be luck keeps out no model that has had the same chance.
        (calibrated(None), AUDITED, {}, True),
        (calibrated(None, to_judge=5), calibrated(0.4), {}, True),
        (calibrated(None), calibrated(0.4, photos=90), {}, False),
    ],
)
def test_when_a_candidate_that_would_publish_clearly_less_waits(candidate, served, gate, passes):
    evidence = {"calibration": candidate, "served_calibration": served}
    check = finding(keeps_the_promise, scored(RIGHT), GateSettings(**gate), **evidence)
    assert check.passed is passes and "served model publishes 40%" in check.sentence


@pytest.mark.parametrize("gate", [GateSettings(), GateSettings(min_gain=0)])
@pytest.mark.parametrize(
    "mistakes, choosing_mistakes, passes",
    [(16, 4, True), (14, 6, False), (45, 4, False), (0, 6, True)],
)
def test_the_photos_that_choose_settle_all_but_a_clear_difference(
    gate, mistakes, choosing_mistakes, passes
):
    candidate = replace(scored(wrong_for(mistakes)), selection=scored(wrong_for(choosing_mistakes)))
    served = replace(scored(wrong_for(15), 1), selection=scored(wrong_for(5)))
    check = finding(no_worse_than_served, candidate, gate, baselines=[served])
    assert check.passed is passes


@METRICS
def test_more_views_of_the_same_products_narrow_no_interval(metric):
    def width(views, groups):
        scorer = Scorer(REFERENCES * views, groups)
        low, high = scorer.paired_interval(RIGHT * views, wrong_for(10) * views, metric)
        return high - low

    products = [str(n) for n in range(60)] * 5
    assert width(5, products) == pytest.approx(width(1, ()), rel=0.02)
    assert width(5, ()) < 0.6 * width(5, products)
    assert Gain.of([0, 1, 5] * 5, "abc" * 5) == Gain.of([0, 1, 5])


@pytest.mark.parametrize("shuffled, passes", [(wrong_for(30), True), (RIGHT, False)])
def test_context_alone_does_not_pass_for_looking_at_the_photo(shuffled, passes):
    check = finding(checks.depends_on_photo, scored(RIGHT), shuffled_photos=scored(shuffled))
    assert check.passed is passes and "shuffled photos" in check.sentence


@pytest.mark.parametrize(
    "wrong, gains, passes", [(1, [1, 2, 3], True), (1, [3, -2, 1], False), (0, [1, 2, 3], False)]
)
def test_likelihood_shows_the_photos_part_where_a_score_leaves_doubt(wrong, gains, passes):
    shuffled = {"shuffled_photos": scored(wrong_for(wrong))}
    assert not finding(checks.depends_on_photo, scored(RIGHT), **shuffled).passed
    check = finding(checks.depends_on_photo, scored(RIGHT), **shuffled, photo_likelihood=gains)
    assert check.passed is passes and "log probability" in check.sentence


def test_a_negative_margin_counts_from_the_best_kept_version():
    best, served, candidate = scored(RIGHT, 1), scored(wrong_for(4), 2), scored(wrong_for(8))
    step = candidate.scores["bleu4"] - served.scores["bleu4"]
    settings = GateSettings(min_gain=step - 0.1)
    assert finding(no_worse_than_served, candidate, settings, baselines=[served]).passed
    check = finding(no_worse_than_served, candidate, settings, baselines=[best, served])
    assert (check.passed, check.figures["version"]) == (False, 1)


@pytest.mark.parametrize("differing, passes", [(0, True), (1, True), (2, False)])
def test_the_signature_must_repeat_what_was_scored(differing, passes):
    assert (
        finding(
            checks.serves_what_was_scored, scored(RIGHT), from_photos=wrong_for(differing)[:16]
        ).passed
        is passes
    )


def test_few_photos_bring_a_warning():
    few, enough = (finding(checks.enough_photos, ScoredModel([""] * n, SCORER)) for n in (199, 200))
    assert "199" in few.sentence and (few.passed, enough.passed) == (False, True)


def test_one_cut_caption_in_hundreds_brings_no_advice_to_allow_longer_ones():
    many = ScoredModel([""] * 486, SCORER)
    assert [finding(checks.room_to_finish, many, cut=(n, 20)).passed for n in (1, 5)] == [
        True,
        False,
    ]


def test_every_check_has_an_id_of_its_own_and_is_found_in_any_releases_result():
    assert len({check.id for check in checks.CHECKS}) == len(checks.CHECKS)
    for check in checks.CHECKS:
        assert checks.check_of({"id": check.id}) is checks.check_of({"name": check.name}) is check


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
    few = family(PRETRAINED if pretrained else SCRATCH).few_references
    evidence = Evidence(
        GateSettings(**given), scored(RIGHT), few_references=few, references=references
    )
    (floor,) = checks.floor.evaluate(evidence)
    assert evidence.metric == metric
    assert ("CIDEr decides, because" in floor.sentence) == (metric == "cider")


def test_a_floor_that_the_user_set_for_bleu_holds_when_cider_is_chosen():
    gate, few = GateSettings(min_bleu4=101), {"few_references": 1000, "references": 50}
    assert finding(checks.floor, scored(RIGHT), gate, **few).passed
    assert not finding(checks.bleu_floor, scored(RIGHT), gate, **few).passed
    assert findings(checks.bleu_floor, scored(RIGHT), **few) == []


@pytest.mark.parametrize("mistakes, passes", [(4, True), (5, True), (6, False)])
def test_a_first_model_must_not_score_below_the_untuned_one(mistakes, passes):
    candidate, untuned = scored(wrong_for(mistakes)), scored(wrong_for(5))
    settings = GateSettings(min_gain=-100)
    assert (
        finding(checks.no_worse_than_untuned, candidate, settings, untuned=untuned).passed is passes
    )


def judged(references, captions):
    """The checks of a first model, with default settings."""
    candidate = ScoredModel(captions, Scorer(references))
    return [finding(c, candidate) for c in (checks.floor, checks.depends_on_photo)]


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
    served = [scored(RIGHT, 1)]
    check = finding(other_metric, scored(wrong_for(mistakes)), gate, baselines=served)
    assert check.figures["metric"] == other
    assert check.figures["score"] < check.figures["baseline"]
    assert check.passed is passes


@pytest.mark.parametrize(
    "rate, limit, passes",
    [(0.03, None, True), (0.23, None, False), (0.23, 0.3, True), (0.03, 0.01, False)],
)
def test_unknown_words_are_shown_and_may_reject(rate, limit, passes):
    check = finding(
        checks.knows_the_words,
        scored(RIGHT),
        GateSettings(max_unknown_rate=limit),
        vocabulary=(129, rate),
    )
    assert check.passed is passes
    assert "129 words" in check.sentence
    assert ("smolvlm-256m" in check.sentence) == (rate > 0.1)


def test_cider_of_one_photo_comes_with_a_warning(said):
    assert Scorer(REFERENCES[:1]).report(RIGHT[:1], "test")["cider"] == 0
    assert "is scored, so CIDEr is 0" in said()


@pytest.mark.parametrize(
    "new, lost, verdicts, taught, expected",
    [(9, 0, 0, 0, 9), (5900, 0, 0, 5900, 0), (5909, 0, 0, 5900, 9), (0, 5900, 4, -5900, 4)],
)
def test_a_teachers_photos_are_not_more_data(new, lost, verdicts, taught, expected):
    assert counted_as_more(new, lost, verdicts, taught) == expected
