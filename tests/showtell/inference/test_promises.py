"""A promise that has ended publishes nothing, and no old answer outlives its photo or its model."""

import os
import shutil
from pathlib import Path

import pytest

from captions.evidence.verdicts import Line, Verdicts
from captions.photos.identity import content_hash
from captions.synthetic import draw_scene
from pipeline.home.folder import DEFAULT, Home
from pipeline.home.promises import Promises
from showtell import api
from showtell.inference.people import VerdictApplier
from showtell.server import Server, access, web
from tests.captions.samples import write
from tests.runs import ran, run, showtell
from tests.showtell.inference.test_many_photos import rows_in
from tests.showtell.review.reviewer import read_sheet, write_sheet
from tests.showtell.server.test_serve import b64, call
from trainer.captioners import kinds
from trainer.confidence import calibration
from trainer.stored.card import read_card

PHOTOS = {f"photos/{n}.jpg": draw_scene(9000 + n).jpeg for n in range(6)}


@pytest.fixture(scope="module", autouse=True)
def loaded_once():
    load, models = kinds.load, {}

    def remembered(folder):
        name = read_card(folder).model_id
        return models.get(name) or models.setdefault(name, load(folder))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kinds, "load", remembered)
        yield


@pytest.fixture(autouse=True)
def home(pushed_home, tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, PHOTOS))
    return Home(shutil.copytree(pushed_home, DEFAULT))


def spot_check(home, results, model_id=None):
    verdicts, lines = Verdicts(home.reviews), []
    for is_right in results:
        line = Line(
            file_hash=content_hash(os.urandom(8)),
            name="new.jpg",
            verdict="right" if is_right else "wrong",
            caption="a shape",
            spot_check="a shape",
            model_id=model_id or home.served_card().model_id,
        )
        verdicts.add(line)
        lines.append(line)
    return lines


def reasons(rows):
    return {row.get("reason") for row in rows}


def recalibrated(home, precision):
    """Serves the same weights under another promise."""
    fitted, folder = home.served_card().calibration, Path(f"model-{precision}")
    promise = fitted.promise.model_copy(update={"precision": precision})
    changes = {"precision": precision, "promise": promise, "thresholds": {precision: 0.1}}
    calibration.write(home.served_model(), fitted.model_copy(update=changes), folder)
    card = read_card(folder)
    home.serving.publish(folder, {"model_id": card.model_id, "weights_id": card.weights_id})
    return card


def test_a_refuted_promise_publishes_nothing_until_the_verdicts_are_undone(home, onnx_export):
    model, guard = api.load_model(), access.guard(web.HOST, None, False)
    with Server("cap", web.HOST, 0, guard, 10**8, VerdictApplier(home.path)) as server:
        server.load(home.serving.folder)

        def answers():
            body = {"instances": [b64(photo) for photo in PHOTOS.values()]}
            assert showtell("backfill", "photos", "out").status == 0
            assert showtell("backfill", "photos", "alone", "--model", home.serving.folder)[0] == 0
            return [
                showtell("caption", "photos", "--json").json,
                showtell("caption", "photos", "--model", home.served_model(), "--json").json,
                showtell("caption", "photos", "--model", onnx_export["path"], "--json").json,
                model.caption("photos"),
                call(f"{server.url}/captions", json=body).json()["captions"],
                rows_in(Path("out")),
                rows_in(Path("alone")),
            ]

        def published():
            return [None in reasons(rows) for rows in answers()]

        spot_check(home, [True, False, True])
        status = showtell("status")
        assert status.status == 0 and "About 27 spot checks would reveal" in status.out
        assert all(published())
        wrong = spot_check(home, [False] * 10)
        for rows in answers():
            assert None not in reasons(rows) and "promise withdrawn" in reasons(rows)
        status = showtell("status", "--json")
        assert status.status == 1 and status.json["promise"] is None
        for line in wrong:
            undo = Line(file_hash=line.file_hash, name="x", verdict="undo", undoes=line.id)
            Verdicts(home.reviews).add(undo)
        assert all(published())


