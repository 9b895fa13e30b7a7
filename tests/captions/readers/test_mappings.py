"""Layouts that teams export, text that is not a caption, and the settings that are suggested."""

import json

import pytest

from captions.errors import InputError
from captions.readers.dataset import suggest
from captions.settings import DataSettings
from captions.storage.files import LocalFiles
from tests.captions.samples import captions_in, checked, lines, read, reasons, table, write
from tests.captions.writers import workbook
from tests.runs import showtell

DATA = {"k1": "A red kite flies", "k2": "Two boats, one oar", "k3": "Snow on a gate"}
GERMAN = {"k1": "Ein roter Drachen", "k2": "Zwei Boote im Hafen", "k3": "Schnee auf dem Tor"}
RIGHT = {name: [text] for name, text in DATA.items()}
PHOTOS = {f"images/{name}.jpg": None for name in DATA}


def each(make, data=DATA):
    return [make(name, text) for name, text in data.items()]


def text(pattern, data=DATA):
    return "\n".join(each(pattern.format, data))


def files(pattern, content="{1}"):
    return dict(each(lambda n, t: (pattern.format(n), content.format(n, t))))


def task(name, caption):
    def typed(words, **flags):
        return {"result": [{"type": "textarea", "value": {"text": [words]}}], **flags}

    return {
        "data": {"image": f"/data/local-files/?d=images/{name}.jpg", "text": "a hint"},
        "annotations": [typed(caption, was_cancelled=False), typed("no", was_cancelled=True)],
        "predictions": [typed("a model's guess")],
    }


def messages(name, caption):
    question = [{"type": "image", "image": f"{name}.jpg"}, {"type": "text", "text": "What is it?"}]
    turns = [("system", "Be brief."), ("user", question), ("assistant", [{"text": caption}])]
    turns += [("user", "Is it red?"), ("assistant", "Yes")]
    return {"messages": [{"role": role, "content": content} for role, content in turns]}


def turns(name, caption):
    said = [("human", "<image>\nDescribe it."), ("gpt", caption)]
    return {"image": f"{name}.jpg", "conversations": [{"from": w, "value": v} for w, v in said]}


