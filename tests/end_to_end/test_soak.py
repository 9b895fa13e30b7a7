from tests import soak


def test_a_short_soak(tmp_path):
    """`live_through` checks the served model, and the gate of any push, after every event."""
    subject = soak.Soak(tmp_path / "soak")
    days = [
        ("new photos", []),
        ("corrupt photos", []),
        ("damaged files", ["CaptionExampleGen", "ImageEncoder", "Trainer", "Evaluator", "Pusher"]),
    ]
    outcomes = [day["outcome"] for day in soak.live_through(subject, days)]
    assert outcomes[:2] == ["pushed", "refused"]
    assert subject.kills.total() >= 3
