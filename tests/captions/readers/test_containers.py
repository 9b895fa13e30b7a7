"""Containers that hold the photos themselves, and workbooks."""

import gzip
import tarfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from captions.errors import InputError
from captions.photos import embedded
from captions.photos.normalise import read_file
from captions.results import score_results
from captions.settings import DataSettings
from captions.storage.files import LocalFiles
from tests.captions.samples import captions_in, checked, lines, photo, read, reasons, table, write
from tests.captions.writers import parquet, tar, tfrecords, workbook

WORDS = [
    "dog",
    "A",
    "café,",
    '"big"',
    "6.1-inch",
    "men's;",
    "猫",
    "x|y",
    "007",
    "a<b",
    "R&D",
    "(red)",
]
CAPTIONS = st.lists(st.sampled_from(WORDS), min_size=2, max_size=6).map(" ".join)
TABLES = st.dictionaries(
    st.from_regex(r"[a-cé]{1,2}[ _]?[0-9]{1,3}", fullmatch=True),
    st.tuples(
        st.lists(CAPTIONS, min_size=1, max_size=3),
        st.sampled_from(["train", "test"]),
        st.sampled_from(["red", "dark blue"]),
    ),
    min_size=1,
    max_size=5,
)


def in_every_container(data):
    rows = [
        {"image": f"{name}.png", "caption": text, "split": split, "colour": colour}
        for name, (texts, split, colour) in data.items()
        for text in texts
    ]
    cells = [list(rows[0]), *(list(row.values()) for row in rows)]
    named = [row | {"image": {"bytes": photo(row["image"]), "path": row["image"]}} for row in rows]
    apart = [row | {"image": photo(row["image"]), "file_name": row["image"]} for row in rows]
    members = {
        f"{name}.{ending}": content
        for name, (texts, split, colour) in data.items()
        for ending, content in (
            ("png", photo(f"{name}.png")),
            ("txt", "\n".join(texts)),
            ("json", {"split": split, "colour": colour}),
        )
    }
    photos = {row["image"]: None for row in rows}
    return [
        photos | {"x.csv": table(cells)},
        photos | {"x.tsv": table(cells, "\t")},
        photos | {"x.json": rows},
        photos | {"x.json": {"data": rows}},
        photos | {"x.jsonl": lines(rows)},
        photos | {"x.xlsx": workbook({"Sheet1": cells})},
        photos | {"x.parquet": parquet(rows)},
        {"x.parquet": parquet(named, row_group_size=2)},
        {"x.parquet": parquet(apart)},
        {"x.tar": tar(members.items())},
        {"x.tar.gz": tar(members.items(), "w:gz")},
        {"x.tfrecord": tfrecords(apart)},
        {"x.tfrecord.gz": tfrecords(apart, compression="GZIP")},
        {"x-00000-of-00001": tfrecords(apart, words="caption")},
    ]


@settings(derandomize=True, max_examples=15, deadline=None)
@given(TABLES)
def test_one_table_gives_the_same_records_in_every_container(tmp_path_factory, data):
    expected = {
        name: (texts, "test" if split == "test" else None, {"colour": colour}, photo(f"{name}.png"))
        for name, (texts, split, colour) in data.items()
    }
    for contents in in_every_container(data):
        found, files = read(write(tmp_path_factory.mktemp("set"), contents)), LocalFiles()
        assert found.skipped == found.notes == (), list(contents)
        assert expected == {
            each.id: (list(each.captions), each.split, each.labels, read_file(each.path, files))
            for each in found.photos
        }, list(contents)


def captions_by_photo(folder, **settings):
    """By the seed of each photo, so that a caption on the wrong photo shows."""
    seeds, files = {photo(n): n for n in range(300)}, LocalFiles()
    found = read(folder, **settings).photos
    assert len({each.id for each in found}) == len(found)
    return {seeds[read_file(each.path, files)]: list(each.captions) for each in found}


def hub(n, path=None):
    return {"bytes": photo(n), "path": path}


def chat(text):
    return [{"role": "user", "content": "Describe it."}, {"role": "assistant", "content": text}]


