"""An httpx transport for streams: HTTP/1.1 on trio, parsed by httptools, with a stack of idle connections.

HTTP/1.1 because closing the connection is the one signal that stops a provider. There is no limit on connections,
since admission limits streams. Each read yields all the body that it brought, however many chunks that was.
"""

import socket
import ssl
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Self

import httptools
import httpx
import trio

from adapters.pump import attend
from adapters.wire import READ_BYTES, Wire

CONNECT_TIMEOUT_S = 10.0
_IDLE_S = 30.0
_TAIL_S = 1.0
_MAX_UNPARSED_BYTES = 256 * 1024

Take = Callable[[bytes, float], bool]
"""Gets part of a body, and trio's time when it arrived."""

_Origin = tuple[str, str, int | None]


class ResponseReader(httpx.AsyncByteStream):
    """One response on one connection. httptools calls the `on_*` methods."""

    __slots__ = ("_complete", "_failure", "_parser", "_pieces", "_recv", "_take", "_unparsed_bytes")

    def __init__(self, transport: "StreamTransport", origin: _Origin, wire: Wire) -> None:
        self._transport, self._origin, self._wire = transport, origin, wire
        self._recv = wire.recv
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        self.status = 0
        self.headers: list[tuple[bytes, bytes]] = []
        self._unparsed_bytes = 0
        self._delimited = self._complete = self._reusable = False
        self._failure: Exception | None = None
        self._take: Take | None = None

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name, value))
        self._delimited = self._delimited or name.lower() in (b"content-length", b"transfer-encoding")

    def on_headers_complete(self) -> None:
        assert self._parser is not None
        if (status := self._parser.get_status_code()) < 200:
            self.headers.clear()
            self._delimited = False
        elif self.status:
            raise ValueError("a second response to one request")
        else:
            self.status = status

    def on_message_complete(self) -> None:
        if self.status and self._parser is not None:
            self._complete, self._reusable = True, self._parser.should_keep_alive() and not self._wire.unsent

    def _step(self, now: float, readable: bool = True) -> bool:
        """Parse what has arrived, and pass it on. A failure waits until the body before it has been taken."""
        recv, pieces, take = self._recv, self._pieces, self._take
        try:
            if data := recv(READ_BYTES) if readable else None:
                self._parser.feed_data(data)  # type: ignore[union-attr]
                self._unparsed_bytes = 0 if pieces else self._unparsed_bytes + len(data)
            elif data is not None:
                self._hung_up()
        except BlockingIOError:
            pass
        except OSError as error:
            self._failure = httpx.ReadError(str(error))
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._failure = httpx.DecodingError(f"the response is not HTTP/1.1: {error}")
        if take is None:
            if self.status:
                return True
        elif pieces:
            data = b"".join(pieces)
            pieces.clear()
            if take(data, now):
                return True
        if self._complete and take is not None:
            take(b"", now)
            return True
        if self._failure is not None:
            raise self._failure
        if self._unparsed_bytes > _MAX_UNPARSED_BYTES:
            raise httpx.DecodingError("the response's headers do not end")
        return False

    def _hung_up(self) -> None:
        if self.status and not self._delimited:
            self._complete = True
        else:
            self._failure = httpx.ReadError("the connection closed before the response ended")

    async def read_head(self) -> None:
        await attend(self._wire.fd, self._step)

    async def pump(self, take: Take) -> None:
        """Give `take` the body as it arrives, and then `b""`, until it returns true."""
        self._take = take
        try:
            if not self._step(trio.current_time(), readable=False):
                await attend(self._wire.fd, self._step)
        finally:
            self._take = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        taken: list[bytes] = []

        def take(data: bytes, _now: float) -> bool:
            taken.append(data)
            return True

        await self.pump(take)
        if not taken[0]:
            raise StopAsyncIteration
        return taken[0]

    async def aclose(self) -> None:
        if self._parser is not None:
            self._parser = None
            if self._reusable and self._failure is None:
                self._transport.keep(self._origin, self._wire)
            else:
                self._wire.close()

    async def release(self) -> None:
        """The answer is whole. If the body has yet to end, another task waits for that and keeps the socket."""
        if self._complete:
            await self.aclose()
        else:
            self._transport.nursery.start_soon(self._read_tail)

    async def _read_tail(self) -> None:
        try:
            with trio.move_on_after(_TAIL_S), suppress(httpx.HTTPError):
                await self.pump(lambda _data, _now: False)
        finally:
            await self.aclose()


class StreamTransport(httpx.AsyncBaseTransport):
    """Requests must carry their own `host` and `content-length`. Cancel `nursery` to close the idle connections."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self.nursery = nursery
        self._idle: defaultdict[_Origin, list[tuple[float, Wire]]] = defaultdict(list)
        nursery.start_soon(self._expire_idle)

    @cached_property
    def tls_context(self) -> ssl.SSLContext:
        return httpx.create_ssl_context()

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url = request.url
        origin = (url.scheme, url.raw_host.decode(), url.port)
        wire = self._reuse(origin) or await self._connect(origin)
        reader = ResponseReader(self, origin, wire)
        try:
            await self._send(wire, request)
            await reader.read_head()
        except BaseException:
            await reader.aclose()
            raise
        response = httpx.Response(reader.status, headers=reader.headers, stream=reader)
        reader.headers.clear()
        return response

    @staticmethod
    async def _send(wire: Wire, request: httpx.Request) -> None:
        assert isinstance(request.stream, httpx.AsyncByteStream)
        headers = b"\r\n".join(map(b": ".join, request.headers.raw))
        wire.queue(b"%b %b HTTP/1.1\r\n%b\r\n\r\n" % (request.method.encode(), request.url.raw_path, headers))
        try:
            async for piece in request.stream:
                wire.queue(piece)
                await wire.drain()
            await wire.drain()
        except OSError:
            pass  # a provider may refuse a request before it has read it all, and its answer says why

    def _reuse(self, origin: _Origin) -> Wire | None:
        idle = self._idle[origin]
        while idle:
            _, wire = idle.pop()
            try:
                if wire.poll() is None:
                    return wire
            except OSError:
                pass
            wire.close()
        return None

    async def _connect(self, origin: _Origin) -> Wire:
        scheme, host, port = origin
        try:
            with trio.fail_after(CONNECT_TIMEOUT_S):
                stream = await trio.open_tcp_stream(host, port or (443 if scheme == "https" else 80))
                wire = Wire(stream.socket)
                try:
                    wire.socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                    if scheme == "https":
                        await wire.start_tls(self.tls_context, host)
                except BaseException:
                    wire.close()
                    raise
        except trio.TooSlowError:
            raise httpx.ConnectTimeout(f"no connection within {CONNECT_TIMEOUT_S:g} s") from None
        except OSError as error:
            cause = error.__cause__.exceptions[0] if isinstance(error.__cause__, ExceptionGroup) else error
            raise httpx.ConnectError(getattr(cause, "strerror", None) or str(cause)) from error
        return wire

    def keep(self, origin: _Origin, wire: Wire) -> None:
        self._idle[origin].append((trio.current_time(), wire))

    async def _expire_idle(self) -> None:
        try:
            while True:
                await trio.sleep(_IDLE_S / 6)
                self._close_idle(before=trio.current_time() - _IDLE_S)
        finally:
            self._close_idle(before=float("inf"))

    def _close_idle(self, before: float) -> None:
        for idle in self._idle.values():
            expired = [wire for since, wire in idle if since < before]
            del idle[: len(expired)]
            for wire in expired:
                wire.close()
