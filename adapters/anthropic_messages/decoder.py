"""Decodes a Messages reply. Only `message_stop` makes it whole."""

from typing import Any

from adapters import lenient, refusals
from adapters.chat_decoder import OpenCall, failed_generation
from adapters.claude import RedactedThinking, ThinkingDecoder
from adapters.events import Answer, ContentDelta, FinishReason, Usage
from adapters.lenient import Count, Reply
from adapters.sse import SseDecoder, silent_lines

_REASONS: dict[str, FinishReason] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}
_FAILURES = {"schema_enforcement_failed", "server_timeout"}


class Details(Reply):
    ephemeral_1h_input_tokens: Count | None = None
    thinking_tokens: Count | None = None
    web_search_requests: Count | None = None


class Figures(Reply):
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    cache_read_input_tokens: Count | None = None
    cache_creation_input_tokens: Count | None = None
    cache_creation: Details | None = None
    output_tokens_details: Details | None = None
    server_tool_use: Details | None = None
    service_tier: str | None = None
    speed: str | None = None
    iterations: "list[Figures] | None" = None
    model: str | None = None


class Block(Reply):
    type: str = ""
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    data: str = ""
    id: str | None = None
    name: str = ""
    input: Any = None


class Delta(Reply):
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None
    signature: str | None = None
    stop_reason: str | None = None
    stop_sequence: str | None = None


class Message(Reply):
    id: str | None = None
    model: str | None = None
    content: list[Block] | None = None
    stop_reason: str | None = None
    stop_sequence: str | None = None
    usage: Figures | None = None
    error: Any = None


class Event(Reply):
    type: str = ""
    index: int = 0
    delta: Delta | None = None
    content_block: Block | None = None
    message: Message | None = None
    usage: Figures | None = None
    error: Any = None


_messages = lenient.decoder_of(Message)
_NO_MESSAGE = Message()


class AnthropicDecoder(SseDecoder[Event], ThinkingDecoder):
    events = lenient.decoder_of(Event)
    silent = silent_lines(
        "message_start", "content_block_start", "content_block_delta", "content_block_stop", "message_delta"
    )

    def __init__(self, answer: Answer, provider: str) -> None:
        super().__init__(answer, provider)
        self._calls: dict[int, OpenCall] = {}
        self._figures = Figures()
        self._opening = _NO_MESSAGE

    def _event(self, event: Event, payload: bytes) -> None:
        kind, delta = event.type, event.delta
        if kind == "content_block_delta" and delta:
            if delta.text:
                self._deltas.append(ContentDelta(delta.text))
            elif delta.thinking:
                self._reasoning(delta.thinking)
            elif delta.signature:
                self._signature.append(delta.signature)
            elif delta.partial_json and (call := self._calls.get(event.index)):  # a server's tool has no entry
                self._arguments(call, delta.partial_json)
        elif kind == "content_block_start" and event.content_block:
            self._block(event.index, event.content_block)
        elif kind == "message_start" and event.message:
            self._message(event.message)
        elif kind == "message_delta":
            self._stopped(delta or Delta(), event.usage)
        elif kind == "message_stop":
            if self._opening.stop_reason and self.progress == 1:  # `message_start` held the whole message
                self._stopped(self._opening, self._opening.usage)
            self._finish()
        elif kind == "error" or event.error:
            raise refusals.from_event(payload)
        else:
            return
        self.progress += 1

    def _message(self, message: Message) -> None:
        if self._deltas and message.id != self._opening.id:
            raise refusals.dropped()  # something on the way has lost the answer, and begun another in its place
        self._opening = message
        self._identify(message.id, message.model)
        if message.usage:
            self._count(message.usage)
        for index, block in enumerate(message.content or ()):
            self._block(index, block)

    def _block(self, index: int, block: Block) -> None:
        """A block's start ends the one before it."""
        self._end_block()
        self._calls.pop(index, None)
        if block.type == "text":
            self._text(block.text)
        elif block.type == "thinking":
            self._reasoning(block.thinking)
            self._signature += filter(None, [block.signature])
        elif block.type == "redacted_thinking":
            self._thoughts.append(RedactedThinking(block.data))
        elif block.type == "tool_use":
            self._calls[index] = self._open_use(block.id, block.name, block.input)

    def _stopped(self, stop: Delta | Message, figures: Figures | None) -> None:
        if figures:
            self._count(figures)
            usage = self.answer.usage
            usage.final = bool(stop.stop_reason) and None not in (figures.output_tokens, usage.input_tokens)
        if stop.stop_reason in _FAILURES:
            raise failed_generation(stop.stop_reason)
        if stop.stop_reason:
            self._reason = _REASONS.get(stop.stop_reason, "stop")
            self.answer.stop_sequence = stop.stop_sequence

    def _count(self, figures: Figures) -> None:
        """Later figures replace earlier ones, field by field."""
        known = self._figures
        for name in Figures.__struct_fields__:
            value = getattr(figures, name)
            # Some compatible servers close with zeros for the input that they counted at the start.
            if value is not None and (value or figures.input_tokens or not getattr(known, name)):
                setattr(known, name, value)
        # The top-level counts leave out compaction and advisors, which the iterations include.
        usage = _total(known.iterations or [known])
        if known.input_tokens is None and not known.iterations:
            usage.input_tokens = None
        if known.cache_creation and not usage.cache_write_1h_tokens:
            usage.cache_write_1h_tokens = known.cache_creation.ephemeral_1h_input_tokens or 0
        usage.cache_write_1h_tokens = min(usage.cache_write_1h_tokens, usage.cache_write_tokens)
        usage.reasoning_tokens = (known.output_tokens_details or Details()).thinking_tokens or 0
        usage.web_searches = (known.server_tool_use or Details()).web_search_requests or 0
        usage.service_tier = "fast" if known.speed == "fast" else known.service_tier
        by_model: dict[str, list[Figures]] = {}
        for iteration in known.iterations or ():
            if iteration.model and iteration.model != self.answer.model:
                by_model.setdefault(iteration.model, []).append(iteration)
        usage.other_models = {model: _total(share) for model, share in by_model.items()} or None
        self.answer.usage = usage

    def _whole_reply(self, payload: bytes) -> None:
        message = lenient.decode(_messages, payload)
        if message and message.error:
            raise refusals.from_event(payload)
        if message and message.content is not None:
            self._message(message)
            self._stopped(message, message.usage)
            self._finish()


def _total(shares: list[Figures]) -> Usage:
    read = sum(share.cache_read_input_tokens or 0 for share in shares)
    written = sum(share.cache_creation_input_tokens or 0 for share in shares)
    return Usage(
        input_tokens=sum(share.input_tokens or 0 for share in shares) + read + written,
        output_tokens=sum(share.output_tokens or 0 for share in shares),
        cached_input_tokens=read,
        cache_write_tokens=written,
        cache_write_1h_tokens=sum((s.cache_creation or Details()).ephemeral_1h_input_tokens or 0 for s in shares),
    )