ROWS = each(lambda n, t: {"image": f"{n}.jpg", "caption": t})
JSON = {
    "nested": each(lambda n, t: {"photo": {"file": f"{n}.jpg"}, "meta": {"caption": t}}),
    "objects": each(lambda n, t: {"image": n, "captions": [{"text": t, "lang": "en"}]}),
    "one language": each(lambda n, t: {"image": n, "caption": {"en": t}}),
    "under a key": {"version": 1, "licenses": [{"name": "cc"}], "result": {"items": ROWS}},
    "under annotations": {"annotations": ROWS},
    "under images": {"images": ROWS},
    "by name": DATA,
    "by file": {f"images/{name}.jpg": [text] for name, text in DATA.items()},
    "kohya": {name: {"caption": text, "tags": "a, b"} for name, text in DATA.items()},
    "by name, objects": {name: [{"caption": text}] for name, text in DATA.items()},
    "by number": dict(enumerate(ROWS)),
    "pairs": list(DATA.items()),
    "columns": {"image": list(DATA), "caption": list(DATA.values())},
    "pandas": {"image": dict(enumerate(DATA)), "caption": dict(enumerate(DATA.values()))},
    "pandas split": {"columns": ["image", "caption"], "index": [0, 1, 2], "data": [*DATA.items()]},
    "turns": each(turns),
    "messages": each(messages),
    "response": each(lambda n, t: {"image": n, "prompt": "Describe it.", "response": t}),
    "only a prompt": each(lambda n, t: {"image": n, "prompt": t}),
    "label studio": each(task),
    "uploads": each(lambda n, t: {"captioning": f"/data/upload/2/9f0e1d2c-{n}.jpg", "caption": t}),
    "id": each(lambda n, t: {"id": n, "blip_caption": t}),
    "flagged": [*ROWS, {"image": "k1.jpg", "caption": "spam", "is_rejected": True}],
}
LAYOUTS = {
    **{name: {"x.json": value} for name, value in JSON.items()},
    "spaces": {"x.txt": text("{} {}")},
    "tabs": {"x.tsv": text("{}\t {}")},
    "commas": {"x.csv": text("{}.jpg,{}")},
    "quoted": {"x.csv": table(DATA.items())},
    "bars": {"x.txt": text("{}|{}")},
    "colons": {"x.txt": text("{}.jpg: {}")},
    "counted": {"x.txt": text("{}#0\t{}")},
    "a counter": {"x.tsv": text("{}.jpg\t0\t{}")},
    "language": {"x.txt": text("{}.jpg#enc#0 {}")},
    "address last": {"x.tsv": text("{1}\thttps://example.com/a/{0}.jpg")},
    "id header": {"x.tsv": "id\tcaption\n" + text("{}\t{}")},
    "other header": {"x.tsv": "Datei\ttext\n" + text("{}.jpg\t{}")},
    "keywords": {"captions.txt": text("{}\t{}"), "keywords.txt": text("{}\tsome key words")},
    ".caption": files("images/{}.caption"),
    "tags": files("images/{}.caption") | files("images/{}.txt", "1girl, sky"),
    "json beside": {
        f"images/{n}.json": {"caption": t, "url": "http://a/b"} for n, t in DATA.items()
    },
    "sibling": files("texts/{}.txt") | files("labels/{}.txt", "0 0.5 0.5 0.1 0.1"),
    "sibling, longer": files("texts/{}.jpg.txt"),
    "above": files("{}.txt"),
    "suffixed": files("images/{}_caption.txt"),
    "scoring copy": {
        "x.json": ROWS,
        "gt.json": {"images": [{"id": 1}], "annotations": [{"image_id": 1, "caption": "a kite"}]},
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_is_read_without_settings(tmp_path, layout):
    found = read(write(tmp_path, PHOTOS | LAYOUTS[layout]))
    assert {each.id: list(each.captions) for each in found.photos} == RIGHT
    assert not any(skip.fault for skip in found.skipped)


@pytest.mark.parametrize(
    "contents",
    [
        {"x.json": {"train": ROWS[:2], "val": ROWS[2:]}},
        {"x.json": {"train": dict([*DATA.items()][:2]), "val": {"k3": DATA["k3"]}}},
        {"x.json": ROWS, "ourstrain.txt": "k1\nk2", "oursval.txt": "k3", "latest.txt": "k1"},
        {"x.json": ROWS, "train_ids.txt": "images/k1.jpg\nk2.jpg", "dev_ids.txt": "k3"},
    ],
)
def test_splits_under_keys_and_in_lists(tmp_path, contents):
    found = read(write(tmp_path, PHOTOS | contents))
    assert [each.split for each in found.photos] == ["train", "train", "eval"]


BOTH = each(lambda n, t: {"image": n, "en": {"caption": t}, "de": {"caption": GERMAN[n]}})
TWICE = {name: f"{words} {words}" for name, words in GERMAN.items()}
SHEETS = {k: [("image", "caption"), *v.items()] for k, v in {"de": TWICE, "en": DATA}.items()}
UNCLEAR = {
    "languages": ({"x.jsonl": lines(BOTH)}, {"caption_column": "en.caption"}),
    "no usual names": (
        {"x.csv": table([("Bild", "Farbe", "Satz"), *each(lambda n, t: (n, "rot", t))])},
        {"photo_column": "Bild", "caption_column": "Satz"},
    ),
    "two lists": ({"x.json": {"final": ROWS, "drafts": ROWS[:1]}}, {"rows": "final"}),
    "no header": ({"x.tsv": text("{}\tby a friend\t{}")}, {"caption_column": "3"}),
    "a translation": (
        {"x.txt": text("{}.jpg\t{}"), "x.de.txt": text("{}.jpg\t{}", TWICE)},
        {"files": ["x.txt"]},
    ),
    "translated texts": (
        files("en/{}.txt") | {f"de/{name}.txt": words for name, words in TWICE.items()},
        {"files": ["en/*.txt"]},
    ),
    "a translated sheet": ({"x.xlsx": workbook(SHEETS)}, {"rows": "en"}),
}


@pytest.mark.parametrize("layout", UNCLEAR)
def test_a_refusal_suggests_settings_that_read_the_data(tmp_path, layout):
    contents, expected = UNCLEAR[layout]
    with pytest.raises(InputError, match="can be read with --set") as refusal:
        read(write(tmp_path, PHOTOS | contents))
    assert refusal.value.suggested_settings == {f"data.{k}": v for k, v in expected.items()}
    assert captions_in(tmp_path, **expected) == RIGHT


def test_a_refusal_names_what_it_saw_and_suggests_nothing_that_fails(tmp_path):
    write(tmp_path, PHOTOS | {"x.csv": "image,Satz\ngone.jpg,A dog runs", "x.docx": "x"})
    with pytest.raises(InputError, match="has x.csv, x.docx and 3 photos") as refusal:
        read(tmp_path)
    assert refusal.value.suggested_settings == {}


@pytest.mark.parametrize(
    ("contents", "said", "expected"),
    [
        (files("images/{}.txt", "{1}.\n\nIt is day."), "paragraphs", {"join_lines": True}),
        (
            {"x.json": ROWS, "x2.json": each(lambda n, t: {"image": n, "caption": f"{t} here"})},
            "are merged",
            {"files": ["x.json"]},
        ),
    ],
)
def test_a_doubtful_reading_stands_with_a_warning_and_a_setting(tmp_path, contents, said, expected):
    found = read(write(tmp_path, PHOTOS | contents))
    assert [len(each.captions) for each in found.photos] == [2, 2, 2]
    assert said in found.notes[0]
    suggested = suggest(found.options, DataSettings(path=str(tmp_path)), LocalFiles())
    assert suggested == {f"data.{key}": value for key, value in expected.items()}
    assert [len(each.captions) for each in read(tmp_path, **expected).photos] == [1, 1, 1]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("['A dog' 'A cat'\n \"A man's hat\"]", ["A dog", "A cat", "A man's hat"]),
        ("array(['A dog', 'A cat'], dtype=object)", ["A dog", "A cat"]),
        ("[np.str_('A dog'), nan]", ["A dog"]),
        ("('A dog', 'A cat')", ["A dog", "A cat"]),
        ('{"text": ["A dog", "A cat"]}', ["A dog", "A cat"]),
        ("<start> A dog <end>", ["A dog"]),
        ("startseq a dog endseq", ["a dog"]),
        ("<s>A dog</s>", ["A dog"]),
        ("<p class='x'>A <b>d</b>og&nbsp;&amp; cat</p><style>p {}</style>Sun", ["A dog & cat Sun"]),
        ("&lt;p&gt;A dog&lt;/p&gt;", ["A dog"]),
        *(
            (plain, [plain])
            for plain in ("None of them", "I <3 R&D; a<b", "['Big'] is a word", "(a, b)", "[1]")
        ),
    ],
)
def test_what_a_cell_holds(tmp_path, cell, expected):
    write(tmp_path, {"a.jpg": None, "x.csv": table([("image", "caption"), ("a.jpg", cell)])})
    assert captions_in(tmp_path) == {"a": expected}


