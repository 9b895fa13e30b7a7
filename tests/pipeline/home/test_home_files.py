"""showtell deletes only what it made, and makes no home where it could not tell."""

import shutil

import pytest

from captions.errors import InputError
from pipeline.home import repair, splits
from pipeline.home.folder import Home
from tests.runs import showtell

LEAST = [f"--set=retention.{name}=1" for name in ("runs", "versions", "reports")]
STALE = [
    f"predictions/{'a' * 64}.json",
    f"checkpoints/{'a' * 20}/phase1-{'a' * 16}/checkpoint.safetensors",
    f"features/tiny-{'a' * 16}-p1/manifest.json",
    "artifacts/Trainer/model/999/saved_model.pb",
    "runs/20200101-000000-abcd/log.txt",
    f".staging-{'a' * 12}.json",
]
THEIRS = [
    *("predictions/mine.csv", "checkpoints/mine", "checkpoints/ours/best.ckpt", "features/a.npy"),
    *("artifacts/mine/plots/1.png", "artifacts/Trainer/model/notes.txt", "artifacts/Trainer/.env"),
    *("runs/notes.txt", "runs/mine/log.txt", "runs/20200102-000000-abcd/notes.txt"),
    *("serving-backup/model.pt", "serving/0/model.pt", "tensorboard/mine", ".staging-area/a"),
    f"checkpoints/{'b' * 20}/phase1-{'b' * 16}/notes.txt",
]


@pytest.fixture
def home(pushed_home, tmp_path):
    return Home(shutil.copytree(pushed_home, tmp_path / "home", symlinks=True))


def write(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("kept")


def present(folder, names):
    return [name for name in names if (folder / name).exists()]


def prune_and_back_up(home):
    assert showtell("prune", "--home", home.path, *LEAST).status == 0
    for file in home.serving_backup.glob("*/saved_model.pb"):
        file.unlink()
    repair.back_up_served(home)


def test_only_our_own_stale_files_go(home):
    write(home.path, STALE + THEIRS)
    (home.tensorboard / "their-link").symlink_to("nowhere")
    prune_and_back_up(home)
    assert present(home.path, STALE + THEIRS) == THEIRS
    assert (home.tensorboard / "their-link").is_symlink()
    assert list(home.serving_backup.glob("*/saved_model.pb"))


@pytest.mark.parametrize("inside", [False, True])
def test_nothing_goes_through_a_link(home, tmp_path, inside):
    elsewhere = (home.path if inside else tmp_path) / "elsewhere"
    linked = [*STALE[:-1], f"serving-backup/{'a' * 20}/fingerprint.pb"]
    write(home.path, linked)
    elsewhere.mkdir()
    for folder in {name.partition("/")[0] for name in linked}:
        (home.path / folder).symlink_to((home.path / folder).rename(elsewhere / folder))
    prune_and_back_up(home)
    assert present(elsewhere, linked) == linked


@pytest.mark.parametrize(
    "name",
    ["serving-backup/a", "serving/a", "tensorboard/a", "tuned/a", "reviews/a", "splits.json"],
)
def test_a_folder_whose_names_clash_is_not_adopted(tmp_path, name):
    write(tmp_path, [name])
    with pytest.raises(InputError, match=f"already holds {name.partition('/')[0]}"):
        Home(tmp_path).create()
    assert [path.name for path in tmp_path.iterdir()] == [name.partition("/")[0]]


def test_copied_models_and_verdicts_are_adopted_with_what_they_were_trained_on(home, tmp_path):
    new = tmp_path / "new"
    shutil.copytree(home.serving.folder, new / "serving")
    write(new, ["reviews/verdicts.jsonl", "notes.txt"])
    assert showtell("run", "--home", new).status == 2  # the scenes would replace that model
    (adopted := Home(new)).create()
    repair.records(adopted)
    assert splits.read(adopted).trained == splits.read(home).trained != set()


@pytest.mark.parametrize("content", [None, "{}"])
def test_a_model_without_its_manifest_is_refused(home, scenes, content):
    manifest = home.served_model() / "assets.extra/manifest.json"
    manifest.write_text(content) if content else manifest.unlink()
    outcome = showtell("caption", next(scenes.glob("*.jpg")), "--home", home.path)
    assert outcome.status == 1 and "is damaged: assets.extra/manifest.json" in outcome.err
