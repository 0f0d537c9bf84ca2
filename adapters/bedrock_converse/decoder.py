"""Decodes a Converse reply. `messageStop` ends the answer, and the usage follows it in `metadata`."""

from typing import Any

from adapters import lenient, refusals
from adapters.bedrock_converse.frames import FrameReader
from adapters.chat_decoder import OpenCall, failed_generation
from adapters.claude import RedactedThinking, ThinkingDecoder
from adapters.events import Answer, ContentDelta, FinishReason
from adapters.lenient import UNREADABLE, Count, Reply

_REASONS: dict[str, FinishReason] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "guardrail_intervened": "content_filter",
    "content_filtered": "content_filter",
    "refusal": "content_filter",
}
_EVENTS = {"messageStart", "contentBlockStart", "contentBlockDelta", "contentBlockStop", "messageStop", "metadata"}


class ToolUse(Reply):
    toolUseId: str | None = None
    name: str = ""
    type: str | None = None
    input: Any = None


class Reasoning(Reply):
    text: str | None = None
    signature: str | None = None
    redactedContent: str | None = None
    reasoningText: "Reasoning | None" = None


class Block(Reply):
    text: str | None = None
    toolUse: ToolUse | None = None
    reasoningContent: Reasoning | None = None
    citationsContent: "Message | None" = None


class Message(Reply):
    content: tuple[Block, ...] = ()


class Output(Reply):
    message: Message | None = None


class CacheDetail(Reply):
    ttl: str = ""
    inputTokens: Count = 0


class Figures(Reply):
    inputTokens: Count | None = None
    outputTokens: Count | None = None
    cacheReadInputTokens: Count = 0
    cacheWriteInputTokens: Count = 0
    cacheDetails: list[CacheDetail] | None = None


class Tier(Reply):
    type: str | None = None


class Event(Reply):
    """Any event's payload, or a whole reply."""

    contentBlockIndex: int = 0
    delta: Block | None = None
    start: Block | None = None
    stopReason: str | None = None
    usage: Figures | None = None
    serviceTier: Tier | None = None
    output: Output | None = None
    message: str | None = None


_events = lenient.decoder_of(Event)


class BedrockDecoder(ThinkingDecoder):
    def __init__(self, answer: Answer, provider: str) -> None:
        super().__init__(answer, provider)
        self._frames = FrameReader()
        self._document = bytearray()
        self._calls: dict[int, OpenCall] = {}
        self._thinking_index = -1
        self._stop_reason = ""

    def _read(self, data: bytes) -> None:
        # As the start of a message, `{` would be a length of 2 GB.
        if self._document or (not self.progress and not self._frames.partial and data.startswith(b"{")):
            self._hold(self._document, data)
            return
        decode, emit = _events.decode, self._deltas.append
        for name, payload in self._frames.read(data):
            try:
                event = decode(payload)
            except UNREADABLE:
                event = (lenient.decode(_events, payload) if name in _EVENTS else None) or Event()
            if name == "contentBlockDelta" and (delta := event.delta) and delta.text:
                emit(ContentDelta(delta.text))
                self.progress += 1
            elif name in _EVENTS:
                self._event(event, name)
                if self.complete:
                    return
            elif name.endswith("Exception"):
                raise refusals.from_event(payload, name)

    def _event(self, event: Event, name: str) -> None:
        self.progress += 1
        index = event.contentBlockIndex
        if event.start:
            self._start(index, event.start.toolUse)
        elif delta := event.delta:
            if delta.reasoningContent:
                self._reason_about(index, delta.reasoningContent)
            elif delta.toolUse and isinstance(delta.toolUse.input, str) and (call := self._calls.get(index)):
                self._arguments(call, delta.toolUse.input)
        elif name == "messageStop":
            self._stop_reason = event.stopReason or "end_turn"
        if event.usage:
            self._count(event.usage, event.serviceTier)
        if self._stop_reason and self.answer.usage.input_tokens is not None:
            self._finish()

    def _start(self, index: int, use: ToolUse | None) -> None:
        self._end_block()
        self._calls.pop(index, None)
        if use and use.type != "server_tool_use":
            self._calls[index] = self._open_use(use.toolUseId, use.name, use.input)

    def _reason_about(self, index: int, content: Reasoning) -> None:
        if index != self._thinking_index:  # such a block has no start event
            self._thinking_index = index
            self._end_block()
        content = content.reasoningText or content
        self._reasoning(content.text)
        if content.signature:
            self._signature.append(content.signature)
        if content.redactedContent:
            self._thoughts.append(RedactedThinking(content.redactedContent))

    def _count(self, figures: Figures, tier: Tier | None) -> None:
        if figures.inputTokens is None:
            return
        usage = self.answer.usage
        usage.input_tokens = figures.inputTokens + figures.cacheReadInputTokens + figures.cacheWriteInputTokens
        usage.output_tokens = figures.outputTokens
        usage.cached_input_tokens = figures.cacheReadInputTokens
        usage.cache_write_tokens = figures.cacheWriteInputTokens
        usage.cache_write_1h_tokens = sum(part.inputTokens for part in figures.cacheDetails or () if part.ttl == "1h")
        usage.service_tier = tier.type if tier else None
        usage.final = figures.outputTokens is not None

    def _finish(self) -> None:
        if self._stop_reason.startswith("malformed"):
            raise failed_generation(self._stop_reason)
        self._reason = _REASONS.get(self._stop_reason, "stop")
        super()._finish()

    def _read_rest(self) -> None:
        if self._document:
            self._whole_reply(bytes(self._document))
        if self._stop_reason:
            self._finish()

    def _whole_reply(self, payload: bytes) -> None:
        reply = lenient.decode(_events, payload) or Event()
        if not reply.stopReason:
            raise refusals.from_event(payload) if reply.message else refusals.malformed("JSON that is not an answer")
        for index, block in enumerate(reply.output.message.content if reply.output and reply.output.message else ()):
            self._start(index, block.toolUse)
            for text in block.citationsContent.content if block.citationsContent else (block,):
                self._text(text.text)
            if block.reasoningContent:
                self._reason_about(index, block.reasoningContent)
        if reply.usage:
            self._count(reply.usage, reply.serviceTier)
        self._stop_reason = reply.stopReason
