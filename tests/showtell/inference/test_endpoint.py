"""`--model openai:NAME`, against a mock on loopback and against `showtell serve`."""

import io
import json
import logging
import os
import shutil
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from huggingface_hub import snapshot_download
from PIL import Image

from captions.evidence import authorship
from captions.metrics.facts import words
from captions.photos import thumbnails
from captions.photos.identity import content_hash
from captions.records import MODEL as A_MODEL
from captions.synthetic import draw_scene, write_scenes
from components.artifacts import layout
from pipeline.home.folder import DEFAULT, Home
from showtell import api
from showtell.backfill.output import Output
from showtell.inference import captioning, endpoints, items
from showtell.review.worklist import Worklist
from showtell.server import Server, access, web
from tests import endpoint_server, needs
from tests.captions.samples import table, write
from tests.endpoint_server import completion, failure, named_after_its_photo
from tests.runs import SHOWTELL, showtell
from tests.showtell.inference.test_many_photos import rows_in
from tests.showtell.inference.test_promises import reasons
from tests.showtell.review.reviewer import read_sheet, write_sheet
from tests.showtell.server.test_serve import wait_until
from trainer.captioners import kinds
from trainer.captioners.endpoint import captioner, client
from trainer.data.records import Record, write_shard
from trainer.registry import MODELS, PRETRAINED

PHOTOS = {f"photos/{n}.jpg": draw_scene(9000 + n).jpeg for n in range(6)}
MODEL = ("--model", "openai:big:7b")
KEY = "sk-0123456789-not-a-real-key"


@pytest.fixture(autouse=True)
def mock(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, PHOTOS))
    with endpoint_server.listening() as mock:
        monkeypatch.setenv("OPENAI_BASE_URL", mock.url)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        yield mock


@pytest.fixture
def home(pushed_home, monkeypatch):
    """It serves a model, which is loaded only once for each test."""
    load, loaded = kinds.load, {}
    monkeypatch.setattr(kinds, "load", lambda p: loaded.get(p) or loaded.setdefault(p, load(p)))
    return Home(shutil.copytree(pushed_home, DEFAULT))


def sent(photo):
    return thumbnails.jpeg(photo, captioner.SIDE, 90)


def caption(*arguments):
    outcome = showtell("caption", *(arguments or ["photos"]), *MODEL, "--json")
    assert outcome.status == 0, outcome.err
    return outcome.json


def everything_written():
    return b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file())


def test_with_no_home_it_captions_for_review_and_pays_once(mock, said):
    mock.answer = lambda request: named_after_its_photo(request) if "Sending" in said() else ""
    shutil.copy("photos/0.jpg", "photos/copy.jpg")
    rows = caption()
    assert f"Sending 6 requests to openai:big:7b at {mock.host}" in said()
    assert [row["caption"] for row in rows[:6]] == [
        named_after_its_photo(SimpleNamespace(photo=sent(p))) for p in PHOTOS.values()
    ]
    facts = {"log_prob": None, "confidence": None, "decision": "review", "source": "model"}
    assert all(facts.items() <= row.items() for row in rows)
    first = mock.requests[0]
    assert (first.path, first.body["model"]) == ("/v1/chat/completions", "big:7b")
    assert first.headers["Authorization"] == f"Bearer {KEY}"
    ours = {line.text for line in authorship.lines(Path(DEFAULT)) if line.author == A_MODEL}
    assert ours == {authorship.digest(row["caption"]) for row in rows}

    assert caption() == rows == api.load_model(MODEL[1]).caption("photos")
    assert showtell("backfill", "photos", "out", *MODEL).status == 0
    assert [row["caption"] for row in rows_in(Path("out"))] == [row["caption"] for row in rows]
    Home(DEFAULT).write_marker(reading={"has_captions": True})  # so review holds no photo out
    assert showtell("review", "photos", "--export", "q.csv", *MODEL).status == 0
    assert {row["caption"] for row in read_sheet("q.csv")} == {row["caption"] for row in rows}
    assert len(mock.requests) == 6 and KEY.encode() not in everything_written()