def members(ending, content, key="{}"):
    both = (("jpg", photo), (ending, content))
    return [(f"{key.format(n)}.{end}", make(n)) for end, make in both for n in (0, 1)]


PACKED = {
    "no names": lambda: parquet([{"image": hub(n), "text": f"is {n}"} for n in (0, 1)]),
    "one name": lambda: parquet([{"image": hub(n, "a.jpg"), "text": f"is {n}"} for n in (0, 1)]),
    "img2dataset": lambda: parquet(
        [
            {"caption": f"is {n}", "url": "http://a/b", "key": f"{n}", "jpg": photo(n)}
            for n in (0, 1)
        ]
    ),
    "a control photo": lambda: parquet(
        [{"guide": hub(9), "image": hub(n), "text": f"is {n}", "clip": [0.5] * 9} for n in (0, 1)]
    ),
    "chats": lambda: parquet([{"images": [hub(n)], "messages": chat(f"is {n}")} for n in (0, 1)]),
    "turns": lambda: parquet(
        [{"images": [hub(n)], "texts": [{"user": "What?", "assistant": f"is {n}"}]} for n in (0, 1)]
    ),
    "sentences": lambda: parquet(
        [{"image": hub(n), "sentences": {"raw": f"is {n}", "tokens": ["is"]}} for n in (0, 1)]
    ),
    "webdataset on the hub": lambda: parquet(
        [{"__key__": f"k{n}", "webp": hub(n), "txt": f"is {n}".encode()} for n in (0, 1)]
    ),
    "caption in json.tar": lambda: tar(members("json", lambda n: {"caption": f"is {n}"})),
    "folders.tar": lambda: tar(members("caption", "is {}".format, "./d.{}/a")),
    "long endings.tar": lambda: tar(members("jpg.txt", "is {}".format)),
    "named parts.tar": lambda: tar(members("caption.txt", "is {}".format)),
    "joined.tar": lambda: tar(
        m for n in (0, 1) for m in [("a.jpg", photo(n)), ("a.txt", f"is {n}")]
    ),
    "from a mac.tar": lambda: tar([("._0.jpg", b"x"), *members("txt", "is {}".format)]),
    "slim.tfrecord": lambda: tfrecords(
        {"image/encoded": photo(n), "image/format": "png", "image/caption": [f"is {n}"]}
        for n in (0, 1)
    ),
    "tutorial.tfrecord": lambda: tfrecords(
        {"image_raw": photo(n), "height": 2, "caption": f"is {n}"} for n in (0, 1)
    ),
}


@pytest.mark.parametrize("name", PACKED)
def test_each_caption_stays_with_its_own_bytes(tmp_path, name):
    file = name if "." in name else "x.parquet"
    write(tmp_path, {file: PACKED[name]()})
    assert captions_by_photo(tmp_path) == {0: ["is 0"], 1: ["is 1"]}
    assert captions_by_photo(tmp_path / file) == {0: ["is 0"], 1: ["is 1"]}


def test_a_photo_with_a_record_for_each_caption_is_one_photo_across_shards(tmp_path):
    for shard in (0, 1):
        rows = [
            {"image/image_id": n, "image/data": photo(n), "image/caption": f"is {n} in {shard}"}
            for n in (7, 8)
        ]
        write(tmp_path, {f"val-0000{shard}-of-00002": tfrecords(rows, words="image/caption")})
    assert {each.id: (each.split, each.captions) for each in read(tmp_path).photos} == {
        str(n): ("eval", (f"is {n} in 0", f"is {n} in 1")) for n in (7, 8)
    }


def test_shards_that_repeat_their_keys_hold_different_photos(tmp_path):
    for n in (0, 1):
        write(tmp_path, {f"{n}.tar": tar([("a.jpg", photo(n)), ("a.txt", f"is {n}")])})
    assert captions_by_photo(tmp_path) == {0: ["is 0"], 1: ["is 1"]}


