"""One stream without I/O: bytes in, wherever they were split; events and the final message out."""

from collections.abc import Iterator
from typing import Any, get_args

import httpx
import msgspec

from roadie_client._deadline import Deadline
from roadie_client.errors import APIConnectionError, APIUserAbortError, RoadieError, error_class
from roadie_client.events import (
    ContentDelta,
    ErrorEvent,
    Event,
    KnownEvent,
    MessageEnd,
    MessageStart,
    ReasoningDelta,
    ToolCallDelta,
    UnknownEvent,
)
from roadie_client.replies import AssistantMessage, FinalMessage, FunctionCall, TextPart, ToolCall

MEDIA_TYPES = {"sse": "text/event-stream", "ndjson": "application/x-ndjson"}
MAX_FRAME_BYTES = 64 * 1024 * 1024
DEADLINE_SLACK_S = 0.25
"""A `timeout` frame this close to the caller's deadline is that deadline, seen by the gateway first."""
DRAIN_S = 1
"""How long to wait for the body to end after the last event, which lets the connection be used again."""

_decode_known = msgspec.json.Decoder[KnownEvent](KnownEvent).decode
_KNOWN_TYPES = [event.type for event in get_args(KnownEvent)]


def _decode(frame: bytes) -> Event:
    try:
        return _decode_known(frame)
    except msgspec.ValidationError:
        data = msgspec.json.decode(frame, type=dict[str, Any])
        if "type" not in data or data["type"] in _KNOWN_TYPES:
            raise
        return UnknownEvent(data)


class Reading:
    """What the synchronous and asynchronous streams share."""

    def __init__(self, deadline: Deadline) -> None:
        self._deadline = deadline
        self._sse = True
        self._partial = bytearray()
        self._start = MessageStart()
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._fragments: dict[int, list[ToolCallDelta]] = {}
        self._terminal: MessageEnd | ErrorEvent | None = None
        self._failure: RoadieError | None = None
        self._closed = False

    @property
    def request_id(self) -> str | None:
        """Known once the stream is open. It names the receipt."""
        return self._deadline.request_id

    @property
    def text(self) -> str:
        """The text so far. It stays readable after a failure."""
        return "".join(self._text)

    def _begin(self, response: httpx.Response) -> None:
        media_type = response.headers.get("content-type", "no content type")
        if not media_type.startswith(tuple(MEDIA_TYPES.values())):
            raise self._deadline.lost(f"Expected a stream, and got {media_type}. Check the base URL.")
        self._sse = media_type.startswith(MEDIA_TYPES["sse"])

    def _feed(self, chunk: bytes | None) -> Iterator[Event]:
        """The events that `chunk` completes, up to the terminal one. `None` is the end of the body."""
        if chunk is None:
            raise self._deadline.lost("The stream ended without message_end or error.")
        # Only new bytes are searched, so a long frame costs no more than its length.
        *lines, rest = chunk.split(b"\n")
        if lines and self._partial:
            lines[0] = bytes(self._partial) + lines[0]
            self._partial.clear()
        self._partial += rest
        for line in lines:
            if self._sse:
                line = line[5:] if line.startswith(b"data:") else b""
            if not (line := line.strip()) or line == b"[DONE]":
                continue
            try:
                event = _decode(line)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                message = f"The stream holds a malformed frame: {error}"
                raise APIConnectionError(message, request_id=self.request_id) from error
            self._gather(event)
            yield event
            if self._terminal or self._closed:
                return
        if len(self._partial) > MAX_FRAME_BYTES:
            raise self._deadline.lost("The stream holds a frame longer than 64 MiB.")

    def _gather(self, event: Event) -> None:
        if isinstance(event, ContentDelta):
            self._text.append(event.delta)
        elif isinstance(event, ReasoningDelta):
            self._reasoning.append(event.delta)
        elif isinstance(event, ToolCallDelta):
            self._fragments.setdefault(event.index, []).append(event)
        elif isinstance(event, MessageStart):
            self._start = event
        elif isinstance(event, MessageEnd):
            self._terminal = event
        elif isinstance(event, ErrorEvent):
            if event.error.code == "timeout" and self._deadline.remaining_s < DEADLINE_SLACK_S:
                raise _error_of(event)
            self._terminal = event

    def _fail(self, error: RoadieError) -> None:
        """Raise `error`, unless the answer is already whole or the caller closed the stream."""
        if not (self._terminal or self._closed):
            self._failure = error
            raise error

    def _result(self) -> FinalMessage:
        end = self._terminal
        if end is None:
            raise self._failure or APIUserAbortError(
                "The stream was closed before its end.", request_id=self.request_id
            )
        if isinstance(end, ErrorEvent):
            raise _error_of(end)
        content = [TextPart("text", self.text)] if self._text else []
        calls = [_tool_call(fragments) for _, fragments in sorted(self._fragments.items())]
        return FinalMessage(
            id=self.request_id or "",
            model=self._start.model,
            message=AssistantMessage("assistant", content, calls),
            reasoning="".join(self._reasoning) or None,
            finish_reason=end.finish_reason,
            usage=end.usage,
            cost=end.cost,
            provider_request_id=self._start.provider_request_id,
        )


def _tool_call(fragments: list[ToolCallDelta]) -> ToolCall:
    first = fragments[0]
    arguments = "".join(fragment.arguments_delta for fragment in fragments)
    return ToolCall(first.id or "", "function", FunctionCall(first.name or "", arguments))


def _error_of(event: ErrorEvent) -> RoadieError:
    return error_class(event.error)(event.error.message, detail=event.error, metered=event)
