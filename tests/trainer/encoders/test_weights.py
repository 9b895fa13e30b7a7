import hashlib
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub.constants
import pydantic
import pytest

from captions.errors import InputError, ShowtellError
from trainer.encoders import ENCODERS, weights
from trainer.encoders.settings import EncoderSettings
from trainer.encoders.weights import FILE_NAME, download, feature_key, locate

CONTENT = b"what the hub serves"
DIGEST = hashlib.sha256(CONTENT).hexdigest()


class Hub(BaseHTTPRequestHandler):
    """Serves CONTENT for every model but Inception."""

    def do_HEAD(self):
        self.server.requests.append(self.path)
        self.send_response(403 if "inception" in self.path else 200)
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("ETag", f'"{DIGEST}"')
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(CONTENT)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", address)
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setitem(weights._PINNED, "resnet18", DIGEST)
        yield server
        server.shutdown()


def test_an_unknown_encoder_is_refused_with_the_known_ones():
    with pytest.raises(pydantic.ValidationError, match=", ".join(ENCODERS)):
        EncoderSettings(name="vgg")


def test_settings_weights_and_store_need_no_tensorflow():
    code = "import sys, trainer.pretrained.files, trainer.data.features; print(*sys.modules)"
    assert "tensorflow" not in subprocess.check_output([sys.executable, "-c", code], text=True)


def test_weights_are_downloaded_once(hub):
    settings = EncoderSettings(name="resnet18")
    first = locate(settings)
    assert first.digest == DIGEST
    assert "/timm/resnet18.a1_in1k/resolve/main/model.safetensors" in hub.requests
    hub.requests.clear()
    assert (locate(settings), hub.requests) == (first, [])


def test_a_damaged_copy_in_the_cache_is_replaced(hub):
    settings = EncoderSettings(name="resnet18")
    os.truncate(locate(settings).path, 3)
    assert locate(settings).digest == DIGEST


def test_a_downloaded_folder_shares_its_features_with_the_hub(hub, tmp_path):
    assert download("resnet18", tmp_path / "new").read_bytes() == CONTENT
    online = EncoderSettings(name="resnet18")
    offline = EncoderSettings(name="resnet18", weights=str(tmp_path / "new"))
    key = feature_key(online, locate(online))
    assert feature_key(offline, locate(offline)) == key == f"resnet18-{DIGEST[:16]}-p1"
    (tmp_path / "new" / FILE_NAME).write_bytes(b"tuned")
    assert feature_key(offline, locate(offline)) != key
    with pytest.raises(InputError, match="holds other weights"):
        download("resnet18", tmp_path / "new")


@pytest.mark.parametrize(
    "name, cause", [("inception_v3", "Could not download"), ("resnet50", "SHA-256")]
)
def test_a_refused_or_altered_download_names_the_setting(hub, name, cause):
    with pytest.raises(ShowtellError, match=f"{cause}.*encoder.weights"):
        locate(EncoderSettings(name=name))


def test_a_folder_without_weights_names_the_setting(tmp_path):
    with pytest.raises(InputError, match="model.safetensors.*encoder.weights"):
        locate(EncoderSettings(weights=str(tmp_path)))


@pytest.mark.parametrize("name", ["tiny", "vgg"])
def test_only_published_weights_can_be_downloaded(tmp_path, name):
    with pytest.raises(InputError, match="Choose from resnet18"):
        download(name, tmp_path)
