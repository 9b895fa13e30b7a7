import base64
import csv
import io
import json
import re
import shutil
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import requests
from PIL import Image

from components.artifacts.serving import Serving, Version
from showtell.server import protocol
from showtell.server.app import MAX_UPLOAD_BYTES
from tests import needs
from tests.runs import showtell
from tests.showtell import browser
from tests.showtell.markup import MARKUP, MARKUP_NAME
from trainer.captioners.captioner import OUTPUTS

CLIENTS = 8


@pytest.fixture(scope="module")
def server(pushed_home, tmp_path_factory):
    """A real `showtell serve`. Whatever a test pushes, it leaves the first model served."""
    home = tmp_path_factory.mktemp("served")
    shutil.copytree(pushed_home / "serving", home / "serving")
    log = home / "stderr.txt"
    with log.open("w") as file, browser.serving("--home", home, "--name", "cap", stderr=file) as up:
        process, address = up
        yield SimpleNamespace(
            **address,
            model=f"{address['url']}/v1/models/cap",
            serving=Serving(home / "serving"),
            log=log,
            pid=process.pid,
        )
        process.terminate()
        assert (process.wait(60), process.stdout.read()) == (0, "")


@pytest.fixture(scope="module")
def photos(scenes):
    return [scenes / "scene-000003.jpg", scenes / "scene-000009.jpg"]


def call(url, **options):
    with requests.Session() as session:
        session.trust_env = False  # no proxy
        method = "POST" if options.keys() & {"json", "data"} else "GET"
        return session.request(method, url, timeout=120, **options)


def b64(data):
    return {
        "b64": base64.b64encode(data if isinstance(data, bytes) else data.read_bytes()).decode()
    }


def saved_as(photo, kind):
    buffer = io.BytesIO()
    Image.open(photo).save(buffer, kind)
    return buffer.getvalue()


def version(server):
    return int(call(server.model).json()["model_version_status"][0]["version"])


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def switch_to(server, model):
    pushed = server.serving.publish(Path(model), {})
    wait_until(lambda: version(server) == pushed.number)


def test_it_listens_on_loopback_only(server):
    connections = psutil.Process(server.pid).net_connections()
    assert [c.laddr.ip for c in connections if c.status == "LISTEN"] == ["127.0.0.1"]


def test_every_request_format_gives_what_the_signature_does(server, photos, pushed_home):
    import tensorflow as tf

    rows = showtell("caption", *photos, "--home", pushed_home, "--json").json
    signature = tf.saved_model.load(pushed_home / "serving/1").signatures["serving_default"]
    outputs = signature(image=tf.constant([photo.read_bytes() for photo in photos]))
    columns = {
        name: [v.decode() if isinstance(v, bytes) else pytest.approx(v, abs=1e-4) for v in values]
        for name in OUTPUTS
        for values in [outputs[name].numpy().tolist()]
    }
    assert columns["caption"] == [row["caption"] for row in rows]
    expected = [{name: values[n] for name, values in columns.items()} for n in range(len(photos))]
    images = [b64(photos[0]), b64(saved_as(photos[1], "PNG"))]
    pinned = f"{server.model}/versions/{version(server)}:predict"
    for instances in (images, [{"image": image} for image in images]):
        request = {"signature_name": "serving_default", "instances": instances}
        assert call(server.predict, json=request).json() == {"predictions": expected}
    for inputs in (images, {"image": images}):
        assert call(pinned, json={"inputs": inputs}).json() == {"outputs": columns}


def test_the_manuals_request_works(server, photos, tmp_path):
    needs.program("curl")
    shutil.copy(photos[0], tmp_path / "dog.jpg")
    manual = (needs.ROOT / "docs/server.md").read_text(encoding="utf-8")
    [command] = re.findall(r"(printf .*?curl .*?) http://\S+:predict\n", manual, re.DOTALL)
    command += f" --noproxy '*' {server.predict}"
    answer = json.loads(subprocess.check_output(command, shell=True, cwd=tmp_path))
    assert "blue circle" in answer["predictions"][0]["caption"]


