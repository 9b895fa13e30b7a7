"""From a folder with no captions to a finished table, and what a home remembers on the way."""

import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from selenium.webdriver import Keys

from captions.evidence import verdicts
from captions.photos import survey
from captions.photos.identity import content_hash
from captions.storage.files import LocalFiles
from captions.synthetic import COLOURS, draw_scene
from pipeline.config import loading
from pipeline.home.folder import Home
from showtell.review.next_run import NextRunAdvisor
from tests.runs import showtell
from tests.showtell import browser
from tests.showtell.review.reviewer import (
    Tab,
    is_captioned,
    read_sheet,
    reviewing,
    stands,
    state,
    write_sheet,
)
from tests.showtell.server.test_serve import call, wait_until


def write_photos(folder, numbers):
    """A random vision tower can tell only plain colours apart."""
    folder.mkdir(exist_ok=True)
    for number in numbers:
        colour = list(COLOURS)[number % len(COLOURS)]
        noise = np.random.RandomState(number).randint(-30, 30, (24, 24, 3))
        pixels = np.clip(COLOURS[colour] + noise, 0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"{colour}-{number}.png")


def title(name):
    return f"A {Path(name).name.partition('-')[0]} tile"


@pytest.mark.long
def test_the_whole_loop(tiny_smolvlm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photos, home = tmp_path / "photos", tmp_path / "showtell-home"
    write_photos(photos, range(80))
    settings = [f"model.weights={tiny_smolvlm}", "model.prompt=Say", "search.max_length=16"]
    settings += ["train.precision=float32", "train.epochs=20", "train.learning_rate=0.01"]
    untuned = ["photos", *(f"--set={each}" for each in (*settings, "train.validate_every=30"))]
    with browser.chromium() as page:
        with browser.serving(*untuned, command="review") as (process, first):
            wait_until(lambda: is_captioned(first["url"]))
            tab, blank = Tab(page, first["url"]), []
            assert "after 42 more verdicts" in tab.text("#outlook")
            for _ in range(3):
                blank.append(not tab.caption and "held out" in tab.text("#trust"))
                tab.write(title(tab.name))
            assert blank == [False, False, True]
            assert "28 on drafts, and 11 on held-out photos" in tab.text("#outlook")
            command = tab.text("#command")
            process.kill()
            process.wait()
        assert len(stands(home)) == 3

        assert showtell("review", *untuned, "--export", "q.csv").status == 0
        rows = [row | {"caption": title(row["file"])} for row in read_sheet("q.csv")]
        assert showtell("review", "--import", write_sheet("q.csv", rows)).status == 0
        counts = NextRunAdvisor(
            Home(home), verdicts.Verdicts(home / "reviews"), None, True
        ).next_run()
        assert counts["needed"] == 0 and counts["train"] + counts["eval"] == 80

        result = showtell(*shlex.split(command)[1:], "--json").json
        assert result.get("outcome") == "pushed", result.get("reasons", result)
        for found in (result["data"], showtell("check", "photos", "--json").json):
            sizes = {name: split["images"] for name, split in found["splits"].items()}
            assert sizes == {"train": counts["train"], "eval": counts["eval"], "test": 0}

        write_photos(photos, range(80, 88))
        with reviewing([photos], home / "serving/1", home) as url:
            drafted = [photo for photo in state(url, count=8)["photos"] if not photo["held_out"]]
            assert drafted and all(each["caption"].endswith(" tile") for each in drafted)
            tab = Tab(page, url)
            assert "--data" not in tab.text("#command")
            corrected = tab.name
            tab.write("A chipped tile")
            while not tab.caption:  # held out
                tab.press(Keys.F4)
            accepted = {tab.name: tab.caption}
            tab.press(Keys.ENTER)
            Path("finished.csv").write_bytes(call(f"{url}/table.csv").content)

    finished = {Path(row["file"]).name: row for row in read_sheet("finished.csv")}
    people = {name: row["caption"] for name, row in finished.items() if row["source"] == "person"}
    first_round = [name for name in finished if int(Path(name).stem.partition("-")[2]) < 80]
    assert len(finished) == 88
    scores = showtell(
        "evaluate", "--model", result["pushed"], "--data", "photos", "--split=eval", "--json"
    )
    assert scores.json["cider"] == pytest.approx(result["scores"]["eval"]["cider"], rel=0.2)
    (taken_in,) = [c["figures"] for c in result["remarks"] if c["id"] == "takes_in_corrections"]
    assert taken_in["same"] > taken_in["photos"] / 2 > 0
    answers = showtell("caption", "photos", "--json").json
    assert people == {
        Path(r["file"]).name: r["caption"] for r in answers if r["source"] == "person"
    }
    assert people == {name: title(name) for name in first_round} | accepted | {
        corrected: "A chipped tile"
    }


def judge(home, index, **fields):
    photo = draw_scene(index).jpeg
    about = {"file_hash": content_hash(photo), "name": f"{index}.jpg", "caption": f"scene {index}"}
    verdicts.Verdicts(home / "reviews").add(verdicts.Line(**about, verdict="edit", **fields), photo)


def test_only_photos_drawn_at_random_judge_a_model_and_each_keeps_its_row(tmp_path):
    judge(tmp_path, 0, model_caption="a draft", context={"brand": "Puma"})
    judge(tmp_path, 1)
    outcome = showtell("run", "--home", tmp_path)
    assert (
        outcome.status == 2
        and "been reviewed to train on reviews alone (train 2, eval 0)" in outcome.err
    )

    judge(tmp_path, 2, held_out=True, context={"brand": "Nike"})
    config = loading.load(None, None, {"data.context": ["brand"]}, Home(tmp_path).verdicts_as_data)
    standing = verdicts.current(tmp_path / "reviews")
    found = survey.check(config.data, config.vocabulary, LocalFiles(), verdicts=standing)
    assert {name: [one.photo.labels for one in each] for name, each in found.splits.items()} == {
        "train": [{"brand": "Puma"}, {}],
        "eval": [{"brand": "Nike"}],
        "test": [],
    }
    assert "'make'" in showtell("check", "--home", tmp_path, "--set", "data.context=make").err


def test_the_page_counts_only_what_the_next_run_trains_on(pushed_home, tmp_path):
    for index in (0, 1, 3, 6, 9000):  # scene 3 is in eval, 6 in test, and the last is new
        judge(tmp_path, index, model_caption="a draft")
    log = verdicts.Verdicts(tmp_path / "reviews")
    said = NextRunAdvisor(Home(pushed_home), log, None, False).next_run()
    assert said["train"] == 3 and "does not train on 2 more" in said["sentence"]