def test_the_next_run_takes_a_refuted_promise_out_of_the_saved_model(home, scenes):
    spot_check(home, [False] * 10)
    result = run(scenes, home.path)
    assert (result["outcome"], result["promise"]) == ("pushed", None)
    bare = kinds.load(Path(result["pushed"])).caption(list(PHOTOS.values()))
    assert {each.decision for each in bare} == {"review"}
    assert "promise withdrawn" in {each.reason for each in bare}
    shutil.rmtree(home.serving.folder / "1")  # as pruning does
    assert showtell("status").status == 1
    again = run(scenes, home.path, "confidence.precision=0.6")
    assert again["promise"] is None and "Calibrator" in ran(again)


@pytest.mark.long
def test_after_a_withdrawal_a_new_model_publishes_only_once_spot_checks_pass(home, scenes):
    write(Path("new"), {f"{n}.jpg": draw_scene(7000 + n).jpeg for n in range(90)})

    def judge_sheet(name, verdict, count):
        assert showtell("review", "new", "--export", name).status == 0
        rows = [row for row in read_sheet(name) if row["reason"].startswith("spot check")]
        judged = [row | {"verdict": verdict} for row in rows[:count]]
        return showtell("review", "--import", write_sheet(name, judged), "--json").json

    assert judge_sheet("first.csv", "wrong", 15)["promise_withdrawn"]  # 12 were left blank
    other = ["train.seed=1", "gate.min_gain=-50"]
    assert run(scenes, home.path, *other)["outcome"] == "pushed"
    found = reasons(api.load_model().caption("new"))
    assert None not in found and "needs spot checks" in found
    assert "Nothing is published" in showtell("status").out
    assert not judge_sheet("second.csv", "right", 27)["promise_withdrawn"]
    result = run(scenes, home.path, *other)
    assert (result["outcome"], result["promise"]["precision"]) == ("pushed", 0.7)
    assert None in reasons(api.load_model().caption("photos"))
    assert showtell("status", "--json").json["promise"] == result["promise"]


def test_spot_checks_follow_the_weights_to_another_precision(home):
    first = recalibrated(home, 0.9)
    spot_check(home, [True, True, True, False] * 15)
    assert Promises(home.path).withdrawal(first) == "promise withdrawn"
    assert Promises(home.path).withdrawal(recalibrated(home, 0.95)) == "promise withdrawn"
    assert Promises(home.path).withdrawal(recalibrated(home, 0.7)) is None


def test_errors_that_a_lower_promise_allowed_do_not_refute_a_higher_one(home):
    first = recalibrated(home, 0.9)
    recalibrated(home, 0.7)
    spot_check(home, [True, True, True, False] * 15)
    assert Promises(home.path).withdrawal(first) is None


def test_a_rollback_names_the_exports_of_its_model_and_stops_them(home, onnx_export, said):
    export = shutil.copytree(onnx_export["path"], "onnx")
    Promises(home.path).note_export(Path(export))
    recalibrated(home, 0.8)
    assert showtell("rollback", "1").status == 0 and "ONNX" not in said()
    assert showtell("rollback", "2").status == 0
    assert f"The ONNX export {Path(export).resolve()} must no longer publish" in said()
    status = showtell("status")
    assert status.status == 1 and str(Path(export).resolve()) in status.out
    found = reasons(showtell("caption", "photos", "--model", export, "--json").json)
    assert None not in found and "model rolled back" in found


@pytest.mark.parametrize("source", ["photos", "list.txt", "table.csv"])
def test_a_backfill_captions_a_replaced_photo_again_and_no_other(source):
    write(Path(), {"list.txt": "\n".join(PHOTOS), "table.csv": "\n".join(["file", *PHOTOS])})
    Path("photos/5.jpg").write_bytes(b"torn")
    assert showtell("backfill", source, "out", "--json").json["failed"] == 1
    os.utime("photos/1.jpg", (1, 1))
    write(Path("photos"), {"0.jpg": draw_scene(7).jpeg, "5.jpg": draw_scene(8).jpeg})
    again = showtell("backfill", source, "out", "--json").json
    assert (again["photos"], again["new"], again["failed"]) == (6, 2, 0)
    expected = {row["image_id"]: row["caption"] for row in api.load_model().caption("photos")}
    assert {row["image_id"]: row["caption"] for row in rows_in(Path("out"))} == expected
