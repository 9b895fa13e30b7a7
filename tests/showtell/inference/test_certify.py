"""`showtell certify`, for a SavedModel, an ONNX export and a named captioner."""

import json
import shutil
from pathlib import Path

import pytest

from captions.storage import checksums
from captions.synthetic import draw_scene
from pipeline.home.folder import DEFAULT, Home
from pipeline.home.promises import Promises
from showtell import api
from tests.captions.samples import write
from tests.runs import showtell
from tests.showtell.inference.test_promises import reasons, spot_check
from tests.showtell.review.reviewer import read_sheet, write_sheet
from trainer.captioners import kinds
from trainer.captioners.captioner import Captioner
from trainer.confidence import calibration
from trainer.onnx import convert
from trainer.settings import SearchSettings, untuned_search
from trainer.stored import manifest
from trainer.stored.card import Onnx, read_card
from trainer.stored.certificates import Certificates

PHOTOS = {f"photos/{n}.jpg": draw_scene(9000 + n).jpeg for n in range(6)}


class Wordy(Captioner):
    """It has no folder. Its captions are right, but in words that only a person can confirm."""

    asked: list[bytes] = []
    prompt = "first"

    def __init__(self, card):
        self.card, self._inner = card, kinds.load(Path("onnx"))

    def with_signals(self, requests):
        self.asked.extend(request.photo for request in requests)
        rows = self._inner.with_signals(requests)
        undecided = {"decision": "review", "reason": "uncalibrated"}
        return [row | undecided | {"caption": f"we see {row['caption']}"} for row in rows]

    def _options_taken(self, signature):
        return ()

    def _find(self, requests):
        return [
            [calibration.decided(r, self.card.calibration)] for r in self.with_signals(requests)
        ]


def find(name, *settings):
    card = kinds.card_for(f"wordy:{name}", Wordy.prompt, untuned_search(SearchSettings()))
    card = Certificates(DEFAULT).applied(card)
    return card, lambda: Wordy(card)


@pytest.fixture(autouse=True)
def home(pushed_home, onnx_export, tmp_path, monkeypatch):
    monkeypatch.setitem(kinds.KINDS, "wordy", f"{__name__}:find")
    monkeypatch.setattr(Wordy, "asked", [])
    monkeypatch.chdir(write(tmp_path, PHOTOS))
    shutil.copytree(onnx_export["path"], "onnx")
    return Home(
        shutil.copytree(
            pushed_home,
            DEFAULT,
            ignore=shutil.ignore_patterns("exports.json*", "certificates.json*"),
        )
    )


def certify(model, *more):
    outcome = showtell("certify", "--model", model, *more, "--json")
    assert outcome.status == 0, outcome.err
    return outcome.json


def decisions(model, **where):
    return reasons(api.load_model(model, **where).caption("photos"))


def test_it_finds_the_calibrators_promise_and_rewrites_no_pushed_model(home, first_run):
    before = checksums.of_folder(home.serving.folder)
    result = certify(home.serving.folder)
    assert result["promise"] == first_run["promise"] and not result["applied"]
    assert checksums.of_folder(home.serving.folder) == before


def test_a_copy_of_a_saved_model_gets_the_calibration_in_its_own_graph(home):
    shutil.copytree(home.served_model(), "copy")
    shutil.rmtree(home.predictions)  # so that it captions the photos themselves
    assert certify("copy", "--set", "confidence.precision=0.99")["reason"] == "too few eval photos"
    assert "too few eval photos" in decisions("copy", home="nowhere")


def test_an_export_decides_by_its_new_calibration_wherever_it_is_copied(first_run):
    Path("onnx/notes.txt").write_text("mine")
    assert certify("onnx", "--set", "confidence.precision=0.99")["promise"] is None
    found = decisions(shutil.copytree("onnx", "strict"), home="nowhere")
    assert None not in found and "too few eval photos" in found
    assert certify("onnx")["promise"] == first_run["promise"]
    assert None in decisions(shutil.copytree("onnx", "usual"), home="nowhere")
    assert "notes.txt" not in manifest.files(Path("onnx"))  # or a new export would delete it


