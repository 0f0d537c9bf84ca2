"""The table of wire protocols."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from adapters.anthropic_messages import request as anthropic
from adapters.anthropic_messages.decoder import AnthropicDecoder
from adapters.bedrock_converse import media as bedrock_media
from adapters.bedrock_converse import request as bedrock
from adapters.bedrock_converse.decoder import BedrockDecoder
from adapters.endpoint import Endpoint
from adapters.events import Answer
from adapters.gemini import media as gemini_media
from adapters.gemini import request as gemini
from adapters.gemini.decoder import GeminiDecoder
from adapters.openai_chat import media as openai_media
from adapters.openai_chat import request as chat
from adapters.openai_chat.decoder import OpenAIChatDecoder
from adapters.openai_responses import request as responses
from adapters.openai_responses.decoder import ResponsesDecoder
from adapters.options import Allowlist
from adapters.protocol import Call, Decoder
from adapters.request import ChatRequest, EmbeddingsRequest, ImageRequest, Operation

ChatBuilder = Callable[[Endpoint, ChatRequest, str, int | None, dict[str, Any]], Call]


def _listing_url(endpoint: Endpoint) -> str | None:
    path = endpoint.vendor.probe_path
    return endpoint.url(path) if path else None


class WireProtocol(Struct, frozen=True, kw_only=True):
    options: dict[Operation, Allowlist]
    """One entry for each operation that the protocol has."""
    chat: ChatBuilder
    decoder: Callable[[Answer, str], Decoder]
    embeddings: Callable[[Endpoint, EmbeddingsRequest, str, dict[str, Any]], Call] | None = None
    images: Callable[[Endpoint, ImageRequest, str, dict[str, Any]], Call] | None = None
    key_header: str = "authorization"
    headers: dict[str, str] = {}
    probe_url: Callable[[Endpoint], str | None] = _listing_url


def _openai(build: ChatBuilder, options: Allowlist, decoder: Callable[[Answer, str], Decoder]) -> WireProtocol:
    return WireProtocol(
        options={"chat": options, "embeddings": openai_media.EMBEDDINGS_OPTIONS, "images": openai_media.IMAGES_OPTIONS},
        chat=build,
        decoder=decoder,
        embeddings=openai_media.embeddings,
        images=openai_media.images,
    )


PROTOCOLS = {
    "openai-chat": _openai(chat.build, chat.OPTIONS, OpenAIChatDecoder),
    "openai-responses": _openai(responses.build, responses.OPTIONS, ResponsesDecoder),
    "anthropic-messages": WireProtocol(
        options={"chat": anthropic.OPTIONS},
        chat=anthropic.build,
        decoder=AnthropicDecoder,
        key_header="x-api-key",
        headers={"anthropic-version": "2023-06-01"},
    ),
    "gemini": WireProtocol(
        options={
            "chat": gemini.OPTIONS,
            "embeddings": gemini_media.EMBEDDINGS_OPTIONS,
            "images": gemini_media.IMAGES_OPTIONS,
        },
        chat=gemini.build,
        decoder=GeminiDecoder,
        embeddings=gemini_media.embeddings,
        images=gemini_media.images,
        key_header="x-goog-api-key",
    ),
    "bedrock-converse": WireProtocol(
        options={
            "chat": bedrock.OPTIONS,
            "embeddings": bedrock_media.EMBEDDINGS_OPTIONS,
            "images": bedrock_media.IMAGES_OPTIONS,
        },
        chat=bedrock.build,
        decoder=BedrockDecoder,
        embeddings=bedrock_media.embeddings,
        images=bedrock_media.images,
        probe_url=bedrock.probe_url,
    ),
}
