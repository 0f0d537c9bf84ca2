"""Sends a `Call` through the right httpx transport, and turns httpx's exceptions into `ProviderError`.

Transports are used without a client, so there are no cookies to cross tenants, no redirects and no hidden timeouts.
"""

import urllib.request
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import lru_cache
from typing import Self

import httpx
import trio

from adapters.demo import DEMO_HOST, DemoTransport
from adapters.errors import ProviderError
from adapters.protocol import Call
from adapters.transport import CONNECT_TIMEOUT_S, ResponseReader, StreamTransport, Take

_MAX_ERROR_BYTES = 64 * 1024
_ERROR_BODY_S = 2.0
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_EXTENSIONS = {"timeout": {"connect": CONNECT_TIMEOUT_S}}


class _RequestBody(httpx.AsyncByteStream):
    """A transport asks for more only once it has written the body, which is when the request counts as sent."""

    def __init__(self, body: bytes, on_sent: Callable[[], None]) -> None:
        self._body: bytes | None = body
        self._on_sent = on_sent
        self.sent = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        if self._body is not None:
            body, self._body = self._body, None
            return body
        self.sent = True
        self._on_sent()
        raise StopAsyncIteration


def _failure(error: httpx.HTTPError, sent: bool) -> ProviderError:
    detail = str(error) or type(error).__name__
    if not sent:
        return ProviderError("unreachable", "transient", f"could not be reached: {detail}")
    if isinstance(error, httpx.DecodingError):
        return ProviderError("malformed", "target", detail)
    return ProviderError("dropped", "transient", f"the connection was lost: {detail}")


class Reply:
    __slots__ = ("_pieces", "_stream", "headers", "status")

    def __init__(self, response: httpx.Response) -> None:
        assert isinstance(response.stream, httpx.AsyncByteStream)
        self.status = response.status_code
        self.headers = {k.decode("latin-1").lower(): v.decode("latin-1") for k, v in response.headers.raw}
        self._stream = response.stream
        self._pieces = response.stream.__aiter__()

    async def read(self) -> bytes:
        """Empty at a clean end of the body."""
        try:
            return await self._pieces.__anext__()
        except StopAsyncIteration:
            return b""
        except httpx.HTTPError as error:
            raise _failure(error, sent=True) from error

    async def pump(self, take: Take) -> None:
        """Give `take` each `read` until it returns true, as it must at the end. This is the cheaper way to read."""
        if not isinstance(self._stream, ResponseReader):
            while not take(await self.read(), trio.current_time()):
                pass
            return
        try:
            await self._stream.pump(take)
        except httpx.HTTPError as error:
            raise _failure(error, sent=True) from error

    async def read_error(self) -> bytes:
        """As much of an error's body as comes quickly. The status has already said what matters."""
        body = b""
        with trio.move_on_after(_ERROR_BODY_S), suppress(ProviderError):
            while len(body) < _MAX_ERROR_BYTES and (data := await self.read()):
                body += data
        return body

    async def close(self, *, whole: bool = False) -> None:
        """Closing before the answer is whole is what stops the provider. Works under cancellation."""
        if isinstance(self._stream, ResponseReader):
            await (self._stream.release() if whole else self._stream.aclose())
        else:
            with trio.CancelScope(shield=True):
                await self._stream.aclose()


class Upstream:
    def __init__(self, direct: StreamTransport) -> None:
        self._direct = direct
        self.proxied: dict[str, httpx.AsyncHTTPTransport] = {}
        self._locate = lru_cache(maxsize=1024)(self._find_transport)

    def _find_transport(self, address: str) -> tuple[httpx.URL, bytes, httpx.AsyncBaseTransport]:
        url = httpx.URL(address)
        if url.host == DEMO_HOST:
            return url, url.netloc, DemoTransport()
        proxies = urllib.request.getproxies()
        proxy = proxies.get(url.scheme) or proxies.get("all")
        if not proxy or url.host in _LOOPBACK or urllib.request.proxy_bypass(url.netloc.decode()):
            return url, url.netloc, self._direct
        if proxy not in self.proxied:
            self.proxied[proxy] = httpx.AsyncHTTPTransport(
                verify=self._direct.tls_context,
                proxy=proxy if "://" in proxy else f"http://{proxy}",
                limits=httpx.Limits(max_connections=None, max_keepalive_connections=64),
            )
        return url, url.netloc, self.proxied[proxy]

    async def send(self, call: Call, on_sent: Callable[[], None] = lambda: None) -> Reply:
        """Returns once the status has arrived; the caller closes the reply. The call gives up its body."""
        try:
            url, host, transport = self._locate(call.url)
        except httpx.InvalidURL as error:
            raise ProviderError("unreachable", "target", f"has no valid address: {error}") from error
        headers = [(b"host", host), (b"accept-encoding", b"identity"), *call.headers]
        if call.body:
            headers.append((b"content-length", b"%d" % len(call.body)))
        body, call.body = _RequestBody(call.body, on_sent), b""
        request = httpx.Request(call.method, url, headers=headers, stream=body, extensions=_EXTENSIONS)
        try:
            return Reply(await transport.handle_async_request(request))
        except httpx.HTTPError as error:
            raise _failure(error, body.sent) from error


@asynccontextmanager
async def open_upstream() -> AsyncIterator[Upstream]:
    async with trio.open_nursery() as nursery:
        upstream = Upstream(StreamTransport(nursery))
        try:
            yield upstream
        finally:
            nursery.cancel_scope.cancel()
            with trio.CancelScope(shield=True):
                for transport in upstream.proxied.values():
                    await transport.aclose()
