"""One loop and one store for every command, and for a new kind of captioner."""

import errno
import os
import shutil
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest

from captions.errors import writing_to
from captions.evidence import authorship
from captions.evidence.verdicts import Line, Verdicts
from captions.photos.identity import content_hash
from captions.records import PERSON
from captions.storage import lines
from captions.synthetic import draw_scene, write_scenes
from pipeline.config.settings import RetentionSettings
from pipeline.home.folder import DEFAULT, Home
from pipeline.home.prune import prune
from showtell.inference import captioning
from showtell.inference.items import Item
from showtell.inference.people import VerdictApplier
from showtell.server.batcher import Batcher, Submission
from showtell.server.monitoring import Monitor
from tests.captions.samples import table, write
from tests.runs import showtell
from tests.showtell.inference.test_many_photos import rows_in
from tests.showtell.inference.test_promises import reasons
from tests.showtell.review.reviewer import read_sheet
from trainer.captioners import kinds
from trainer.captioners.captioner import Captioner
from trainer.captioners.store import of_model
from trainer.request import OPTIONS, Caption, Options
from trainer.settings import untuned_search

PHOTOS = {f"photos/{n}.jpg": draw_scene(9000 + n).jpeg for n in range(5)}
MODEL = ("--model", "echo:one")


class Echo(Captioner):
    """A new kind of captioner. Its caption depends on all that a caption may depend on."""

    asked: list[bytes] = []

    def __init__(self, card):
        self.card = card

    def _options_taken(self, signature):
        return OPTIONS

    def _find(self, requests):
        self.asked.extend(request.photo for request in requests)
        return [[Caption(self._words(request), -1.0)] for request in requests]

    def _words(self, request):
        given = [*request.context.values(), *map(str, request.options.given.values())]
        return " ".join([self.card.model, content_hash(request.photo)[:8], *given])


def find(name, model, search):
    card = kinds.card_for(name, f"echo {name}", untuned_search(search))
    card = card.model_copy(update={"context": ["brand"] if name == "shop" else []})
    return card, lambda: Echo(card)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setitem(kinds.KINDS, "echo", f"{__name__}:find")
    monkeypatch.setattr(Echo, "asked", [])
    monkeypatch.chdir(write(tmp_path, PHOTOS))
    Home(DEFAULT).create()
    Home(DEFAULT).write_marker(reading={"has_captions": True})  # so review holds no photo out
    return Home(DEFAULT)


def captions(*arguments):
    outcome = showtell("caption", *arguments, "--json")
    assert outcome.status == 0, outcome.err
    return [row["caption"] for row in outcome.json]


def test_caption_review_and_caption_again_caption_each_photo_once():
    shutil.copy("photos/0.jpg", "photos/copy.jpg")
    first = captions("photos", *MODEL)
    assert showtell("review", "photos", "--export", "q.csv", *MODEL).status == 0
    assert {row["caption"] for row in read_sheet("q.csv")} == set(first)
    assert captions("photos", *MODEL, "--output", "out.csv") == first
    assert captions("photos", *MODEL, "--format", "sidecar", "--all") == first
    assert Echo.asked == list(PHOTOS.values())
    assert not [*Path().glob("*.partial"), *Path("photos").glob(".showtell-answers")]


def test_a_changed_photo_context_option_or_model_gets_a_new_caption():
    shop = ["photos/0.jpg", "--model", "echo:shop", "--context"]
    found = captions("photos/0.jpg", *MODEL) + captions("photos/0.jpg", "--model", "echo:two")
    found += captions("photos/0.jpg", *MODEL, "--beam-size", 7)
    found += captions(*shop, "brand=Puma") + captions(*shop, "brand=Nike")
    before = os.stat("photos/0.jpg")
    Path("photos/0.jpg").write_bytes(draw_scene(7).jpeg)
    os.utime("photos/0.jpg", ns=(before.st_atime_ns, before.st_mtime_ns))
    found += captions("photos/0.jpg", *MODEL)
    assert len(set(found)) == len(Echo.asked) == 6


def test_verdicts_and_a_rollback_apply_to_remembered_captions(onnx_export, monkeypatch):
    home, model = Home(DEFAULT), kinds.open_captioner(onnx_export["path"])
    home.serving.publish(model.folder, {})
    before = showtell("caption", "photos", "--json").json
    assert None in reasons(before[1:])
    monkeypatch.setattr(kinds, "load", lambda _: pytest.fail("The model was loaded again."))
    assert showtell("review", "photos", "--export", "q.csv").status == 0
    photo = PHOTOS["photos/0.jpg"]
    line = Line(file_hash=content_hash(photo), name="0.jpg", verdict="edit", caption="a kite")
    Verdicts(home.reviews).add(line, photo)
    monkeypatch.setattr(type(home.serving), "withdrawn", lambda _: {model.card.source_id})
    first, *others = showtell("caption", "photos", "--json").json
    assert (first["caption"], first["source"]) == ("a kite", "person")
    assert [row["caption"] for row in others] == [row["caption"] for row in before[1:]]
    assert None not in reasons(others) and "model rolled back" in reasons(others)


def test_prune_keeps_the_captions_of_the_served_model_however_old(pushed_home):
    of_certify = shutil.ignore_patterns("*.eval.captions")  # which another test's export may leave
    home = Home(shutil.copytree(pushed_home, "copy", ignore=of_certify))
    captions("photos", "--home", "copy")
    kept = set(home.predictions.iterdir())
    captions("photos", "--home", "copy", *MODEL)
    [other] = set(home.predictions.iterdir()) - kept
    for path in (*kept, other):
        os.utime(path, (0, 0))
    prune(home, RetentionSettings())
    assert not other.exists() and set(home.predictions.iterdir()) == kept