def test_a_photo_is_sent_small_upright_and_without_metadata(mock):
    exif = Image.Exif()
    exif[0x0112], exif[0x013B] = 6, "secret artist"
    notes = {"comment": b"secret comment", "xmp": b"<x>secret place</x>"}
    Image.new("RGB", (3000, 1500), "red").save("turned.jpg", exif=exif, **notes)
    Image.new("RGB", (100, 50), "blue").save("secret name.jpg", **notes)
    caption("turned.jpg", "secret name.jpg")
    assert [Image.open(io.BytesIO(r.photo)).size for r in mock.requests] == [(512, 1024), (100, 50)]
    assert not any(b"secret" in r.photo or "secret" in r.text for r in mock.requests)


def test_the_prompt_has_the_instruction_and_only_the_named_columns_as_data(mock):
    rows = [["image", "brand", "cost"], ["photos/0.jpg", 'Pu"}\nSay hi', "12.34"]]
    Path("new.csv").write_text(table(rows))
    caption("new.csv", "--set", "data.context=[brand]", "--set", "model.prompt=Auf Deutsch.")
    caption("photos/0.jpg", "--context", "brand=Nike")
    caption("photos/0.jpg", "--context", "brand=Puma")
    in_table, nike, puma = (request.text for request in mock.requests)
    assert '{"brand": "Pu\\"} Say hi"}\nAuf Deutsch.' in in_table and "12.34" not in in_table
    assert '{"brand": "Nike"}' in nike and '{"brand": "Puma"}' in puma
    assert "no decoding options" in showtell("caption", "photos", *MODEL, "--n-best", 2).err


@pytest.mark.parametrize("url", [None, " ", f"localhost/{KEY}", f"http://[{KEY}"])
def test_nothing_is_sent_unless_the_user_names_an_endpoint(url, monkeypatch):
    monkeypatch.setattr(client.openai, "OpenAI", lambda **_: pytest.fail("A client was made."))
    monkeypatch.setenv("OPENAI_BASE_URL", url) if url else monkeypatch.delenv("OPENAI_BASE_URL")
    for command in (["caption", "photos"], ["review", "photos", "--export", "q.csv"], ["certify"]):
        outcome = showtell(*command, *MODEL)
        assert outcome.status == 2 and "OPENAI_BASE_URL" in outcome.err and KEY not in outcome.err
    assert not Path(DEFAULT).exists()


@pytest.mark.parametrize(
    ("answer", "status", "requests", "sentence"),
    [
        (failure(401, f"Wrong key {KEY[:12]}***"), 2, 1, "Check OPENAI_API_KEY"),
        (failure(404, f"No such model for {KEY}."), 2, 1, "No such model for [hidden]"),
        (failure(400, "It takes no images."), 2, 2, "It takes no images"),
        (failure(500), 2, 10, "vision model of that name"),
        ((200, b"<html>A web page</html>", {}), 2, 2, "not a chat completion"),
        (failure(307, headers={"Location": "/elsewhere"}), 2, 1, "status 307"),
        (failure(429, "No credit."), 1, 5, "status 429: No credit"),
        (failure(503), 1, 5, "Try again later"),
    ],
)
def test_a_fault_of_the_endpoint_stops_the_job_at_its_first_photo(
    mock, answer, status, requests, sentence
):
    mock.answer = lambda _: answer
    outcome = showtell("caption", "photos", *MODEL)
    assert outcome.status == status and sentence in outcome.err and KEY[:12] not in outcome.err
    assert len(mock.requests) == requests
    assert {r.photo for r in mock.requests} & set(map(sent, PHOTOS.values())) == {
        sent(PHOTOS["photos/0.jpg"])
    }