def test_status_and_metadata_fit_tensorflow_servings_own_messages(server):
    from google.protobuf.json_format import ParseDict
    from tensorflow_serving.apis import get_model_metadata_pb2, get_model_status_pb2, model_pb2

    number = server.serving.current().number
    for url in (server.model, f"{server.model}/versions/{number}"):
        status = ParseDict(call(url).json(), get_model_status_pb2.GetModelStatusResponse())
        [entry] = status.model_version_status
        assert (entry.version, entry.state, entry.status.error_code) == (number, entry.AVAILABLE, 0)
        answer = call(f"{url}/metadata").json()
        spec = ParseDict(answer["model_spec"], model_pb2.ModelSpec())
        assert (spec.name, spec.version.value) == ("cap", number)
        signatures = get_model_metadata_pb2.SignatureDefMap()
        ParseDict(answer["metadata"]["signature_def"], signatures)
        default = signatures.signature_def["serving_default"]
        assert set(default.inputs) == {"image"}
        assert set(default.outputs) == {"caption", "log_prob", "confidence", "decision", "reason"}


def test_predict_has_the_outputs_of_the_models_own_signature():
    rows = [
        {"caption": "a", "log_prob": -1.0, "confidence": None, "decision": "review", "reason": "r"},
        {"caption": "b", "log_prob": -2.0, "confidence": 0.0, "decision": "publish"},
    ]
    released = {"caption": ["a", "b"], "log_prob": [-1.0, -2.0]}
    added = {"confidence": [-1.0, 0.0], "decision": ["review", "publish"], "reason": ["r", ""]}
    for outputs in (released, released | added):
        assert protocol.answer(rows, False, {"outputs": outputs}) == {"outputs": outputs}


def test_what_the_real_server_would_refuse_is_refused(server, photos):
    good = b64(photos[0])
    for request, sentence in [
        ([good], "either 'instances' or 'inputs'"),
        ({"instances": [good], "inputs": [good]}, "either 'instances' or 'inputs'"),
        ({"instances": []}, "must be a list"),
        ({"inputs": good}, "must be a list"),
        ({"inputs": {"photo": [good]}}, "must be a list"),
        ({"inputs": [{"image": good}]}, "Photo 0 must have the form"),
        ({"instances": [good, {"image": good}]}, "Photo 1 must have the form"),
        ({"instances": [good["b64"]]}, "Photo 0 must have the form"),
        ({"instances": [{"b64": "é!"}]}, "base64"),
        ({"instances": [good], "signature_name": "predict"}, "only the signature"),
        ({"instances": [b64(saved_as(photos[0], "WEBP"))]}, "neither JPEG nor PNG"),
        ({"instances": [good, b64(photos[0].read_bytes()[:700])]}, "Photo 1: it is truncated"),
    ]:
        answer = call(server.predict, json=request)
        assert answer.status_code == 400 and sentence in answer.json()["error"], request
    for body in (b"", b"{", b"\xff", b"[" * 100_000):
        answer = call(server.predict, data=body)
        assert answer.status_code == 400 and "JSON Parse error" in answer.json()["error"]
    assert call(server.predict, json={"instances": [good]}).ok


def test_an_unknown_model_or_version_is_not_found(server):
    for route, wanted in [("other", "Latest(other)"), ("cap/versions/99", "Specific(cap, 99)")]:
        answer = call(f"{server.url}/v1/models/{route}:predict", json={})
        assert answer.status_code == 404
        assert answer.json() == {"error": f"Servable not found for request: {wanted}"}
        assert call(f"{server.url}/v1/models/{route}").status_code == 404


def test_the_pages_route_converts_a_photo(server, photos):
    answer = call(f"{server.url}/caption", data=saved_as(photos[0], "WEBP")).json()
    assert "blue circle" in answer["caption"] and answer["version"] == version(server)


