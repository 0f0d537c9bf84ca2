"""Server-sent events, as providers really send them.

Nearly every line is a whole JSON event or says nothing, and `_read` handles those with no state. Every other line goes
to `_line`: data over several lines, errors, bare JSON documents and garbage. Time is linear however bytes are split.
"""

import re
from abc import abstractmethod
from contextlib import suppress
from typing import Generic, TypeVar

import msgspec

from adapters import lenient, refusals
from adapters.chat_decoder import ChatDecoder
from adapters.events import Answer
from adapters.lenient import UNREADABLE

Event = TypeVar("Event")

_FIELD = re.compile(rb"[\w-]{0,64}:|(data|event|id|retry)$")
_BARE_ERROR = re.compile(rb'\{\s*"error"\s*:\s*[{"]')
_MAX_BARE_ERROR_BYTES = 4096
_NO_DATA = (b"ping", b"keepalive", b"keep-alive", b"heartbeat")


def silent_lines(*event_names: str) -> frozenset[bytes]:
    """Blank lines, and the `event:` lines of frequent events whose JSON repeats their name."""
    return frozenset(
        line.encode() + end for line in ("", *(f"event: {n}" for n in event_names)) for end in (b"", b"\r")
    )


class SseDecoder(ChatDecoder, Generic[Event]):
    __slots__ = ("_between_events", "_decode", "_expects_text", "_partial")

    events: msgspec.json.Decoder[Event]
    silent = silent_lines()

    def __init__(self, answer: Answer, provider: str) -> None:
        super().__init__(answer, provider)
        self._decode = self.events.decode
        self._partial = bytearray()
        self._name = b""
        self._data = bytearray()
        self._document = bytearray()
        self._between_events = True
        self._expects_text = False
        """Whether to offer the next event to `_take_text`."""

    @abstractmethod
    def _event(self, event: Event, payload: bytes) -> None: ...

    @abstractmethod
    def _whole_reply(self, payload: bytes) -> None:
        """Take a reply that is one JSON object, from a server that does not stream."""

    def _take_text(self, payload: bytes) -> bool:
        """Take an event if all it does is add text, for a protocol that can tell that faster than `_event`."""
        return False

    def _done_marker(self) -> None:
        """Take `data: [DONE]`."""

    def _body_ended(self) -> None:
        """Finish, if what has come is a whole answer without the protocol's last event."""

    def _read(self, data: bytes) -> None:
        if self._partial:
            if 10 not in data and 13 not in data:
                self._hold(self._partial, data)
                return
            self._hold(self._partial, b"", data.find(b"\n"))
            data = b"".join((self._partial, data))
            self._partial.clear()
        elif self._expects_text and self._between_events:  # while a model writes, most reads are one such event
            line, _, rest = data.partition(b"\n")
            if rest == b"\n" and (payload := line.removeprefix(b"data:")) != line and self._take_text(payload):
                return
        lines = data.split(b"\n")
        if rest := lines.pop():
            if (bare_return := rest.rfind(b"\r", 0, -1)) >= 0:
                lines.append(rest[: bare_return + 1])
                rest = rest[bare_return + 1 :]
            self._hold(self._partial, rest)

        for line in lines:
            if self._between_events:
                if not line:
                    continue
                if (payload := line.removeprefix(b"data:")) != line:
                    if self._expects_text and self._take_text(payload):
                        continue
                    try:
                        event = self._decode(payload)
                    except UNREADABLE:
                        pass
                    else:
                        self._event(event, payload)
                        if self.complete:
                            return
                        continue
                elif line in self.silent:
                    continue
            for piece in line.splitlines() or (b"",):
                self._line(piece)
                if self.complete:
                    return
            self._between_events = not (self._name or self._data or self._document)

    def _line(self, line: bytes) -> None:
        line = line.removeprefix(b"\xef\xbb\xbf").lstrip()  # some vendors send blanks while they wait
        if self._document or line.startswith((b"{", b"[")):
            self._hold(self._document, line + b"\n")
            if line.rstrip().endswith(b"}"):
                self._end_document_if_error()
        elif not line:
            self._end_event()
        elif not _FIELD.match(line):
            raise refusals.malformed("something that is neither an event stream nor JSON")
        else:
            field, _, value = line.partition(b":")
            if field == b"error":
                raise refusals.from_event(value)
            if field == b"event":
                self._name = value.strip()
            elif field == b"data" and (self._data or not self._dispatch(value)):
                self._hold(self._data, value + b"\n")

    def _dispatch(self, payload: bytes) -> bool:
        """Returns whether that was a whole event."""
        if payload.strip() == b"[DONE]":
            self._done_marker()
        elif payload.strip():
            try:
                event = lenient.decode(self.events, payload)
            except UNREADABLE:
                return False
            if self._name == b"error":
                raise refusals.from_event(payload)
            if event is not None:
                self._event(event, payload)
        return True

    def _end_event(self) -> None:
        payload = bytes(self._data)
        self._data.clear()
        if not self._dispatch(payload) and self._name not in _NO_DATA:
            raise refusals.from_event(payload) if self._name == b"error" else refusals.malformed("an unreadable event")
        self._name = b""

    def _end_document_if_error(self) -> None:
        """Google writes an error into its stream as bare JSON, and need not close the connection after it."""
        if len(self._document) < _MAX_BARE_ERROR_BYTES and _BARE_ERROR.match(self._document):
            with suppress(*UNREADABLE):
                lenient.loads(bytes(self._document))
                raise refusals.from_event(bytes(self._document))

    def _read_rest(self) -> None:
        for line in bytes(self._partial).splitlines():
            if not (b"data".startswith(line) or b"event".startswith(line)):  # cut inside a field's name
                self._line(line)
        if self._document:
            self._read_document(bytes(self._document))
        elif self._data and not self._dispatch(bytes(self._data)):
            return  # cut inside an event
        if not self.complete:
            self._body_ended()

    def _read_document(self, payload: bytes) -> None:
        self._whole_reply(payload)
        if not self.complete:
            raise refusals.malformed("JSON that is not an answer")
