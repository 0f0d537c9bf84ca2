"""What callers send, as keyword arguments. Field names are those of the HTTP API."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Required, TypedDict

from roadie_client.replies import AssistantMessage

Framing = Literal["sse", "ndjson"]
Json = Mapping[str, Any]


class Options(TypedDict, total=False):
    timeout_ms: float | None
    """A deadline for the whole call: retries, and a stream to its end."""
    max_retries: int


class CreateOptions(Options, total=False):
    idempotency_key: str
    """Makes the gateway store the reply, so that a repeat of a completed call is not charged again."""


class EndUserParam(TypedDict, total=False):
    id: Required[str]
    plan: str


class Reasoning(TypedDict, total=False):
    effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
    budget_tokens: int
    include: bool


class ModelParams(TypedDict, total=False):
    model: Required[str]
    """A route's name, or `provider/model`."""
    user: EndUserParam | str | None
    metadata: Json | None
    provider_options: Mapping[str, Json] | None


class ChatParams(ModelParams, total=False):
    messages: Required[Sequence[Json | AssistantMessage]]
    max_output_tokens: int | None
    temperature: float | None
    top_p: float | None
    stop: str | Sequence[str] | None
    tools: Sequence[Json] | None
    tool_choice: Literal["none", "auto", "required"] | Json | None
    response_format: Json | None
    reasoning: Reasoning | None


class ChatCreateParams(ChatParams, CreateOptions):
    pass


class ChatStreamParams(ChatParams, Options, total=False):
    framing: Framing


class EmbeddingsParams(ModelParams, CreateOptions, total=False):
    input: Required[str | Sequence[str] | Sequence[int] | Sequence[Sequence[int]]]
    dimensions: int | None
    encoding_format: Literal["float", "base64"] | None


class ImageParams(ModelParams, CreateOptions, total=False):
    prompt: Required[str]
    n: int | None
    size: str | None
    quality: str | None
    response_format: Literal["url", "b64_json"] | None


class ClientTokenParams(Options, total=False):
    end_user: Required[EndUserParam]
    ttl_seconds: int | None
    scopes: Sequence[Literal["ai.chat", "ai.embed", "ai.image"]] | None