def test_uploads_are_limited_with_or_without_a_length(server):
    chunks = [bytes(10**6)] * (MAX_UPLOAD_BYTES // 10**6) + [b"."]
    for url in (server.predict, f"{server.url}/caption"):
        for body in (b"".join(chunks), iter(chunks)):
            answer = call(url, data=body)
            assert answer.status_code == 413 and "50 MB" in answer.json()["error"]


def test_only_this_machines_names_are_answered(server):
    assert call(server.url, headers={"Host": "localhost:1"}).ok
    assert call(server.url, headers={"Host": "photos.invalid"}).status_code == 400


def test_eight_clients_lose_no_request_across_a_push_and_a_rollback(server, photos, marked_up_run):
    request, stop = {"instances": [b64(photos[0])]}, threading.Event()
    seen = [[] for _ in range(CLIENTS)]  # for each answer, whether the new model gave it

    def client(its):
        while not stop.wait(0.5):
            answer = call(server.predict, json=request)
            assert answer.status_code == 200, answer.text
            its.append(answer.json()["predictions"][0]["caption"].startswith(MARKUP))

    def wait_for_all(is_new):
        wait_until(lambda: any(c.done() for c in clients) or all(s[-1:] == [is_new] for s in seen))

    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(client, its) for its in seen]
        try:
            wait_for_all(False)
            before = server.serving.current()
            server.serving.publish(Path(marked_up_run["model"]), {})
            wait_for_all(True)
            server.serving.roll_back(before)
            wait_for_all(False)
        finally:
            stop.set()
    assert [each.exception() for each in clients] == [None] * CLIENTS
    for its in seen:
        assert sum(a != b for a, b in zip(its, its[1:], strict=False)) == 2


def test_a_version_that_does_not_load_leaves_the_old_one_until_mended(server, photos, tmp_path):
    good = server.serving.current()
    damaged = shutil.copytree(good.path, tmp_path / "model")
    (damaged / "saved_model.pb").write_bytes(b"damaged")
    pushed = Version(damaged.rename(good.path.with_name(str(good.number + 1))))  # as if by hand
    wait_until(lambda: f"Still serving version {good.number}." in server.log.read_text())
    assert version(server) == good.number
    assert call(server.predict, json={"instances": [b64(photos[0])]}).ok
    shutil.copy(good.path / "saved_model.pb", pushed.path)
    wait_until(lambda: version(server) == pushed.number)


