"""A half-trained model through an audit. The scenes' truth stands in for the reviewer."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
from selenium.webdriver import Keys

from captions.evidence import promise, verdicts
from captions.evidence.spot_checks import checks_needed
from captions.metrics.facts import words
from captions.synthetic import draw_scene, write_scenes
from pipeline.home.folder import Home
from pipeline.results.audits import Audited
from showtell import api
from showtell.review.app import app_for
from showtell.review.audit import AuditList
from tests.runs import ran, run, showtell
from tests.showtell import browser
from tests.showtell.review.reviewer import Tab, listening, read_sheet, reviewing, state, write_sheet
from tests.showtell.server.test_serve import call
from trainer.captioners import kinds

PRECISION, TRAIN, EVAL = 0.7, 400, 80
AUDITED = promise.calibrating(EVAL)


def is_true(name, caption):
    return words(caption) in map(words, draw_scene(int(Path(name).stem[-6:])).every_caption)


@pytest.fixture(scope="module")
def unaudited(tmp_path_factory):
    """Its references are true and in other words, so no rule can tell that a caption is right."""
    folder = tmp_path_factory.mktemp("audit")
    write_scenes(data := folder / "data", TRAIN + EVAL, with_splits=False)
    rows = list(map(json.loads, (data / "metadata.jsonl").read_text().splitlines()))
    for number, row in enumerate(rows):
        row["split"] = "train" if number < TRAIN else "eval"
        row["caption"] = row["caption"][:5] if number < TRAIN else f"{row['caption'][0]} here"
    (data / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    settings = ["train.epochs=8", "gate.min_bleu4=5", f"confidence.precision={PRECISION}"]
    result = run(data, folder / "home", *settings)
    assert result["outcome"] == "pushed" and result["promise"] is None
    return shutil.copytree(folder / "home", folder / "unaudited")


@pytest.fixture
def home(unaudited, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(unaudited, tmp_path / "home")


@pytest.fixture(scope="module")
def promised(unaudited):
    """The run that follows an audit of every caption, by the command that the audit gives."""
    home = unaudited.with_name("home")  # in a copy, no step would be cached
    sheet, place = home.with_name("audit.csv"), ["--home", home]
    showtell("review", "--audit", "--export", sheet, *place)
    rows = read_sheet(sheet)
    for row in rows:
        row["verdict"] = "right" if is_true(row["file"], row["caption"]) else "wrong"
    assert showtell("review", "--import", write_sheet(sheet, rows), *place).status == 0
    return showtell(*shlex.split(AuditList(Home(home)).command)[1:], "--json").json


@pytest.fixture(scope="module")
def model(promised):
    return kinds.load(Path(promised["pushed"]))


@pytest.fixture(scope="module")
def new_scenes(tmp_path_factory):
    write_scenes(folder := tmp_path_factory.mktemp("new"), 200, start=5000)
    return folder


def test_the_next_run_pushes_a_true_promise_without_training(promised, new_scenes):
    assert promised["outcome"] == "pushed" and promised["promise"]["precision"] == PRECISION
    assert ran(promised) <= {"BaselineCheck", "Calibrator", "Evaluator", "Pusher"}
    rows = api.load_model(promised["pushed"]).caption(new_scenes)
    right = {"publish": [], "review": []}
    for row in rows:
        right[row["decision"]].append(is_true(row["file"], row["caption"]))
    published = right["publish"]
    assert len(published) > 20 and not all(published + right["review"])
    assert published.count(True) / len(published) >= PRECISION


def test_the_page_earns_as_much_with_fewer_verdicts(home, promised, page):
    with listening(app_for(AuditList(Home(home)))) as url:
        assert set(state(url)["photos"][0]) == {"file_hash", "name", "caption", "labels"}
        tab = Tab(page, url)
        browser.wait(page, lambda: browser.find(page, "#photo")[0].get_property("naturalWidth"))
        first = tab.name
        tab.type(f"a red square{Keys.ENTER}", 0.05)  # a correction, typed out of habit
        assert "Nothing is typed here" in tab.text("#problem") and tab.name == first
        tab.press(Keys.F2, Keys.F8)
        assert tab.name == first and not verdicts.judgements(home / "reviews")
        browser.resize(page, 320, 640)
        assert not browser.scrolls_sideways(page)
        while name := tab.name:
            tab.press(Keys.ENTER if is_true(name, tab.text("#caption")) else Keys.F2)
        assert tab.text("#empty h2") == "The audit is finished"
        assert tab.text("#command").startswith("showtell run")
        assert state(url)["promise"]["photos"] == promised["promise"]["photos"]
    assert len(verdicts.judgements(home / "reviews")) < AUDITED  # the rest could change nothing


def test_an_audit_stops_once_no_answer_could_earn_a_promise(home):
    with listening(app_for(AuditList(Home(home)))) as url:
        allowed = 0
        while promise.is_certified(state(url)["to_judge"], allowed + 1, PRECISION):
            allowed += 1
        for _ in range(allowed + 1):
            line = state(url)["photos"][0] | {"verdict": "wrong"}
            assert call(f"{url}/verdicts", json=line).ok
        assert state(url)["photos"] == [] and "Too many" in state(url)["sentence"]
        assert call(f"{url}/verdicts", json=line | {"verdict": "right"}).status_code == 409


def test_an_audit_warns_before_it_fails_and_offers_the_precision_that_it_earned(home, page):
    audit = AuditList(Home(home))
    with listening(app_for(audit)) as url:
        left, errors = (state(url)[name] for name in ("to_judge", "errors_left"))
        tab = Tab(page, url)
        assert errors and tab.text("#margin") == f"Up to {errors} of the next {left} may be wrong."
        tab.press(*[Keys.ENTER] * (left - errors - 1), *[Keys.F2] * errors)
        assert tab.text("#margin") == "One more wrong caption ends the audit."
        tab.press(Keys.F2)
        lower = state(url)["lower"]["precision"]
        assert f"a precision of {lower}, which is less" in tab.text("#empty .lead")
        assert f"confidence.precision={lower}" in shlex.split(tab.text("#command"))
    assert audit.now().earned(lower) and not audit.now().earned(round(lower + 0.01, 2))


def test_an_audits_sheet_has_the_facts_and_says_which_rows_are_needed(home, monkeypatch):
    audited = Audited.find(Home(home))
    audited.run.config["data"]["facts"] = ["shapes"]  # which only the sheet is to read
    monkeypatch.setattr(Audited, "find", lambda *_: audited)
    showtell("review", "--audit", "--export", "a.csv", "--home", home)
    rows, needed = read_sheet("a.csv"), len(audited.audit({}).to_judge(PRECISION))
    assert {row["shapes"] for row in rows} == {"one", "two"}
    assert [row["needed"] == "yes" for row in rows] == [n < needed for n in range(len(rows))]


def test_spot_checks_that_contradict_the_promise_fail_the_status(
    promised, model, new_scenes, tmp_path, monkeypatch, said
):
    home = shutil.copytree(Path(promised["pushed"]).parents[1], tmp_path / "home")
    monkeypatch.setattr(kinds, "load", lambda _: model)

    def status():
        outcome = showtell("status", "--home", home, "--json")
        return outcome.status, {n: outcome.json["spot_checks"][n] for n in ("checked", "wrong")}

    def mark(url, photo, in_turn):
        line = {name: photo[name] for name in ("file_hash", "name", "caption")}
        assert call(f"{url}/verdicts", json=line | {"verdict": "wrong", "in_turn": in_turn}).ok

    with reviewing([new_scenes], Home(home).served_model(), home) as url:
        queue = [
            each for start in (0, 100) for each in state(url, start=start, count=100)["photos"]
        ]
        drawn = [photo for photo in queue if photo["spot_check"]]
        others = [photo for photo in queue if not photo["spot_check"]]
        assert [photo["decision"] for photo in drawn] == ["publish"] * checks_needed(PRECISION)
        assert (
            drawn != sorted(drawn, key=lambda photo: photo["confidence"]) and drawn[0] in queue[:10]
        )
        assert others == sorted(others, key=lambda p: (p["decision"] == "publish", p["confidence"]))
        for photo in others[:8]:
            mark(url, photo, in_turn=True)
        mark(url, drawn[0], in_turn=False)  # a search for errors is no random sample
        assert status() == (0, {"checked": 0, "wrong": 0})
        mark(url, drawn[1], in_turn=True)
        assert status() == (0, {"checked": 1, "wrong": 1})
        assert state(url)["spot_checks"]["needed"] == checks_needed(PRECISION) - 1

    review, sheet = ["review", "--home", home], tmp_path / "q.csv"
    showtell(*review, new_scenes, "--export", sheet)
    rows = [row for row in read_sheet(sheet) if row["reason"].startswith("spot check")]
    errors = [row | {"verdict": "wrong"} for row in rows[:2]]
    showtell(*review, "--import", write_sheet(sheet, errors))  # nor is a short list of errors
    assert status() == (0, {"checked": 1, "wrong": 1})
    assert len(rows) == checks_needed(PRECISION) - 1
    judged = [*errors, *(row | {"caption": f"not {row['file']}"} for row in rows[2:])]
    taken = showtell(*review, "--import", write_sheet(sheet, judged), "--json").json
    assert taken["promise_withdrawn"] and "The promise of 0.7 is withdrawn" in said()
    assert status() == (1, {"checked": len(rows) + 1, "wrong": len(rows) + 1})

    showtell(*review, new_scenes, "--export", sheet)
    assert {row["decision"] for row in read_sheet(sheet)} == {"review"}
    with reviewing([new_scenes], Home(home).served_model(), home) as url:
        sure = state(url, only="decision=publish")
        assert (sure["found"], sure["publishable"]) == (0, 0)
        finished = call(f"{url}/table.json").json()
    assert {row["source"] for row in finished if row["decision"] == "publish"} == {"person"}


def test_an_audit_by_table(home, tmp_path, said):
    assert showtell("review", "--audit", "--export", "a.csv", "--home", home).status == 0
    rows = read_sheet("a.csv")
    assert len(rows) == AUDITED and not {"confidence", "decision"} & set(rows[0])
    for row in rows:
        scene = draw_scene(int(Path(row["file"]).stem[-6:]))
        assert Path(row["file"]).read_bytes() == scene.jpeg
        row["verdict"] = "Right" if is_true(row["file"], row["caption"]) else "wrong"
    truth = [row["verdict"] == "Right" for row in rows]
    corrected = rows[truth.index(False)]
    corrected.update(caption="two shapes", verdict="")
    write_sheet("a.csv", sorted(rows, key=lambda row: row["file"]), delimiter=";")

    again = showtell("review", "--audit", "--export", "a.csv", "--home", home)
    assert again.status == 2 and "not imported yet" in again.err
    taken = showtell("review", "--import", "a.csv", "--home", home, "--json").json
    assert (taken["right"], taken["wrong"] + 1, taken["corrected"]) == (
        truth.count(True),
        truth.count(False),
        1,
    )
    assert "Promise: with 90% certainty" in said() and not verdicts.current(home / "reviews")
    audit = AuditList(Home(home)).now()
    assert audit.right == {one.hash: is_true(one.id, one.caption) for one in audit.captions}

    before = (home / "reviews/verdicts.jsonl").read_bytes()
    assert (
        showtell("review", "--import", "a.csv", "--home", home, "--json").json["unchanged"]
        == AUDITED
    )
    assert (home / "reviews/verdicts.jsonl").read_bytes() == before
    assert showtell("review", "--audit", "--export", "a.csv", "--home", home).status == 0
    assert read_sheet("a.csv") == []


def test_there_is_nothing_to_audit_in_an_empty_home(tmp_path):
    outcome = showtell("review", "--audit", "--home", tmp_path / "home")
    assert outcome.status == 2 and "nothing to audit" in outcome.err
    assert not (tmp_path / "home").exists()
