"""Decodes a Responses reply. Only `response.completed` or `response.incomplete` makes it whole."""

from typing import Any

import msgspec

from adapters import lenient, refusals
from adapters.chat_decoder import OpenCall
from adapters.events import Answer, ContentDelta
from adapters.lenient import Reply
from adapters.openai_chat.usage import OpenAIUsage, record
from adapters.openai_responses.request import ReasoningItem, Replay, Summary
from adapters.sse import SseDecoder, silent_lines

_TEXT = "response.output_text.delta"
_ARGUMENTS = "response.function_call_arguments.delta"
_REASONING = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta", "response.reasoning.delta")
_ENDINGS = {f"response.{status}": status for status in ("completed", "incomplete", "failed", "cancelled")}


class Content(Reply):
    text: str | None = None
    refusal: str | None = None


class Action(Reply):
    type: str = "search"


class Item(Reply):
    type: str = ""
    id: str | None = None
    call_id: str | None = None
    name: str = ""
    arguments: str | None = None
    phase: str | None = None
    content: list[Content] | None = None
    summary: list[Content] | None = None
    encrypted_content: str | None = None
    action: Action | None = None


class Incomplete(Reply):
    reason: str | None = None


class Response(Reply):
    id: str | None = None
    model: str | None = None
    status: str | None = None
    service_tier: str | None = None
    output: list[Item] | None = None
    usage: OpenAIUsage | None = None
    incomplete_details: Incomplete | None = None
    error: Any = None


class Event(Reply):
    type: str = ""
    delta: str | None = None
    output_index: int | None = None
    item_id: str | None = None
    item: Item | None = None
    arguments: str | None = None
    response: Response | None = None
    error: Any = None


_responses = lenient.decoder_of(Response)


class ResponsesDecoder(SseDecoder[Event]):
    events = lenient.decoder_of(Event)
    silent = silent_lines(_TEXT, _ARGUMENTS, *_REASONING)

    def __init__(self, answer: Answer, provider: str) -> None:
        super().__init__(answer, provider)
        self._calls: dict[int | str | None, OpenCall] = {}
        """By output index, and by item id for servers that send no index."""
        self._replay = Replay([], False)
        self._text_streamed = self._reasoning_streamed = self._items_streamed = False

    def _event(self, event: Event, payload: bytes) -> None:
        kind = event.type
        if kind == _TEXT or kind == "response.refusal.delta":
            if event.delta:
                self._deltas.append(ContentDelta(event.delta))
                self._text_streamed = True
        elif kind in _REASONING:
            self._reasoning(event.delta)
            self._reasoning_streamed = True
        elif kind.startswith("response.function_call_arguments."):
            if call := self._call_at(event.output_index, event.item_id):
                self._arguments(call, event.delta or ("" if call.has_arguments else event.arguments or ""))
        elif event.item and kind.startswith("response.output_item."):
            self._items_streamed = True
            self._item(event.item, event.output_index, done=kind.endswith(".done"))
        elif kind in ("error", "response.error") or event.error:
            raise refusals.from_event(payload)
        elif kind in _ENDINGS or kind == "response.done":
            self._ended(event.response or Response(), _ENDINGS.get(kind))
        elif kind == "response.created" and event.response:
            self._identify(event.response.id, event.response.model)
        elif not kind.startswith("response.") or kind in ("response.in_progress", "response.queued"):
            return
        self.progress += 1

    def _call_at(self, index: int | None, item_id: str | None) -> OpenCall | None:
        return self._calls.get(item_id if index is None else index)

    def _item(self, item: Item, index: int | None, *, done: bool) -> None:
        """A finished item repeats its deltas, so its content counts only from a server that sends none."""
        if item.type == "function_call":
            call = self._call_at(index, item.id or item.call_id) if done else None
            if call is None:
                replay = self._replay if self._replay.reasoning or self._replay.commentary else None
                call = self._open_call(item.call_id or item.id, item.name, state=replay)
                self._calls[index] = self._calls[item.id] = self._calls[item.call_id] = call
                self._replay = Replay([], False)
            if done and not call.has_arguments:
                call.held = ""
                self._arguments(call, item.arguments or "")
        elif not done:
            return
        elif item.type == "message":
            self._replay.commentary = item.phase == "commentary"
            for content in () if self._text_streamed else item.content or ():
                self._text(content.text or content.refusal)
        elif item.type == "reasoning":
            for content in () if self._reasoning_streamed else item.summary or item.content or ():
                self._reasoning(content.text)
            if item.encrypted_content:
                summary = [Summary(content.text or "") for content in item.summary or ()]
                self._replay.reasoning.append(ReasoningItem(summary, item.encrypted_content, item.id))
        elif item.type == "web_search_call" and (item.action or Action()).type == "search":
            self.answer.usage.web_searches += 1

    def _ended(self, response: Response, status: str | None) -> None:
        self._identify(response.id, response.model)
        for index, item in enumerate(() if self._items_streamed else response.output or ()):
            self._item(item, index, done=True)
        usage = self.answer.usage
        usage.service_tier = response.service_tier
        if response.usage:
            record(response.usage, usage)
            usage.final = usage.input_tokens is not None and usage.output_tokens is not None
        statuses = (status, response.status)
        if response.error or "failed" in statuses or "cancelled" in statuses:
            raise refusals.from_event(msgspec.json.encode({"error": response.error}))
        if "incomplete" in statuses:
            filtered = response.incomplete_details and response.incomplete_details.reason == "content_filter"
            self._reason = "content_filter" if filtered else "length"
        self._finish()

    def _done_marker(self) -> None:
        raise refusals.dropped()  # a whole answer has ended before it

    def _whole_reply(self, payload: bytes) -> None:
        response = lenient.decode(_responses, payload)
        if response and (response.error or response.status in _ENDINGS.values()):
            self._ended(response, None)
