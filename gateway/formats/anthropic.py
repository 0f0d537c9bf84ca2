"""Anthropic's Messages format: its replies, events, usage and errors."""

from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec import Raw, Struct

from adapters.events import Answer, Delta
from adapters.request import ChatRequest, TextPart, ToolCall
from finalizer.errors import ApiError
from finalizer.meter import Meter
from finalizer.receipt import BilledUsage, Charge
from gateway.formats.anthropic_blocks import SIGNATURE, Blocks, json_object
from gateway.formats.anthropic_request import decode_messages
from gateway.formats.base import StreamFormat
from gateway.formats.native import gather

StopReason = Literal["end_turn", "max_tokens", "stop_sequence", "tool_use", "refusal"]

_encode = msgspec.json.Encoder().encode

_START = (
    b'event: message_start\ndata: {"type":"message_start","message":{"id":"%b","type":"message","role":"assistant",'
    b'"model":%b,"content":[],"stop_reason":null,"stop_sequence":null,"usage":{"input_tokens":%d,'
    b'"cache_creation_input_tokens":%d,"cache_read_input_tokens":%d,"output_tokens":0}}}\n\n'
)
_END = (
    b'event: message_delta\ndata: {"type":"message_delta","delta":{"stop_reason":"%b","stop_sequence":%b},"usage":%b}'
    b'\n\nevent: message_stop\ndata: {"type":"message_stop"}\n\n'
)
_STOP_REASONS: dict[str | None, StopReason] = {
    "length": "max_tokens",
    "tool_calls": "tool_use",
    "content_filter": "refusal",
}
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}


class OutputDetails(Struct):
    thinking_tokens: int


class MessagesUsage(Struct):
    input_tokens: int
    """Without the cache's reads and writes."""
    cache_creation_input_tokens: int
    cache_read_input_tokens: int
    output_tokens: int
    output_tokens_details: OutputDetails


class ReplyThinking(Struct, tag="thinking"):
    thinking: str
    signature: str


class ReplyToolUse(Struct, tag="tool_use"):
    id: str
    name: str
    input: Raw


class MessagesReply(Struct, tag="message"):
    id: str
    role: Literal["assistant"]
    model: str
    content: list[ReplyThinking | TextPart | ReplyToolUse]
    stop_reason: StopReason
    stop_sequence: str | None
    usage: MessagesUsage


class MessagesErrorDetail(Struct, omit_defaults=True):
    type: str
    message: str
    code: str
    param: str | None = None


class MessagesError(Struct, tag="error"):
    error: MessagesErrorDetail
    request_id: str


class AnthropicMessages(StreamFormat):
    __slots__ = ("_blocks",)

    heartbeat = b'event: ping\ndata: {"type":"ping"}\n\n'

    def __init__(self, headers: dict[bytes, bytes]) -> None:
        self._betas = headers.get(b"anthropic-beta", b"").decode("latin-1")
        self._with_reasoning = False
        self._blocks = Blocks()

    def decode(self, body: bytes) -> ChatRequest:
        request = decode_messages(body, self._betas)
        self._with_reasoning = request.shows_reasoning
        return request

    def start(self, meter: Meter) -> bytes:
        """Most providers have sent no counts yet. `message_delta` has them all, and replaces these."""
        last = meter.attempts[-1]
        usage = last.answer.usage
        written, read = usage.cache_write_tokens, usage.cached_input_tokens
        fresh = max(0, (usage.input_tokens or 0) - written - read)
        return _START % (meter.id.encode(), _encode(last.target.name), fresh, written, read)

    def deltas(self, deltas: Sequence[Delta]) -> bytes:
        return self._blocks.add(deltas) or self.heartbeat  # the relay counts this as a write, and delays its own

    def end(self, meter: Meter, charge: Charge) -> bytes:
        reason, sequence = _stop(meter.attempts[-1].answer)
        return self._blocks.end() + _END % (reason.encode(), _encode(sequence), _encode(_usage(charge.usage)))

    def error(self, error: ApiError, meter: Meter, charge: Charge) -> bytes:
        return b"event: error\ndata: %b\n\n" % error_body(error, meter.id)

    def error_body(self, error: ApiError, request_id: str) -> bytes:
        return error_body(error, request_id)

    def whole(self, meter: Meter, charge: Charge) -> list[bytes]:
        last = meter.attempts[-1]
        text, reasoning, tool_calls = gather(last.answer)
        content: list[ReplyThinking | TextPart | ReplyToolUse] = []
        if reasoning and self._with_reasoning:
            content.append(ReplyThinking(reasoning, SIGNATURE))
        if text:
            content.append(TextPart(text))
        content += map(_tool_use, tool_calls)
        reply = MessagesReply(
            meter.id, "assistant", last.target.name, content, *_stop(last.answer), _usage(charge.usage)
        )
        return [_encode(reply)]


def error_body(error: ApiError, request_id: str) -> bytes:
    kind = _ERROR_TYPES.get(error.status, "invalid_request_error" if error.status < 500 else "api_error")
    return _encode(MessagesError(MessagesErrorDetail(kind, error.message, error.code, error.param), request_id))


def _tool_use(call: ToolCall) -> ReplyToolUse:
    """`input` must be an object. Arguments that were cut short or are broken must not pass for empty ones."""
    arguments = call.function.arguments
    return ReplyToolUse(
        call.id, call.function.name, json_object(arguments) or Raw(_encode({"INVALID_JSON": arguments}))
    )


def _stop(answer: Answer) -> tuple[StopReason, str | None]:
    if answer.finish_reason == "stop" and answer.stop_sequence:
        return "stop_sequence", answer.stop_sequence
    return _STOP_REASONS.get(answer.finish_reason, "end_turn"), None


def _usage(usage: BilledUsage) -> MessagesUsage:
    written, read = usage.cache_write_tokens, usage.cached_input_tokens
    fresh = usage.input_tokens - written - read
    return MessagesUsage(fresh, written, read, usage.output_tokens, OutputDetails(usage.reasoning_tokens))
