"""Who may call the server."""

import base64
import hmac
import ipaddress

from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from captions.errors import InputError
from showtell.server import web

TOKEN_VARIABLE = "SHOWTELL_TOKEN"
PROBES = ("/healthz", "/readyz")


def guard(host: str, token: str | None, no_token: bool) -> Middleware | None:
    """Refuses to open the server to a network by mistake."""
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
            "they must send, or give --no-token if something in front checks them."
        )
    return web.own_names_only(host)


class _RequireToken:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and scope["path"] not in PROBES:
            sent = _token_in(Headers(scope=scope).get("authorization", ""))
            if not hmac.compare_digest(sent, self._token):
                refusal = {"error": "Send the server's token as `Authorization: Bearer TOKEN`."}
                # So that a browser asks for it, as the password.
                app = JSONResponse(refusal, 401, {"WWW-Authenticate": 'Basic realm="showtell"'})
        await app(scope, receive, send)


def _token_in(header: str) -> bytes:
    scheme, _, value = header.encode("latin-1").partition(b" ")
    try:
        if scheme.lower() == b"basic":
            return base64.b64decode(value).partition(b":")[2]
    except ValueError:
        return b""
    return value.strip() if scheme.lower() == b"bearer" else b""
