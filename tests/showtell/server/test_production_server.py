"""Tokens, probes, metrics, batching and overload. The model is real, and can be made to wait."""

import base64
import io
import json
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from captions.errors import InputError
from captions.synthetic import draw_scene
from showtell.server import Server, access, batcher, memory, web
from tests.runs import showtell
from tests.showtell import browser
from tests.showtell.server.test_serve import b64, call, wait_until
from trainer.onnx.runtime import OnnxModel

PHOTO, OTHER = draw_scene(3).jpeg, draw_scene(9).jpeg
TOKEN = "s3cret-é"


@pytest.fixture
def serve(onnx_export):
    @contextmanager
    def start(token=None, queue_bytes=10**8, load=True):
        with Server(
            "cap", web.HOST, 0, access.guard(web.HOST, token, False), queue_bytes
        ) as server:
            if load:
                server.load(Path(onnx_export["path"]))
            yield server

    return start


@contextmanager
def stalled(server, monkeypatch):
    """The model is busy until the block ends. Yields a pool, and the batches' sizes."""
    go, sizes, caption = threading.Event(), [], OnnxModel.answer

    def slowly(self, photos):
        sizes.append(len(photos))
        go.wait()
        return caption(self, photos)

    monkeypatch.setattr(OnnxModel, "answer", slowly)
    with ThreadPoolExecutor(40) as pool:
        pool.submit(call, f"{server.url}/caption", data=PHOTO)
        try:
            wait_until(lambda: sizes)
            yield pool, sizes
        finally:
            go.set()


