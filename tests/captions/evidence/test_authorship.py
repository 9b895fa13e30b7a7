"""A model's caption is never a reference, and a person's is never taken for a model's."""

import os
import time
from concurrent.futures import ProcessPoolExecutor

import pytest

from captions.errors import InputError
from captions.evidence import authorship, verdicts
from captions.photos import reviewed, survey
from captions.photos.identity import content_hash
from captions.records import DRAFT, PERSON
from captions.results import score_results
from captions.settings import DataSettings, VocabularySettings
from captions.storage.files import HOME_MARKER, LocalFiles
from showtell.commands import caption_formats
from showtell.inference import tables
from tests.captions.samples import lines, photo, read, table, write

PHOTOS = dict.fromkeys(["a.jpg", "b.jpg", "c.jpg"])
RESULTS = [
    {"image_id": name, "file": f"{name}.jpg", "caption": text, "log_prob": log_prob}
    | {"confidence": confidence, "decision": "publish", "source": source}
    for name, text, log_prob, confidence, source in [
        ("a", "a red mug", -1.5, 0.9, "model"),
        ("b", "a blue jug", 0.0, None, "person"),
    ]
]
ROWS = [{"file": row["file"], **tables.result_cells(row)} for row in RESULTS]
NESTED = [row | {"captions": [row], "model": row, "version": 1} for row in RESULTS]


def without(name, rows):
    return [{key: value for key, value in row.items() if key != name} for row in rows]


def hash_of(name):
    return content_hash(photo(name))


@pytest.fixture
def home(tmp_path_factory):
    return write(tmp_path_factory.mktemp("home"), {HOME_MARKER: {"format_version": 3}})


def wrote(home, captions, **options):
    """As if a minute ago."""
    pairs = [(hash_of(name), text) for name, text in captions.items()]
    authorship.record(home, pairs, **{"when": int(time.time()) - 60} | options)


def sources(path, home=None):
    found = reviewed.load(DataSettings(path=str(path)), LocalFiles(), [], home=home)
    return {text: p.sources.get(text, PERSON) for p in found.photos for text in p.captions}


def data(folder, captions):
    rows = [("image", "alt"), *captions.items()]
    return write(folder, dict.fromkeys(captions) | {"x.csv": table(rows)})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("x.csv", "file,caption,log_prob\na.jpg,a red mug,-1.5\nb.jpg,a blue jug,0.0"),
        ("x.csv", caption_formats.FORMATS["csv"].of_rows(RESULTS)),
        ("x.json", caption_formats.FORMATS["coco"].of_rows(RESULTS)),
        ("x.json", without("source", RESULTS)),
        ("part-0000001.jsonl", lines(NESTED)),
        *((f"x{ending}", tables.encoded(ending, ROWS)) for ending in tables.MEDIA_TYPES),
        ("x.csv", "file,caption,source\na.jpg,a red mug,model\nb.jpg,a blue jug,person"),
    ],
    ids=lambda value: str(value)[:7],
)
def test_every_format_says_who_wrote_a_caption(tmp_path, said, name, content):
    assert sources(write(tmp_path, PHOTOS | {name: content})) == {"a blue jug": DRAFT}
    assert "Captions that a model wrote are left out" in said() and "Found 1: a." in said()


@pytest.mark.parametrize("values", [("model", "flat lay"), ("person", "person"), ("AP", "")])
def test_a_users_own_source_column_is_no_mark(tmp_path, values):
    rows = [
        ("image", "caption", "source"),
        ("a.jpg", "one", values[0]),
        ("b.jpg", "two", values[1]),
    ]
    assert sources(write(tmp_path, PHOTOS | {"x.csv": table(rows)})) == {
        "one": PERSON,
        "two": PERSON,
    }


@pytest.mark.parametrize(
    ("own", "ours"),
    [
        ("Image Alt Text,origin", "caption,decision,source"),
        ("description,source", "caption,decision,showtell_source"),
        ("caption,source", "showtell_caption,decision,showtell_source"),
    ],
)
def test_a_persons_column_comes_before_ours(tmp_path, own, ours):
    text = f"image,{own},{ours}\na.jpg,my mug,model,a red mug,publish,model"
    assert sources(write(tmp_path, PHOTOS | {"x.csv": text})) == {"my mug": PERSON}


