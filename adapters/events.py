"""The unified events, and everything known so far about one provider's answer."""

from typing import Literal

from msgspec import Raw, Struct, field

FinishReason = Literal["stop", "length", "tool_calls", "content_filter"]


class ContentDelta(Struct, tag="content_delta", gc=False):
    delta: str


class ReasoningDelta(Struct, tag="reasoning_delta", gc=False):
    delta: str


class ToolCallDelta(Struct, tag="tool_call_delta", kw_only=True, omit_defaults=True, gc=False):
    """A fragment of a tool call. Calls are numbered from 0, and only the first fragment has `id` and `name`."""

    index: int
    id: str | None = None
    name: str | None = None
    delta: str = field(name="argumentsDelta")


Delta = ContentDelta | ReasoningDelta | ToolCallDelta


class Embedding(Struct, gc=False):
    index: int
    embedding: Raw
    """JSON, already in the encoding that the request asked for."""


class Image(Struct, omit_defaults=True, gc=False):
    b64_json: Raw = Raw()
    url: str | None = None
    revised_prompt: str | None = None


class Usage(Struct, gc=False):
    """A provider's own figures. `None` is a count that it has not sent."""

    input_tokens: int | None = None
    """Cache reads and writes included."""
    output_tokens: int | None = None
    """Reasoning included."""
    cached_input_tokens: int = 0
    cache_write_tokens: int = 0
    """Both lifetimes."""
    cache_write_1h_tokens: int = 0
    reasoning_tokens: int = 0
    input_audio_tokens: int = 0
    input_image_tokens: int = 0
    output_image_tokens: int = 0
    web_searches: int = 0
    service_tier: str | None = None
    cost_usd: float | None = None
    """What the provider says it charged, where it says."""
    other_models: "dict[str, Usage] | None" = None
    """The share of the counts above that other models used, and that is priced at their rates."""
    final: bool = False
    """These are the closing figures, not running totals."""


class Answer(Struct, gc=False):
    """A decoder writes this as bytes arrive. The relay and the finalizer only read it."""

    deltas: list[Delta] = []
    """All output so far, in order, with reasoning whether or not the client asked for it."""
    items: list[Embedding | Image] = []
    usage: Usage = field(default_factory=Usage)
    finish_reason: FinishReason | None = None
    stop_sequence: str | None = None
    request_id: str | None = None
    model: str | None = None
    """The provider's own name for the model that answered."""
