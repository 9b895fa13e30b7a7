"""A person's words before the model's, and sidecars."""

import json
import subprocess
from pathlib import Path

import pytest

from captions.synthetic import draw_scene
from captions.verdicts import Line, Verdicts
from pipeline.home.folder import DEFAULT, Home
from showtell import api
from showtell.inference import captioning
from showtell.inference.people import JUDGED_WRONG, People, hash_of
from showtell.server import Server, access, web
from tests import needs
from tests.captions.samples import captions_in, read, table, write
from tests.pipeline.test_many_photos import rows_in
from tests.pipeline.test_serve import b64, call
from tests.runs import showtell
from trainer.card import read_card
from trainer.confidence import calibration

PHOTOS = {name: draw_scene(n).jpeg for n, name in enumerate("abc", 1)}
WORDS = 'Zoë & <b>"Rex"</b>'
FOREIGN = """<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/"><!-- mine -->
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:Rating="4"
 xmlns:dc="http://purl.org/dc/elements/1.1/">
<dc:subject><rdf:Bag><rdf:li>café</rdf:li></rdf:Bag></dc:subject>{}
</rdf:Description></rdf:RDF></x:xmpmeta>
<?xpacket end="w"?>"""
DESCRIBED = FOREIGN.format(
    '<dc:description><rdf:Alt><rdf:li xml:lang="x-default">my own words</rdf:li>'
    '<rdf:li xml:lang="de">meine Worte</rdf:li></rdf:Alt></dc:description>'
)


@pytest.fixture(scope="module")
def model(pushed_home, tmp_path_factory):
    """That home's, with a threshold that every caption reaches. It is loaded once."""
    served, folder = pushed_home / "serving/1", tmp_path_factory.mktemp("bold") / "model"
    fitted = read_card(served).calibration
    changes = {"thresholds": {fitted.precision: 1e-6}, "unfamiliar_above": 1e9}
    calibration.write(served, fitted.model_copy(update=changes), folder)
    loaded = captioning.load(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(captioning, "load", lambda _: loaded)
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
        draft, key = drafts[name], hash_of(PHOTOS[name])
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


def test_a_backfill_follows_later_verdicts_and_their_undoing(home, judge, monkeypatch):
    assert showtell("backfill", "photos", "alone", "--model", home.serving.folder).status == 0
    assert showtell("backfill", "photos", "out").status == 0
    before = rows_in(Path("out"))
    monkeypatch.setattr(captioning, "read", None)  # nothing is captioned again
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
        "cap", web.HOST, 0, access.guard(web.HOST, None, False), 10**8, People(home.path)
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


@pytest.mark.parametrize(("kind", "ending"), [("sidecar", "txt"), ("xmp", "xmp")])
def test_sidecars_hold_what_is_published_unless_all_is_asked_for(judge, kind, ending):
    judge("a", "edit", WORDS)
    judge("b", "wrong")
    for flags, expected in (([], ["a", "c"]), (["--all"], ["a", "b", "c"])):
        assert showtell("caption", "photos", "--format", kind, *flags).status == 0
        assert sorted(path.stem for path in Path("photos").glob(f"*.{ending}")) == expected


def exiftool(path):
    command = [needs.exiftool(), "-json", "-validate", "-warning", "-XMP:all", str(path)]
    [tags] = json.loads(subprocess.check_output(command))
    assert tags["Validate"] == "OK", tags
    return tags


def test_exiftool_reads_the_caption_and_all_that_the_sidecar_held(home, judge):
    write(Path("photos"), {"b.jpg.xmp": FOREIGN.format(""), "c.xmp": DESCRIBED})
    before, arguments = exiftool("photos/b.jpg.xmp"), ["caption", "photos", "--format", "xmp"]
    assert showtell(*arguments).out == "Wrote 2 .xmp files.\n"
    assert Path("photos/c.xmp").read_text() == DESCRIBED and not Path("photos/b.xmp").exists()
    assert before.items() < exiftool("photos/b.jpg.xmp").items()
    assert "<!-- mine -->" in Path("photos/b.jpg.xmp").read_text()

    judge("a", "edit", WORDS)
    judge("b", "wrong")
    for more in (
        [],
        ["--model", home.serving.folder],
    ):  # the model alone replaces no person's words
        assert showtell(*arguments, *more, "photos/a.jpg").status == 0
        tags = exiftool("photos/a.xmp")
        assert tags["Description"] == tags["AltTextAccessibility"] == WORDS
    assert showtell(*arguments, "--overwrite").status == 0
    assert exiftool("photos/b.jpg.xmp") == before
    tags = exiftool("photos/c.xmp")
    assert tags["Description"] == tags["AltTextAccessibility"] != "my own words"
    assert (tags["Description-de"], tags["Rating"]) == ("meine Worte", 4)


def test_what_showtell_wrote_is_not_read_back_as_a_persons_caption():
    assert showtell("caption", "photos", "--format", "xmp").status == 0
    run = [needs.exiftool(), "-quiet", "-overwrite_original"]
    subprocess.run([*run, "-Description=my own words", "photos/b.xmp"], check=True)
    copy = ["-tagsFromFile", "photos/c.xmp", "-XMP", "-Caption-Abstract<Description"]
    subprocess.run([*run, *copy, "photos/c.jpg"], check=True)  # as a photo tool's export does
    Path("photos/c.xmp").unlink()
    assert captions_in("photos") == {"b": ["my own words"]}
    assert [skip.item for skip in read("photos").skipped if "showtell wrote" in skip.reason] == [
        *("a.jpg", "c.jpg")
    ]
    assert showtell("caption", "photos", "--format", "xmp", "--all").out == "Wrote 2 .xmp files.\n"
    assert exiftool("photos/b.xmp")["Description"] == "my own words"


def test_a_sidecar_that_is_no_xmp_is_refused_and_kept():
    for text in ("<torn", "<other/>"):
        Path("photos/b.xmp").write_text(text)
        outcome = showtell("caption", "photos", "--format", "xmp", "--overwrite")
        assert outcome.status == 2 and "b.xmp is not valid XMP" in outcome.err
        assert [path.read_text() for path in Path("photos").glob("*.xmp")] == [text]
