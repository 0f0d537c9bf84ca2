"""The table of wire protocols."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from adapters.anthropic_messages import decoder as anthropic_decoder
from adapters.anthropic_messages import request as anthropic
from adapters.endpoint import Endpoint
from adapters.events import Answer
from adapters.openai_chat import decoder as chat_decoder
from adapters.openai_chat import request as chat
from adapters.options import Allowlist
from adapters.protocol import Call, Decoder
from adapters.request import ChatRequest, EmbeddingsRequest, ImageRequest, Operation


def _listing_url(endpoint: Endpoint) -> str | None:
    path = endpoint.vendor.probe_path
    return endpoint.url(path) if path else None


class Wire(Struct, frozen=True, kw_only=True):
    options: dict[Operation, Allowlist]
    """One entry for each operation that the protocol has."""
    chat: Callable[[Endpoint, ChatRequest, str, int | None, dict[str, Any]], Call]
    decoder: Callable[[Answer, str], Decoder]
    embeddings: Callable[[Endpoint, EmbeddingsRequest, str, dict[str, Any]], Call] | None = None
    images: Callable[[Endpoint, ImageRequest, str, dict[str, Any]], Call] | None = None
    key_header: str = "authorization"
    headers: dict[str, str] = {}
    probe_url: Callable[[Endpoint], str | None] = _listing_url


WIRES = {
    "openai-chat": Wire(options={"chat": chat.OPTIONS}, chat=chat.build, decoder=chat_decoder.OpenAIChatDecoder),
    "anthropic-messages": Wire(
        options={"chat": anthropic.OPTIONS},
        chat=anthropic.build,
        decoder=anthropic_decoder.AnthropicDecoder,
        key_header="x-api-key",
        headers={"anthropic-version": "2023-06-01"},
    ),
}
