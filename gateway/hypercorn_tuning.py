"""All use of Hypercorn's private parts. Hypercorn still listens, speaks HTTP/1.1 and runs the ASGI lifespan.

`install` replaces the class that serves one connection, because the stock one
- shields its writes, so a reader that stalls blocks the finalizer and shutdown for ever;
- cannot switch off cleartext HTTP/2, which has no backpressure and where a late body kills the worker;
- has no deadline for slow headers, and resets a client that is still uploading when it is refused;
- takes a lock, a cancel scope and several task switches for every write.

Here a write only queues bytes. The caller says when to flush, so that a response's pieces share a system call.
"""

import logging
import socket
import ssl
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from email.utils import formatdate
from functools import lru_cache
from math import inf
from typing import Any, ClassVar, cast

import h11
import hypercorn.trio.run
import trio
from hypercorn.config import Config
from hypercorn.events import Closed, Event, RawData, Updated
from hypercorn.protocol.h11 import H11Protocol
from hypercorn.trio.worker_context import EventWrapper, WorkerContext
from hypercorn.typing import AppWrapper, ConnectionState
from hypercorn.utils import parse_socket_addr

from adapters.wire import Wire
from gateway.settings import ServerSettings

Headers = list[tuple[bytes, bytes]]

MAX_BODY_BYTES = 32 * 1024 * 1024
_LINGER_S = 5.0
_CLOSING_GRACE_S = 1.0
_CHUNK = b"%x\r\n%b\r\n"
_UNCHUNKED = b"%.0a%b"  # prints nothing of the length

log = logging.getLogger("roadie")


@lru_cache(maxsize=1)
def _date(second: int) -> bytes:
    return b"date: " + formatdate(second, usegmt=True).encode()


class _PipelinedError(Exception):
    """Bytes arrived while a response was in progress."""


class _NoPipelining:
    """Stands in for the event that Hypercorn would block on, since a blocked reader cannot see the client leave."""

    async def clear(self) -> None:
        raise _PipelinedError

    async def set(self) -> None:
        pass


class _Http11Only(H11Protocol):
    async def _check_protocol(self, event: h11.Request) -> None:
        """An offer to upgrade, to HTTP/2 or a WebSocket, is declined by answering in HTTP/1.1."""
        if event.method == b"GET":
            event.headers._full_items[:] = [item for item in event.headers._full_items if item[1] != b"upgrade"]


class RequestBody:
    """Takes the place of Hypercorn's channel to the app. Bytes past the limit are counted, not kept."""

    __slots__ = ("changed", "complete", "pieces", "size")

    def __init__(self) -> None:
        self.pieces: list[bytes] = []
        self.size = 0
        self.complete = False
        self.changed: trio.Event | None = None

    async def put(self, message: dict[str, Any]) -> None:
        if data := message.get("body"):
            self.size += len(data)
            if self.size <= MAX_BODY_BYTES:
                self.pieces.append(data)
                return
        elif message["type"] == "http.request":
            self.complete = not message["more_body"]
        if self.changed is not None:
            self.changed.set()


