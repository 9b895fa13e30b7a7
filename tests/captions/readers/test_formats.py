"""One data set gives the same records in every format, and however it was saved."""

import codecs
import pickle

import pytest

from captions.errors import InputError
from tests.captions.samples import captions_in, checked, lines, photo, read, reasons, table, write
from tests.needs import shared_data

DATA = {
    "a1": ("train", ["A dog runs, jumps and plays .", 'A sign says "stop" , at the café']),
    "b 2": ("train", ["Two men's bikes; one is red", '"Big" is 6.1-inch']),
    "c3": ("eval", ["A naïve cat sleeps", "A cat"]),
    "d4": ("test", ["Some 3 birds fly", "Birds"]),
}
FOLDERS = {"train": "train", "eval": "validation", "test": "test"}
ROWS = [(f"{name}.jpg", text, split) for name, (split, texts) in DATA.items() for text in texts]
PHOTOS = {f"images/{name}.jpg": None for name in DATA}
SORTED_PHOTOS = {f"{FOLDERS[split]}/{name}.jpg": None for name, (split, _) in DATA.items()}
LISTS = {
    f"Flickr_8k.{word}Images.txt": "".join(f"{n}.jpg\n" for n in DATA if DATA[n][0] == split)
    for word, split in (("train", "train"), ("dev", "eval"), ("test", "test"))
}
CSV = table([("image", "caption", "split"), *ROWS])
TOKENS = "".join(f"{name}#{i % 2}\t{text}\n" for i, (name, text, _) in enumerate(ROWS))


def per_split(path, make):
    return {
        path.format(word): make([(name, DATA[name][1]) for name in DATA if DATA[name][0] == split])
        for split, word in FOLDERS.items()
    }


def coco(photos):
    return {
        "images": [{"id": name, "file_name": f"{name}.jpg", "width": 2} for name, _ in photos],
        "annotations": [{"image_id": n, "caption": text} for n, texts in photos for text in texts],
    }


def blip(photos):
    return [{"image": f"images/{name}.jpg", "caption": texts} for name, texts in photos]


def albef(photos):
    return [{"image": f"{n}.jpg", "caption": t, "image_id": n} for n, ts in photos for t in ts]


def metadata_csv(photos):
    return table([("file_name", "text"), *((f"{n}.jpg", t) for n, ts in photos for t in ts)])


def metadata_jsonl(photos):
    return lines({"file_name": f"{name}.jpg", "text": texts} for name, texts in photos)


KARPATHY = [
    {
        "filepath": "images",
        "filename": f"{name}.jpg",
        "imgid": number,
        "split": {"eval": "val"}.get(split, "restval" if name == "a1" else split),
        "sentences": [{"raw": text, "tokens": text.lower().split()} for text in texts],
    }
    for number, (name, (split, texts)) in enumerate(DATA.items())
]
KAGGLE_30K = "image_name| comment_number| comment\n" + "".join(
    f"{name}| {i % 2}| {text}\n" for i, (name, text, _) in enumerate(ROWS)
)
SIDECARS = {f"{FOLDERS[split]}/{n}.txt": "\n".join(texts) for n, (split, texts) in DATA.items()}
OBJECTS = [{"image": name, "caption": text, "split": split} for name, text, split in ROWS]
LAYOUTS = {
    "coco": ("coco", SORTED_PHOTOS | per_split("annotations/ours_{}.json", coco)),
    "karpathy": ("karpathy", PHOTOS | {"dataset_ours.json": {"images": KARPATHY}}),
    "blip": ("json", PHOTOS | per_split("{}.json", blip)),
    "albef": ("json", PHOTOS | per_split("{}.json", albef)),
    "flickr8k": ("flickr", PHOTOS | LISTS | {"Flickr8k.token.txt": TOKENS}),
    "flickr30k": ("flickr", PHOTOS | LISTS | {"results_20130124.token": TOKENS}),
    "kaggle8k": (
        "flickr",
        PHOTOS | LISTS | {"captions.txt": table([("image", "caption"), *(r[:2] for r in ROWS)])},
    ),
    "kaggle30k": ("flickr", PHOTOS | LISTS | {"results.csv": KAGGLE_30K}),
    "csv": ("table", PHOTOS | {"ours.csv": CSV}),
    "tsv": ("table", PHOTOS | {"ours.tsv": table([("image", "caption", "split"), *ROWS], "\t")}),
    "jsonl": ("jsonl", PHOTOS | {"ours.jsonl": lines(OBJECTS)}),
    "hub_csv": ("table", SORTED_PHOTOS | per_split("{}/metadata.csv", metadata_csv)),
    "hub_jsonl": ("jsonl", SORTED_PHOTOS | per_split("{}/metadata.jsonl", metadata_jsonl)),
    "sidecar": ("sidecar", SORTED_PHOTOS | SIDECARS),
}