def test_what_a_container_lacks_is_named(tmp_path):
    found = [("a.jpg", photo(0)), ("a.txt", "fine"), ("b.jpg", photo(1)), ("c.txt", "whose?")]
    write(tmp_path, {"x.tar": tar([*found, ("d.jpg", b"<html>"), ("d.txt", "lost")])})
    said = {
        item[-1] if item[-1] == "c" else item[-5]: why
        for item, why in reasons(checked(tmp_path)).items()
    }
    assert said.pop("d").startswith("it is not a photo")
    assert said == {"b": "the caption is empty", "c": "it names no photo"}


def test_img2datasets_table_finds_its_photos_by_key(tmp_path):
    rows = [{"caption": f"is {n}", "url": f"http://a/{n}0.jpg", "key": f"00{n}"} for n in (1, 2)]
    write(tmp_path, {"00000.parquet": parquet(rows), "00000/001.jpg": None, "00000/002.jpg": None})
    assert captions_in(tmp_path) == {"001": ["is 1"], "002": ["is 2"]}


def test_photos_come_back_in_any_order_and_jobs_end_with_row_groups(tmp_path):
    rows = [{"image": hub(n), "text": f"is {n}"} for n in range(300)]
    write(tmp_path, {"x.parquet": parquet(rows, row_group_size=200)})
    assert captions_by_photo(tmp_path) == {n: [f"is {n}"] for n in range(300)}
    paths = sorted((each.path for each in read(tmp_path).photos), key=embedded.order)
    assert list(embedded.batches(paths, 64)) == [slice(0, 200), slice(200, 300)]


def test_results_are_scored_against_a_container(tmp_path):
    rows = [{"image": hub(n, f"p{n}.jpg"), "text": f"a dog number {n}"} for n in range(30)]
    results = [{"image_id": f"p{n}", "caption": f"a dog number {n}"} for n in range(30)]
    write(tmp_path, {"data/x.parquet": parquet(rows), "results.json": results})
    data = DataSettings(path=str(tmp_path / "data"))
    scores = score_results(str(tmp_path / "results.json"), data, LocalFiles(), "eval")
    assert scores["images"] == len(checked(tmp_path / "data").splits["eval"]) > 0
    assert scores["bleu4"] == pytest.approx(100)


def test_a_workbook_with_a_title_numbers_and_a_sheet_for_each_split(tmp_path):
    sheets = {
        "Notes": [["Read me"]],
        "train": [["Our photos"], [], ["", "Photo", "Caption"], ["", 7, "is seven"]],
        "val": [["Photo", "Caption"], [8, "is eight"]],
    }
    found = read(write(tmp_path, {"007.jpg": None, "008.jpg": None, "x.xlsx": workbook(sheets)}))
    assert [(each.id, each.split, each.captions) for each in found.photos] == [
        ("007", "train", ("is seven",)),
        ("008", "eval", ("is eight",)),
    ]
    assert "sheet Notes" in found.notes[0]


def huge_member():
    member = tarfile.TarInfo("a.jpg")
    member.size = 8 * 10**9
    return gzip.compress(member.tobuf() + bytes(10**6))


def long_cells():
    """Parquet stores a repeated value once."""
    return parquet([{"text": "x" * 10**5}] * 1100)


WHOLE = [("a.jpg", photo(0)), ("a.txt", "fine"), ("b.jpg", photo(1)), ("b.txt", "fine")]
FAR = '<row r="900000"><c r="XFD900000"><v>1</v></c></row>'
REFUSED = {
    "cut.tar": (lambda: tar(WHOLE)[:2100], "cut short or damaged at byte 2,048"),
    "cut.tfrecord": (lambda: tfrecords([{"image": photo(0)}])[:-9], "cut short"),
    "photos.tar": (lambda: tar(WHOLE[::2]), "no photos with texts.*Unpack"),
    "huge.tar.gz": (huge_member, "expands to 8,000 MB or more, past the limit of 100 times"),
    "long.parquet": (long_cells, "expands to 10. MB or more"),
    "large.xlsx": (lambda: workbook({"a": []}, " " * 101_000_000), "expands to 101 MB"),
    "far.xlsx": (lambda: workbook({"a": [["x"]]}, FAR), "900,000 rows and 16,384 columns"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_container_that_is_cut_short_or_expands_too_far_is_refused(tmp_path, name):
    make, message = REFUSED[name]
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(write(tmp_path, {name: make()}))