def metric(server, name, **labels):
    families = text_string_to_metric_families(call(f"{server.url}/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    return sum(
        s.value
        for s in samples
        if s.name == f"showtell_{name}" and labels.items() <= s.labels.items()
    )


@contextmanager
def upload_begun(url, size, start=b""):
    with socket.create_connection((web.HOST, urlsplit(url).port), timeout=120) as connection:
        head = f"POST /caption HTTP/1.1\r\nHost: localhost\r\nContent-Length: {size}\r\n\r\n"
        connection.sendall(head.encode() + start)
        yield connection


def test_beyond_loopback_it_needs_a_token_or_the_flag(pushed_home, monkeypatch):
    monkeypatch.delenv(access.TOKEN_VARIABLE, raising=False)
    outcome = showtell("serve", "--home", pushed_home, "--host", "0.0.0.0")
    assert outcome.status == 2 and "Set SHOWTELL_TOKEN" in outcome.err
    for host in ("0.0.0.0", "::", "0"):  # nothing here listens
        with pytest.raises(InputError, match="--no-token"):
            access.guard(host, " \n", False)
        assert access.guard(host, TOKEN, False) and access.guard(host, None, True) is None
    assert access.guard("localhost", None, False) and access.guard("::1", None, False)
    with pytest.raises(InputError, match="Choose one"):
        access.guard("0.0.0.0", TOKEN, True)


def test_all_but_the_probes_need_the_token_and_the_log_lacks_it(serve, capfd):
    basic = base64.b64encode(f"anyone:{TOKEN}".encode())
    with serve(f"{TOKEN}\n") as server:
        for path in ("/", "/metrics", "/v1/models/cap", "/caption", f"/{TOKEN}?token={TOKEN}"):
            for sent in (
                b"",
                b"Bearer wrong",
                b"Basic !",
                b"Basic a",
                TOKEN.encode(),
                b"Bearer \xff",
            ):
                assert call(server.url + path, headers={"Authorization": sent}).status_code == 401
        assert call(f"{server.url}/healthz").ok and call(f"{server.url}/readyz").ok
        for sent in (f"Bearer {TOKEN}".encode(), b"Basic " + basic):
            headers = {"Authorization": sent, "Host": "captions.example"}
            assert call(f"{server.url}/caption", data=PHOTO, headers=headers).ok
    log = capfd.readouterr().err
    lines = [json.loads(line) for line in log.splitlines()]
    assert len(lines) == 34 and "s3cret" not in log and "circle" not in log
    assert {"route": "caption", "status": 200, "photos": 1, "version": 1}.items() <= lines[
        -1
    ].items()


def test_it_is_alive_at_once_and_ready_with_a_model(serve, onnx_export):
    with serve(load=False) as server, ThreadPoolExecutor() as pool:
        assert call(f"{server.url}/healthz").ok
        assert call(f"{server.url}/readyz").status_code == 503
        early = pool.submit(call, f"{server.url}/caption", data=PHOTO)
        wait_until(lambda: metric(server, "queue_bytes"))
        server.load(Path(onnx_export["path"]))
        assert call(f"{server.url}/readyz").json() == {"ready": True, "version": 1}
        assert "blue circle" in early.result().json()["caption"]
        assert metric(server, "model_version") == 1


def test_requests_share_a_batch_and_a_bad_photo_fails_alone(serve, monkeypatch):
    with serve() as server:
        url, predict = f"{server.url}/caption", f"{server.url}/v1/models/cap:predict"
        alone = [call(url, data=photo).json()["caption"] for photo in (PHOTO, OTHER)]
        mixed = {"instances": [b64(OTHER), b64(PHOTO[:700]), b64(PHOTO)]}
        with stalled(server, monkeypatch) as (pool, sizes):
            single = [pool.submit(call, url, data=photo) for photo in (PHOTO, b"torn", OTHER)]
            ours, theirs = (pool.submit(call, each, json=mixed) for each in (f"{url}s", predict))
            wait_until(lambda: metric(server, "queue_photos") == 9)
        assert sizes == [1, 6]
        assert [each.result().json().get("caption") for each in single] == [
            alone[0],
            None,
            alone[1],
        ]
        assert [row.get("caption") for row in ours.result().json()["captions"]] == [
            alone[1],
            None,
            alone[0],
        ]
        assert theirs.result().status_code == 400 and "Photo 1" in theirs.result().text
        assert metric(server, "photos_total", decision="error") == 3
        assert metric(server, "photos_total") == metric(server, "batch_photos_sum") == 12
        assert metric(server, "requests_total", route="caption", status="200") == 5
        assert metric(server, "request_seconds_count", route="predict") == 1


def test_a_long_request_does_not_hold_up_a_short_one(serve, monkeypatch, capfd):
    with serve() as server:
        with stalled(server, monkeypatch) as (pool, sizes):
            many = pool.submit(
                call, f"{server.url}/captions", json={"instances": [b64(OTHER)] * 300}
            )
            wait_until(lambda: metric(server, "queue_photos") == 300)
            pool.submit(call, f"{server.url}/caption", data=PHOTO)
            wait_until(lambda: metric(server, "queue_photos") == 301)
        assert len(many.result().json()["captions"]) == 300 and max(sizes) == 16
    assert [
        n for line in capfd.readouterr().err.splitlines() if (n := json.loads(line).get("photos"))
    ] == [1, 1, 300]


@pytest.mark.parametrize("limit", ["bytes", "seconds"])
def test_beyond_the_queue_the_answer_is_503(serve, monkeypatch, limit):
    if limit == "seconds":
        monkeypatch.setattr(batcher, "LONGEST_WAIT", 0)
    with serve(queue_bytes=10**6 if limit == "bytes" else 10**9) as server:
        with stalled(server, monkeypatch) as (pool, _):
            sent = [pool.submit(call, f"{server.url}/caption", data=PHOTO) for _ in range(30)]
            wait_until(
                lambda: sum(each.done() for each in sent) + metric(server, "queue_photos") == 30
            )
            waiting = metric(server, "queue_photos")
            assert 16 <= waiting <= 18 and metric(server, "queue_bytes") <= 10**6
            with upload_begun(server.url, 10**7) as connection:  # refused before it is sent
                assert b" 503 " in connection.recv(1000)
        answers = [each.result() for each in sent]
        assert sum(answer.ok for answer in answers) == waiting
        assert all(
            a.ok or (a.status_code == 503 and int(a.headers["Retry-After"])) for a in answers
        )
        assert metric(server, "queue_bytes") == 0
        assert call(f"{server.url}/caption", data=PHOTO + bytes(2 * 10**6)).ok  # alone, it fits


@pytest.mark.parametrize("limit", ["SECONDS_OF_SILENCE", "SECONDS_TO_UPLOAD"])
def test_a_slow_upload_times_out_and_frees_its_room(serve, monkeypatch, limit):
    monkeypatch.setattr(web, limit, 0.1)
    with serve() as server, upload_begun(server.url, 5000, b"start") as connection:
        assert b" 408 " in connection.recv(1000)
        assert metric(server, "queue_bytes") == 0


def test_uploads_that_only_declare_a_size_hold_no_room(serve):
    with serve(queue_bytes=10**7) as server, ExitStack() as stack:
        for _ in range(32):
            stack.enter_context(upload_begun(server.url, 6 * 10**6, bytes(1000)))
        wait_until(lambda: metric(server, "queue_bytes") == 32 * 51_000)
        assert call(f"{server.url}/caption", data=PHOTO).ok


def test_a_slow_upload_gives_way_when_there_is_no_room(serve, monkeypatch):
    monkeypatch.setattr(memory, "SLOW_UPLOAD", 0)
    size = 940_000
    with (
        serve(queue_bytes=10**6) as server,
        upload_begun(server.url, size + 9, bytes(size)) as slow,
    ):
        wait_until(lambda: metric(server, "queue_bytes") == size + 50_000)
        assert call(f"{server.url}/caption", data=PHOTO).ok
        slow.sendall(b".")
        assert b" 503 " in slow.recv(1000) and metric(server, "queue_bytes") == 0


def test_json_with_millions_of_values_is_refused_unparsed(serve):
    with serve() as server:
        for route in ("captions", "v1/models/cap:predict"):
            answer = call(
                f"{server.url}/{route}", data=b'{"instances":[' + b"[]," * 10**6 + b"[]]}"
            )
            assert answer.status_code == 400 and "more values than 1,000 photos" in answer.text


def test_a_form_is_read_and_nothing_in_it_is_ignored(serve):
    with serve() as server:
        url, both = f"{server.url}/caption", [("image", PHOTO), ("image", OTHER)]
        assert call(url, data={}, files={"image": PHOTO}).json() == call(url, data=PHOTO).json()
        assert len(call(f"{url}s", data={}, files=both).json()["captions"]) == 2
        assert call(url, data={}, files={"image": PHOTO + bytes(3 * 10**6)}).ok
        for request, sentence in [
            ({"data": {}, "files": both}, "Maximum number of files is 1"),
            ({"data": {"context.a": b"caf\xe9"}, "files": both[:1]}, "can't decode byte 0xe9"),
            ({"data": {"context.é": ["1", "2"]}, "files": both[:1]}, "context.é more than once"),
            ({"data": {}, "files": {"context.a": (None, "1")}}, "holds no file"),
            ({"data": {"n_best": 2}, "files": both[:1]}, "'n_best' is not a file"),
            ({"data": b"x", "headers": {"Content-Type": "multipart/form-data"}}, "cannot be read"),
        ]:
            answer = call(url, **request)
            assert answer.status_code == 400 and sentence in answer.json()["error"]


def test_predict_prepares_photos_as_caption_does(serve):
    exif, turned = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    Image.open(io.BytesIO(OTHER)).rotate(90).save(turned, "PNG", exif=exif)
    with serve() as server:
        request = {"instances": [b64(turned.getvalue()), b64(OTHER)]}
        first, second = call(f"{server.url}/v1/models/cap:predict", json=request).json()[
            "predictions"
        ]
        assert first == pytest.approx(second, abs=1e-4)


def test_a_failing_model_fails_its_batch_and_the_server_goes_on(serve, monkeypatch):
    with serve() as server:
        with monkeypatch.context() as patch:
            patch.setattr(OnnxModel, "answer", lambda *_: 1 / 0)
            many = {"instances": [b64(PHOTO)] * 40}
            assert call(f"{server.url}/captions", json=many).status_code == 500
        assert call(f"{server.url}/caption", data=PHOTO).ok and call(f"{server.url}/healthz").ok


def test_a_version_of_any_length_is_not_found(serve):
    with serve() as server:
        assert call(f"{server.url}/v1/models/cap/versions/{'9' * 5000}").status_code == 404
        assert call(f"{server.url}/v1/models/cap/versions/001").ok


def test_sigterm_finishes_what_was_accepted(onnx_export):
    def is_refusing():
        with socket.socket() as probe:
            return probe.connect_ex((web.HOST, urlsplit(address["url"]).port))

    with (
        browser.serving("--model", onnx_export["path"]) as (process, address),
        upload_begun(address["url"], len(PHOTO), PHOTO[:100]) as connection,
    ):
        wait_until(lambda: "showtell_queue_bytes 0.0" not in call(f"{address['url']}/metrics").text)
        process.send_signal(signal.SIGTERM)
        wait_until(is_refusing)
        connection.sendall(PHOTO[100:])
        assert b"blue circle" in connection.makefile("rb").read()
        assert process.wait(60) == 0
