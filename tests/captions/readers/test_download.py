"""Against a loopback server: the public hosts are never contacted."""

import errno
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import filelock
import pytest
import tenacity

from captions.errors import InputError, ShowtellError
from captions.readers import download as module
from captions.readers.download import download
from tests.captions.samples import photo, read

KARPATHY = """{"images": [
 {"filepath": "train2014", "filename": "a.jpg", "split": "train", "sentences": [{"raw": "a"}]},
 {"filepath": "val2014", "filename": "b.jpg", "split": "val", "sentences": [{"raw": "b"}]}]}"""
ARCHIVES = {
    "Flickr8k_text.zip": {
        "Flickr8k.token.txt": "a.jpg#0\ta\nb.jpg#0\tb\n",
        "Flickr_8k.trainImages.txt": "a.jpg",
        "Flickr_8k.devImages.txt": "b.jpg",
        "Flickr_8k.testImages.txt": "",
    },
    "Flickr8k_Dataset.zip": {
        "Flicker8k_Dataset/a.jpg": photo(1),
        "Flicker8k_Dataset/b.jpg": photo(2),
        "__MACOSX/padding": bytes(400_000),
    },
    "caption_datasets.zip": {"dataset_coco.json": KARPATHY, "dataset_flickr8k.json": "{}"},
    "train2014.zip": {"train2014/a.jpg": photo(1)},
    "val2014.zip": {"val2014/b.jpg": photo(2)},
}


def zipped(contents):
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return output.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        host = self.server
        body = host.bodies.get(self.path[1:])
        if body is None:
            return self.send_error(404)
        start = int(self.headers["Range"][6:-1]) if host.resumes else 0
        host.starts.append(start)
        self.send_response(206 if host.resumes else 200)
        self.send_header("Content-Length", str(len(body) - start))
        self.end_headers()
        return self.wfile.write(body[start : host.stops_at])


@pytest.fixture
def host(monkeypatch):
    """Stands in for every source. `publish` makes what it holds the expected archives."""
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.bodies = {name: zipped(contents) for name, contents in ARCHIVES.items()}
    server.starts, server.resumes, server.stops_at = [], True, None

    def local(archive):
        name = archive.url.rpartition("/")[2]
        url = f"http://127.0.0.1:{server.server_port}/{name}"
        return archive._replace(url=url, size=len(server.bodies[name]))

    def publish():
        data_sets = {name: tuple(map(local, each)) for name, each in module.DATA_SETS.items()}
        monkeypatch.setattr(module, "DATA_SETS", data_sets)

    server.publish = publish
    publish()
    monkeypatch.setattr(module, "_PAUSE", tenacity.wait_none())
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(("name", "layout"), [("flickr8k", "flickr"), ("coco", "karpathy")])
def test_a_download_is_recognised_and_not_fetched_twice(host, tmp_path, name, layout):
    download(name, tmp_path)
    found = read(tmp_path)
    assert (found.format, found.skipped) == (layout, ())
    assert [(each.id, each.split) for each in found.photos] == [("a", "train"), ("b", "eval")]
    assert not list(tmp_path.glob(".*.part"))
    host.starts.clear()
    download(name, tmp_path)
    assert host.starts == []


@pytest.mark.parametrize("resumes", [True, False])
def test_a_broken_download_carries_on(host, tmp_path, resumes):
    host.stops_at = 200_000
    with pytest.raises(ShowtellError, match="again to resume"):
        download("flickr8k", tmp_path)
    assert not (tmp_path / "Flicker8k_Dataset").exists()
    host.starts, host.resumes, host.stops_at = [], resumes, None
    download("flickr8k", tmp_path)
    [start] = host.starts
    assert (start > 100_000) == resumes
    assert (tmp_path / "Flicker8k_Dataset/b.jpg").read_bytes() == photo(2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda body: b"<html>Sign in</html>", "not the expected"),
        (lambda body: body.replace(b"IDAT", b"XXXX"), "damaged.*CRC"),
        (lambda body: None, "answered 404"),
    ],
)
def test_a_wrong_archive_leaves_nothing_that_looks_finished(host, tmp_path, change, message):
    host.bodies["val2014.zip"] = change(host.bodies["val2014.zip"])
    with pytest.raises(ShowtellError, match=message):
        download("coco", tmp_path)
    assert not list(tmp_path.glob("*val2014*"))


@pytest.mark.parametrize("name", ["val2014/../../out.jpg", "{}/out.jpg"])
def test_an_archive_cannot_write_outside_the_folder(host, tmp_path, name):
    host.bodies["val2014.zip"] = zipped({name.format(tmp_path): "x"})
    host.publish()
    with pytest.raises(ShowtellError, match="leads out of the folder"):
        download("coco", tmp_path / "coco")
    assert not list(tmp_path.rglob("out.jpg"))


def test_refusals_come_before_any_request(host, tmp_path):
    with pytest.raises(InputError, match="only flickr8k and coco"):
        download("imagenet", tmp_path)
    lock = filelock.FileLock(tmp_path / ".download.lock")
    with lock, pytest.raises(InputError, match="Another download"):
        download("coco", tmp_path)
    module.DATA_SETS["coco"] = (module.DATA_SETS["coco"][0]._replace(size=10**18),)
    with pytest.raises(InputError, match="GB free"):
        download("coco", tmp_path)
    assert host.starts == []


def test_a_disk_that_fills_during_a_download_is_named(host, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(module.shutil, "copyfileobj", full)
    with pytest.raises(ShowtellError, match=f"The disk that holds {tmp_path} is full"):
        download("coco", tmp_path)
