"""`Model.caption` on a pandas DataFrame, and the review sheet from Python."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from captions.synthetic import draw_scene
from showtell import api
from showtell.inference.sources import as_items
from tests.runs import showtell

ADDED = ["caption", "confidence", "decision", "reason", "source", "doubt"]


@pytest.fixture(scope="module")
def model(pushed_home):
    return api.load_model(home=pushed_home)


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for number in range(4):
        Path(f"photos/{number}.jpg").write_bytes(draw_scene(900 + number).jpeg)
    return [f"photos/{number}.jpg" for number in range(4)]


def test_it_gets_what_a_table_gets_from_the_command(model, pushed_home, photos):
    cells = [photos[0], None, "photos/gone.jpg", f"{photos[1]}|{photos[2]}", photos[0]]
    frame = pd.DataFrame({"image": cells, "Caption": "theirs"})
    frame.to_csv("t.csv", index=False)
    assert showtell("caption", "t.csv", "--home", pushed_home, "--output", "t.json").status == 0
    expected = pd.DataFrame(json.loads(Path("t.json").read_text()))

    result = model.caption(frame)
    assert list(result.columns) == list(expected.columns)
    assert {"showtell_caption", "photo_2_decision"} < set(result.columns)
    assert "DataFrame" in result["reason"][2] and "missing" in result["reason"][2]
    for table in (result, expected):  # a row's place differs
        table["reason"] = table["reason"].str.partition(" (")[0]
    for name in result.columns[2:]:
        if name.endswith("confidence"):
            np.testing.assert_array_equal(result[name], pd.to_numeric(expected[name]))
        else:
            assert list(result[name]) == list(expected[name]), name
    assert list(result["decision"][1:3]) == ["", "review"] and result["showtell_caption"][0]


def test_its_rows_index_and_dtypes_are_kept(model, photos):
    columns = {
        "image": [Path(photo) for photo in photos[:3]],
        "stock": pd.array([1, None, 3], "Int64"),
        "kind": pd.Categorical(["a", None, "a"]),
        "added": pd.to_datetime(["2024-01-05", None, "2024-02-01"]),
        "vector": list(np.eye(3, dtype="float32")),
        7: [True, False, True],
    }
    frame = pd.DataFrame(columns, pd.Index(["b", "a", "b"], name="sku"))
    before = frame.copy()
    result = model.caption(frame)
    pd.testing.assert_frame_equal(result[list(columns)], before)
    pd.testing.assert_frame_equal(frame, before)
    assert list(result["caption"]) == [row["caption"] for row in model.caption(photos[:3])]
    assert result["confidence"].dtype == float

    for few in (frame[:0], frame[:1]):
        assert model.caption(few).shape == (len(few), len(columns) + len(ADDED))


def test_a_path_outside_the_working_directory_is_not_taken_for_a_namesake(
    model, photos, tmp_path_factory
):
    elsewhere = shutil.copy(photos[1], tmp_path_factory.mktemp("elsewhere") / "0.jpg")
    namesake, meant = (row["caption"] for row in model.caption(photos[:2]))
    assert model.caption(pd.DataFrame({"image": [elsewhere]}))["caption"][0] == meant != namesake


@pytest.mark.parametrize("written", [str, Path.absolute])
def test_a_missing_photo_is_not_taken_for_a_namesake(photos, written):
    frame = pd.DataFrame({"image": [written(Path(photos[0])), written(Path("gone/1.jpg"))]})
    found, missing = as_items(frame, (), None, None, None)
    assert Path(found.photo).samefile(photos[0]) and missing.problem


def test_settings_say_where_the_photos_are(model, photos):
    frame = pd.DataFrame({"image": ["0.jpg"], "back": ["1.jpg"]})
    settings = {"data.photo_column": "back", "data.photo_folder": Path("photos")}
    [expected] = model.caption(photos[1])
    assert model.caption(frame, settings=settings)["caption"][0] == expected["caption"]


def test_its_columns_are_the_context(context_model, photos):
    shop = api.load_model(context_model)
    frame = pd.DataFrame({"image": photos[:2], "brand": pd.Categorical(["Nike", "Puma"])})
    titles = shop.caption(frame, context={"gender": "Women"})["caption"]
    assert list(titles) == ["Nike Women shoe", "Puma Women shoe"]
    with pytest.raises(api.InputError, match="gender"):
        shop.caption(frame)


def test_mistakes_are_refused(model, pushed_home, photos):
    frame = pd.DataFrame({"image": photos})
    for mistake, sentence in [
        (lambda: model.caption(frame, n_best=2), "one caption per photo"),
        (lambda: model.caption(frame[["image", "image"]]), "several columns named 'image'"),
        (lambda: model.caption(pd.DataFrame({"price": [1.5]})), "DataFrame.*photo"),
        (lambda: api.export_review("q.csv", frame, home=pushed_home), "to_csv"),
        (lambda: api.export_review("q.csv", home=pushed_home), "either photos"),
        (lambda: api.export_review("q.csv", "photos", audit=True), "either photos"),
        (lambda: api.import_review("q.csv", home="nowhere"), "nowhere"),
    ]:
        with pytest.raises(api.InputError, match=sentence):
            mistake()


def test_python_and_the_command_export_the_same_sheet(pushed_home, photos, capfd):
    home = shutil.copytree(pushed_home, "home", symlinks=True)
    pd.DataFrame({"the photo's path": photos, "image": "none"}).to_csv("t.csv", index=False)
    settings = {"data.photo_column": "the photo's path"}
    exported = api.export_review("ours.csv", Path("t.csv"), settings=settings, home=home)
    assert capfd.readouterr().out == ""
    options = ["--home", home, "--set", "data.photo_column=the photo's path", "--json"]
    printed = showtell("review", "t.csv", "--export", "theirs.csv", *options).json
    assert exported["rows"] == printed["rows"] > 0
    ours, theirs = (pd.read_csv(name).iloc[:, :-1] for name in ("ours.csv", "theirs.csv"))
    assert sorted(ours["file"] + ours["caption"]) == sorted(theirs["file"] + theirs["caption"])