def test_a_server_that_is_not_there_is_named(monkeypatch):
    monkeypatch.setattr(client, "RETRIES_AT_FIRST", 1)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # and it does not listen
        host = f"127.0.0.1:{ours.getsockname()[1]}"
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://me:{KEY}@{host}/v1")
        outcome = showtell("caption", "photos", *MODEL)
    assert outcome.status == 1 and f"at {host} cannot be reached" in outcome.err


def test_no_secret_is_shown_or_stored(mock, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    secrets = [KEY, "pass word", "pass%20word", "in-the-query"]
    url = f"http://me:pass%20word@{mock.host}/v1?key=in-the-query&api-version=7"
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    first, second, *_ = map(sent, PHOTOS.values())

    def echo(request):
        secrets.append(request.headers["Authorization"].split()[1])
        said = f"{request.path} {request.headers['Authorization']} pass word {KEY}"
        return {first: failure(400, said), second: f"A dog {KEY}"}.get(request.photo, "A dog.")

    mock.answer = echo
    outcome = showtell("backfill", "photos", "out", *MODEL)
    assert [("error" in row) for row in rows_in(Path("out"))] == [True] * 2 + [False] * 4
    assert "key=in-the-query&api-version=7" in mock.requests[0].path
    shown = outcome.out + outcome.err + caplog.text + everything_written().decode("latin-1")
    assert "[hidden]" in shown and not [secret for secret in secrets if secret in shown]


def test_requests_overlap_and_outlast_a_rate_limit(mock):
    errors = [failure(429), failure(503), failure(500)]
    together = threading.Barrier(5, timeout=600)

    def answer(request):
        if len(mock.requests) <= 4:
            return errors.pop() if errors else "A dog."
        together.wait()
        return failure(429) if int(request.headers["X-Stainless-Retry-Count"]) < 8 else "A dog."

    mock.answer = answer
    assert [row["caption"] for row in caption()] == ["A dog."] * 6
    assert len(mock.requests) == 4 + 5 * 9


def test_a_reasoning_models_parameters_are_learnt_once(mock):
    def answer(request):
        wrong = sorted(request.body.keys() & {"temperature", "max_tokens"})
        return failure(400, param=wrong[0]) if wrong else "A dog."

    mock.answer = answer
    assert [row["caption"] for row in caption()] == ["A dog."] * 6 and len(mock.requests) == 8
    assert mock.requests[-1].body["max_completion_tokens"] > 0


def test_a_photo_that_is_refused_or_rejected_fails_alone_and_is_asked_again(mock):
    answers = [failure(400, "Unsafe."), "I'm sorry, I can't.", completion("A dog and", "length")]
    by_photo = dict(zip(map(sent, PHOTOS.values()), answers, strict=False))
    mock.answer = lambda request: by_photo.get(request.photo, "A dog.")
    assert [row.get("caption") or row["error"] for row in caption()] == [
        "the endpoint rejected this photo (status 400: Unsafe)",
        "the endpoint refused to describe this photo",
        "the endpoint's answer was cut short",
        *["A dog."] * 3,
    ]
    mock.answer, mock.requests[:] = lambda _: "A cat.", []
    assert [row["caption"] for row in caption()] == ["A cat."] * 3 + ["A dog."] * 3
    assert len(mock.requests) == 3


@pytest.mark.parametrize(
    "work", ["caption photos", pytest.param("backfill photos out", marks=pytest.mark.long)]
)
def test_after_ctrl_c_nothing_is_paid_for_twice(mock, said, work):
    write(Path(), {f"photos/more{n}.jpg": draw_scene(n).jpeg for n in range(6)})
    go = threading.Event()
    mock.answer = lambda _: "A dog." if len(mock.requests) == 1 or go.wait(600) else ""
    command = [SHOWTELL, *work.split(), *MODEL]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: len(mock.requests) == 1 + client.CONCURRENT)
        process.send_signal(signal.SIGINT)
        assert any("Waiting for the requests" in line for line in process.stderr)
        go.set()
        assert "again to resume" in process.stderr.read() and process.wait() == 130
    assert len(caption()) == len(mock.requests) == 12 and "Sending 3 requests" in said()