class Connection:
    """One client's socket. The app finds it in the ASGI scope's `state`."""

    settings: ClassVar[ServerSettings] = ServerSettings()
    open: ClassVar[set["Connection"]] = set()
    closing_all: ClassVar[bool] = False
    _leaving: ClassVar[trio.CapacityLimiter] = trio.CapacityLimiter(16)
    """When thousands of clients leave together, the streams that stay get a turn after every few."""

    def __init__(self, app: AppWrapper, config: Config, context: WorkerContext, stream: trio.abc.Stream) -> None:
        self._app, self._config, self._context = app, config, context
        config.include_date_header = config.include_server_header = False
        self._tls: ssl.SSLContext | None = None
        if isinstance(stream, trio.SSLStream):
            self._tls, stream = stream.context, stream.transport_stream
        self.wire = Wire(cast(trio.SocketStream, stream).socket)
        self.body = RequestBody()
        self.gone = False
        self.on_gone: Callable[[], None] | None = None
        self.last_response = False
        self._reading = trio.CancelScope(relative_deadline=self.settings.header_timeout_s)
        self._idle = True
        self.chunk = _CHUNK
        """Frames part of a streamed body, given its length and its bytes."""
        self._more_head = b""

    @classmethod
    def close_when_idle(cls) -> None:
        """For shutdown. The grace lets a request that is already on its way be answered."""
        cls.closing_all = True
        for connection in cls.open:
            if connection._idle:
                connection._read_until(trio.current_time() + _CLOSING_GRACE_S)

    async def serve(self, state: ConnectionState) -> None:
        sock = self.wire.socket
        self.open.add(self)
        try:
            if sock.family != socket.AF_UNIX and hasattr(socket, "TCP_USER_TIMEOUT"):
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(self.settings.stall_timeout_s * 1000))
            client, server = (parse_socket_addr(sock.family, end) for end in (sock.getpeername(), sock.getsockname()))
            state, tasks = ConnectionState({**state, "connection": self}), cast(Any, self)
            self._protocol = _Http11Only(
                self._app, self._config, self._context, tasks, state, bool(self._tls), client, server, self._send
            )
            self._protocol.can_read = cast(Any, _NoPipelining())
            async with trio.open_nursery() as self._nursery:
                with self._reading, suppress(OSError):
                    await self._read_requests()
                if not self._idle:
                    async with self._leaving:
                        self.lose()
            await self._linger()
        except* OSError:
            pass
        except* Exception:
            log.exception("a connection failed")
        finally:
            self.open.discard(self)
            self.wire.close()
            self.__dict__.clear()  # it is in several cycles, and the collector seldom runs

    async def _read_requests(self) -> None:
        if self._tls is not None:
            self._tls.set_alpn_protocols(["http/1.1"])
            await self.wire.start_tls(self._tls, None)
        discarding = False
        while data := await self.wire.receive():
            if discarding:
                continue
            try:
                await self._protocol.handle(RawData(data))
            except _PipelinedError:
                discarding = self.last_response = True
            del data
            if self._idle:
                self._read_until(trio.current_time() + self.settings.header_timeout_s)
            self.wire.flush()

    async def _linger(self) -> None:
        """Closing a socket with unread bytes resets it, which would destroy a refusal before the client reads it."""
        if self._protocol.connection.their_state in (h11.SEND_BODY, h11.ERROR) or self.last_response:
            with trio.move_on_after(_LINGER_S):
                await self.wire.drain()
                self.wire.socket.shutdown(socket.SHUT_WR)
                while await self.wire.receive():
                    pass

    def _read_until(self, deadline: float) -> None:
        self._reading.deadline = min(self._reading.deadline, deadline)

    async def _send(self, event: Event) -> None:
        if isinstance(event, RawData):
            data = event.data[:-2] + self._more_head if self._more_head else event.data
            self._more_head = b""
            if data and not self.gone:
                self.wire.queue(data)
        elif isinstance(event, Updated):
            self._idle = event.idle
            if not event.idle:
                self._reading.deadline = inf
            elif self.last_response:
                self._reading.cancel()
            else:
                idle_s = _CLOSING_GRACE_S if self.closing_all else self.settings.keep_alive_s
                self._reading.relative_deadline = idle_s
        elif isinstance(event, Closed):
            self._idle = self._protocol.stream is None
            self._reading.cancel()

    async def spawn_app(
        self, app: AppWrapper, config: Config, scope: Any, send: Callable[[Any], Awaitable[None]]
    ) -> Callable[[dict[str, Any]], Awaitable[None]]:
        """The part of Hypercorn's task group that its HTTP/1.1 protocol uses."""
        self.body = RequestBody()
        self.chunk = _CHUNK if scope["http_version"] == "1.1" else _UNCHUNKED
        self._app_send: Any = send
        self._nursery.start_soon(self._run_app, scope, send)
        return self.body.put

    async def _run_app(self, scope: Any, send: Callable[[Any], Awaitable[None]]) -> None:
        try:
            await cast(Any, self._app)(scope, None, send, None, None)
        finally:
            await send(None)
            self.flush()

    def start_response(self, status: int, headers: Headers, length: int | None) -> None:
        """Queue the head, to leave with the first write.

        h11 checks each header three times, so it sees only those that frame the body. The rest are the gateway's own
        words, or values that h11 has already checked in the request.
        """
        framing = [] if length is None else [(b"content-length", b"%d" % length)]
        if self.last_response or self.closing_all or not self.body.complete:
            framing.append((b"connection", b"close"))
        self._more_head = b"%b\r\n%b\r\n\r\n" % (b"\r\n".join(map(b": ".join, headers)), _date(int(time.time())))
        self._send_now({"type": "http.response.start", "status": status, "headers": framing})

    def queue_body(self, data: bytes) -> None:
        """Part of a body whose length was given."""
        self._send_now({"type": "http.response.body", "body": data, "more_body": True})

    def queue_chunk(self, data: bytes) -> None:
        """Part of a streamed body, which h11 need not see."""
        if data and not self.gone:
            self.wire.queue(self.chunk % (len(data), data))

    async def finish_response(self, last_part: bytes = b"") -> None:
        self.queue_chunk(last_part)
        self._send_now({"type": "http.response.body"})
        await self.drain()

    def _send_now(self, message: dict[str, Any]) -> None:
        """ASGI's `send`. Here that only queues bytes and never waits, so it is run to its end in one step."""
        try:
            self._app_send(message).send(None)
        except StopIteration:
            return
        raise RuntimeError("Hypercorn waited while sending")

    def flush(self) -> None:
        try:
            self.wire.flush()
        except OSError:
            self.lose()

    async def drain(self) -> None:
        try:
            await self.wire.drain(self.settings.stall_timeout_s)
        except (OSError, trio.BusyResourceError):
            self.lose()

    def lose(self) -> None:
        """The client has left, or has stopped reading."""
        self.gone = True
        self.wire.unsent.clear()
        self._reading.cancel()
        if self.body.changed is not None:
            self.body.changed.set()
        if self.on_gone is not None:
            self.on_gone()


async def _serve_connection(
    app: AppWrapper, config: Config, context: WorkerContext, state: ConnectionState, stream: trio.abc.Stream
) -> None:
    await Connection(app, config, context, stream).serve(state)


class _Terminated(EventWrapper):
    """Hypercorn sets this once it has stopped listening, and only then starts to count `graceful_timeout`."""

    async def set(self) -> None:
        if Server.current.after_listening is not None:
            await Server.current.after_listening()
        await super().set()


class Server(WorkerContext):
    """This process's Hypercorn. Setting `terminate` makes it stop listening, await `after_listening` and return."""

    current: ClassVar["Server"]

    def __init__(self, max_requests: int | None) -> None:
        super().__init__(max_requests)
        self.after_listening: Callable[[], Awaitable[None]] | None = None
        self.terminated, Server.current = _Terminated(), self


def install() -> None:
    """Call before Hypercorn starts to serve. Its own command imports the app first, which is early enough."""
    hypercorn.trio.run.TCPServer = _serve_connection  # type: ignore[attr-defined, assignment]
    hypercorn.trio.run.WorkerContext = Server  # type: ignore[attr-defined]