def test_a_named_captioner_is_audited_certified_withdrawn_and_put_on_trial(home, monkeypatch):
    model = ("--model", "wordy:one")
    assert decisions("wordy:one") == {"uncalibrated"}
    assert "showtell certify" in showtell("review", "--audit", *model, "--export", "a.csv").err
    first = certify("wordy:one")
    assert first["reason"] == "needs an audit" and first["audit"]["captions"] > 0
    assert None not in decisions("wordy:one")

    exported = showtell("review", "--audit", *model, "--export", "a.csv", "--json").json
    rows = read_sheet("a.csv")
    assert len(rows) == first["photos"] and all(r["caption"].startswith("we see") for r in rows)
    write_sheet("a.csv", [row | {"verdict": "right"} for row in rows])
    assert showtell(*exported["command"].split()[1:]).status == 0
    asked = len(Wordy.asked)
    earned = certify("wordy:one")
    assert earned["promise"]["wrong"] == 0 and len(Wordy.asked) == asked
    assert None in decisions("wordy:one")

    spot_check(home, [False] * 10, earned["model_id"])
    assert None not in decisions("wordy:one") and None in decisions("onnx")
    for precision in (0.7, 0.6):  # the second has another id, and the same spot checks
        again = certify("wordy:one", "--set", f"confidence.precision={precision}")
        assert again["reason"] == "promise withdrawn"

    monkeypatch.setattr(Wordy, "prompt", "second")
    assert decisions("wordy:one") == {"uncalibrated"}
    on_trial = certify("wordy:one")
    assert on_trial["reason"] == "needs spot checks" and None not in decisions("wordy:one")
    spot_check(home, [True] * 27, on_trial["model_id"])
    assert certify("wordy:one")["promise"] == earned["promise"]


def test_photos_that_get_no_caption_are_left_out(monkeypatch, said):
    every, with_signals = certify("wordy:one")["photos"], Wordy.with_signals
    monkeypatch.setattr(Wordy, "prompt", "second")
    monkeypatch.setattr(Wordy, "with_signals", lambda _, asked: [{"error": "refused"}] * len(asked))
    assert "got no caption: refused" in showtell("certify", "--model", "wordy:one").err
    monkeypatch.setattr(
        Wordy, "with_signals", lambda *given: [{"error": "refused"}, *with_signals(*given)[1:]]
    )
    left_out = every - certify("wordy:one")["photos"]
    assert left_out and f"{left_out} of {every} eval photos got no caption" in said()


def as_int8_of_an_earlier_release(folder):
    """Such an export has the float32 model's calibration, in its card and in its graph."""
    card = read_card(folder)
    made = Onnx(int8=True, made_from=card.source_id)
    ids = dict.fromkeys(("model_id", "uncalibrated_id"), made.model_id)
    manifest.replace(Path(folder), card.model_copy(update={"onnx": made, **ids}), {})


def test_int8_never_inherits_a_promise_and_has_its_own_spot_checks(home):
    as_int8_of_an_earlier_release("onnx")
    found = decisions("onnx")
    assert read_card("onnx").promise is None and None not in found and "int8 model" in found
    assert certify("onnx")["promise"] and None in decisions("onnx")

    int8, served = read_card("onnx"), home.served_card()
    spot_check(home, [True] * 30)
    assert Promises(home.path).spot_checks(int8) == []
    spot_check(home, [False] * 10, int8.model_id)
    assert Promises(home.path).withdrawal(int8) and not Promises(home.path).withdrawal(served)
    assert "must no longer publish" in showtell("status").out
    assert certify("onnx")["reason"] == "promise withdrawn"
    assert None not in decisions("onnx", home="nowhere") and showtell("status").status == 0


def test_refuting_the_float_model_ends_its_int8_exports_promise(home):
    as_int8_of_an_earlier_release("onnx")
    certify("onnx")
    spot_check(home, [False] * 10)
    assert "promise withdrawn" in decisions("onnx") and None not in decisions("onnx")


def test_refusals(home, monkeypatch):
    monkeypatch.setattr(convert, "attach", lambda *_: pytest.fail("It was calibrated."))
    earlier = shutil.copytree("onnx", Path("earlier"))
    manifest.replace(earlier, read_card(earlier).model_copy(update={"alternatives": []}), {})
    for arguments, sentence in [
        (["--model", "onnx", "--home", "nowhere"], "No run has finished"),
        (["--model", "earlier"], "has no Checker"),
        (["--model", "earlier"], f"`showtell run --data PATH --home {home.path}`"),
        (["--model", "onnx", "--set", "train.epochs=1"], "reads only confidence.precision"),
    ]:
        outcome = showtell("certify", *arguments, "--json")
        assert outcome.status == 2 and sentence in json.loads(outcome.out)["error"]
    next(home.artifacts.glob("CaptionExampleGen/examples/*/Split-eval/*")).write_bytes(b"torn")
    assert "missing or damaged" in showtell("certify", "--model", "onnx").err
