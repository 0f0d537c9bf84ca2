"""What the gateway sends. Unknown fields are ignored, and names that a newer gateway may add to are plain strings."""

from typing import Any

from msgspec import Struct


class Record(Struct, kw_only=True, omit_defaults=True):
    pass


class Usage(Record):
    input_tokens: int
    output_tokens: int
    total_tokens: int
    source: str
    """`provider` or `estimated`."""
    cached_input_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0


class Cost(Record):
    estimated_usd: float


class Metered(Record, kw_only=True):
    usage: Usage | None = None
    cost: Cost | None = None
    """`None` when the model has no known price."""


class ErrorDetail(Record):
    message: str
    type: str | None = None
    code: str | None = None
    request_id: str | None = None
    param: str | None = None


class TextPart(Record):
    type: str
    text: str


class FunctionCall(Record):
    name: str
    arguments: str


class ToolCall(Record):
    id: str
    type: str
    function: FunctionCall


class AssistantMessage(Record):
    """Can be appended to `messages` as it is."""

    role: str
    content: list[TextPart]
    tool_calls: list[ToolCall] = []

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.content)


class FinalMessage(Metered, kw_only=True):
    id: str
    model: str
    message: AssistantMessage
    reasoning: str | None = None
    """Set when the request had `reasoning.include` and the model showed some."""
    finish_reason: str | None = None
    provider_request_id: str | None = None


class GatewayFacts(Record):
    fallback_used: bool
    retries: int
    latency_ms: float


class ChatReply(FinalMessage, kw_only=True):
    provider: str
    gateway: GatewayFacts


class DataReply(Metered, kw_only=True):
    id: str
    model: str
    provider: str
    provider_request_id: str | None = None
    gateway: GatewayFacts


class Embedding(Record):
    index: int
    embedding: list[float] | str
    """A string when the request asked for base64."""


class EmbeddingsReply(DataReply, kw_only=True):
    data: list[Embedding]


class Image(Record):
    b64_json: str | None = None
    url: str | None = None
    revised_prompt: str | None = None


class ImageReply(DataReply, kw_only=True):
    data: list[Image]


class Model(Record):
    id: str
    provider: str
    capabilities: list[str]


class ModelList(Record):
    data: list[Model]


class Attempt(Metered, kw_only=True):
    model: str
    provider: str
    result: str
    status: int | None = None
    provider_request_id: str | None = None
    duration_ms: int | None = None


class Key(Record):
    id: str
    name: str
    project: str


class EndUser(Record):
    id: str
    plan: str | None = None


class Timings(Record):
    started_at: str
    ended_at: str | None = None
    first_event_ms: int | None = None
    duration_ms: int | None = None


class Receipt(Metered, kw_only=True):
    id: str
    status: str
    """`open` or `final`."""
    outcome: str | None = None
    reason: str | None = None
    operation: str
    requested_model: str
    model: str | None = None
    provider: str | None = None
    spent: Cost | None = None
    """What budgets counted, where that is not `cost`."""
    attempts: list[Attempt]
    key: Key
    user: EndUser | None = None
    metadata: dict[str, Any] | None = None
    timings: Timings
    revision: int = 0
    """1 when this corrects the record of a request whose worker was thought to have crashed."""


class ClientToken(Record):
    token: str
    expires_at: str
    end_user_id: str
