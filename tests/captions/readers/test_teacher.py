"""A teacher's captions are for training only, and tell a model nothing of a held-out photo."""

import shutil

import pytest

from captions.errors import InputError
from captions.evidence import verdicts
from captions.evidence.decisions import Line
from captions.photos import survey
from captions.photos.identity import PhotoIds, content_hash
from captions.readers import teacher
from captions.settings import DataSettings, VocabularySettings
from captions.storage.files import HOME_MARKER, LocalFiles
from showtell.commands.caption_formats import FORMATS
from showtell.inference import items, people, tables
from tests.captions.photos import test_copies
from tests.captions.samples import lines, photo, table, write
from trainer.confidence import reasons

THEIRS = [
    ("image", "alt", "split"),
    ("t.png", "a cup", "train"),
    ("e.png", "a jug", "val"),
    ("x.png", "a pot", "test"),
]


def answer(caption, **changes):
    row = {"caption": caption, "log_prob": -1.0, "confidence": 0.5, "decision": "review"}
    return row | {"reason": "low confidence", "source": "model"} | changes


def result(file, *answers):
    """A row of `showtell caption`, which has `captions` with --n-best."""
    answers = [answer(each) if isinstance(each, str) else each for each in answers]
    n_best = {"captions": answers} if len(answers) > 1 else {}
    return {"image_id": "id", "file": str(file), **answers[0], **n_best}


@pytest.fixture
def data(tmp_path):
    photos = dict.fromkeys(["t.png", "e.png", "x.png"])
    write(tmp_path / "new", dict.fromkeys(["a.png", "b.png", "c.png"]))
    return write(tmp_path / "data", photos | {"x.csv": table(THEIRS)})


@pytest.fixture
def home(tmp_path):
    return write(tmp_path / "home", {HOME_MARKER: {"format_version": 4}})


def surveyed(data, labels, ids=None, **settings):
    if isinstance(labels, list):
        labels = write(data.parent, {"teacher.jsonl": lines(labels)}) / "teacher.jsonl"
    settings = DataSettings(path=str(data), pseudo_labels=labels and str(labels), **settings)
    standing = verdicts.current(ids.home / verdicts.FOLDER) if ids and ids.home else []
    return survey.check(settings, VocabularySettings(), LocalFiles(), ids, standing)


def taught(found):
    assert all(one.split == "train" and not one.photo.references for one in found.taught)
    return {one.photo.id.removeprefix("taught/"): list(one.photo.captions) for one in found.taught}


def splits(found):
    return {one.photo.id: one.split for one in found.checked if not one.photo.is_taught}


@pytest.mark.parametrize("name", ["coco", "jsonl", "csv"])
def test_every_caption_of_n_best_is_read(data, tmp_path, name):
    rows = [
        result("new/a.png", "A red mug.", "A mug, in red.", "A red mug."),
        result(tmp_path / "new/b.png", "A bowl.", answer("A bowl of", reason="cut short")),
        {"image_id": "c", "file": "new/c.png", "error": "the file is empty"},
        result("data/t.png", "The teacher's cup."),
        result("data/e.png", "The teacher's jug."),
    ]
    file = f"out/teacher{FORMATS[name].ending}"  # below the folder in which `caption` ran
    found = surveyed(data, write(tmp_path, {file: FORMATS[name].of_rows(rows)}) / file)
    found.require_usable()
    assert taught(found) == {"a": ["A red mug.", "A mug, in red."], "b": ["A bowl."]}
    assert [each.captions for each in found.photos] == [("a cup",), ("a jug",), ("a pot",)]
    assert found.summary()["taught"] == {"images": 2, "captions": 3}
    (skip,) = found.skipped
    assert skip.item.endswith("c.png") and skip.reason.endswith("the file is empty")


