import csv
import io
import json
import os
import shutil
from pathlib import Path

import pytest
from PIL import Image

from captions.errors import InputError
from showtell.commands.caption_formats import FORMATS, lines
from showtell.inference import captioning
from showtell.inference.items import Item, find_photos, read_items
from tests.runs import showtell, showtell_process
from tests.showtell.markup import MARKUP, MARKUP_NAME
from trainer.captioners import kinds
from trainer.confidence.reasons import EXPLANATIONS
from trainer.request import Options

SIX = ("bleu1", "bleu2", "bleu3", "bleu4", "rouge_l", "cider")


@pytest.fixture(scope="module")
def model(pushed_home):
    return kinds.load(pushed_home / "serving/1")


@pytest.fixture
def loop(model):
    return captioning.Loop(kinds.LazyCaptioner("model", model.card, lambda: model))


def held(photos):
    return (Item.of("", {}, held=photo) for photo in photos)


@pytest.fixture
def photo(scenes):
    return scenes / "scene-000003.jpg"


def said_besides_progress(outcome):
    """Without the summary, and the progress that shows only when the machine is busy."""
    usual = ("Captioning: ", "Captions to publish: ", "Next, ")
    return [line for line in outcome.err.splitlines() if not line.startswith(usual)]


def imports_of(*arguments):
    """The outcome of a new process, and the top-level packages that it imported."""
    outcome = showtell_process(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    lines = [line for line in outcome.err.splitlines() if line.startswith("import time:")]
    return outcome, {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}


def test_score_accepts_the_captions_and_agrees_with_the_run(
    scenes, pushed_home, first_run, tmp_path
):
    results = tmp_path / "results.json"
    assert showtell("caption", scenes, "--home", pushed_home, "--output", results).status == 0
    scores = showtell("score", results, "--references", scenes, "--split", "test", "--json").json
    assert [scores[name] for name in SIX] == pytest.approx(
        [first_run["scores"]["test"][name] for name in SIX]
    )


def test_a_new_process_is_quiet_and_imports_no_pipeline(pushed_home, photo, tmp_path):
    Image.open(photo).save(photo := tmp_path / "new.jpg", quality=93)  # the home has no caption
    script = tmp_path / "sitecustomize.py"
    script.write_text(
        "import atexit, pathlib, sys\n"
        "listed = pathlib.Path(__file__).with_name('modules')\n"
        "atexit.register(lambda: listed.write_text(' '.join(sys.modules)))\n"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "TF_CPP_MIN_LOG_LEVEL": "0"}
    outcome = showtell_process("caption", photo, "--home", pushed_home, env=environment)
    assert outcome.status == 0 and not said_besides_progress(outcome)
    assert outcome.out.startswith(f"{photo}: ") and "blue circle" in outcome.out
    imported = set((tmp_path / "modules").read_text().split())
    assert "tensorflow" in imported
    assert not imported & {"tfx", "apache_beam", "ml_metadata"}


def test_a_missing_path_is_refused_before_tensorflow(pushed_home, photo):
    outcome, imported = imports_of("caption", photo, "absent.jpg", "--home", pushed_home)
    assert outcome.status == 2 and "There is no file or folder absent.jpg." in outcome.err
    assert "PIL" in imported and "tensorflow" not in imported


def test_help_imports_nothing_heavy():
    outcome, imported = imports_of("--help")
    assert all(name in outcome.out for name in ("caption", "evaluate", "serve", "report"))
    assert not imported & {"tensorflow", "numpy", "PIL", "jinja2", "uvicorn", "ml_metadata"}


def test_folders_are_walked_in_order_past_hidden_files(tmp_path):
    folder = tmp_path / ".a hidden parent is fine"
    names = ["b.JPG", "a/2.webp", "a/1.png", "._b.JPG", ".git/c.jpg", "__MACOSX/b.jpg", "b.txt"]
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    found = find_photos(str(folder)) + find_photos(str(folder / "b.txt"))
    assert found == [f"{folder}/{name}" for name in ("a/1.png", "a/2.webp", "b.JPG", "b.txt")]


def test_a_bad_photo_is_reported_and_the_rest_go_on(pushed_home, photo, tmp_path, capfd):
    (tmp_path / "a.jpg").write_bytes(photo.read_bytes()[:700])
    Image.open(photo).save(tmp_path / "b.tiff")
    (tmp_path / "c.jpg").touch()
    exif = Image.Exif()
    exif[0x0112] = 3  # upside down
    Image.open(photo).rotate(180).save(tmp_path / "d.png", exif=exif)
    outcome = showtell("caption", tmp_path, photo, "--home", pushed_home, "--json")
    a, b, c, d, plain = outcome.json
    assert outcome.status == 0
    assert "truncated" in a["error"] and "caption" not in a
    assert c == {"image_id": "c", "file": f"{tmp_path}/c.jpg", "error": "the file is empty"}
    assert b["caption"] == d["caption"] == plain["caption"]
    assert "2 of 5 photos could not be captioned" in capfd.readouterr().err

    alone = showtell("caption", tmp_path / "c.jpg", "--home", pushed_home, "--json")
    assert (alone.status, alone.json) == (1, [c])


def test_a_photo_that_tensorflow_refuses_fails_alone(loop, photo, monkeypatch):
    monkeypatch.setattr(captioning, "normalise", lambda data, _: data)
    tiff = io.BytesIO()
    Image.open(photo).save(tiff, "TIFF")
    photos = [photo.read_bytes(), tiff.getvalue(), photo.read_bytes()]
    rows = [draft.row for draft in loop.drafts(held(photos))]
    assert ["error" in row for row in rows] == [False, True, False]


@pytest.mark.parametrize(("side", "read_ahead"), [(64, captioning.BATCH_PHOTOS), (4000, 2)])
def test_only_one_batch_is_read_ahead(loop, side, read_ahead):
    jpeg = io.BytesIO()
    Image.new("L", (side, side)).save(jpeg, "JPEG")
    photos = iter([jpeg.getvalue()] * 100)
    assert "caption" in next(loop.drafts(held(photos))).row
    assert len(list(photos)) == 100 - read_ahead


def test_n_best_are_different_and_the_best_is_first(pushed_home, photo):
    options = ["--beam-size", 8, "--n-best", 4, "--json"]
    [row] = showtell("caption", photo, "--home", pushed_home, *options).json
    texts, scores = zip(*((c["caption"], c["log_prob"]) for c in row["captions"]), strict=True)
    assert len(set(texts)) == 4 and row["caption"] == texts[0]
    assert list(scores) == sorted(scores, reverse=True)
    for each in row["captions"]:
        assert 0 <= each["confidence"] <= 1 and ("reason" in each) == (each["decision"] == "review")


def test_a_seed_repeats_a_photos_samples_in_any_batch(loop, scenes):
    def sample(paths, seed):
        rows = loop.caption(paths, Options(temperature=50, seed=seed))
        return [row["caption"] for row in rows]

    paths = read_items([scenes])[: 2 * captioning.BATCH_PHOTOS]
    first = sample(paths, 1)
    assert first == sample(paths[::-1], 1)[::-1] != sample(paths, 2)
    assert len(set(first)) > 0.8 * len(paths)  # each photo has draws of its own


def test_the_output_replaces_no_input(pushed_home, model, photo, tmp_path, monkeypatch):
    monkeypatch.setattr(kinds, "load", lambda _: model)
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for name in ("photos/a.jpg", "b.jpg", "unusual.csv"):
        shutil.copy(photo, name)
    os.link("photos/a.jpg", "linked.csv")
    for name in ("photos/captions.csv", "out.csv.partial"):
        Path(name).write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    arguments = ["caption", "photos", "unusual.csv", "--home", pushed_home, "--format", "csv"]
    card = pushed_home / "serving/1/assets.extra/model_card.json"
    for name in ("photos/a.jpg", "b.jpg", "unusual.csv", "linked.csv", "photos/captions.csv", card):
        outcome = showtell(*arguments, "--output", name)
        assert outcome.status == 2 and "would replace" in outcome.err
    for name in ("out.csv", "photos/ours.csv", "photos/ours.csv"):
        assert showtell(*arguments, "--output", name).status == 0
    assert {path: path.read_bytes() for path in before} == before
    assert len([*tmp_path.rglob("*.*")]) == len(before) + 2


@pytest.mark.parametrize(
    ("options", "sentence"),
    [
        (["--beam-size", 0], "beam_size must be from 1 to 64"),
        (["--n-best", 65], "n_best must be from 1 to 64"),
        (["--temperature", "nan"], "temperature must be from"),
        (["--temperature", 1, "--beam-size", 2], "not both"),
        (["--seed", 1], "Give a temperature too"),
        (["--output", "captions.jpg"], "Give --format"),
        (["--output", "file/captions.csv"], "Cannot write"),
        (["--output", "pipe.csv"], "not a plain file"),
        (["--json", "--format", "csv"], "needs --output"),
        (["--format", "xlsx"], "needs --output"),
        (["--context", "brand=Puma"], "takes no context, so it cannot use 'brand'"),
        (["--context", "Puma"], "takes COLUMN=VALUE"),
        (["--all"], "only work with --format sidecar or xmp"),
        (["--set", "data.photo_column=a"], "how a table is read"),
        (["--n-best", 2, "--output", "a.xlsx"], "one caption for each row"),
        (["--model", "empty"], "not a showtell model"),
        (["--home", "empty"], "No model has been pushed"),
        (["empty"], "There are no photos"),
    ],
)
def test_refusals(pushed_home, photo, tmp_path, monkeypatch, options, sentence):
    monkeypatch.chdir(tmp_path)
    Path("file").touch()
    Path("empty").mkdir()
    os.mkfifo("pipe.csv")
    outcome = showtell("caption", photo, "--home", pushed_home, *options)
    assert outcome.status == 2 and sentence in outcome.err
    assert sorted(os.listdir()) == ["empty", "file", "pipe.csv"]


@pytest.mark.parametrize("options", [{"beam_size": 2.5}, {"n_best": "2"}, {"temperature": "1"}])
def test_search_options_of_the_wrong_type_are_refused(options):
    with pytest.raises(InputError, match="must be"):
        Options(**options)


def test_markup_stays_text_in_every_format(marked_up_run, photo, tmp_path):
    named = shutil.copy(photo, tmp_path / f"{MARKUP_NAME}.jpg")
    arguments = ["caption", named, "--model", marked_up_run["model"]]
    [row] = showtell(*arguments, "--output", tmp_path / "out.csv", "--json").json
    assert row["image_id"] == MARKUP_NAME and row["caption"].startswith(MARKUP)
    with open(tmp_path / "out.csv", newline="") as file:
        [cells] = csv.DictReader(file)
    assert (cells["image_id"], cells["caption"]) == (f"'{MARKUP_NAME}", f"'{row['caption']}")
    assert float(cells["log_prob"]) == row["log_prob"]
    assert json.loads(showtell(*arguments, "--format", "jsonl").out) == row


def test_text_has_confidence_on_request_and_csv_always(pushed_home, model, photo, monkeypatch):
    monkeypatch.setattr(kinds, "load", lambda _: model)
    arguments = ["caption", photo, "--home", pushed_home]
    [row], [said] = showtell(*arguments, "--json").json, model.caption([photo.read_bytes()])
    assert (row["confidence"], row["decision"], row.get("reason")) == pytest.approx(
        said[2:5], abs=1e-4
    )
    assert showtell(*arguments).out == f"{photo}: {said.text}\n"
    assert said.decision in showtell(*arguments, "--confidence").out
    released = '"image_id","file","caption","log_prob","error"'
    header, line = showtell(*arguments, "--format", "csv").out.splitlines()
    assert header == f'{released},"confidence","decision","reason","source","doubt"'
    assert next(csv.reader([line]))[-2:] == ["model", said.doubt or ""]


def test_each_alternative_has_its_own_decision_and_a_reason_is_explained():
    doubtful = {"caption": "a", "confidence": None, "decision": "review", "reason": "empty photo"}
    doubtful["doubt"] = '"a" is 40% likely'
    sure = {"caption": "b", "confidence": 0.912, "decision": "publish"}
    rows = [{"image_id": "x", "file": "x.jpg", **doubtful, "captions": [doubtful, sure]}]
    assert lines(rows, confidence=True) == [
        'x.jpg: a  [review: empty photo. "a" is 40% likely]',
        "x.jpg: b  [0.91, publish]",
        f"[empty photo] {EXPLANATIONS['empty photo']}",
    ]
    cells = [line[5:8] for line in csv.reader(io.StringIO(FORMATS["csv"].of_rows(rows)))]
    assert cells[1:] == [["", "review", "empty photo"], ["0.912", "publish", ""]]


@pytest.mark.parametrize("text", ["=1", "+1", "-1", "@a", "\t1", "\r1", " \n=1"])
def test_csv_has_a_line_per_caption_and_no_formula(text):
    captions = [{"caption": text, "log_prob": -1.0}, {"caption": 'a, "b"\n;=c', "log_prob": -2.0}]
    rows = [
        {"image_id": "a", "file": "a.jpg", **captions[0], "captions": captions},
        {"image_id": text, "file": text, "error": text},
    ]
    found = list(csv.reader(io.StringIO(FORMATS["csv"].of_rows(rows), newline="")))
    assert found[0][5:] == ["confidence", "decision", "reason", "source", "doubt"]
    assert [line[:5] for line in found] == [
        ["image_id", "file", "caption", "log_prob", "error"],
        ["a", "a.jpg", f"'{text}", "-1.0", ""],
        ["a", "a.jpg", 'a, "b"\n;=c', "-2.0", ""],
        [f"'{text}", f"'{text}", "", "", f"'{text}"],
    ]


def test_a_table_whose_photos_are_all_missing_names_the_setting(pushed_home, tmp_path, capfd):
    (tmp_path / "new.csv").write_text("image,caption\na.jpg,\nb.jpg,\n")
    showtell("caption", tmp_path / "new.csv", "--home", pushed_home, "--json")
    assert "--set data.photo_folder=FOLDER" in capfd.readouterr().err
