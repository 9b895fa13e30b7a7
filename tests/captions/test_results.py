import pytest

from captions.errors import InputError
from captions.results import score_results
from captions.settings import DataSettings
from captions.storage.files import LocalFiles
from tests.captions.samples import splits_in, table, write
from tests.needs import program, shared_data

TEXTS = {1: "a dog runs on grass", 2: "two cats sleep in bed", 139: "one red bus drives by"}
FILES = {1: "2.jpg", 2: "1.jpg", 139: "000000000139.jpg"}
REFERENCES = {
    "images": [{"id": number, "file_name": name} for number, name in FILES.items()],
    "annotations": [{"image_id": number, "caption": text} for number, text in TEXTS.items()],
}


def scored(folder, results, references="captions_val.json", **options):
    write(folder, {"out/results.json": results, "captions_val.json": REFERENCES})
    settings = DataSettings(path=str(folder / references))
    return score_results(str(folder / "out/results.json"), settings, LocalFiles(), **options)


def test_a_real_model_gets_the_published_figures():
    folder = shared_data("scoring")
    settings = DataSettings(path=str(folder / "captions_val2017.json"))
    scores = score_results(str(folder / "results_val2017.json"), settings, LocalFiles())
    expected = [65.655, 47.117, 32.521, 22.251, 48.190, 71.479]
    assert list(scores.values())[:6] == pytest.approx(expected, abs=0.001)
    assert (scores["images"], scores["reference_images"]) == (1212, 5000)
    assert scores["split"] == "eval+test" and "ptb" in scores["signature"]


@pytest.mark.parametrize(
    "naming",
    [
        lambda n: {"image_id": n},
        lambda n: {"image_id": str(n)},
        lambda n: {"image_id": float(n)},
        lambda n: {"image_id": FILES[n]},
        lambda n: {"image_id": FILES[n][:-4], "file": f"/photos/{FILES[n]}"},
    ],
)
def test_results_find_their_photos(tmp_path, naming):
    scores = scored(tmp_path, [naming(n) | {"caption": text} for n, text in TEXTS.items()])
    assert (scores["bleu4"], scores["images"]) == (pytest.approx(100), 3)


def test_photos_of_one_name_are_told_apart_by_their_folder(tmp_path):
    write(tmp_path, {"x.csv": "image,caption\ncats/1.jpg,a cat\ndogs/1.jpg,the dog"})
    results = [{"image_id": "1", "file": "/x/dogs/1.jpg", "caption": "the dog"}]
    assert scored(tmp_path, results, "x.csv")["bleu1"] == pytest.approx(100)
    with pytest.raises(InputError, match="could be cats/1.jpg, dogs/1.jpg"):
        scored(tmp_path, [{"image_id": 1, "caption": "a"}], "x.csv")


def test_a_photo_that_could_not_be_captioned_is_reported(tmp_path, caplog):
    scores = scored(tmp_path, [{"image_id": 1, "caption": "a"}, {"image_id": 2, "error": "empty"}])
    assert (scores["images"], scores["failed"]) == (1, ["2"])
    assert "are not scored" in caplog.text


def test_a_split_is_the_one_that_the_pipeline_makes(tmp_path):
    rows = [(f"{n}.png", "a square") for n in range(60)]
    write(tmp_path / "set", {name: None for name, _ in rows})
    write(tmp_path / "set", {"x.csv": table([("image", "caption"), *rows])})
    test = [name for name, split in splits_in(tmp_path / "set").items() if split == "test"]
    results = [{"image_id": n, "caption": "a square" if str(n) in test else ""} for n in range(60)]
    scores = scored(tmp_path, results, "set", split="test")
    assert (scores["split"], scores["images"], scores["rouge_l"]) == ("test", len(test), 100)


@pytest.mark.parametrize(
    ("results", "options", "message"),
    [
        (
            [{"image_id": 7, "caption": "a"}],
            {},
            "1 of the 1 ids .*: 7. .* look like this: 1, 139, 2",
        ),
        ([{"image_id": 1, "caption": "a"}] * 2, {}, "more than one caption for 1"),
        ([{"image_id": 1}], {}, "item 1 needs the form"),
        ([], {}, "has no captions"),
        ([{"image_id": 1, "caption": "a"}], {"split": "train"}, "None of the 1 results"),
        ([{"image_id": 1, "caption": "a"}], {"split": "test"}, "photos from which to compute one"),
    ],
)
def test_results_that_do_not_fit_are_refused(tmp_path, results, options, message):
    with pytest.raises(InputError, match=message):
        scored(tmp_path, results, **options)


def test_meteor(tmp_path):
    program("java")
    results = [{"image_id": n, "caption": f"{text.upper()}."} for n, text in TEXTS.items()]
    assert scored(tmp_path, results, meteor=True)["meteor"] == pytest.approx(100)


def test_facts_are_scored_with_the_values_that_count_as_equal(tmp_path):
    rows = [("1.jpg", "Navy cap", "Navy"), ("2.jpg", "Red cap", "Red"), ("3.jpg", "Red cap", "Red")]
    said = ["Navy Blue cap", "Navy cap", "A cap"]
    results = [{"image_id": n, "caption": text} for n, text in enumerate(said, 1)]
    write(tmp_path, {"r.json": results, "t.csv": table([("image", "caption", "colour"), *rows])})
    settings = DataSettings(
        path=str(tmp_path / "t.csv"), facts=["colour"], equal_values=[["Navy", "Navy Blue"]]
    )
    scores = score_results(str(tmp_path / "r.json"), settings, LocalFiles())
    assert scores["facts"] == {"colour": {"right": 1 / 3, "wrong": 1 / 3, "missing": 1 / 3}}
