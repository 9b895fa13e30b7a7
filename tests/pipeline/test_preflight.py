import logging

import pytest

from pipeline.config import loading
from pipeline.runners import preflight


@pytest.fixture
def estimate(monkeypatch, caplog):
    """What a run on Flickr8k's 8,000 photos says first, where products reach 180 GFLOP/s."""
    monkeypatch.setattr(preflight, "_flops_per_second", lambda: 180e9)
    monkeypatch.setattr(logging.getLogger("showtell"), "handlers", [caplog.handler])
    caplog.set_level(logging.INFO, "showtell")

    def said(encoder, stored):
        settings = loading.load(None, "photos", {"encoder.name": encoder})
        preflight._estimate(settings, photos=8000, stored=stored, captions=30_000)
        return " ".join(caplog.messages)

    return said


def test_a_first_run_says_how_long_it_will_take_and_names_the_quicker_encoder(estimate):
    said = estimate("siglip", stored=0)
    assert "37 min to encode 8,000 photos with siglip" in said
    assert "`--set encoder.name=resnet50` would encode in 9 min" in said


def test_only_photos_without_features_count(estimate):
    said = estimate("resnet50", stored=4000)
    assert "4 min to encode 4,000 photos" in said and "--set" not in said


@pytest.mark.parametrize("stored", [7999, 8000, 9000])
def test_a_repeated_run_expects_no_work_although_duplicates_share_features(estimate, stored):
    assert estimate("siglip", stored) == ""