def test_our_output_in_the_folder_does_not_hide_peoples_captions(tmp_path):
    write(data(tmp_path, {"a.jpg": "my mug"}), PHOTOS | {"results.json": RESULTS})
    assert sources(tmp_path) == {"my mug": PERSON}


def test_data_that_a_model_wrote_all_of_is_refused(tmp_path):
    with pytest.raises(InputError, match="A model wrote the captions of all 1 photos"):
        sources(write(tmp_path, PHOTOS | {"x.json": RESULTS[:1]}))


def test_the_record_catches_text_without_a_mark_for_that_photo_only(tmp_path, home):
    wrote(home, {"a.jpg": "a red mug"})
    data(tmp_path, {"a.jpg": "A red mug.", "b.jpg": "a red mug"})
    assert sources(tmp_path, home) == {"a red mug": PERSON}
    assert len(sources(tmp_path)) == 2


def test_text_that_was_there_first_stays_a_persons(tmp_path, home):
    captions = {"a.jpg": "a red mug", "b.jpg": "a blue jug", "c.jpg": "a cup"}
    wrote(home, captions)
    wrote(home, {"a.jpg": "a red mug"}, author=PERSON, when=authorship.IN_THE_DATA)
    wrote(home, {"b.jpg": "a blue jug"}, author=PERSON, when=None)  # too late
    assert sources(data(tmp_path, captions), home) == {"a red mug": PERSON}
    os.utime(tmp_path / "x.csv", (0, time.time() - 120))
    assert sources(tmp_path, home) == dict.fromkeys(captions.values(), PERSON)


def test_an_earlier_releases_data_stays_a_persons(tmp_path, home):
    from trainer.data.records import Record, write_shard

    split = home / "artifacts/CaptionExampleGen/captions/2/Split-eval"
    split.mkdir(parents=True)
    record = Record("a", hash_of("a.jpg"), ["a red mug"], [["a", "red", "mug"]])
    write_shard(split / "data-00000-of-00001.tfrecord", [record])
    wrote(home, captions := {"a.jpg": "a red mug", "b.jpg": "a blue jug"})
    assert sources(data(tmp_path, captions), home) == {"a red mug": PERSON}


@pytest.mark.parametrize(
    ("theirs", "when"), [({"a.jpg": "a red mug", "b.jpg": "a jug"}, 0), ({"a.jpg": "a red mug"}, 9)]
)
def test_a_models_right_captions_alone_are_no_references(tmp_path, home, theirs, when):
    """A run has read both titles, or else the right one was in another column of its row."""
    wrote(home, theirs, author=PERSON, when=when)
    wrote(home, captions := {"a.jpg": "a red mug", "b.jpg": "a wrong guess"})
    assert sources(data(tmp_path, captions), home) == {"a red mug": DRAFT}


def test_a_caption_rewritten_in_our_table_is_trained_on(tmp_path, home):
    wrote(home, {"a.jpg": "a red mug", "b.jpg": "a blue jug"})
    texts = {"a.jpg": "a red mug", "b.jpg": "a teal jug", "c.jpg": "from another home"}
    rows = [ROWS[0] | {"file": name, "caption": text} for name, text in texts.items()]
    assert sources(write(tmp_path, PHOTOS | {"x.json": rows}), home) == {"a teal jug": DRAFT}


def test_verdicts_tell_an_edited_draft_from_a_persons_own_words(tmp_path, home):
    given = verdicts.Verdicts(home / verdicts.FOLDER)
    for name, text, draft in (("a.jpg", "a teal mug", "a red mug"), ("b.jpg", "my jug", None)):
        about = {"file_hash": hash_of(name), "name": name, "model_caption": draft}
        given.add(verdicts.Line(verdict="edit", caption=text, **about), photo(name))
    expected = {"a teal mug": DRAFT, "my jug": PERSON}
    assert sources(data(tmp_path, {"a.jpg": "a teal mug", "b.jpg": "my jug"}), home) == expected
    texts = zip(PHOTOS, expected, strict=False)
    rows = [ROWS[1] | {"file": name, "caption": text} for name, text in texts]
    assert sources(write(tmp_path, {"y.json": rows}) / "y.json", home) == expected


