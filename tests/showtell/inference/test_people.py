"""A person's words before the model's, wherever captions go."""

import json
from pathlib import Path

import pytest

from captions.evidence.verdicts import Line, Verdicts
from captions.photos.identity import content_hash
from captions.synthetic import draw_scene
from pipeline.home.folder import DEFAULT, Home
from showtell import api
from showtell.inference import captioning
from showtell.inference.people import JUDGED_WRONG, VerdictApplier
from showtell.server import Server, access, web
from tests.captions.samples import table, write
from tests.runs import showtell
from tests.showtell.inference.test_many_photos import rows_in
from tests.showtell.server.test_serve import b64, call
from trainer.captioners import kinds
from trainer.confidence import calibration
from trainer.stored.card import read_card

PHOTOS = {name: draw_scene(n).jpeg for n, name in enumerate("abc", 1)}
WORDS = 'Zoë & <b>"Rex"</b>'


@pytest.fixture(scope="module")
def model(pushed_home, tmp_path_factory):
    """That home's, with a threshold that every caption reaches. It is loaded once."""
    served, folder = pushed_home / "serving/1", tmp_path_factory.mktemp("bold") / "model"
    fitted = read_card(served).calibration
    changes = {"thresholds": {fitted.precision: 1e-6}, "unfamiliar_above": 1e9}
    calibration.write(served, fitted.model_copy(update=changes), folder)
    loaded = kinds.load(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kinds, "load", lambda _: loaded)
        yield folder


@pytest.fixture(autouse=True)
def home(model, tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, {f"photos/{n}.jpg": each for n, each in PHOTOS.items()}))
    Home(DEFAULT).create()
    Home(DEFAULT).serving.publish(model, {})
    return Home(DEFAULT)


@pytest.fixture
def judge(home, model):
    rows = api.load_model(model).caption(PHOTOS.values())
    drafts = {name: row["caption"] for name, row in zip(PHOTOS, rows, strict=True)}

    def add(name, verdict, caption=None, **more):
        draft, key = drafts[name], content_hash(PHOTOS[name])
        said = {"caption": caption or draft, "model_caption": draft, **more}
        verdicts, line = (
            Verdicts(home.reviews),
            Line(file_hash=key, name=name, verdict=verdict, **said),
        )
        verdicts.add(line, PHOTOS[name], seen=(before := verdicts.of(key)) and before.id)
        return line.id

    return add


def outcomes(rows):
    return [(row["source"], row["decision"], row.get("reason")) for row in rows]


JUDGED = [
    ("person", "publish", None),
    ("model", "review", JUDGED_WRONG),
    ("model", "publish", None),
]
ALONE = JUDGED[2:] * 3


def test_caption_and_python_answer_with_verdicts_unless_a_model_is_named(home, judge, monkeypatch):
    with monkeypatch.context() as patch:  # stopped, with the model's words in the store
        patch.setattr("showtell.inference.output_file.OutputFile.finish", lambda *_: None)
        assert outcomes(showtell("caption", "photos", "--output", "a.csv", "--json").json) == ALONE
    loaded = api.load_model()
    edit = judge("a", "edit", WORDS)
    judge("b", "wrong")
    for rows in (
        showtell("caption", "photos", "--output", "a.csv", "--json").json,
        showtell("caption", "photos", "--json").json,
        loaded.caption("photos"),
    ):
        assert outcomes(rows) == JUDGED and rows[0]["caption"] == WORDS
    first, second = loaded.caption("photos/a.jpg", n_best=2)[0]["captions"]
    assert (first["caption"], second["reason"]) == (WORDS, JUDGED_WRONG)
    assert outcomes(showtell("caption", "photos", "--model", loaded.path, "--json").json) == ALONE
    assert outcomes(api.load_model(loaded.path).caption("photos")) == ALONE
    judge("a", "undo", undoes=edit)
    judge("b", "accept")
    judge("c", "accept")
    judge("c", "wrong")
    assert outcomes(loaded.caption("photos")) == [JUDGED[2], JUDGED[0], JUDGED[1]]


def test_a_correction_reaches_the_rows_of_its_photo_unless_it_states_another_rows_value(judge):
    rows = [["image", "brand", "size"], ["a.jpg", "Puma", "S"], ["a.jpg", "Puma", "M"]]
    rows += [["a.jpg", "Nike", "S"], ["b.jpg", "Puma", "S"], ["b.jpg", "Nike", "M"]]
    Path("x.csv").write_text(table(rows))
    judge("a", "edit", "a Puma", context={"brand": "Puma", "size": "S"})
    judge("b", "edit", WORDS, context={"brand": "Puma", "size": "S"})
    found = showtell("caption", "x.csv", "--json").json
    assert [found[n]["caption"] for n in (0, 1, 3, 4)] == ["a Puma", "a Puma", WORDS, WORDS]
    assert outcomes(found)[2] == JUDGED[1]
    for name, kept in (("both", rows[1:4]), ("alone", rows[3:4])):
        Path(f"{name}.csv").write_text(table([rows[0], *kept]))
        assert outcomes(showtell("caption", f"{name}.csv", "--json").json)[-1] == JUDGED[1]
        assert showtell("backfill", f"{name}.csv", name).status == 0
        assert outcomes(rows_in(Path(name))) == [JUDGED[1]]