def test_what_is_no_caption_is_counted_and_named(tmp_path):
    texts = ["<br>fine", "<i>good</i> <end>", "#N/A", "nan"]
    annotations = [{"image_id": 1, "caption": each} for each in texts]
    annotations += [{"image_id": n, "caption": "Too dark.", "is_precanned": True} for n in (1, 2)]
    images = [{"id": n, "file_name": f"{n}.jpg"} for n in (1, 2)]
    write(tmp_path, {"1.jpg": None, "2.jpg": None})
    found = checked(write(tmp_path, {"x.json": {"images": images, "annotations": annotations}}))
    assert sorted((skip.reason.partition(" (")[0], skip.fault) for skip in found.skipped) == [
        *[("the annotation is marked as canned", False)] * 2,
        ("the caption is '#N/A', which stands for a missing value", True),
        ("the caption is 'nan', which stands for a missing value", True),
    ]
    assert [note.partition(":")[0] for note in found.notes] == [
        "HTML tags and entities are removed from captions. Found 2",
        "Markers such as <start> and <end> are removed from captions. Found 1",
    ]
    with pytest.raises(InputError, match="2 of 4 captions"):
        found.require_usable()


@pytest.mark.parametrize(
    "rows",
    [
        'image,caption\nk1.jpg,"open\nk2.jpg,shut\nk3.jpg,"a, b"',
        'image,caption\nk1,"open\nk2,shut\nk3,is 6"',
        'caption,image\n"open,k1.jpg\nshut,k2.jpg\nis 6",k3.jpg',
        'n,image,caption\n1,k1,"open\n2,k2,shut\n3,k3,is 6"',
    ],
)
def test_an_unclosed_quote_does_not_swallow_the_rows_after_it(tmp_path, rows):
    found = read(write(tmp_path, PHOTOS | {"x.csv": rows}))
    assert [each.captions for each in found.photos][:2] == [('"open',), ("shut",)]
    assert len(found.photos) == 3 and "x.csv, line 2" in found.notes[0]


