import json
import shutil

import pytest

from captions import synthetic
from captions.readers.dataset import BY_MODEL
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


def test_a_photo_of_a_trained_product_is_left_out(evaluate, scenes, first_run, tmp_path, capfd):
    waiting = {"train", "test"}

    def first_two_share_a_sku(row):
        is_first = row["split"] in waiting
        waiting.discard(row["split"])
        return row | {"sku": "mug" if is_first else ""}

    scores = evaluate("--data", relisted(scenes, tmp_path, first_two_share_a_sku)).json
    assert scores["images"] == first_run["scores"]["test"]["images"] - 1
    assert "other photos of their products" in capfd.readouterr().err


def test_references_stay_after_the_model_repeats_them(scenes, first_run, pushed_home, tmp_path):
    home = shutil.copytree(pushed_home, tmp_path / "home", symlinks=True)
    shutil.rmtree(home / "artifacts")  # so that only the record can tell
    new = shutil.copytree(scenes, tmp_path / "new")
    for n in range(3):
        (new / f"unseen-{n}.jpg").write_bytes(synthetic.draw_scene(n, 99).jpeg)
    photos = sorted(new.glob("*.jpg"))
    written = showtell("caption", *photos[:20], *photos[-3:], "--home", home, "--json").json
    rows = [{"file_name": row["file"], "caption": row["caption"]} for row in written[-3:]]
    listing = "".join(json.dumps(row) + "\n" for row in rows)
    (new / "metadata.jsonl").write_text((scenes / "metadata.jsonl").read_text() + listing)

    found = showtell("check", new, "--home", home, "--json").json
    assert found["splits"] == first_run["data"]["splits"]
    assert sum(skip["reason"] == BY_MODEL for skip in found["skipped"]) == 3