def test_prune_keeps_the_captions_of_another_model_while_they_are_used(home):
    captions("photos", *MODEL)
    [store] = home.predictions.iterdir()
    of_the_gate = store.with_name(f"{'a' * 64}.captions")
    of_the_gate.touch()
    os.utime(store, (0, 0))
    captions("photos", *MODEL)  # which adds nothing to the store
    assert prune(home, RetentionSettings()).paths == [of_the_gate]
    os.utime(store, (0, time.time() - 31 * 24 * 3600))
    assert prune(home, RetentionSettings()).paths == [store]


def test_the_spare_file_is_used_if_only_the_homes_store_cannot_be_written(home, monkeypatch):
    model, spare = kinds.open_captioner("echo:one"), Path("spare")
    of_model(model, home.predictions, spare)
    assert not spare.exists()
    monkeypatch.setattr(os, "access", lambda path, _: path.is_dir())  # root may write anything
    of_model(model, home.predictions, spare).add({"a": {}})
    assert "a" in of_model(model, None, spare)


def test_a_home_that_cannot_be_written_still_gives_what_it_remembers(monkeypatch, said):
    def refuse(*_):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    [first] = captions("photos/0.jpg", *MODEL)
    monkeypatch.setattr(lines, "append", refuse)  # permissions would not stop root
    assert captions("photos", *MODEL)[0] == first and len(Echo.asked) == len(PHOTOS)
    assert "Read-only file system" in said()


@pytest.fixture
def full_disk(monkeypatch):
    def refuse(path, _):
        with writing_to(path.parent):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    return lambda: monkeypatch.setattr(lines, "append", refuse)


@pytest.mark.parametrize("is_known_photo", [False, True])
def test_no_caption_is_given_out_that_a_full_disk_cannot_record(home, full_disk, is_known_photo):
    if is_known_photo:
        captions("photos/0.jpg", "--model", "echo:two")
    full_disk()
    outcome = showtell("caption", "photos/0.jpg", *MODEL)
    assert (outcome.status, outcome.out) == (1, "")
    assert f"The disk that holds {home.path}/" in outcome.err


def test_the_server_keeps_answering_on_a_full_disk(home, full_disk, said):
    full_disk()
    with closing(Monitor()) as monitor, closing(Batcher(monitor, VerdictApplier(DEFAULT))) as queue:
        photos = [Item.of("", {}, held=photo) for photo in PHOTOS.values()]
        rows = queue.submit(Submission(kinds.open_captioner("echo:one"), Options(), photos))
        assert [row["caption"].split()[-1] for row in rows.result(30)] == [
            content_hash(photo)[:8] for photo in PHOTOS.values()
        ]
    assert said().count("Captions cannot be recorded") == 1


def test_a_new_kind_of_captioner_is_evaluated_and_backfills():
    write_scenes("scenes", 40)
    scores = showtell("evaluate", "--data", "scenes", *MODEL, "--json").json
    assert scores["images"] == len(Echo.asked) > 0
    assert showtell("backfill", "photos", "out", *MODEL).status == 0
    Path("photos/new.jpg").write_bytes(draw_scene(7).jpeg)
    assert showtell("backfill", "photos", "out", "--json").json["new"] == 1
    assert [row["caption"] for row in rows_in(Path("out"))] == captions("photos", *MODEL)
    for command in (["serve", "--port", 0], ["export", "onnx"]):
        assert "needs an exported model" in showtell(*command, *MODEL).err


def test_the_untuned_model_is_opened_by_its_name(tiny_smolvlm):
    untuned = ["photos/0.jpg", "--pretrained", "--set", f"model.weights={tiny_smolvlm}"]
    assert captions(*untuned, "--max-length", 3) == captions(*untuned, "--max-length", 3)
    assert (
        "not a pretrained model" in showtell("caption", "photos", "--model", "untuned:scratch").err
    )


@pytest.mark.parametrize("command", [["caption", "x.csv"], ["backfill", "x.csv", "out"]])
def test_a_caption_that_is_in_the_photos_own_row_stays_a_persons(home, command):
    theirs = f"one {content_hash(PHOTOS['photos/0.jpg'])[:8]}"
    rows = [["image", "title"], ["photos/0.jpg", theirs], ["photos/1.jpg", "a kite"]]
    Path("x.csv").write_text(table(rows))
    assert showtell(*command, *MODEL).status == 0
    by_people = [line.text for line in authorship.lines(home.path) if line.author == PERSON]
    assert by_people == [authorship.digest(theirs)]
    assert not any("cells" in row for row in rows_in(Path("out")))


def test_a_large_model_gets_two_batches_at_once_and_its_rows_keep_their_order(monkeypatch):
    second_is_done = threading.Event()

    class Large(Echo):
        def _find(self, requests):
            if requests[0].photo == PHOTOS["photos/0.jpg"]:
                assert second_is_done.wait(30)
            found = super()._find(requests)
            second_is_done.set()
            return found

    monkeypatch.setattr(captioning, "BATCH_PHOTOS", 2)
    card = kinds.open_captioner("echo:one").card.model_copy(update={"cpu_precision": "float32"})
    loop = captioning.Loop(kinds.LazyCaptioner("echo:one", card, lambda: Large(card)))
    rows = list(loop.caption([Item.of(name, {}) for name in PHOTOS]))
    assert [row["caption"] for row in rows] == [
        f"one {content_hash(photo)[:8]}" for photo in PHOTOS.values()
    ]
    assert Echo.asked[0] == PHOTOS["photos/2.jpg"]