@pytest.mark.parametrize("kind, file", [("sidecar", "a.txt"), ("xmp", "a.jpg.xmp")])
def test_only_the_home_that_has_a_verdict_replaces_its_words(home, model, judge, kind, file):
    edit, arguments = judge("a", "edit", "my own words"), ["caption", "photos", "--format", kind]
    Home("other").create()
    Home("other").serving.publish(model, {})
    for place in (DEFAULT, "other"):
        assert showtell(*arguments, "--home", place).status == 0
        assert "my own words" in Path("photos", file).read_text()
    judge("a", "undo", undoes=edit)
    assert showtell(*arguments).status == 0
    assert "my own words" not in Path("photos", file).read_text()


def test_into_names_the_filled_cells_that_were_marked_wrong(judge, said):
    rows = [["Handle", "Image Src", "Variant Image", "Image Alt Text"]]
    Path("x.csv").write_text(table(rows + [[n, f"{n}.jpg", "c.jpg", ""] for n in "ab"]))
    into = ["--into", "Image Alt Text", "--output"]
    assert showtell("caption", "x.csv", *into, "first.csv").status == 0
    judge("b", "wrong")
    assert showtell("caption", "first.csv", *into, "second.csv").status == 0
    assert "1 filled cells hold a caption that a reviewer marked wrong or corrected: b (" in said()


def test_a_backfill_follows_later_verdicts_and_their_undoing(home, judge, monkeypatch):
    assert showtell("backfill", "photos", "alone", "--model", home.serving.folder).status == 0
    assert showtell("backfill", "photos", "out").status == 0
    before = rows_in(Path("out"))
    monkeypatch.setattr(captioning, "normalise", None)  # nothing is captioned again
    edit, wrong = judge("a", "edit", WORDS), judge("b", "wrong")
    for folder, expected in (("out", JUDGED), ("alone", ALONE)):
        assert showtell("backfill", "photos", folder).status == 0
        assert outcomes(rows_in(Path(folder))) == expected
    judge("a", "undo", undoes=edit)
    judge("b", "undo", undoes=wrong)
    assert showtell("backfill", "photos", "out").status == 0 and rows_in(Path("out")) == before


def test_a_backfill_of_release_0_2_carries_on_and_gains_verdicts(judge):
    assert showtell("backfill", "photos", "out").status == 0
    first, *others = rows_in(Path("out"))
    about = json.loads(Path("out/.backfill/about.json").read_text())
    released = {
        "part-0000001.jsonl": {k: v for k, v in first.items() if k not in ("sha256", "source")},
        ".backfill/jobs/0000002.json": [row["file"] for row in others],
        ".backfill/about.json": {"format_version": 1, "model_id": about["model_id"], "version": 1},
    }
    write(Path("out"), released)
    judge("a", "edit", WORDS)
    judge("b", "wrong")
    assert showtell("backfill", "photos", "out").status == 0
    assert outcomes(rows_in(Path("out"))) == JUDGED


def test_a_running_server_sees_new_verdicts(home, judge):
    with Server(
        "cap", web.HOST, 0, access.guard(web.HOST, None, False), 10**8, VerdictApplier(home.path)
    ) as server:
        server.load(home.serving.folder)
        url, body = server.url, {"instances": [b64(photo) for photo in PHOTOS.values()]}
        assert outcomes(call(f"{url}/captions", json=body).json()["captions"]) == ALONE
        judge("a", "edit", WORDS)
        judge("b", "wrong")
        assert outcomes(call(f"{url}/captions", json=body).json()["captions"]) == JUDGED
        found = call(f"{url}/v1/models/cap:predict", json=body).json()["predictions"]
        assert (found[0]["caption"], found[1]["decision"]) == (WORDS, "review")
        refused = call(f"{url}/caption?context.brand=Puma", data=PHOTOS["a"])
        assert refused.status_code == 400 and "takes no context" in refused.text


@pytest.mark.parametrize(("kind", "ending"), [("sidecar", ".txt"), ("xmp", ".jpg.xmp")])
def test_sidecars_follow_the_verdicts_and_the_summary_says_so(judge, said, caplog, kind, ending):
    arguments = ["caption", "photos", "--format", kind]
    assert showtell(*arguments).out.startswith("Wrote 3 ")
    judge("a", "edit", WORDS)
    judge("b", "wrong")
    outcome = showtell(*arguments)
    assert outcome.out.startswith("Wrote 1 ") and "Zoë" in Path(f"photos/a{ending}").read_text()
    assert caplog.messages[-4:] == [
        "Captions to publish: 2 (1 from reviewers). Captions to review: 1 (marked wrong: 1).",
        "Already up to date: 1 photo.",
        "Old caption removed, because it is no longer marked `publish`: 1 photo.",
        "Next, review them: showtell review photos",
    ]


def test_into_fills_only_what_may_be_published(judge, said, caplog):
    judge("a", "edit", "A mug")
    judge("b", "wrong")
    rows = [["Handle", "Image Src", "Image Alt Text"], *(["mug", f"{n}.jpg", ""] for n in "ab")]
    rows += [["mug", "", ""], ["mug", "c.jpg", "Mine"]]
    write(Path(), {"shop.tsv": table(rows, "\t")})
    before = Path("shop.tsv").read_bytes()
    outcome = showtell("caption", "shop.tsv", "--into", "image alt text", "--output", "out.tsv")
    assert outcome.out == "Wrote out.tsv. New captions in the column Image Alt Text: 1.\n"
    assert Path("out.tsv").read_bytes() == before.replace(b"a.jpg\t", b"a.jpg\tA mug")
    assert "Rows that name no photo, and need no review: 1." in said()
    assert "WARNING" not in caplog.text and "Captions to review: 1 (" in caplog.text
    for flags, sentence in [(["--into", "x"], "--output"), (["--embed"], "--format xmp")]:
        refused = showtell("caption", "shop.tsv", *flags)
        assert refused.status == 2 and sentence in refused.err
