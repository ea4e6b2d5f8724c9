"""Which requests reach the server, and which paths a browser may name."""

import base64
import ipaddress
import json
import os
import re
import secrets
from pathlib import Path
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gentk.errors import GentkError

_EVENT_ROUTE = "/gradio_api/queue/join"
#: Gradio's routes for files, uploads, proxying and its API client are not among these.
_ALLOWED_ROUTES = re.compile(
    r"/(|config|theme\.css|favicon\.ico|manifest\.json|(assets|static|svelte|sessions)/.+"
    r"|gradio_api/(queue/(join|data)|heartbeat/\w+|info))"
)
_MAX_EVENT_BYTES = 2**20
#: Gradio's templates require inline scripts and eval. No directive allows another origin.
_CONTENT_SECURITY_POLICY = (
    "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'; frame-ancestors 'none';"
    " form-action 'self'; base-uri 'self'"
)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def require_inside_working_directory(text: str) -> Path:
    """Return the path `text` with its links resolved, if that is in the working directory."""
    path = Path(os.path.expanduser(text))  # noqa: PTH111 (`Path.expanduser` raises on "~5 dogs")
    # The first check is lexical, because resolving a Windows network path opens a connection.
    is_inside = "\0" not in text and path.absolute().is_relative_to(Path.cwd())
    if not (is_inside and path.resolve().is_relative_to(Path.cwd().resolve())):
        raise GentkError(f"{text} is outside the server's working directory.")
    return path.resolve()


class AccessMiddleware:
    """Checks the host, origin, password and route of every request, before Gradio handles it."""

    def __init__(self, app: ASGIApp, password: str | None) -> None:
        self._app, self._password = app, password

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":  # lifespan; the server has WebSockets disabled
            return await self._app(scope, receive, send)
        request = Request(scope, receive)
        if rejection := self._check_headers(request):
            return await rejection(scope, receive, send)
        pending: list[Message] = []
        if scope["path"] == _EVENT_ROUTE:
            length = request.headers.get("content-length", "")
            if not length.isdecimal() or int(length) > _MAX_EVENT_BYTES:
                rejection = PlainTextResponse(f"An event is at most {_MAX_EVENT_BYTES} bytes.", 413)
            elif not _is_plain_json(body := await request.body()):
                rejection = PlainTextResponse("An event must be JSON without file objects.", 400)
            if rejection:
                return await rejection(scope, receive, send)
            pending.append({"type": "http.request", "body": body})

        async def receive_message() -> Message:
            return pending.pop() if pending else await receive()

        async def send_message(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["Content-Security-Policy"] = _CONTENT_SECURITY_POLICY
            await send(message)

        return await self._app(scope, receive_message, send_message)

    def _check_headers(self, request: Request) -> PlainTextResponse | None:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if self._password and not self._has_password(request):
            challenge = {"WWW-Authenticate": 'Basic realm="gentk", charset="UTF-8"'}
            return PlainTextResponse("Enter the password, with any user name.", 401, challenge)
        # Another name for this address means that a web page has rebound its own DNS name.
        if not self._password and not is_loopback(re.sub(r":\d+$", "", host).strip("[]")):
            return PlainTextResponse("Without --password, Host must be a loopback address.", 403)
        if origin and urlsplit(origin).netloc != host:
            return PlainTextResponse("Requests from another origin are rejected.", 403)
        if not _ALLOWED_ROUTES.fullmatch(request.scope["path"]):
            return PlainTextResponse("Not found.", 404)
        return None

    def _has_password(self, request: Request) -> bool:
        try:
            encoded = request.headers.get("authorization", "").removeprefix("Basic ")
            password = base64.b64decode(encoded).partition(b":")[2]
        except ValueError:
            return False
        return secrets.compare_digest(password, (self._password or "").encode())


def _is_plain_json(body: bytes) -> bool:
    """Gradio copies or downloads the `path` of a file object in any component's value."""

    def reject_file_object(fields: dict[str, object]) -> dict[str, object]:
        if "path" in fields:
            raise ValueError("The body contains a file object.")
        return fields

    try:
        json.loads(body, object_hook=reject_file_object)
    except (ValueError, RecursionError):
        return False
    return True
