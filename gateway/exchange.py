"""One HTTP request and its response, written straight to the connection.

A handler streams from inside its own call, never from a generator, so that its `finally` always runs.
"""

import random
import time
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from typing import Any

import msgspec
import trio
from quart import Response

from finalizer.caller import Caller
from finalizer.errors import ApiError
from gateway.formats.errors import error_body
from gateway.hypercorn_tuning import MAX_BODY_BYTES, Connection, Headers
from gateway.worker import Worker

ANSWERED = Response()
"""What a handler returns to Quart once it has responded through its exchange."""

_JSON = b"application/json"
_WRITE_BYTES = 256 * 1024

current: ContextVar["Exchange"] = ContextVar("exchange")


class Exchange:
    def __init__(self, worker: Worker, scope: Mapping[str, Any]) -> None:
        self.worker = worker
        self.connection: Connection = scope["state"]["connection"]
        self.started_at = time.time()
        self.id = f"req_{int(self.started_at * 1000):012x}{random.getrandbits(80):020x}"
        self.method: str = scope["method"]
        self.path: str = scope["path"]
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.response_headers: Headers = [(b"x-request-id", self.id.encode())]
        self.error_body: Callable[[ApiError, str], bytes] = error_body
        self.status: int | None = None
        """Set once the client has been sent a byte."""
        self._body = self.connection.body

    def header(self, name: bytes) -> str | None:
        value = self.headers.get(name)
        return None if value is None else value.decode("latin-1")

    def secret(self) -> str:
        scheme, _, secret = (self.header(b"authorization") or "").partition(" ")
        return (secret if scheme.lower() == "bearer" else self.header(b"x-api-key") or "").strip()

    async def authenticate(self) -> Caller:
        if not (secret := self.secret()):
            raise ApiError(401, "missing_api_key", "Send an API key as `Authorization: Bearer KEY` or `x-api-key`.")
        return await self.worker.finalizer.authenticate(secret)

    async def body(self) -> bytes:
        """The request's body. It can be taken once."""
        body, declared = self._body, int(self.headers.get(b"content-length", 0))
        if not body.complete and max(declared, body.size) <= MAX_BODY_BYTES and not self.connection.gone:
            body.changed = trio.Event()
            with trio.move_on_after(self.connection.settings.body_timeout_s):
                await body.changed.wait()
        pieces, body.pieces = body.pieces, []
        if max(declared, body.size) > MAX_BODY_BYTES:
            raise ApiError(413, "request_too_large", f"The body is past the limit of {MAX_BODY_BYTES >> 20} MiB.")
        if not body.complete:
            limit_s = self.connection.settings.body_timeout_s
            raise ApiError(408, "request_timeout", f"The body did not arrive within {limit_s:g} s.")
        return b"".join(pieces)

    def add_headers(self, headers: Mapping[str, str]) -> None:
        self.response_headers += [(name.lower().encode(), value.encode()) for name, value in headers.items()]

    def start(self, status: int, headers: Iterable[tuple[bytes, bytes]], length: int | None = None) -> None:
        """The body goes to `connection`."""
        self.status = status
        self.connection.start_response(status, [*self.response_headers, *headers], length)
        self.response_headers.clear()

    async def respond(self, status: int, pieces: list[bytes], headers: Headers | None = None) -> Response:
        """A whole response. A large one leaves in parts, so that other streams run in between."""
        headers = headers or [(b"content-type", _JSON), (b"cache-control", b"no-store")]
        self.start(status, headers, sum(map(len, pieces)))
        queued = 0
        for piece in pieces:
            for start in range(0, len(piece), _WRITE_BYTES):
                if queued >= _WRITE_BYTES:
                    await self.connection.drain()
                    await trio.lowlevel.checkpoint()
                    queued = 0
                part = piece[start : start + _WRITE_BYTES]
                self.connection.queue_body(part)
                queued += len(part)
        await self.connection.finish_response()
        return ANSWERED

    async def json(self, value: object, status: int = 200) -> Response:
        return await self.respond(status, [msgspec.json.encode(value)])

    async def refuse(self, error: ApiError) -> Response:
        self.add_headers(error.headers)
        return await self.respond(error.status, [self.error_body(error, self.id)])
