import subprocess
import sys
from collections import Counter

import pytest

from captions.errors import InputError
from captions.records import Cause
from tests.captions.samples import checked, photo, splits_in, table, write
from tests.needs import ROOT


def numbered(folder, count, split=lambda number: ""):
    rows = [(f"{n}.png", "a red square", split(n), f"item {n // 4}") for n in range(count)]
    write(folder, {row[0]: None for row in rows})
    return write(folder, {"x.csv": table([("image", "caption", "split", "Product"), *rows])})


def test_a_photo_keeps_its_split_as_the_set_grows(tmp_path):
    before = splits_in(numbered(tmp_path, 100), eval_share=0.1)
    after = splits_in(numbered(tmp_path, 400), eval_share=0.1, seed=5)
    assert before.items() <= after.items()
    sizes = Counter(after.values())
    assert 25 < sizes["eval"] < 55 and 25 < sizes["test"] < 55


def test_identical_photos_land_together(tmp_path):
    write(numbered(tmp_path, 80), {f"{n}.png": photo(n // 2) for n in range(80)})
    duplicates = checked(tmp_path).summary()["duplicates"]
    assert len(duplicates) == 40
    assert not any(each["across_splits"] for each in duplicates)


def test_a_group_stays_together(tmp_path):
    splits = splits_in(numbered(tmp_path, 120), group_by="product")
    assert len({(int(name) // 4, split) for name, split in splits.items()}) == 30
    assert len(set(splits.values())) == 3


def test_a_folder_can_be_the_group(tmp_path):
    for n in range(90):
        write(tmp_path, {f"scene{n // 3}/{n}.png": None, f"scene{n // 3}/{n}.txt": "a view"})
    splits = splits_in(tmp_path, group_by="folder")
    assert len({(int(name) // 3, split) for name, split in splits.items()}) == 30


def test_eval_is_carved_from_train_and_a_given_test_is_left_alone(tmp_path):
    splits = splits_in(numbered(tmp_path, 100, lambda n: "test" if n < 5 else "train"))
    assert {name for name in splits if splits[name] == "test"} == set("01234")
    assert 20 < Counter(splits.values())["eval"] < 40


def test_the_summary_of_data_with_no_test_split(tmp_path, caplog):
    numbered(tmp_path, 9, lambda n: "val" if n == 0 else "train")
    write(tmp_path, {"1.png": photo("0.png"), "2.png": b""})
    with (tmp_path / "x.csv").open("a") as file:
        file.write("3.png,a rare word indeed,train,\n")
    found = checked(tmp_path, max_skipped=0.2)
    found.require_usable()
    assert found.word_counts == {"a": 8, "red": 7, "square": 7, "rare": 1, "word": 1, "indeed": 1}
    assert found.summary() == {
        "format": "table",
        "drops": [],
        "splits": {
            "train": {"images": 7, "captions": 8},
            "eval": {"images": 1, "captions": 1},
            "test": {"images": 0, "captions": 0},
        },
        "taught": {"images": 0, "captions": 0},
        "skipped": [{"item": f"{tmp_path}/2.png", "reason": "the file is empty"}],
        "vocabulary": {"size": 3, "unknown_rate": 3 / 25, "eval_unknown_rate": 0},
        "caption_length": {"mean": 28 / 9, "min": 3, "median": 3, "p99": 4, "max": 4},
        "outsize_captions": [],
        "duplicates": [
            {
                "ids": ["1", "0"],
                "splits": ["train", "eval"],
                "across_splits": True,
                "identical": True,
            }
        ],
        "reviews": dict.fromkeys(found.reviews, 0),
    }
    assert "different splits: 1 = 0" in caplog.text
    with pytest.raises(InputError, match="1 of 9 photos.*allows 10%.*the file is empty"):
        checked(tmp_path).require_usable()


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("", "name no photos"),
        ("0.png,a,test", "train split .* is empty"),
        ("0.png,a,train", "eval split .* is empty"),
        ("0.png,a,train\n0.png,,train", "1 of 2 captions.*`showtell check /.*Fix or remove"),
        ("0.png,a,train\ngone.png,a,val", "If the photos are elsewhere, set data.photo_folder.$"),
    ],
)
def test_unusable_data_is_refused(tmp_path, rows, message):
    write(tmp_path, {"0.png": None, "x.csv": f"image,caption,split\n{rows}"})
    with pytest.raises(InputError, match=message):
        checked(tmp_path, eval_share=0.001).require_usable()


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("settings", {"PIL", "regex"}),
        ("results", {"PIL"}),
        ("photos.survey", {"tensorflow"}),
    ],
)
def test_commands_import_no_more_than_they_need(module, unwanted):
    code = f"import sys, captions.{module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert not {"scipy" if module == "photos.survey" else "numpy", *unwanted} & set(loaded)


def test_only_data_with_no_captions_at_all_is_sent_to_review(tmp_path):
    write(tmp_path, {"0.png": None})
    with pytest.raises(InputError, match="The formats are .* `showtell review` can draft some.$"):
        checked(tmp_path)
    with pytest.raises(InputError, match="No captions in coco format") as refusal:
        checked(tmp_path, format="coco")
    assert "showtell review" not in str(refusal.value)


def test_a_skip_says_by_its_cause_whether_a_caption_or_a_photo_is_lacking(tmp_path):
    rows = "image,caption\n0.png,a dog\n1.png,\n2.png,N/A\ngone.png,a cat"
    write(tmp_path, dict.fromkeys(f"{n}.png" for n in range(4)) | {"x.csv": rows})
    assert {skip.item: skip.cause for skip in checked(tmp_path).skipped} == {
        "1.png": Cause.NO_CAPTION,
        "2.png": None,
        "3.png": Cause.NO_CAPTION,
        "gone.png": Cause.PHOTO_NOT_FOUND,
    }


def test_an_outsize_caption_is_named(tmp_path):
    rows = [(f"{n}.png", "word " * {7: 300, 8: 35}.get(n, 8)) for n in range(40)]
    write(tmp_path, {name: None for name, _ in rows})
    write(tmp_path, {"captions.csv": table([("image", "caption"), *rows])})
    found = checked(tmp_path)
    assert found.summary()["outsize_captions"] == [{"item": "7", "tokens": 300}]
