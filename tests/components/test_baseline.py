import pytest

from captions.storage import atomic
from components import baseline
from components.artifacts import layout
from components.artifacts.encoded import CaptionShards
from components.settings import ValidationSettings

THEN = {"photos": 100, "mean_length": 10.0, "unknown_rate": 0.02}


def test_the_profile_is_of_the_training_split_as_a_vocabulary_sees_it(tmp_path):
    summary = {"splits": {"train": {"images": 2, "captions": 4}}}
    atomic.write_json(tmp_path / layout.SUMMARY, summary | {"keep_case": False})
    atomic.write_json(tmp_path / layout.WORD_COUNTS, {"a": 6, "dog": 3, "okapi": 1})
    found = baseline.profile(CaptionShards(tmp_path), ["a", "dog", "cat"], keep_case=False)
    assert found == pytest.approx({"photos": 2, "mean_length": 2.5, "unknown_rate": 0.1})


@pytest.mark.parametrize(
    "change, exceeded",
    [
        ({}, []),
        ({"photos": 1000, "unknown_rate": 0.0, "mean_length": 11.9}, []),
        ({"photos": 79}, ["photos"]),
        ({"mean_length": 7.9}, ["mean_length"]),
        ({"mean_length": 12.1, "unknown_rate": 0.08}, ["unknown_rate", "mean_length"]),
    ],
)
def test_only_a_limit_that_is_set_and_passed_stops_a_run(change, exceeded):
    limits = ValidationSettings(
        max_unknown_rate_rise=0.05, max_length_change=0.2, max_photo_drop=0.2
    )
    assert [
        e["name"] for e in baseline.compare(THEN, THEN | change, limits, True) if e["exceeded"]
    ] == exceeded
    assert not any(
        e["exceeded"] for e in baseline.compare(THEN, THEN | change, ValidationSettings(), True)
    )


@pytest.mark.parametrize(
    "has_fixed_words, limit, is_shown", [(True, None, True), (False, None, False), (False, 1, True)]
)
def test_a_model_that_can_write_any_word_shows_unknown_words_only_for_a_limit(
    has_fixed_words, limit, is_shown
):
    limits = ValidationSettings(max_unknown_rate_rise=limit)
    sentences = [e["sentence"] for e in baseline.compare(THEN, THEN, limits, has_fixed_words)]
    assert ("unknown words" in str(sentences)) is is_shown and len(sentences) == 2 + is_shown
