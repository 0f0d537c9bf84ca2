"""The events of a stream. Tell them apart with `match`, `isinstance` or `type`."""

from typing import Any, ClassVar, Literal

from msgspec import Struct, field

from roadie_client.replies import ErrorDetail, Metered, Record


class MessageStart(Record, tag="message_start"):
    type: ClassVar[Literal["message_start"]] = "message_start"
    model: str = ""
    provider_request_id: str | None = field(default=None, name="providerRequestId")


class ContentDelta(Record, tag="content_delta", gc=False):
    type: ClassVar[Literal["content_delta"]] = "content_delta"
    delta: str


class ReasoningDelta(Record, tag="reasoning_delta", gc=False):
    type: ClassVar[Literal["reasoning_delta"]] = "reasoning_delta"
    delta: str


class ToolCallDelta(Record, tag="tool_call_delta", kw_only=True, gc=False):
    type: ClassVar[Literal["tool_call_delta"]] = "tool_call_delta"
    index: int
    id: str | None = None
    name: str | None = None
    arguments_delta: str = field(name="argumentsDelta")


class MessageEnd(Metered, tag="message_end"):
    type: ClassVar[Literal["message_end"]] = "message_end"
    finish_reason: str | None = None


class ErrorEvent(Metered, tag="error"):
    type: ClassVar[Literal["error"]] = "error"
    error: ErrorDetail


class UnknownEvent(Struct):
    """An event from a newer gateway. `data` is the whole frame."""

    type: ClassVar[Literal["unknown"]] = "unknown"
    data: dict[str, Any]


KnownEvent = MessageStart | ContentDelta | ReasoningDelta | ToolCallDelta | MessageEnd | ErrorEvent
Event = KnownEvent | UnknownEvent
