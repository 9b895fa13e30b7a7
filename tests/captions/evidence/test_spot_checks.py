import numpy as np
import pytest

from captions.evidence import spot_checks


def share_refuted(true_precision, checks, teams=400):
    right = np.random.default_rng(1).random((teams, checks)) < true_precision
    return np.mean([spot_checks.is_refuted(each, 0.9) for each in right])


def test_a_true_promise_is_seldom_withdrawn_however_often_it_is_tested():
    assert 0 < share_refuted(0.9, checks=1000) <= spot_checks.RISK


def test_the_checks_that_are_asked_for_catch_a_precision_of_0_7():
    assert spot_checks.clearly_false(0.9) == pytest.approx(0.7)
    assert spot_checks.checks_needed(0.9) == 46
    assert share_refuted(0.7, checks=46) == pytest.approx(spot_checks.POWER, abs=0.04)


@pytest.mark.parametrize(
    "right, is_refuted",
    [
        ([], False),
        ([False] * 2, False),
        ([False] * 3, True),
        ([False] * 3 + [True] * 100, True),  # later right captions do not bring it back
        ([True] * 500 + [False] * 11, True),  # nor do earlier ones hide a change
    ],
)
def test_a_run_of_wrong_captions_refutes_the_promise(right, is_refuted):
    assert spot_checks.is_refuted(right, 0.9) == is_refuted
