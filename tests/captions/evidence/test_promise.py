import pytest

from captions.evidence import promise
from tests.captions.evidence.teams import YEARS, simulate, year

FALLING = [-float(n) for n in range(150)]


def test_the_photos_that_a_precision_needs():
    needed = [[promise.photos_needed(p, wrong) for wrong in (0, 1, 2, 5)] for p in (0.8, 0.9, 0.95)]
    assert needed == [[11, 18, 25, 45], [22, 38, 52, 91], [45, 77, 105, 184]]
    for wrong, eval_photos in ((0, 32), (2, 77)):
        assert promise.eval_needed(0.9, wrong) == eval_photos
        needed = promise.photos_needed(0.9, wrong)
        assert promise.calibrating(eval_photos - 1) < needed == promise.calibrating(eval_photos)
    assert promise.best_precision(21) < 0.9 < promise.best_precision(22)


@pytest.mark.parametrize(
    "photos, wrong, expected",
    [
        (21, [], None),
        (22, [], (-21, 22, 0)),
        (150, [], (-149, 150, 0)),
        (150, [0, 1], (-149, 150, 2)),  # early errors do not end the search
        (150, [0, 1, 2], None),  # although all 150 would pass: that would be a second try
        (150, range(60, 150), (-51, 52, 0)),
    ],
)
def test_the_search_stops_at_the_first_set_that_fails(photos, wrong, expected):
    right = [n not in wrong for n in range(photos)]
    assert promise.certify(FALLING[:photos], right, 0.9) == expected


def test_equal_scores_are_published_together():
    assert promise.certify([1.0] * 60, [True] * 40 + [False] * 20, 0.9) is None


@pytest.mark.parametrize("wrong_from, asked, photos", [(0, 3, None), (60, 64, 52), (150, 141, 150)])
def test_an_audit_asks_no_more_than_the_threshold_needs(wrong_from, asked, photos):
    right = [None] * 150
    while left := promise.to_judge(FALLING, right, 0.9):
        right[left[0]] = left[0] < wrong_from
    made = promise.certify(FALLING, right, 0.9)
    assert (150 - right.count(None), made and made.photos) == (asked, photos)
    everything = promise.certify(FALLING, [n < wrong_from for n in range(150)], 0.9)
    assert (made and made.threshold) == (everything and everything.threshold)


def test_few_teams_get_a_false_promise_where_every_promise_is_false():
    broken, published, most = simulate(150, slope=0, right=0.88, precision=0.9, teams=300)
    assert most == 0 and 0 < broken <= promise.RISK


def test_a_year_of_retraining_seldom_serves_a_false_promise():
    day = YEARS["independent errors, more data each day"]
    assert 0 < sum(year(78, day, 0.9, team) for team in range(30)) / 30 <= promise.RISK
