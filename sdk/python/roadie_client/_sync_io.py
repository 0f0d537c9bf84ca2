"""The blocking half: only the waiting. Decisions are in `_exchange` and `_reading`."""

import socket
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from typing import Any, Self, TypeVar

import httpx

from roadie_client._calls import Call
from roadie_client._deadline import Deadline
from roadie_client._exchange import Exchange, Settings
from roadie_client._reading import DRAIN_S, Reading
from roadie_client.errors import RoadieError
from roadie_client.events import Event
from roadie_client.replies import ClientToken, FinalMessage

T = TypeVar("T")
GetToken = Callable[[], str | ClientToken]


class _Body(httpx.SyncByteStream):
    """A body whose blocked read can be ended by a deadline or another thread: httpx only times each read alone."""

    def __init__(self, response: httpx.Response, deadline: Deadline) -> None:
        assert isinstance(response.stream, httpx.SyncByteStream)
        self._stream = response.stream
        network = response.extensions.get("network_stream")
        unshared = response.http_version != "HTTP/2"
        self._socket: socket.socket | None = network.get_extra_info("socket") if network and unshared else None
        self._lock = threading.Lock()
        self._timer: threading.Timer | None = None
        self._cut_at = time.monotonic() + threading.TIMEOUT_MAX
        self.cut_within(deadline.remaining_s)

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._stream)

    def cut_within(self, delay_s: float) -> None:
        if time.monotonic() + delay_s < self._cut_at:
            self._cut_at = time.monotonic() + delay_s
            if self._timer:
                self._timer.cancel()
            self._timer = threading.Timer(delay_s, self.cut)
            self._timer.daemon = True
            self._timer.start()

    def cut(self) -> None:
        with self._lock, suppress(OSError):
            if self._socket:
                # A TLS socket's own method would also drop its decryption, under the reader.
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def close(self) -> None:
        with self._lock:  # from here on, the socket may be serving another request
            self._socket = None
        if self._timer:
            self._timer.cancel()
        self._stream.close()


class Transport:
    def __init__(self, settings: Settings, http: httpx.Client, get_token: GetToken | None) -> None:
        self.settings = settings
        self._http = http
        self._get_token = get_token
        self._token_lock = threading.Lock()

    def send(self, call: Call[T]) -> T:
        exchange = Exchange(self.settings, call)
        with closing(self.open(exchange)[0]) as response, exchange.deadline.reading():
            return exchange.decode(response.read())

    def open(self, exchange: Exchange[Any]) -> tuple[httpx.Response, _Body]:
        """A successful response, with its body unread."""
        while True:
            if self._get_token:
                with self._token_lock:
                    if self.settings.credentials.stale:
                        self.settings.credentials.store(self._get_token())
            try:
                response = self._http.send(exchange.request(self._http), stream=True, follow_redirects=False)
                response.stream = body = _Body(response, exchange.deadline)
                if exchange.accepts(response):
                    return response, body
                with closing(response):
                    response.read()
            except httpx.RequestError as error:
                time.sleep(exchange.after_failure(error))
            else:
                time.sleep(exchange.after_refusal(response))


class Stream(Reading):
    """The events of one answer. `with`, or the first read, sends the request.

    Leaving `with`, or a bare loop, closes the connection.
    """

    def __init__(self, transport: Transport, call: Call[FinalMessage]) -> None:
        self._transport = transport
        self._exchange = Exchange(transport.settings, call)
        super().__init__(self._exchange.deadline)
        self._opened: tuple[httpx.Response, _Body] | None = None
        # Weak outside `with`, so that `break` drops the generator, which then closes the connection.
        self._events: Callable[[], Iterator[Event] | None] = lambda: None
        self._held: Iterator[Event] | None = None

    def __enter__(self) -> Self:
        self._open()
        self._held = iter(self)
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Event]:
        events = self._events() or self._read()
        self._events = weakref.ref(events)
        return events

    def abort(self) -> None:
        """Cut the connection of an open stream, from any thread. The loop that reads it ends."""
        self._closed = True
        if self._opened:
            self._opened[1].cut()

    def close(self) -> None:
        self._closed = True
        if self._opened:
            self._opened[0].close()

    def final_message(self) -> FinalMessage:
        """Read whatever is left. Raises unless the answer is complete, so also after an `error` frame."""
        for _ in self:
            pass
        return self._result()

    def _open(self) -> tuple[httpx.Response, _Body]:
        self._opened = self._opened or self._transport.open(self._exchange)
        return self._opened

    def _read(self) -> Iterator[Event]:
        if self._closed:
            return
        try:
            response, body = self._open()
            self._begin(response)
            chunks = response.iter_bytes()
            with self._deadline.reading():
                while not (self._terminal or self._closed):
                    yield from self._feed(next(chunks, None))
                if not self._closed:
                    body.cut_within(DRAIN_S)
                    for _ in chunks:
                        pass
        except RoadieError as error:
            self._fail(error)
        finally:
            self.close()
