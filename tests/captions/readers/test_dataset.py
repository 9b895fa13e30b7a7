import os

import pytest

from captions.errors import InputError
from captions.readers.dataset import fingerprint, load
from captions.settings import DataSettings
from captions.storage.files import FileInfo, LocalFiles
from tests.captions.samples import captions_in, photo, read, reasons, table, write

HEADER = ("image", "caption")


def drop(folder, name="a", ready=True):
    contents = {f"{folder}/{name}.jpg": None, f"{folder}/x.csv": table([HEADER, (name, folder)])}
    return contents | ({f"{folder}/.done": ""} if ready else {})


def print_of(path, **settings):
    return fingerprint(DataSettings(path=str(path), **settings), LocalFiles())


def test_whatever_is_left_out_has_its_reason(tmp_path):
    rows = [("a.jpg", "fine"), ("a.jpg", ""), ("b.jpg", " . "), ("c.jpg", "x" * 5001)]
    rows += [("gone.jpg", "fine"), ("", "whose?")]
    write(tmp_path, dict.fromkeys(["a.jpg", "b.jpg", "c.jpg", "d.jpg", "other/e.jpg"]))
    found = read(write(tmp_path, {"x.csv": table([HEADER, *rows])}))
    assert [each.captions for each in found.photos] == [("fine",)]
    assert reasons(found) == {
        "a.jpg": "the caption is empty",
        "b.jpg": "the caption has no words",
        "c.jpg": "the caption is longer than the limit of 5,000 characters",
        "d.jpg": "it has no caption",
        "gone.jpg": "the photo is missing",
        f"{tmp_path}/x.csv, line 7": "it names no photo",
    }


def test_one_of_several_annotation_files_answers_only_for_its_own_photos(tmp_path):
    write(tmp_path, {"a.jpg": None, "b.jpg": None, "x.csv": "image,caption\na.jpg,a"})
    assert reasons(read(tmp_path / "x.csv")) == {"b.jpg": "it has no caption"}
    write(tmp_path, {"y.csv": "image,caption\nb.jpg,b"})
    assert reasons(read(tmp_path / "x.csv")) == {}


def test_a_sidecar_without_a_photo_and_a_photo_without_one_are_reported(tmp_path):
    found = read(write(tmp_path, {"a.JPG": None, "a.txt": "a", "b.txt": "b", "c.png": None}))
    assert reasons(found) == {"b": "the photo is missing", "c.png": "it has no caption"}


@pytest.mark.parametrize("name", ["../out.jpg", "..\\out.jpg", "sub/../../out.jpg", "{}/out.jpg"])
def test_a_path_cannot_leave_the_named_folders(tmp_path, name):
    rows = [HEADER, (name.format(tmp_path), "outside"), (f"{tmp_path}/data/in.jpg", "inside")]
    write(tmp_path, {"out.jpg": None, "data/in.jpg": None, "data/x.csv": table(rows)})
    found = read(tmp_path / "data")
    assert [each.id for each in found.photos] == ["in"]
    assert "leads outside" in found.skipped[0].reason


def test_linked_folders_are_followed_and_loops_are_not(tmp_path):
    write(tmp_path, {"store/a.jpg": None, "data/x.csv": table([HEADER, ("a.jpg", "linked")])})
    (tmp_path / "data/images").symlink_to(tmp_path / "store")
    (tmp_path / "data/loop").symlink_to(tmp_path / "data")
    assert captions_in(tmp_path / "data") == {"a": ["linked"]}


@pytest.mark.parametrize("path", [".", "./", "x.csv", "../{}"])
def test_relative_paths(tmp_path, monkeypatch, path):
    monkeypatch.chdir(write(tmp_path, {"in/a.jpg": None, "x.csv": "image,caption\na.jpg,here"}))
    assert captions_in(path.format(tmp_path.name)) == {"a": ["here"]}


def test_photos_with_one_name_are_never_mixed_up(tmp_path):
    write(tmp_path, dict.fromkeys(["train/1.jpg", "test/1.jpg", "test/2.jpg"]))
    for split in ("train", "test"):
        write(tmp_path, {f"{split}.csv": table([HEADER, ("1.jpg", split), ("2.jpg", split)])})
    assert captions_in(tmp_path) == {
        "test/2.jpg": ["test"],
        "test/1.jpg": ["test"],
        "train/1.jpg": ["train"],
    }
    assert reasons(read(tmp_path)) == {"2.jpg": "the photo is missing"}


def test_a_name_that_fits_two_photos_is_not_guessed(tmp_path):
    write(tmp_path, {"cats/1.jpg": None, "dogs/1.jpg": None, "x.csv": "image,caption\n1.jpg,a"})
    assert "fits cats/1.jpg, dogs/1.jpg" in read(tmp_path).skipped[0].reason