def assert_is_the_data(folder, **settings):
    found = checked(folder, **settings)
    photos = [each for split in found.splits.values() for each in split]
    assert {p.photo.id: (p.split, list(p.photo.captions)) for p in photos} == DATA
    for each in photos:
        assert (folder / each.photo.path).read_bytes() == photo(f"{each.photo.id}.jpg")
        assert each.photo.labels == {}
    assert found.skipped == []
    assert pickle.loads(pickle.dumps(photos)) == photos
    return found


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_format_gives_the_same_records(tmp_path, layout):
    name, contents = LAYOUTS[layout]
    assert assert_is_the_data(write(tmp_path, contents)).format == name
    assert_is_the_data(tmp_path, format=name)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_as_windows_saves_it(tmp_path, layout, encoding):
    write(tmp_path, LAYOUTS[layout][1])
    for path in tmp_path.rglob("*.*"):
        if path.suffix != ".jpg":
            path.write_bytes(path.read_text("utf-8").replace("\n", "\r\n").encode(encoding))
    write(tmp_path, {"__MACOSX/ours.csv": "x", "images/._a1.jpg": "x", ".old.json": "{"})
    assert_is_the_data(tmp_path)


SAVED = {
    "semicolons": "sep=;\n" + table([("image", "caption", "split"), *ROWS], ";"),
    "title": "Our photos, 2024\nimage,caption\n\n" + CSV,
    "empty rows": CSV.replace("\n", "\n,,\n\n"),
    "other names": CSV.replace("image,caption,split", " File Name ,DESCRIPTION,Subset"),
    "repeated header": CSV.replace("c3.jpg", "image,caption,split\nc3.jpg", 1),
    "backslashes": CSV.replace("a1.jpg", ".\\images\\a1.jpg"),
    "another machine": CSV.replace("a1.jpg", "C:\\data\\images\\A1.JPG"),
    "address": CSV.replace("b 2.jpg", "https://example.com/images/b%202.jpg?size=2"),
    "no suffix": CSV.replace(".jpg", ""),
    "no-break space": CSV.replace("b 2", "b\xa02").replace("A cat", "A\xa0cat"),
    "line break": CSV.replace("dog runs", "dog\r\nruns"),
    "padded": CSV.replace(".jpg,", ".jpg , ").replace(",train", " , Train "),
    "decomposed": CSV.replace("é", "e\u0301"),
    "index": table([("", "image", "caption", "split"), *((i, *r) for i, r in enumerate(ROWS))]),
    "numbered": table(
        [("photo", "split", "caption_1", "caption_2", "caption_3")]
        + [(name, split, *texts, "") for name, (split, texts) in DATA.items()]
    ),
    "lists": table([("photo", "split", "captions"), *((n, *rest) for n, rest in DATA.items())]),
    "bare tabs": "image\tcaption\tsplit\n" + "".join("\t".join(row) + "\n" for row in ROWS),
    "space for tab": table([("image", "caption", "split"), *ROWS], "\t").replace(
        "c3.jpg\t", "c3.jpg "
    ),
}


@pytest.mark.parametrize("saved", SAVED)
def test_a_table_as_people_save_it(tmp_path, saved):
    assert_is_the_data(write(tmp_path, PHOTOS | {"ours.csv": SAVED[saved]}))


@pytest.mark.parametrize(
    "text",
    [
        TOKENS.replace("\t", " "),
        TOKENS.replace("#0", "").replace("#1", ""),
        table([(f"{name}#0", text) for name, text, _ in ROWS], ";"),
        KAGGLE_30K.replace("c3.jpg| 1|", "c3.jpg| 1  "),
    ],
)
def test_flickr_as_people_save_it(tmp_path, text):
    assert_is_the_data(write(tmp_path, PHOTOS | LISTS | {"ours.txt": text}))


def test_kaggles_copy_of_flickr30k_inside_itself_is_read_once(tmp_path):
    copies = {name.replace("images/", "images/images/"): None for name in PHOTOS}
    tables = {"results.csv": KAGGLE_30K, "images/results.csv": KAGGLE_30K}
    assert_is_the_data(write(tmp_path, PHOTOS | copies | LISTS | tables))


def test_unquoted_commas_stay_in_the_caption_when_nothing_else_could_own_them(tmp_path):
    write(tmp_path, {"a.jpg": None, "x.csv": "image,caption\na.jpg,red, white, and blue\n"})
    assert captions_in(tmp_path) == {"a": ["red, white, and blue"]}


