"""`live_through` checks the served model, and the gate of any push, after every event."""

import pytest

from tests import soak


def test_a_killed_first_run_and_a_day_of_corrupt_photos(tmp_path):
    subject = soak.Soak(tmp_path / "soak")
    days = [("new photos", ["Trainer"]), ("corrupt photos", [])]
    assert [day["outcome"] for day in soak.live_through(subject, days)] == ["pushed", "refused"]
    assert subject.kills.total() == 1


@pytest.mark.long
def test_a_damaged_home_and_a_kill_in_each_main_step(tmp_path):
    subject = soak.Soak(tmp_path / "soak")
    days = [
        ("new photos", []),
        ("corrupt photos", []),
        ("damaged files", ["CaptionExampleGen", "ImageEncoder", "Trainer", "Evaluator", "Pusher"]),
    ]
    outcomes = [day["outcome"] for day in soak.live_through(subject, days)]
    assert outcomes[:2] == ["pushed", "refused"]
    assert subject.kills.total() >= 3
