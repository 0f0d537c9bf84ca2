"""The asynchronous half, for trio and asyncio: only the waiting. Decisions are in `_exchange` and `_reading`."""

import weakref
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any, Self, TypeVar

import anyio
import httpx

from roadie_client._calls import Call
from roadie_client._deadline import Deadline
from roadie_client._exchange import Exchange, Settings
from roadie_client._reading import DRAIN_S, Reading
from roadie_client.errors import RoadieError
from roadie_client.events import Event
from roadie_client.replies import ClientToken, FinalMessage

T = TypeVar("T")
AsyncGetToken = Callable[[], Awaitable[str | ClientToken]]


async def _within(deadline: Deadline, work: Callable[[], Awaitable[T]]) -> T:
    remaining_s = deadline.check()
    if remaining_s is None:
        return await work()
    with anyio.move_on_after(remaining_s):
        return await work()
    raise deadline.passed()


async def _close(response: httpx.Response) -> None:
    with anyio.CancelScope(shield=True):
        await response.aclose()


async def _read_whole(response: httpx.Response) -> bytes:
    try:
        return await response.aread()
    finally:
        await _close(response)


class AsyncTransport:
    def __init__(self, settings: Settings, http: httpx.AsyncClient, get_token: AsyncGetToken | None) -> None:
        self.settings = settings
        self._http = http
        self._get_token = get_token
        self._token_lock = anyio.Lock()

    async def send(self, call: Call[T]) -> T:
        exchange = Exchange(self.settings, call)

        async def fetch() -> bytes:
            response = await self.open(exchange)
            with exchange.deadline.reading():
                return await _read_whole(response)

        return exchange.decode(await _within(exchange.deadline, fetch))

    async def open(self, exchange: Exchange[Any]) -> httpx.Response:
        """A successful response, with its body unread."""
        while True:
            if self._get_token:
                async with self._token_lock:
                    if self.settings.credentials.stale:
                        self.settings.credentials.store(await self._get_token())
            try:
                response = await self._http.send(exchange.request(self._http), stream=True, follow_redirects=False)
                if exchange.accepts(response):
                    return response
                await _read_whole(response)
            except httpx.RequestError as error:
                await anyio.sleep(exchange.after_failure(error))
            else:
                await anyio.sleep(exchange.after_refusal(response))


class AsyncStream(Reading):
    """The events of one answer. `async with`, or the first read, sends the request.

    Leaving `async with` closes the connection at once. Leaving a bare loop closes it when the event loop next runs.
    """

    def __init__(self, transport: AsyncTransport, call: Call[FinalMessage]) -> None:
        self._transport = transport
        self._exchange = Exchange(transport.settings, call)
        super().__init__(self._exchange.deadline)
        self._response: httpx.Response | None = None
        self._chunks: AsyncIterator[bytes] | None = None
        self._held: AsyncGenerator[Event, None] | None = None
        # Weak outside `async with`, so that `break` lets the event loop finalize the generator.
        self._events: Callable[[], AsyncGenerator[Event, None] | None] = lambda: None

    async def __aenter__(self) -> Self:
        await self._open()
        self._held = self.__aiter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __aiter__(self) -> AsyncGenerator[Event, None]:
        events = self._events() or self._read()
        self._events = weakref.ref(events)
        return events

    async def aclose(self) -> None:
        """Call it from the task that reads. To stop that task's read from elsewhere, cancel the task."""
        if events := self._events():
            await events.aclose()
        await self._release()

    async def final_message(self) -> FinalMessage:
        """Read whatever is left. Raises unless the answer is complete, so also after an `error` frame."""
        async for _ in self:
            pass
        return self._result()

    async def _open(self) -> httpx.Response:
        self._response = self._response or await _within(self._deadline, lambda: self._transport.open(self._exchange))
        return self._response

    async def _read(self) -> AsyncGenerator[Event, None]:
        if self._closed:
            return
        try:
            response = await self._open()
            self._begin(response)
            self._chunks = chunks = response.aiter_bytes()
            with self._deadline.reading():
                while not self._terminal:
                    # No cancel scope may span a `yield`: it would cancel the caller's own code.
                    for event in self._feed(await _within(self._deadline, lambda: anext(chunks, None))):
                        yield event
            await self._drain(DRAIN_S)
        except RoadieError as error:
            self._fail(error)
        finally:
            await self._release()

    async def _drain(self, limit_s: float) -> None:
        if self._chunks:
            with anyio.move_on_after(limit_s), suppress(httpx.RequestError):
                async for _ in self._chunks:
                    pass

    async def _release(self) -> None:
        self._closed = True
        try:
            # A cancelled read unwinds httpx's nested generators, which `aclose` would leave to the collector.
            await self._drain(0)
        finally:
            if self._response:
                await _close(self._response)