def test_drafts_are_trained_on_and_never_held_out(tmp_path):
    rows = [ROWS[1] | {"file": f"{n}.jpg", "split": "val" if n == 0 else ""} for n in range(30)]
    write(tmp_path, dict.fromkeys(row["file"] for row in rows) | {"x.json": rows})
    found = survey.check(DataSettings(path=str(tmp_path)), VocabularySettings(), LocalFiles())
    assert [len(photos) for photos in found.splits.values()] == [29, 0, 0]
    assert [skip.item for skip in found.skipped] == ["0"]


def test_score_leaves_out_photos_that_no_person_captioned(tmp_path, home, said):
    wrote(home, {"a.jpg": "a red mug"})
    write(data(tmp_path, {"a.jpg": "a red mug", "b.jpg": "my own words"}), {"r.json": RESULTS})
    settings = DataSettings(path=str(tmp_path / "x.csv"))
    scores = score_results(str(tmp_path / "r.json"), settings, LocalFiles(), home=home)
    assert (scores["images"], round(scores["bleu1"])) == (1, 0)
    assert "Left out 1 results" in said()


def test_a_models_caption_is_listed_but_is_no_fault_of_the_data(tmp_path):
    found = read(write(tmp_path, PHOTOS | {"x.json": RESULTS}))
    assert [(skip.item, skip.fault) for skip in found.skipped if skip.item == "a"] == [("a", False)]


def test_the_record_keeps_no_text_and_does_not_grow(home, tmp_path):
    for text in ("a red mug", "A red mug!"):
        authorship.record(home, [(hash_of("a.jpg"), text)])
    for file in (home / authorship.FOLDER).iterdir():
        assert len(file.read_text().split("\n")[1:]) == 1 and "mug" not in file.read_text()
        file.write_text(file.read_text()[:20])  # torn
    authorship.record(home, [(hash_of("a.jpg"), "a red mug")])
    assert [line.text for line in authorship.lines(home)] == [authorship.digest("a red mug")]


def test_nothing_is_recorded_outside_a_home(tmp_path):
    for folder in (None, tmp_path):
        authorship.record(folder, [(hash_of("a.jpg"), "a red mug")])
    assert not list(tmp_path.iterdir())


def test_a_file_in_the_place_of_the_record_is_an_error_that_names_it(home):
    (home / authorship.FOLDER).touch()
    with pytest.raises(FileExistsError) as raised:
        authorship.record(home, [(hash_of("a.jpg"), "a red mug")])
    assert str(home / authorship.FOLDER) in str(raised.value)


def test_processes_record_at_the_same_time(home):
    batches = [[("ab" * 32, f"caption {n} {m}") for m in range(50)] for n in range(20)]
    with ProcessPoolExecutor(2) as pool:
        list(pool.map(authorship.record, [home] * 20, batches))
    assert len({line.text for line in authorship.lines(home)}) == 1000


def test_a_gallerys_photos_each_have_their_own_source(tmp_path):
    further = {f"photo_2_{name}": cell for name, cell in tables.result_cells(RESULTS[1]).items()}
    rows = [ROWS[0] | {"file": "a.jpg, b.jpg"} | further]
    assert sources(write(tmp_path, PHOTOS | {"x.json": rows})) == {"a blue jug": DRAFT}


@pytest.mark.parametrize("cell", ["a red mug", "a red mug, a mug\\, from behind"])
def test_a_models_text_does_not_reach_a_products_other_photos(tmp_path, home, cell):
    wrote(home, {"a.jpg": "a red mug", "b.jpg": "a mug, from behind"})
    rows = [("images", "text"), ("a.jpg, b.jpg", cell), ("c.jpg", "my cup")]
    assert sources(write(tmp_path, PHOTOS | {"x.csv": table(rows)}), home) == {"my cup": PERSON}