def test_one_file_is_never_in_two_splits(tmp_path):
    write(tmp_path, {"a.jpg": None, "x.csv": "image,caption,split\na.jpg,1,test\na.jpg,2,train"})
    found = read(tmp_path)
    assert [(each.split, each.captions) for each in found.photos] == [("test", ("1",))]
    assert reasons(found) == {"a.jpg": "the caption is in train, but its photo is already in test"}


def test_a_bucket_is_read_through_one_listing():
    contents = {"s3://b/set/x.csv": b"image,caption\n./in/../a.jpg,up", "s3://b/set/a.jpg": b""}
    listed = []

    class Bucket:
        read = contents.__getitem__

        def list(self, folder):
            listed.append(folder)
            return [FileInfo(path, 1, 0.0) for path in contents if path.startswith(folder)]

        def stat(self, path):
            assert path == "s3://b/set"

    [found] = load(DataSettings(path="s3://b/set/"), Bucket()).photos
    assert (found.path, listed) == ("s3://b/set/a.jpg", ["s3://b/set"])


def test_drops_are_ordered_by_number_and_wait_for_their_marker(tmp_path):
    write(tmp_path, drop("day-2") | drop("day-9") | drop("day-10") | drop("day-11", ready=False))
    pattern = tmp_path / "day-{SPAN}"
    assert read(pattern).spans == ("day-2", "day-9", "day-10", "day-11")
    assert captions_in(pattern, marker=".done", window=2) == {
        "day-9/a": ["day-9"],
        "day-10/a": ["day-10"],
    }


@pytest.mark.parametrize("pattern", ["{YYYY}-{MM}-{DD}", "{YYYY}/{MM}/{DD}/x.csv"])
def test_dated_drops(tmp_path, pattern):
    for day in ("2024-12-31", "2025-01-02", "2025-01-01"):
        write(tmp_path, drop(day) | drop(day.replace("-", "/")))
    found = read(tmp_path / pattern, window=2)
    assert [each.captions[0].replace("/", "-") for each in found.photos] == [
        "2025-01-01",
        "2025-01-02",
    ]


@pytest.mark.parametrize(
    ("path", "settings", "message"),
    [
        ("nowhere", {}, "There is no file"),
        ("week-{SPAN}", {}, "No data span .* matches"),
        ("day-{YYYY}", {}, "needs either"),
        ("day-1", {"window": 2}, "data.window keeps the newest data spans"),
        ("day-{SPAN}", {"marker": "READY"}, "has the file READY"),
        ("day-1", {"group_by": "shop"}, "no such column. It can be folder"),
        ("day-1", {"split_column": "part"}, "data.split_column"),
        ("day-1", {"photo_folder": "/no/such/folder"}, "no photos in data.photo_folder"),
    ],
)
def test_settings_that_do_not_fit_the_data(tmp_path, path, settings, message):
    with pytest.raises(InputError, match=message):
        read(write(tmp_path, drop("day-1")) / path, **settings)


@pytest.mark.parametrize(
    "settings", [{"format": "voc"}, {"encoding": "hex"}, {"eval_share": 0.5, "test_share": 0.5}]
)
def test_settings_that_fit_no_data(settings):
    with pytest.raises(ValueError, match="must"):
        DataSettings(**settings)


@pytest.mark.parametrize("path", ["set", "set/x.csv"])
def test_the_fingerprint_sees_every_change(tmp_path, path):
    write(tmp_path, drop("set"))
    target = tmp_path / "set/a.jpg"
    seen = [print_of(tmp_path / path)]
    for change in (
        lambda: os.utime(target, (5, 5.001)),
        lambda: os.utime(target, (5, 5.002)),
        lambda: target.rename(target.with_name("b.jpg")),
        lambda: write(tmp_path, {"set/c.jpg": photo(1)}),
        lambda: write(tmp_path, {"set/x.csv": "not even parsed"}),
        lambda: write(tmp_path, {"set/test.txt": "b.jpg"}),
    ):
        change()
        seen.append(print_of(tmp_path / path))
    assert len(set(seen)) == 7


def test_the_fingerprint_and_the_reader_ignore_what_is_not_data(tmp_path):
    write(tmp_path, drop("day-1"))
    pattern = tmp_path / "day-{SPAN}"
    before = print_of(pattern, marker=".done"), read(pattern, marker=".done")
    write(tmp_path, drop("day-2", ready=False) | drop("day-1/home") | {"day-1/.b.jpg": None})
    write(tmp_path, {"day-1/home/showtell-home.json": {}, "day-1/run.log": "x"})
    assert (print_of(pattern, marker=".done"), read(pattern, marker=".done")) == before
