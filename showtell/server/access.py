"""Control who may call the server, with a token or by accepting only local requests."""

import base64
import hmac
import ipaddress

from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from captions.errors import InputError
from showtell.server import web

TOKEN_VARIABLE = "SHOWTELL_TOKEN"
IN_A_BROWSER = "In a browser, give the token as the password, with any user name."
PROBES = ("/healthz", "/readyz")


def guard(host: str, token: str | None, no_token: bool) -> Middleware | None:
    """Return the access-control middleware. A public address needs a token or `no_token`."""
    token = (token or "").strip()  # a secret made with `echo` ends in a line break
    if token and no_token:
        raise InputError(f"{TOKEN_VARIABLE} is set, and --no-token is given. Choose one.")
    if token:
        return Middleware(_RequireToken, token=token)
    if no_token:
        return None
    if not ipaddress.ip_address(web.resolve(host)[1]).is_loopback:
        raise InputError(
            f"Other machines could call a server on {host}. Set {TOKEN_VARIABLE} to a secret that "
            "they must send, or give --no-token if a proxy already authenticates them."
        )
    return web.own_names_only(host)


def needs_token(guard: Middleware | None) -> bool:
    return guard is not None and "token" in guard.kwargs


class _RequireToken:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["path"] not in PROBES:
            headers = Headers(scope=scope)
            if not hmac.compare_digest(_token_in(headers.get("authorization", "")), self._token):
                app = _refusal(scope["path"], "text/html" in headers.get("accept", ""))
        await app(scope, receive, send)


def _refusal(path: str, is_for_a_person: bool) -> Response:
    challenge = {"WWW-Authenticate": 'Basic realm="showtell: the token is the password"'}
    if is_for_a_person:  # shown when they dismiss the browser's password prompt
        sentence = f"This server needs its token. {IN_A_BROWSER} Reload to be asked again."
        return PlainTextResponse(sentence, 401, challenge)
    sentence = f"Send the server's token as `Authorization: Bearer TOKEN`. {IN_A_BROWSER}"
    return web.failure(path, sentence, 401, challenge)


def _token_in(header: str) -> bytes:
    scheme, _, value = header.encode("latin-1").partition(b" ")
    try:
        if scheme.lower() == b"basic":
            return base64.b64decode(value).partition(b":")[2]
    except ValueError:
        return b""
    return value.strip() if scheme.lower() == b"bearer" else b""
