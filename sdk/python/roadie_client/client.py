"""The two clients. Each method names a call in `_calls`, and its transport does the rest."""

from typing import Generic, Self, TypeVar, Unpack

import httpx

from roadie_client import _calls
from roadie_client._async_io import AsyncGetToken, AsyncStream, AsyncTransport
from roadie_client._exchange import LIMITS, Settings
from roadie_client._sync_io import GetToken, Stream, Transport
from roadie_client.ledger import ReceiptPage, RequestsQuery, UsageQuery, UsageReport
from roadie_client.params import (
    ChatCreateParams,
    ChatStreamParams,
    ClientTokenParams,
    EmbeddingsParams,
    ImageParams,
    Options,
)
from roadie_client.replies import ChatReply, ClientToken, EmbeddingsReply, ImageReply, ModelList, Receipt

T = TypeVar("T", Transport, AsyncTransport)


class _Resource(Generic[T]):
    def __init__(self, transport: T) -> None:
        self._transport: T = transport


class Chat(_Resource[Transport]):
    def create(self, **params: Unpack[ChatCreateParams]) -> ChatReply:
        return self._transport.send(_calls.chat(params))

    def stream(self, **params: Unpack[ChatStreamParams]) -> Stream:
        return Stream(self._transport, _calls.stream(params))


class Embeddings(_Resource[Transport]):
    def create(self, **params: Unpack[EmbeddingsParams]) -> EmbeddingsReply:
        return self._transport.send(_calls.embeddings(params))


class Images(_Resource[Transport]):
    def generate(self, **params: Unpack[ImageParams]) -> ImageReply:
        return self._transport.send(_calls.images(params))


class Models(_Resource[Transport]):
    def list(self, **options: Unpack[Options]) -> ModelList:
        return self._transport.send(_calls.models(options))


class Requests(_Resource[Transport]):
    def get(self, request_id: str | None, **options: Unpack[Options]) -> Receipt:
        return self._transport.send(_calls.receipt(request_id, options))

    def cancel(self, request_id: str | None, **options: Unpack[Options]) -> Receipt:
        """Stop the request, and return its final receipt, also if it had already ended."""
        return self._transport.send(_calls.cancel(request_id, options))

    def list(self, **query: Unpack[RequestsQuery]) -> ReceiptPage:
        return self._transport.send(_calls.receipts(query))


class UsageTotals(_Resource[Transport]):
    def get(self, **query: Unpack[UsageQuery]) -> UsageReport:
        return self._transport.send(_calls.usage(query))


class ClientTokens(_Resource[Transport]):
    def create(self, **params: Unpack[ClientTokenParams]) -> ClientToken:
        return self._transport.send(_calls.client_token(params))


class Roadie:
    """The blocking client. Threads may share it.

    `api_key` and `base_url` default to `ROADIE_API_KEY` and `ROADIE_BASE_URL`. In place of a key, `get_token` is called
    for the first client token and whenever one expires. An `http_client` that you pass stays yours to close.
    """

    def __init__(
        self,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        get_token: GetToken | None = None,
        timeout_ms: float | None = None,
        max_retries: int = 2,
        http_client: httpx.Client | None = None,
    ) -> None:
        settings = Settings(api_key, get_token is not None, base_url, timeout_ms, max_retries)
        self._http = http_client or httpx.Client(limits=LIMITS)
        self._owns_http = http_client is None
        transport = Transport(settings, self._http, get_token)
        self.chat = Chat(transport)
        self.embeddings = Embeddings(transport)
        self.images = Images(transport)
        self.models = Models(transport)
        self.requests = Requests(transport)
        self.usage = UsageTotals(transport)
        self.client_tokens = ClientTokens(transport)

    def close(self) -> None:
        if self._owns_http:
            self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncChat(_Resource[AsyncTransport]):
    async def create(self, **params: Unpack[ChatCreateParams]) -> ChatReply:
        return await self._transport.send(_calls.chat(params))

    def stream(self, **params: Unpack[ChatStreamParams]) -> AsyncStream:
        return AsyncStream(self._transport, _calls.stream(params))


class AsyncEmbeddings(_Resource[AsyncTransport]):
    async def create(self, **params: Unpack[EmbeddingsParams]) -> EmbeddingsReply:
        return await self._transport.send(_calls.embeddings(params))


class AsyncImages(_Resource[AsyncTransport]):
    async def generate(self, **params: Unpack[ImageParams]) -> ImageReply:
        return await self._transport.send(_calls.images(params))


class AsyncModels(_Resource[AsyncTransport]):
    async def list(self, **options: Unpack[Options]) -> ModelList:
        return await self._transport.send(_calls.models(options))


class AsyncRequests(_Resource[AsyncTransport]):
    async def get(self, request_id: str | None, **options: Unpack[Options]) -> Receipt:
        return await self._transport.send(_calls.receipt(request_id, options))

    async def cancel(self, request_id: str | None, **options: Unpack[Options]) -> Receipt:
        """Stop the request, and return its final receipt, also if it had already ended."""
        return await self._transport.send(_calls.cancel(request_id, options))

    async def list(self, **query: Unpack[RequestsQuery]) -> ReceiptPage:
        return await self._transport.send(_calls.receipts(query))


class AsyncUsageTotals(_Resource[AsyncTransport]):
    async def get(self, **query: Unpack[UsageQuery]) -> UsageReport:
        return await self._transport.send(_calls.usage(query))


class AsyncClientTokens(_Resource[AsyncTransport]):
    async def create(self, **params: Unpack[ClientTokenParams]) -> ClientToken:
        return await self._transport.send(_calls.client_token(params))


class AsyncRoadie:
    """The client for asyncio and trio. It takes the arguments of `Roadie`, with an asynchronous `get_token`."""

    def __init__(
        self,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        get_token: AsyncGetToken | None = None,
        timeout_ms: float | None = None,
        max_retries: int = 2,
        http_client: httpx.AsyncClient | None = None,
    ) -> None:
        settings = Settings(api_key, get_token is not None, base_url, timeout_ms, max_retries)
        self._http = http_client or httpx.AsyncClient(limits=LIMITS)
        self._owns_http = http_client is None
        transport = AsyncTransport(settings, self._http, get_token)
        self.chat = AsyncChat(transport)
        self.embeddings = AsyncEmbeddings(transport)
        self.images = AsyncImages(transport)
        self.models = AsyncModels(transport)
        self.requests = AsyncRequests(transport)
        self.usage = AsyncUsageTotals(transport)
        self.client_tokens = AsyncClientTokens(transport)

    async def aclose(self) -> None:
        if self._owns_http:
            await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
