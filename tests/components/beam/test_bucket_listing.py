"""The clouds' real clients, against a loopback server whose second page of three is empty."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest
from apache_beam.internal.gcp import auth

from captions.errors import ShowtellError
from components.beam import buckets

PAGES = [["in/", "in/a.jpg"], [], ["in/b.jpg"]]
TIME, SECONDS = "2025-01-01T00:00:00.000Z", 1735689600


def s3_page(keys, token):
    about = f"<Size>3</Size><LastModified>{TIME}</LastModified>"
    parts = [f"<Contents><Key>{key}</Key>{about}</Contents>" for key in keys]
    parts += [f"<IsTruncated>{json.dumps(bool(token))}</IsTruncated>"]
    parts += [f"<NextContinuationToken>{token}</NextContinuationToken>"] * bool(token)
    return f"<ListBucketResult>{''.join(parts)}</ListBucketResult>"


def gcs_page(keys, token):
    page = {"items": [{"name": key, "size": "3", "updated": TIME} for key in keys]}
    return json.dumps({k: v for k, v in (page | {"nextPageToken": token}).items() if v})


class Listing(BaseHTTPRequestHandler):
    def do_GET(self):
        query = dict(parse_qsl(urlsplit(self.path).query))
        number = int(query.get("continuation-token") or query.get("pageToken") or 0)
        self.server.asked.add(number)
        page = s3_page if "list-type" in query else gcs_page
        body = page(PAGES[number], str(number + 1) if number + 1 < len(PAGES) else None)
        self.send_response(404 if number == self.server.fails_at else 200)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Listing) as server:
        server.asked, server.fails_at = set(), None
        address = f"http://127.0.0.1:{server.server_port}"
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        for name, value in {
            "STORAGE_EMULATOR_HOST": address,
            "AWS_ENDPOINT_URL": address,
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(auth, "get_service_credentials", lambda options: None)
        monkeypatch.setattr(buckets, "_clients", threading.local())
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_listing_comes_a_page_at_a_time_and_goes_past_an_empty_one(server, scheme):
    listing = iter(buckets.BeamFiles().list(f"{scheme}://photos/in"))
    assert next(listing)[:3] == (f"{scheme}://photos/in/a.jpg", 3, SECONDS)
    assert server.asked == {0}
    assert [each.path for each in listing] == [f"{scheme}://photos/in/b.jpg"]


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_listing_that_fails_midway_is_an_error(server, scheme):
    server.fails_at = 2
    with pytest.raises(ShowtellError, match="photos/in"):
        list(buckets.BeamFiles().list(f"{scheme}://photos/in"))