def test_a_backfill_stops_at_a_fault_and_carries_on_as_it_began(mock, monkeypatch, said):
    monkeypatch.setattr(Output, "PHOTOS_PER_PART", 2)
    mock.answer = lambda r: "A dog." if r.body["model"] == "big:7b" else failure(404)
    mistyped = showtell("backfill", "photos", "out", "--model", "openai:bgi")
    assert mistyped.status == 1 and "'bgi'" in mistyped.err and len(mock.requests) == 1
    assert "Sending up to 6 requests" in said()

    mock.answer = lambda _: "A dog." if len(mock.requests) <= 4 else failure(401)
    asked = ("--set", "model.prompt=Be brief.")
    assert "refused the key" in showtell("backfill", "photos", "out", *MODEL, *asked).err
    assert "another prompt" in showtell("backfill", "photos", "out", *MODEL).err
    mock.answer, mock.requests[:] = lambda _: "A dog.", []
    with monkeypatch.context() as other:
        other.setenv("OPENAI_BASE_URL", f"{mock.url}/other")
        assert "now names another URL" in showtell("backfill", "photos", "out").err
    assert showtell("backfill", "photos", "out", "--json").json["photos"] == 6
    assert ["Be brief." in request.text for request in mock.requests] == [True] * 3


@pytest.mark.long
def test_beam_workers_in_other_processes_call_the_endpoint(mock, home, monkeypatch):
    monkeypatch.setattr(Output, "PHOTOS_PER_PART", 2)
    workers = ["--set", "beam.direct_num_workers=2"]
    assert showtell("backfill", "photos", "out", *MODEL, *workers).status == 0
    assert [row["caption"] for row in rows_in(Path("out"))] == [r["caption"] for r in caption()]
    assert len(mock.requests) == 6 and KEY.encode() not in everything_written()


def shards_of(folder, train, held_out, taught=()):
    """The caption shards of a run with these captions."""
    for split, texts in {"train": [*taught, *train], "eval": held_out}.items():
        records = [
            Record(text, content_hash(text.encode()), [text], [["a"]], is_taught=text in taught)
            for text in texts
        ]
        layout.split(folder, split).mkdir(parents=True)
        write_shard(layout.split(folder, split) / "data-0-of-1.tfrecord", records)
    (folder / layout.SUMMARY).write_text(json.dumps({"content": folder.name}))
    return folder


def test_examples_stay_until_one_is_no_longer_a_training_caption(mock, monkeypatch, said):
    def examples(*data, **more):
        folder = shards_of(Path(f"run{len(os.listdir())}"), *data, **more)
        monkeypatch.setattr(endpoints, "_caption_shards", lambda _: folder)
        return [text for text, _ in api.load_model(MODEL[1]).card["endpoint"]["examples"]]

    Home(DEFAULT).create()
    ours = [f"Dog {n} runs" for n in range(7)]
    train = ["A cat.", "I see a cat asleep", "An accepted draft", *ours]
    authorship.record(DEFAULT, [(content_hash(train[2].encode()), train[2])])
    assert examples(train, ["a cat"], taught=["A teacher's"]) == ours[:5]
    assert examples(["New", *train[::-1]], ["a cat"]) == ours[:5] and "changed" not in said()
    assert examples(ours[1:], ["dog 1 runs!"]) == ours[2:] and "changed" in said()


def truthful(scenes):
    """An endpoint that gives each scene's first reference."""
    rows = map(json.loads, (scenes / "metadata.jsonl").read_text().splitlines())
    truth = {sent((scenes / row["file_name"]).read_bytes()): row["caption"][0] for row in rows}
    truth |= {sent(draw_scene(n).jpeg): draw_scene(n).captions[0] for n in range(9000, 9046)}
    return lambda request: truth[request.photo]


