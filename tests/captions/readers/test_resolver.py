"""A name leads to its own photo, or to none."""

import pytest

from captions.readers import resolver
from tests.captions.samples import captions_in, read, table, write


def found_for(folder, photos, names):
    """Each row's caption is its number, so the result says which name went to which photo."""
    rows = [("image", "caption"), *((name, f"row {n}") for n, name in enumerate(names))]
    found = read(write(folder, dict.fromkeys(photos) | {"x.csv": table(rows)}))
    return {
        names[int(caption[4:])]: each.path.removeprefix(f"{folder}/")
        for each in found.photos
        for caption in each.captions
    }


@pytest.mark.parametrize(
    ("name", "photo"),
    [
        ("https://example.com/2020/a.jpg?w=3", "images/a.jpg"),
        ("s3://bucket/raw/a.jpg", "images/a.jpg"),
        ("//example.com/a%20b.jpg", "a%20b.jpg"),
        ("https://example.com/get?file=a.jpg", "a.jpg"),
        ("/home/ann/shots/a.jpg", "images/a.jpg"),
        ("train/a.jpg", "train_images/a.jpg"),
        ("139", "000000000139.jpg"),
        ("139.0", "139.jpg"),
        ("00139.jpg", "139.jpg"),
        ("139", "COCO_val2014_000000000139.jpg"),
        ("139", "img139.png"),
        ("coco_139", "139.jpg"),
        ("SKU-139", "sku-139_large.jpg"),
        ("cat.jpg", "0a1b2c3d-cat.jpg"),
        ("/data/upload/1/0a1b2c3d-my_cat.jpg", "my cat.jpg"),
    ],
)
def test_a_name_finds_its_photo(tmp_path, name, photo):
    assert found_for(tmp_path, [photo, "other/b.jpg"], [name]) == {name: photo}


@pytest.mark.parametrize(
    ("photos", "right", "wrong"),
    [
        (["2.jpg", "old/1.jpg"], ["old/1.jpg"], ["old/2.jpg"]),
        (["2.jpg"], ["2.jpg"], ["old/2.jpg"]),
        (["dogs/1.jpg", "dogs/2.jpg"], ["dogs/2.jpg"], ["cats/1.jpg"]),
        (["winter/1.jpg"], [], ["summer/1.jpg"]),
        (["winter/raw/1.jpg"], [], ["summer/raw/1.jpg"]),
        (["day10/1.jpg"], [], ["day1/1.jpg"]),
        (
            ["2024/06/1.jpg", "2024/06/2.jpg"],
            ["http://a.example/2024/06/2.jpg"],
            ["http://a.example/2024/05/1.jpg"],
        ),
        (["1.jpg"], [], ["http://a.example/x/1.jpg", "http://a.example/y/1.jpg"]),
        (["1.jpg"], [], ["http://a.example/1.jpg", "http://b.example/1.jpg"]),
        (["007.jpg"], ["007"], ["7"]),
        (["11.jpg", "12_1.jpg"], ["11"], ["12"]),
        (["a_7.jpg", "b_7.jpg"], [], ["7"]),
        (["img_7.jpg"], [], ["7.jpg"]),
        (["a.jpg"], [], ["a.png"]),
    ],
)
def test_a_caption_never_goes_to_another_photo(tmp_path, photos, right, wrong):
    for names in (wrong + right, right + wrong):
        assert list(found_for(tmp_path, photos, names)) == right
        assert len(read(tmp_path).skipped) >= len(wrong)


def test_a_folders_missing_photo_is_not_taken_from_another(tmp_path):
    write(tmp_path, dict.fromkeys(["2.jpg", "new/1.jpg"]))
    write(tmp_path, {"x.csv": "image,text\n2.jpg,top", "new/x.csv": "image,text\n1.jpg,a\n2.jpg,b"})
    assert captions_in(tmp_path) == {"1": ["a"], "2.jpg": ["top"]}


def test_texts_follow_the_folders_of_their_photos(tmp_path):
    write(tmp_path, dict.fromkeys(["images/cats/1.jpg", "images/dogs/1.jpg", "images/dogs/2.jpg"]))
    write(tmp_path, {f"texts/{name}.txt": name for name in ("cats/1", "cats/2", "dogs/1")})
    assert captions_in(tmp_path) == {
        "images/cats/1.jpg": ["cats/1"],
        "images/dogs/1.jpg": ["dogs/1"],
    }


def test_a_rows_split_tells_photos_of_one_name_apart(tmp_path):
    write(tmp_path, dict.fromkeys(["train/1.jpg", "test/1.jpg"]))
    write(tmp_path, {"x.csv": "image,text,split\n1.jpg,a,train\n1.jpg,b,test"})
    assert captions_in(tmp_path) == {"train/1.jpg": ["a"], "test/1.jpg": ["b"]}


def test_an_address_without_a_local_photo_says_so(tmp_path):
    found_for(tmp_path, ["a.jpg"], ["a.jpg", "https://example.com/b.jpg"])
    assert "does not download" in read(tmp_path).skipped[0].reason


def test_a_photo_reached_through_a_link_is_one_photo(tmp_path):
    write(tmp_path, {"v2/a.jpg": None, "v2/a.txt": "a"})
    (tmp_path / "latest").symlink_to("v2")
    assert list(captions_in(tmp_path).values()) == [["a"]]
    (tmp_path / "v2/b.jpg").symlink_to("a.jpg")
    write(tmp_path, {"x.csv": "image,caption\na.jpg,one\nlatest/a.jpg,two\nv2/b.jpg,three"})
    found = read(tmp_path)
    assert [each.captions for each in found.photos] == [("one", "two", "three")]
    assert found.skipped == ()


@pytest.mark.parametrize("name", ["/mnt/set/{}/1.jpg", "1.jpg", "/mnt/{}x/1.jpg"])
def test_photos_that_share_a_name_are_not_each_compared_with_all(tmp_path, monkeypatch, name):
    looks = []
    suffix = resolver.suffix
    monkeypatch.setattr(resolver, "suffix", lambda path: looks.append(path) or suffix(path))
    found = found_for(tmp_path, [f"{n}/1.jpg" for n in range(200)], [*map(name.format, range(200))])
    assert len(found) == (200 if "set" in name else 0)
    assert len(looks) < 200 * 20


@pytest.mark.parametrize("key", ["sku", "id", "image_id"])
@pytest.mark.parametrize("column", ["image", "Image Src"])
def test_an_id_never_stands_in_for_a_missing_file(tmp_path, key, column):
    rows = [(key, column, "text"), (1, "3.jpg", "one"), (2, "8.jpg", "two"), (3, "9.jpg", "three")]
    write(tmp_path, dict.fromkeys(["1.jpg", "2.jpg", "3.jpg"]) | {"x.csv": table(rows)})
    found = read(tmp_path)
    assert [(each.path, each.captions) for each in found.photos] == [
        (f"{tmp_path}/3.jpg", ("one",))
    ]
    assert sum("the photo is missing" in skip.reason for skip in found.skipped) == 2


@pytest.mark.parametrize("name", ["logo1.svg", "https://example.com/up/logo1.svg?v=2"])
def test_a_file_that_is_no_photo_says_so(tmp_path, name):
    assert found_for(tmp_path, ["logo1.svg", "logo1.jpg"], [name]) == {}
    assert (
        read(tmp_path)
        .skipped[0]
        .reason.startswith("it is not a photo: showtell does not read .svg")
    )