def test_the_page_captions_uploads_and_keeps_markup_as_text(
    server, photos, marked_up_run, tmp_path
):
    named = shutil.copy(photos[0], tmp_path / f"{MARKUP_NAME}.jpg")
    (tmp_path / "notes.jpg").write_text("no photo")
    before = server.serving.current()
    with browser.chromium() as page:
        page.get(server.url)
        switch_to(server, marked_up_run["model"])
        try:
            browser.upload(page, tmp_path / "notes.jpg", named)
            assert browser.texts(page, "#status") == [f"Serving version {version(server)}"]
        finally:
            switch_to(server, before.path)
        bad, good = (element.text for element in browser.find(page, ".caption"))
        assert "it is not a photo" in bad and good.startswith(MARKUP)
        assert browser.find(page, ".name")[1].text == named.name
        assert len(browser.find(page, "script, iframe")) == 1

        browser.find(page, "#files")[0].send_keys(str(photos[0]))
        browser.wait(page, lambda: len(browser.find(page, ".done")) == 2)
        shown = browser.texts(page, "figcaption")
        page.refresh()
        browser.wait(page, lambda: browser.texts(page, "figcaption") == shown)
        last = version(server)
        assert browser.texts(page, ".version") == [
            f", by version {last}",
            "",
            f", by version {last - 1}",
        ]
        browser.wait(page, lambda: browser.find(page, "img")[2].get_property("naturalWidth") == 64)

        permissions = {"permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"]}
        page.execute_cdp_cmd("Browser.grantPermissions", permissions)
        browser.find(page, ".copy")[2].click()
        browser.wait(
            page, lambda: page.execute_script("return navigator.clipboard.readText()") == good
        )

        downloads = {"behavior": "allow", "downloadPath": str(tmp_path)}
        page.execute_cdp_cmd("Browser.setDownloadBehavior", downloads)
        browser.find(page, "#save")[0].click()
        browser.wait(page, (tmp_path / "captions.csv").exists)
        with open(tmp_path / "captions.csv", encoding="utf-8-sig", newline="") as file:
            plain, failed, marked = csv.DictReader(file)
        assert (marked["file"], marked["caption"]) == (f"'{named.name}", f"'{good}")
        assert (plain["version"], marked["version"]) == (str(last), str(last - 1))
        assert "it is not a photo" in failed["error"] and failed["caption"] == ""
        answer = call(f"{server.url}/caption", data=photos[0].read_bytes()).json()
        assert (float(plain["confidence"]), plain["decision"]) == (
            answer["confidence"],
            answer["decision"],
        )
        assert browser.texts(page, ".trust")[0].startswith(answer["decision"].capitalize())
        unaudited = {"confidence": None, "decision": "review", "reason": "needs an audit"}
        page.execute_script("showTrust(...arguments)", browser.find(page, ".trust")[0], unaudited)
        assert browser.texts(page, ".trust code")[:2] == ["showtell review --audit", "showtell run"]

        browser.resize(page, 390)
        assert not browser.scrolls_sideways(page)
        browser.find(page, "#clear")[0].click()
        page.switch_to.alert.accept()
        browser.wait(page, lambda: not browser.find(page, ".photo"))


def test_the_page_tells_a_folder_from_a_silent_or_stopped_server(server, photos, tmp_path):
    def drop(*paths):
        data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
        for kind in ("dragEnter", "dragOver", "drop"):
            event = {"type": kind, "x": 200, "y": 200, "data": data}
            page.execute_cdp_cmd("Input.dispatchDragEvent", event)

    def wait_for(sentence, times):
        browser.wait(page, lambda: sum(sentence in t for t in browser.texts(page, ".bad")) == times)

    def refuse(*urls):
        page.execute_cdp_cmd("Network.enable", {})
        page.execute_cdp_cmd("Network.setBlockedURLs", {"urls": urls})

    with browser.chromium() as page:
        page.get(server.url)
        page.execute_script("AbortSignal.timeout = AbortSignal.timeout.bind(AbortSignal, 200)")
        psutil.Process(server.pid).send_signal(signal.SIGSTOP)
        try:
            drop(tmp_path, *photos)
            wait_for("did not answer within 60 seconds", 2)
        finally:
            psutil.Process(server.pid).send_signal(signal.SIGCONT)
        page.refresh()
        wait_for("this is a folder", 1)
        refuse("*/caption*", "*/readyz")
        browser.find(page, ".retry")[1].click()
        wait_for("The server has stopped", 1)
        assert browser.texts(page, "#status") == ["The server does not answer"]
        refuse()
        page.set_network_conditions(offline=True, latency=0, throughput=-1)
        browser.wait(page, lambda: browser.texts(page, "#status") == ["This device is offline"])
        page.delete_network_conditions()
        browser.wait(page, lambda: "Serving" in browser.texts(page, "#status")[0])
        browser.find(page, "#retry")[0].click()
        browser.wait(page, lambda: len(browser.find(page, ".done")) == 2)
        assert "blue circle" in browser.texts(page, ".done")[0]


def test_refusals(pushed_home, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for options, sentence in [
            (["--port", taken.getsockname()[1]], "Give another --port"),
            (["--port", 0, "--name", "a/b"], "--name takes"),
            (["--port", 0, "--home", tmp_path], "No model has been pushed"),
        ]:
            outcome = showtell("serve", "--home", pushed_home, *options)
            assert outcome.status == 2 and sentence in outcome.err