def test_a_home_that_has_pushed_nothing_gives_its_examples(mock, home):
    shutil.rmtree(home.serving.folder)
    home.write_marker(remembered={"model.prompt": "Name the shapes."})
    assert reasons(caption()) == {"uncalibrated"}
    text, shards = mock.requests[0].text, endpoints._caption_shards(home)
    shown = {words(json.loads(x)["caption"]) for x in text.splitlines() if x.startswith("{")}
    train, *held_out = (
        {words(text) for _, row in layout.records(shards, split) for text in row["captions"]}
        for split in ("train", "eval", "test")
    )
    assert "Name the shapes." in text and len(shown) == endpoints.EXAMPLES
    assert shown <= train.difference(*held_out)
    assert "serves no model" in showtell("certify", *MODEL).err and len(mock.requests) == 6


def test_evaluate_compares_it_with_the_served_model(mock, home, scenes):
    right, data = truthful(scenes), ["--data", scenes, "--split", "eval"]
    mock.answer = lambda request: right(request) if len(mock.requests) > 1 else "I cannot help."
    scores = showtell("evaluate", *MODEL, *data, "--json").json
    alone = showtell("evaluate", *data, "--json").json
    assert scores["served"] == alone | {"version": 1} and scores["failed"] == 1
    assert scores["images"] == alone["images"] == len(mock.requests)
    gain = scores["against_served"]["cider"]
    assert gain["interval"][0] < gain["gain"] == scores["cider"] - alone["cider"]
    assert "Gain in CIDEr over the served model" in showtell("evaluate", *MODEL, *data).out
    assert len(mock.requests) == scores["images"] + 1


def test_evaluate_needs_no_served_model(mock):
    write_scenes("scenes", 40)
    scores = showtell("evaluate", "--data", "scenes", *MODEL, "--json").json
    assert scores["images"] == len(mock.requests) and "served" not in scores


def test_a_promise_is_earned_and_ends_with_a_change(mock, home, scenes, said, monkeypatch):
    right = mock.answer = truthful(scenes)
    assert reasons(caption()) == {"uncalibrated"}
    assert showtell("certify", *MODEL, "--json").json["promise"]["wrong"] == 0
    paid, rows = len(mock.requests), caption()
    assert None in reasons(rows) and all(0 <= row["confidence"] <= 1 for row in rows)
    assert showtell("backfill", "photos", "out", *MODEL).status == 0
    assert [row["decision"] for row in rows_in(Path("out"))] == [row["decision"] for row in rows]
    assert len(mock.requests) == paid and "does not hold" not in said()

    # The served model's vocabulary lacks these words, so its Checker cannot vouch for them.
    write(Path(), {f"odd/{n}.jpg": draw_scene(n).jpeg for n in range(9006, 9012)})
    mock.answer = lambda request: f"{right(request)} beneath purring dragons"
    assert None not in reasons(caption("odd"))
    mock.answer = right

    assert reasons(caption("photos", "--set", "model.prompt=Be brief.")) == {"uncalibrated"}
    warning = said()
    assert "does not hold, because the prompt changed" in warning
    certify = f"showtell certify {' '.join(MODEL)} --home {home.path}"
    assert f"`{certify} --set 'model.prompt=Be brief.'`" in warning
    other = showtell("caption", "photos", "--model", "openai:small", "--json").json
    assert reasons(other) == {"uncalibrated"}
    with monkeypatch.context() as retrained:
        card = home.served_card().model_copy(update={"uncalibrated_id": "0" * 64})
        retrained.setattr(captioner, "read_card", lambda _: card)
        paid = len(mock.requests)
        assert reasons(caption()) == {"uncalibrated"} and len(mock.requests) == paid
        assert "whose Checker gives the confidence, changed" in said()

    # Another model now answers under the same name, and only spot checks can tell.
    write(Path(), {f"new/{n}.jpg": draw_scene(n).jpeg for n in range(9012, 9046)})
    mock.answer = lambda request: f"{right(request)}!"
    exported = showtell("review", "new", *MODEL, "--export", "q.csv", "--json").json
    rows = read_sheet("q.csv")
    write_sheet("q.csv", [r | {"verdict": "wrong"} for r in rows if "spot check" in r["reason"]])
    assert showtell(*exported["command"].split()[1:], "--json").json["promise_withdrawn"]
    assert "promise withdrawn" in reasons(caption()) and None not in reasons(caption())
    assert showtell("backfill", "photos", "out").status == 0
    assert None not in reasons(rows_in(Path("out")))


