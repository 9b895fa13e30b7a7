"""A mock of an OpenAI-compatible endpoint on loopback, which keeps what it is sent."""

import base64
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from captions.photos.identity import content_hash


def completion(content, finish="stop", **more):
    message = {"role": "assistant", "content": content, **more}
    return {"choices": [{"index": 0, "message": message, "finish_reason": finish}]}


def failure(status, message="No.", headers=None, **more):
    return (
        status,
        {"error": {"message": message, **more}},
        {"Retry-After": "0.001"} | (headers or {}),
    )


def named_after_its_photo(request):
    return f"A photo of {content_hash(request.photo)[:8]}."


@contextmanager
def listening():
    """`answer` takes a request, and gives a caption, a completion or a `failure`."""
    mock = SimpleNamespace(requests=[], answer=named_after_its_photo)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            [parts] = (message["content"] for message in body["messages"])
            [url] = (part["image_url"]["url"] for part in parts if "image_url" in part)
            request = SimpleNamespace(
                path=self.path,
                headers=self.headers,
                body=body,
                photo=base64.b64decode(url.removeprefix("data:image/jpeg;base64,")),
                text="\n".join(part["text"] for part in parts if "text" in part),
            )
            mock.requests.append(request)
            answer = mock.answer(request)
            answer = completion(answer) if isinstance(answer, str) else answer
            status, value, headers = answer if isinstance(answer, tuple) else (200, answer, {})
            self.send_response(status)
            for header in {"Content-Type": "application/json", **headers}.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(value if isinstance(value, bytes) else json.dumps(value).encode())

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        mock.host = f"127.0.0.1:{server.server_port}"
        mock.url = f"http://{mock.host}/v1"
        try:
            yield mock
        finally:
            server.shutdown()