SHOP = "https://example.com/files/{}.jpg?v=3".format


@pytest.mark.parametrize(
    "rows",
    [
        [("Handle", "Description", "Image Src"), ("a", "A mug", SHOP("k1"))]
        + [("a", "", SHOP("k2")), ("a", "", ""), ("b", "A jug", SHOP("k3"))],
        [("Images", "Description"), (f"{SHOP('k1')}, {SHOP('k2')}", "A mug"), ("k3.jpg", "A jug")],
        [("photos", "text"), ("k1.jpg|k2.jpg", "A mug"), ("['k3.jpg']", "A jug")],
        [("TEXT", "IMAGE1", "IMAGE2"), ("A mug", "k1.jpg", "k2.jpg"), ("A jug", "k3.jpg", "")],
    ],
)
def test_a_product_with_several_photos(tmp_path, rows):
    found = read(write(tmp_path, PHOTOS | {"x.csv": table(rows)}))
    assert [each.captions for each in found.photos] == [("A mug",), ("A mug",), ("A jug",)]
    assert found.skipped == ()


def test_one_photos_alt_text_is_not_anothers(tmp_path):
    rows = [
        ("Handle", "Image Src", "Image Alt Text"),
        ("a", "k1.jpg", "Front"),
        ("a", "k2.jpg", ""),
    ]
    found = read(write(tmp_path, PHOTOS | {"x.csv": table(rows)}), caption_column="Image Alt Text")
    assert reasons(found)["images/k2.jpg"] == "the caption is empty"


def test_check_shows_samples_and_suggests_settings(tmp_path):
    rows = [*ROWS, {"image": "k1.jpg", "caption": f"<b>{DATA['k2']}</b>"}]
    write(tmp_path, PHOTOS | {"notes/x.json": rows})
    found = showtell("check", tmp_path, "--samples", "9", "--json").json
    assert {each["id"]: (each["captions"], each["tokens"]) for each in found["samples"]} == {
        "k1": ([DATA["k1"], DATA["k2"]], [4, 4]),
        "k2": ([DATA["k2"]], [4]),
        "k3": ([DATA["k3"]], [4]),
    }
    assert found["repeated_captions"] == {"share": 0.25, "commonest": DATA["k2"]}
    assert found["suggested_settings"] == {}

    apart = showtell("check", tmp_path / "notes", "--json").json
    assert apart["suggested_settings"] == {"data.photo_folder": str(tmp_path / "images")}
    write(tmp_path, {"notes/x.json": json.dumps(BOTH)})
    refused = showtell("check", tmp_path, "--json")
    assert refused.status == 2
    assert refused.json["suggested_settings"] == {"data.caption_column": "en.caption"}


def test_wordpress_media_is_read_by_its_alt_text(tmp_path):
    def item(name, alt_text):
        url = f"https://example.com/wp-content/uploads/2024/05/{name}"
        small = {"file": f"{name}-150x150.jpg", "source_url": f"{url}-150x150.jpg"}
        return {
            "id": 7,
            "guid": {"rendered": f"{url}.jpg"},
            "link": f"https://example.com/{name}/",
            "title": {"rendered": name},
            "description": {
                "rendered": f'<p class="attachment"><img src="{url}.jpg"> Shop now</p>'
            },
            "caption": {"rendered": ""},
            "alt_text": alt_text,
            "media_details": {
                "file": f"2024/05/{name}.jpg",
                "sizes": {"thumbnail": small},
                "image_meta": {"caption": "", "credit": ""},
            },
            "source_url": f"{url}.jpg",
        }

    write(tmp_path, PHOTOS | {"media.json": [item(*each) for each in DATA.items()]})
    assert {each.id: each.captions for each in read(tmp_path).photos} == {
        name: (text,) for name, text in DATA.items()
    }
