"""OpenAI's Chat Completions format: its replies, chunks, usage and errors."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Literal, cast

import msgspec
from msgspec import UNSET, Struct, UnsetType

from adapters.events import ContentDelta, Delta, FinishReason, ReasoningDelta, ToolCallDelta
from adapters.request import ChatRequest, ToolCall
from finalizer.errors import ApiError
from finalizer.meter import Meter
from finalizer.receipt import BilledUsage, Charge, Record
from gateway.formats.base import StreamFormat
from gateway.formats.drop_in import frames
from gateway.formats.native import gather
from gateway.formats.openai_request import decode_completion

_encode = msgspec.json.Encoder().encode

_OPEN = b'data: {"id":"%b","object":"chat.completion.chunk","created":%d,"model":%b,"choices":['
_DELTA = b'{"index":0,"delta":{'
_CLOSE = b'},"finish_reason":null}]}\n\n'


class PromptDetails(Struct):
    cached_tokens: int
    cache_write_tokens: int


class CompletionDetails(Struct):
    reasoning_tokens: int


class CompletionUsage(Struct):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: PromptDetails
    completion_tokens_details: CompletionDetails


class ChoiceMessage(Struct, kw_only=True):
    role: Literal["assistant"]
    content: str | None
    refusal: None
    reasoning_content: str | UnsetType = UNSET
    tool_calls: list[ToolCall] | UnsetType = UNSET


class Choice(Struct):
    index: int
    message: ChoiceMessage
    logprobs: None
    finish_reason: FinishReason


class Completion(Struct):
    id: str
    object: Literal["chat.completion"]
    created: int
    model: str
    choices: list[Choice]
    usage: CompletionUsage


class CompletionErrorDetail(Struct):
    message: str
    type: str
    param: str | None
    code: str
    request_id: str


class CompletionError(Struct):
    error: CompletionErrorDetail


class _FunctionFragment(Record, kw_only=True):
    name: str | None = None
    arguments: str


class _CallFragment(Record, kw_only=True):
    index: int
    id: str | None = None
    type: str | None = None
    function: _FunctionFragment


class OpenAIChat(StreamFormat):
    __slots__ = ("_before_text",)

    def __init__(self, headers: dict[bytes, bytes]) -> None:
        self._with_usage = self._with_reasoning = False
        self._open = self._before_text = b""

    def decode(self, body: bytes) -> ChatRequest:
        request, self._with_usage = decode_completion(body)
        self._with_reasoning = request.shows_reasoning
        return request

    def start(self, meter: Meter) -> bytes:
        self._open = _OPEN % (meter.id.encode(), meter.started_at, _encode(meter.attempts[-1].target.name))
        self._before_text = self._open + _DELTA + b'"content":'
        return self._open + _DELTA + b'"role":"assistant","content":""' + _CLOSE

    def deltas(self, deltas: Sequence[Delta]) -> bytes:
        if len(deltas) == 1 and type(only := deltas[0]) is ContentDelta:
            return self._before_text + _encode(only.delta) + _CLOSE
        return b"".join([self._run(kind, run) for kind, run in groupby(deltas, type)])

    def _run(self, kind: type, run: Iterable[Delta]) -> bytes:
        if kind is ContentDelta:
            return frames(self._before_text, [delta.delta for delta in run], _CLOSE)
        if kind is ReasoningDelta:
            return frames(self._open + _DELTA + b'"reasoning_content":', [delta.delta for delta in run], _CLOSE)
        fragments = [
            _CallFragment(
                index=call.index,
                id=call.id,
                type=call.id and "function",
                function=_FunctionFragment(name=call.name, arguments=call.delta),
            )
            for call in cast(Iterable[ToolCallDelta], run)
        ]
        return frames(self._open + _DELTA + b'"tool_calls":[', fragments, b"]" + _CLOSE)

    def end(self, meter: Meter, charge: Charge) -> bytes:
        reason = meter.attempts[-1].answer.finish_reason or "stop"
        last = b'%b%b},"finish_reason":"%b"}]}\n\n' % (self._open, _DELTA, reason.encode())
        if self._with_usage:
            last += b'%b],"usage":%b}\n\n' % (self._open, _encode(_usage(charge.usage)))
        return last + b"data: [DONE]\n\n"

    def error(self, error: ApiError, meter: Meter, charge: Charge) -> bytes:
        return b"data: %b\n\n" % self.error_body(error, meter.id)

    def error_body(self, error: ApiError, request_id: str) -> bytes:
        detail = CompletionErrorDetail(error.message, error.type, error.param, error.code, request_id)
        return _encode(CompletionError(detail))

    def whole(self, meter: Meter, charge: Charge) -> list[bytes]:
        last = meter.attempts[-1]
        text, reasoning, tool_calls = gather(last.answer)
        message = ChoiceMessage(
            role="assistant",
            content=text if text or not tool_calls else None,
            refusal=None,
            reasoning_content=reasoning if reasoning and self._with_reasoning else UNSET,
            tool_calls=tool_calls or UNSET,
        )
        choices = [Choice(0, message, None, last.answer.finish_reason or "stop")]
        created, usage = int(meter.started_at), _usage(charge.usage)
        return [_encode(Completion(meter.id, "chat.completion", created, last.target.name, choices, usage))]


def _usage(usage: BilledUsage) -> CompletionUsage:
    return CompletionUsage(
        usage.input_tokens,
        usage.output_tokens,
        usage.total_tokens,
        PromptDetails(usage.cached_input_tokens, usage.cache_write_tokens),
        CompletionDetails(usage.reasoning_tokens),
    )