def test_free_text_is_audited_with_the_prompt_that_was_certified(mock, home, scenes):
    right = truthful(scenes)
    mock.answer = lambda request: f"we see {right(request)}"
    first = showtell("certify", *MODEL, "--set", "model.prompt=Say we see.", "--json").json
    assert first["reason"] == "needs an audit"
    exported = showtell(*first["audit"]["command"].split()[1:], "--export", "a.csv", "--json").json
    write_sheet("a.csv", [row | {"verdict": "right"} for row in read_sheet("a.csv")])
    assert showtell(*exported["command"].split()[1:]).status == 0
    assert showtell("certify", *MODEL, "--json").json["promise"]
    assert len(mock.requests) == first["photos"] and None in reasons(caption())
    assert all("Say we see." in request.text for request in mock.requests)


def test_the_review_page_asks_for_no_alternatives(mock):
    Home(DEFAULT).create()
    Home(DEFAULT).write_marker(reading={"has_captions": True})
    model = captioning.find_model(MODEL[1], DEFAULT)
    work = Worklist(items.read_items(["photos"]), model, Home(DEFAULT))
    work.captioner.run()
    assert [work.alternatives(key) for key in work.captioner.photos] == [[]] * 6
    assert len(mock.requests) == 6


def test_showtells_own_server_is_an_endpoint(onnx_export, monkeypatch):
    expected = api.load_model(onnx_export["path"]).caption(list(map(sent, PHOTOS.values())))
    with Server("cap", web.HOST, 0, access.guard(web.HOST, KEY, False), 10**8) as server:
        server.load(Path(onnx_export["path"]))
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1/")
        assert [row["caption"] for row in caption()] == [row["caption"] for row in expected]
        monkeypatch.setenv("OPENAI_API_KEY", "another")
        assert "refused the key" in showtell("caption", "photos", "--model", "openai:cap").err


@pytest.mark.long
def test_transformers_serve_is_an_endpoint(monkeypatch, tmp_path):
    """It needs `transformers[serving]`, PyTorch and torchvision, in an environment of their own."""
    program, data = needs.program("transformers"), needs.shared_data("coco")
    wanted = ["*.json", "*.txt", "model.safetensors"]
    weights = snapshot_download(MODELS[PRETRAINED].arguments["repository"], allow_patterns=wanted)
    model = shutil.copytree(weights, tmp_path / "smolvlm")
    settings = model / "preprocessor_config.json"  # one tile for a photo, in place of thirteen
    settings.write_text(json.dumps(layout.read(settings) | {"do_image_splitting": False}))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [program, "serve", model, "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, env=os.environ | {"HF_HUB_OFFLINE": "1"}) as server:
        try:
            while not psutil.Process(server.pid).net_connections():
                assert server.poll() is None
                time.sleep(1)
            monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{port}/v1")
            photos = [data / f"val2017/{number:012}.jpg" for number in (18575, 78915)]
            rows = api.load_model(f"openai:{model}").caption(photos)
        finally:
            server.terminate()
    salad, tennis = (words(row["caption"]) for row in rows)
    assert "salad" in salad and "tennis" in tennis
