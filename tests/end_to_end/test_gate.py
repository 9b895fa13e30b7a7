"""One team's home through the gate: two-word captions, leaked copies, and a poor second model."""

import io
import json
import re
import shlex

import pytest
from PIL import Image

from captions.synthetic import draw_scene, split_of
from tests.runs import ran, run, run_arguments, showtell

LEAKS = 10


def write(folder, count):
    folder.mkdir(exist_ok=True)
    scenes = [scene for n in range(count) if len((scene := draw_scene(n)).objects) == 1]
    photos = {f"{n}": (scene, scene.jpeg, split_of(n)) for n, scene in enumerate(scenes)}
    for name, (scene, jpeg, _) in [item for item in photos.items() if item[1][2] == "train"][
        :LEAKS
    ]:
        larger = io.BytesIO()
        Image.open(io.BytesIO(jpeg)).resize((96, 96)).save(larger, "JPEG", quality=90)
        photos[f"copy-of-{name}"] = (scene, larger.getvalue(), "eval")
    rows = []
    for name, (scene, jpeg, split) in photos.items():
        (folder / f"{name}.jpg").write_bytes(jpeg)
        rows.append({"file_name": f"{name}.jpg", "caption": str(scene.objects[0]), "split": split})
    (folder / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gate")
    write(folder / "data", 900)
    return folder / "data", folder / "home"


@pytest.fixture(scope="module")
def first(place):
    return run(*place, "train.epochs=30")


def test_two_word_captions_are_pushed_without_their_leaked_photos(first):
    assert (first["outcome"], first["metric"]) == ("pushed", "bleu2")
    assert first["scores"]["eval"]["bleu4"] < 1 < 60 < first["scores"]["eval"]["bleu2"]
    assert first["scores"]["eval"]["images"] == first["data"]["splits"]["eval"]["images"] - LEAKS
    said = " ".join(first["reasons"])
    for words in ("BLEU-2 decides", "near-duplicates", "nearest training photo", "covers 100.0%"):
        assert words in said
    assert (
        showtell(*shlex.split(re.search("`showtell (check.*)`", str(first["advice"][0]))[1])).status
        == 0
    )


@pytest.fixture(scope="module")
def again(place, first):
    return run(*place, "train.epochs=30", "confidence.precision=0.999", "gate.min_gain=5")


@pytest.mark.long
def test_a_new_precision_is_served_without_training_whatever_the_margin(first, again):
    assert (again["outcome"], ran(again) - {"ImportHome", "BaselineCheck"}) == (
        "pushed",
        {"Calibrator", "Evaluator", "Pusher"},
    )
    published = [each["confidence"]["splits"]["test"]["published"] for each in (first, again)]
    assert published[0] > 0.5 and published[1] == 0
    assert first["promise"]["precision"] == 0.9 and again["promise"] is None
    assert "because confidence.precision was raised" in str(again["reasons"])


@pytest.fixture(scope="module")
def printed(place, again):
    """What the home's last run prints, which is rejected."""
    write(place[0], 1000)  # the served model meets new eval photos
    settings = ("train.max_steps=3", "vocabulary.max_size=3", "gate.require_yardstick=true")
    return showtell(
        *run_arguments(*place, *settings, "gate.max_unknown_rate=0.1")[:-1], "--no-push"
    ).out


@pytest.mark.long
def test_a_rejection_ends_with_advice_and_compare_agrees_with_it(place, printed):
    *_, served, result = showtell("history", "--home", place[1], "--json").json
    failed = {check["name"]: check["figures"] for check in result["checks"] if not check["passed"]}
    assert {"no worse than now", "other metric holds", "yardstick", "knows the words"} <= set(
        failed
    )
    assert f"Next: {result['advice'][0]}" in printed and printed.strip().endswith("report.html")

    for runs, sign in (([served, result], 1), ([result, served], -1)):
        ids = [each["run_id"] for each in runs]
        paired = showtell("compare", *ids, "--home", place[1], "--json").json[1]["against_first"]
        for figures in (failed["no worse than now"], failed["other metric holds"]):
            gain = sign * paired[figures["metric"]]["gain"]
            assert gain == pytest.approx(figures["score"] - figures["baseline"])