@pytest.mark.parametrize("ending", [".csv", ".xlsx", ".json", ".jsonl"])
def test_a_copy_of_the_users_table_gives_showtells_column(data, tmp_path, ending):
    rows = [("Bild", "caption", "brand"), ("a.png, b.png", "old", "Acme"), ("c.png", "", "Zed")]
    write(tmp_path, {"new/shop.csv": table(rows)})
    listed = items.read_items([tmp_path / "new/shop.csv"])
    cells = [tables.result_cells(answer(f"Mug {item.id}.")) for item in listed]
    write(tmp_path, {f"new/out{ending}": tables.encoded(ending, cells, listed)})
    write(
        data,
        {"x.csv": table([("Bild", "alt", "split", "brand")] + [(*r, "B") for r in THEIRS[1:]])},
    )
    found = surveyed(data, tmp_path / f"new/out{ending}", photo_column="Bild", context=["brand"])
    assert taught(found) == {"a": ["Mug a."], "b": ["Mug b."], "c": ["Mug c."]}
    assert [one.photo.labels["brand"] for one in found.taught] == ["Acme", "Acme", "Zed"]


def test_a_table_that_into_filled_has_no_marks(data, tmp_path):
    write(tmp_path, {"new/out.csv": table([("image", "alt"), ("a.png", "A mug."), ("b.png", "")])})
    assert taught(surveyed(data, tmp_path / "new/out.csv")) == {"a": ["A mug."]}


def test_a_backfill_gives_its_parts_with_their_rows(data, tmp_path):
    new = tmp_path / "new"
    write(data, {"x.csv": table([(*row, "B" if n else "brand") for n, row in enumerate(THEIRS)])})
    parts = {
        "part-0000001.jsonl": lines([result(new / "a.png", "A mug.") | {"row": {"brand": "Acme"}}]),
        "part-0000002.jsonl": "",
        "part-0000003.jsonl": lines([{"image_id": "b", "file": f"{new}/b.png", "error": "bad"}]),
        ".backfill/jobs/0000004.json": [{"file": f"{new}/c.png"}],
    }
    found = surveyed(data, write(tmp_path / "backfill", parts), context=["brand"])
    assert taught(found) == {"a": ["A mug."]}
    assert found.taught[0].photo.labels == {"brand": "Acme"}


def test_the_photos_and_the_file_may_lie_in_the_data(data, tmp_path):
    for name in ("a.png", "b.png", "c.png"):
        shutil.move(tmp_path / "new" / name, data)
    rows = [result("a.png", "A mug."), result("/another/machine/b.png", "A bowl.")]
    found = surveyed(data, write(data, {"teacher.jsonl": lines(rows)}) / "teacher.jsonl")
    found.require_usable()
    assert (found.format, taught(found)) == ("table", {"a": ["A mug."], "b": ["A bowl."]})
    assert [(skip.item, skip.fault) for skip in found.skipped] == [("c.png", False)]


def test_verdicts_in_the_file(data):
    wrong, theirs = answer("A cat.", reason=people.JUDGED_WRONG), answer("A mug.", source="person")
    rows = [
        result("new/a.png", wrong, "A small cat."),
        result("new/b.png", theirs, wrong, "A dog."),
    ]
    assert taught(surveyed(data, rows)) == {"b": ["A mug."]}
    assert (teacher.MARKED_WRONG, teacher.FAULTS) == (people.JUDGED_WRONG, reasons.OWN_FAULTS)


def test_verdicts_in_the_home(data, home):
    given = verdicts.Verdicts(home / verdicts.FOLDER)
    for name, verdict in {"a.png": "edit", "b.png": "wrong", "c.png": "right"}.items():
        line = Line(file_hash=content_hash(photo(name)), name=name, verdict=verdict, caption="Mine")
        given.add(line, photo(name))
    rows = [result(f"new/{name}.png", "A mug.") for name in "abc"]
    found = surveyed(data, rows, PhotoIds(home=home))
    assert taught(found) == {"c": ["A mug."]}
    assert [each.captions for each in found.photos].count(("Mine",)) == 1


def test_no_copy_of_a_captioned_photo_is_taught(data, tmp_path):
    for number, name in enumerate(["t", "e", "x", "other"]):
        image = test_copies.photo(number)
        if name != "other":
            image.save(data / f"{name}.png")
        image.resize((200, 150)).save(tmp_path / f"new/{name}.jpg", quality=90)
    shutil.copy(data / "e.png", tmp_path / "new/renamed.png")
    names = ["t.jpg", "e.jpg", "x.jpg", "renamed.png", "other.jpg"]
    found = surveyed(data, [result(f"new/{name}", "A blur.") for name in names])
    assert taught(found) == {"other": ["A blur."]}
    assert splits(found) == {"t": "train", "e": "eval", "x": "test"}