def test_settings_name_the_columns_the_encoding_and_the_photo_folder(tmp_path):
    text = "фото;текст;часть;код;цвет\na.jpg;Собака бежит;test;7;рыжий\n"
    write(tmp_path, {"elsewhere/a.jpg": None, "notes/x.csv": text.encode("cp1251")})
    columns = {"photo": "фото", "caption": "Текст", "split": "часть", "id": "код"}
    [found] = read(
        tmp_path / "notes",
        encoding="cp1251",
        photo_folder=str(tmp_path / "elsewhere"),
        **{f"{role}_column": name for role, name in columns.items()},
    ).photos
    assert (found.id, found.captions, found.split) == ("7", ("Собака бежит",), "test")
    assert found.labels == {"цвет": "рыжий"}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.csv", "bild,text\nb.jpg,a\n", "no photo column among 'bild', 'text'.*photo_column"),
        ("x.tsv", "image\tsplit\na.jpg\ttrain\n", "no caption column.*data.caption_column"),
        ("x.csv", "image,caption,split\na.jpg,a,holdout\n", "line 2.*'holdout'.*split_column"),
        ("x.csv", "image,caption,size\na.jpg,red, blue,4\n", "line 2 has 4 cells"),
        ("x.csv", 'image,caption,size\na.jpg,"red, blue,4\n', "line 2 has 4 cells"),
        ("x.xlsx", b"PK\3\4\xff", "damaged, encrypted or not xlsx"),
        ("x.parquet", b"version https://git-lfs", "x.parquet cannot be read as Parquet"),
        ("x.tar", b"<html>", "x.tar cannot be read as a tar"),
        ("x.tfrecord", b"<html>Not found</html>", "TFRecords: it is damaged at byte 0"),
        ("x.zip", b"PK", "x.zip.* [Uu]npack"),
        ("x.csv", "image,caption,caption\na.jpg,a,b\n", "two columns named 'caption'"),
        ("x.csv", "image,caption\na.jpg,一只狗\n".encode("gbk"), "line 2.*data.encoding"),
        ("x.csv", "image,caption\na.jpg,é\n".encode() + b"a.jpg,\xe9", "line 3.*data.encoding"),
        ("x.csv", codecs.BOM_UTF8, "is empty"),
        ("x.csv", "image,caption\na.jpg,a\0\n", "line 2, holds a NUL"),
        ("x.json", '[{"image": "a.jpg",\n "caption": "a"},]', "not valid JSON at line 2"),
        ("x.json", "[" * 101 + "]" * 101, "limit of 100 levels"),
        ("x.json", "[" * 100_000, "limit of 100 levels"),
        ("x.json", [{"image": "a.jpg", "caption": True}], "item 1: expected text"),
        ("x.json", {"annotations": [{"caption": "a"}]}, "annotation 1 has no image_id"),
        ("x.json", {"version": 2}, "No captions in a known format"),
        ("x.jsonl", '{"image": "a.jpg", "text": "a"}\n7\n', "line 2 must be a JSON object"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_is_ambiguous_or_broken_is_refused_with_its_cause(tmp_path, name, content, message):
    write(tmp_path, {"a.jpg": None, name: content})
    for path in (tmp_path, tmp_path / name):
        with pytest.raises(InputError, match=message):
            read(path)


def test_a_broken_part_of_the_data_is_not_passed_over(tmp_path):
    write(tmp_path, LAYOUTS["blip"][1] | {"test.json": "[{"})
    with pytest.raises(InputError, match="test.json is not valid JSON"):
        read(tmp_path)


def test_a_file_that_is_not_read_is_named(tmp_path, caplog):
    read(write(tmp_path, LAYOUTS["csv"][1] | {"more.csv": "bild,titel\n"}))
    assert "leaves out these files: more.csv" in caplog.text


def test_real_flickr8k():
    found = read(shared_data("flickr8k"))
    splits = [each.split for each in found.photos]
    assert [splits.count(name) for name in ("train", "eval", "test")] == [6000, 1000, 1000]
    assert {len(each.captions) for each in found.photos} == {5}
    assert reasons(found)["2258277193_586949ec62.jpg.1"] == "the photo is missing"
    assert len(found.skipped) == 92


def test_real_coco_has_its_validation_photos_halved():
    found = checked(shared_data("coco"))
    found.require_usable()
    assert {name: len(photos) for name, photos in found.splits.items()} == {
        "train": 80,
        "eval": 22,
        "test": 28,
    }
    assert len(read(shared_data("coco") / "annotations/captions_val2017.json").photos) == 50
