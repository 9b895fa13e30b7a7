import json
import shutil

import pytest

from tests.captions.writers import packed_scenes
from tests.runs import showtell


@pytest.fixture
def evaluate(pushed_home):
    return lambda *options: showtell(
        "evaluate", "--model", pushed_home / "serving", *options, "--json"
    )


def relisted(scenes, folder, change):
    """A copy of the scenes, listed as `change` makes of each row."""
    listing = shutil.copytree(scenes, folder / "data") / "metadata.jsonl"
    rows = [change(json.loads(line)) for line in listing.read_text().splitlines()]
    listing.write_text("\n".join(map(json.dumps, rows)))
    return listing.parent


@pytest.mark.parametrize(("options", "split"), [([], "test"), (["--split", "eval"], "eval")])
def test_the_scores_are_those_of_the_run(evaluate, scenes, first_run, options, split):
    assert evaluate("--data", scenes, *options).json == pytest.approx(first_run["scores"][split])


def test_photos_inside_containers_score_the_same(evaluate, scenes, first_run, tmp_path):
    for data in packed_scenes(scenes, tmp_path / "data"):
        assert evaluate("--data", data).json == pytest.approx(first_run["scores"]["test"])


def test_photos_trained_on_count_only_for_the_train_split(
    evaluate, scenes, first_run, tmp_path, capfd
):
    trained = first_run["data"]["splits"]["train"]["images"]
    assert evaluate("--data", scenes, "--split", "train").json["images"] == trained

    data = relisted(
        scenes, tmp_path, lambda row: row | {"split": row["split"].replace("train", "test")}
    )
    assert evaluate("--data", data).json == pytest.approx(first_run["scores"]["test"])
    assert f"{trained} of 340 test photos are left out" in capfd.readouterr().err


def test_data_settings_apply_and_skips_are_told(evaluate, scenes, first_run, tmp_path, capfd):
    data = relisted(scenes, tmp_path, lambda row: {"words": row.pop("caption"), **row})
    (data / "scene-000006.jpg").write_bytes(b"no photo")
    scores = evaluate("--data", data, "--set", "data.caption_column=words").json
    assert scores["images"] == first_run["scores"]["test"]["images"] - 1
    assert "scene-000006.jpg: it is not a photo" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("splits", "sentence"),
    [
        ({"train": "train"}, "no usable photo in the test split"),
        ({"train": "test"}, "was trained on every test photo"),
    ],
)
def test_nothing_to_score_is_refused(evaluate, scenes, tmp_path, splits, sentence):
    data = relisted(scenes, tmp_path, lambda row: row | {"split": splits.get(row["split"], "eval")})
    outcome = evaluate("--data", data)
    assert outcome.status == 2 and sentence in outcome.json["error"]


def test_data_must_be_named(evaluate):
    outcome = evaluate()
    assert outcome.status == 2 and "--data" in outcome.err