@pytest.mark.parametrize(("column", "settings"), [("sku", {}), ("shoot", {"group_by": "shoot"})])
@pytest.mark.parametrize("told_by", ["the data", "the teacher's file"])
def test_no_photo_of_a_held_out_group_is_taught(data, column, settings, told_by):
    rows = [(*row, group) for row, group in zip(THEIRS, [column, "T", "E", "X"], strict=True)]
    others = {"a.png": "T", "b.png": "E", "c.png": "X"}
    results = [result(f"data/{name}", "A mug.") for name in others]
    if told_by == "the data":
        rows += [(name, "", "", group) for name, group in others.items()]
    else:
        results = [r | {column: group} for r, group in zip(results, others.values(), strict=True)]
    write(data, dict.fromkeys(others) | {"x.csv": table(rows)})
    found = surveyed(data, results, **settings)
    assert taught(found) == {"a": ["A mug."]}
    assert sum("held out" in skip.reason for skip in found.skipped) == 2


def test_a_row_that_is_held_out_and_has_no_caption_yet_is_not_taught(data):
    write(data, {"a.png": None, "x.csv": table([*THEIRS, ("a.png", "", "val")])})
    rows = [result("data/a.png", "A mug."), result("new/b.png", "A bowl.") | {"split": "test"}]
    assert taught(surveyed(data, [*rows, result("new/c.png", "A tin.")])) == {"c": ["A tin."]}


def test_splits_stay_and_a_taught_photo_that_a_person_captions_stays_in_train(tmp_path):
    def captioned(count):
        rows = [("image", "alt"), *((f"{n}.png", "a cup") for n in range(count))]
        return write(tmp_path / "data", {"x.csv": table(rows)})

    data = write(captioned(40), {f"{n}.png": None for n in range(80)})
    rows = [result(f"data/{n}.png", "A mug.") for n in range(80)]
    first = surveyed(data, rows)
    assert splits(first) == splits(surveyed(data, None)) and len(first.taught) == 40

    ids = PhotoIds(trained=frozenset(one.hash for one in first.splits["train"]))
    later = surveyed(captioned(70), rows, ids)
    assert splits(later) == splits(first) | {str(n): "train" for n in range(40, 70)}
    assert sorted(taught(later)) == [str(n) for n in range(70, 80)]


def test_the_teachers_photos_do_not_hide_that_peoples_are_missing(data, tmp_path):
    write(data, {"x.csv": table([*THEIRS, ("gone.png", "a tin", "train")])})
    write(tmp_path, {f"new/{n}.png": None for n in range(30)})
    with pytest.raises(InputError, match="1 of 4 photos"):
        surveyed(data, [result(f"new/{n}.png", "A mug.") for n in range(30)]).require_usable()


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("nowhere.jsonl", "neither a file that `showtell caption --output` wrote"),
        ("new", "nor a folder that `showtell backfill` wrote"),
        ([result("gone/a.png", "A mug.")], "1 of the 1 photos .* are missing"),
        ([result("https://photos.invalid/a.png", "A mug.")], "are missing"),
        ([{"file": "new/a.png", "error": "bad"}], "has no usable captions"),
        ([{"file": "new/a.png", "size": 3}], "has no caption column"),
        ([result("data/e.png", "A mug.")], "no photo of .* can be used for training"),
    ],
)
def test_refusals(data, tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        surveyed(data, rows if isinstance(rows, list) else tmp_path / rows).require_usable()


def test_the_fingerprint_follows_the_teachers_file_and_photos(data, tmp_path):
    def after(changes):
        write(tmp_path, changes)
        settings = DataSettings(path=str(data), pseudo_labels=str(tmp_path / "teacher.jsonl"))
        return teacher.fingerprint(settings, LocalFiles())

    first = after({"teacher.jsonl": lines([result("new/a.png", "A mug.")])})
    assert after({"new/b.png": b"not named"}) == first
    second = after({"new/a.png": b"replaced"})
    third = after({"teacher.jsonl": lines([result("new/a.png", "A large mug.")])})
    assert len({first, second, third}) == 3
