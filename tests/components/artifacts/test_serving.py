import shutil

import pytest

from captions.errors import InputError
from components.artifacts.serving import Serving, stamp
from trainer.stored import manifest


@pytest.fixture
def serving(tmp_path):
    """Versions 1, 2 and 3 hold the models a, b and c."""
    serving = Serving(tmp_path / "serving")
    for name in "abc":
        model = tmp_path / name
        model.mkdir()
        (model / "saved_model.pb").write_text(name)
        (model / "assets.extra").mkdir()
        (model / "assets.extra/model_card.json").write_text("{}")
        manifest.write(model)
        serving.publish(model, {"model_id": name})
    return serving


def served(serving):
    current = serving.current()
    return current.number, (current.path / "saved_model.pb").read_text()


def test_the_highest_number_is_served_and_other_names_do_not_count(serving, tmp_path):
    (serving.folder / "3").rename(serving.folder / "10")
    (serving.folder / ".staging-99").mkdir()
    (serving.folder / "77").write_text("a file")
    assert served(serving) == (10, "c")
    assert serving.publish(tmp_path / "a", {}).number == 11


def test_a_copy_that_fails_leaves_no_version(serving, tmp_path, monkeypatch):
    def copy_half(source, target, **options):
        target.mkdir()
        (target / "saved_model.pb").write_text("half")
        raise OSError("No space left on device")

    monkeypatch.setattr(shutil, "copytree", copy_half)
    with pytest.raises(OSError):
        serving.publish(tmp_path / "a", {})
    assert sorted(path.name for path in serving.folder.iterdir()) == ["1", "2", "3"]


def test_rolling_back_twice_goes_back_twice(serving):
    serving.roll_back(serving.rollback_target(None))
    assert (served(serving), serving.withdrawn()) == ((4, "b"), {"c"})
    serving.roll_back(serving.rollback_target(None))
    assert (served(serving), serving.withdrawn()) == ((5, "a"), {"b", "c"})
    with pytest.raises(InputError, match="no earlier model"):
        serving.rollback_target(None)


def test_naming_a_version_undoes_a_rollback(serving):
    serving.roll_back(serving.rollback_target(1))
    serving.roll_back(serving.rollback_target(3))
    assert served(serving) == (5, "c")
    assert "c" not in serving.withdrawn()


def test_a_withdrawn_model_stays_withdrawn_after_later_pushes(serving, tmp_path):
    serving.roll_back(serving.rollback_target(None))
    serving.publish(tmp_path / "a", {"model_id": "d"})
    for number in "1234":
        shutil.rmtree(serving.folder / number)
    assert serving.withdrawn() == {"c"}


@pytest.mark.parametrize(
    "number, says", [(3, "already being served"), (9, "versions are: 1, 2, 3")]
)
def test_a_version_that_cannot_be_gone_back_to_is_refused(serving, number, says):
    with pytest.raises(InputError, match=says):
        serving.rollback_target(number)


def test_damage_changes_the_stamp(serving):
    current = serving.current()
    assert current.release["stamp"] == stamp(current.path)
    (current.path / "saved_model.pb").write_text("")
    assert current.release["stamp"] != stamp(current.path)
