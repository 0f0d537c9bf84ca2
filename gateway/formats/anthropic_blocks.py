"""From deltas to Anthropic's content block events.

One block is open at a time, and a closed block is never reopened. Providers may interleave the fragments of tool
calls, so a call's block closes only when its arguments are whole JSON. If other output comes before that, it is held
to the end of the answer, and then sent block by block.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import cast

import msgspec

from adapters.events import ContentDelta, Delta, ReasoningDelta, ToolCallDelta
from gateway.formats.drop_in import frames

SIGNATURE = "roadie"
"""Clients expect a thinking block to be signed. The provider's own signature travels in the id of a tool call."""

_encode = msgspec.json.Encoder().encode
_raw = msgspec.json.Decoder(msgspec.Raw).decode

_START = b'event: content_block_start\ndata: {"type":"content_block_start","index":%d,"content_block":%b}\n\n'
_DELTA = b'event: content_block_delta\ndata: {"type":"content_block_delta","index":%d,"delta":{"type":%b:'
_AFTER = b"}}\n\n"
_STOP = b'event: content_block_stop\ndata: {"type":"content_block_stop","index":%d}\n\n'
_ARGUMENTS = b'"input_json_delta","partial_json"'
_OPENINGS: dict[type, tuple[bytes, bytes]] = {
    ContentDelta: (b'{"type":"text","text":""}', b'"text_delta","text"'),
    ReasoningDelta: (b'{"type":"thinking","thinking":"","signature":""}', b'"thinking_delta","thinking"'),
}

Source = type | int
"""What a block is made of: deltas of one type, or the fragments of the tool call with this number."""


def json_object(text: str) -> msgspec.Raw | None:
    try:
        return _raw(text.strip()) if text.lstrip().startswith("{") else None
    except (msgspec.DecodeError, RecursionError):
        return None


class Blocks:
    __slots__ = ("_arguments", "_before", "_call_blocks", "_held", "_index", "_open")

    def __init__(self) -> None:
        self._open: Source | None = None
        self._index = -1
        self._before = b""
        self._arguments: list[str] = []
        self._call_blocks: dict[int, int] = {}
        self._held: dict[Source, list[Delta]] = {}

    def add(self, deltas: Sequence[Delta]) -> bytes:
        """Empty if all of them are held."""
        if len(deltas) == 1 and type(only := deltas[0]) is self._open:
            return self._before + _encode(only.delta) + _AFTER
        events = []
        for kind, run in groupby(deltas, type):
            if kind is ToolCallDelta:
                calls = groupby(cast(Sequence[ToolCallDelta], run), lambda fragment: fragment.index)
                events += [self._add_run(number, list(fragments)) for number, fragments in calls]
            else:
                events.append(self._add_run(kind, list(run)))
        return b"".join(events)

    def end(self) -> bytes:
        held = [self._switch(source, run[0]) + self._extend(run) for source, run in self._held.items()]
        return b"".join(held) + self._close()

    def _add_run(self, source: Source, run: list[Delta]) -> bytes:
        if source == self._open:
            return self._extend(run)
        if isinstance(source, int) and source in self._call_blocks:
            # Its arguments were whole, so this is blank, or it breaks them and the client must see that.
            rest = "".join(delta.delta for delta in run).strip()
            return frames(_DELTA % (self._call_blocks[source], _ARGUMENTS), [rest], _AFTER) if rest else b""
        if self._held or (isinstance(self._open, int) and json_object("".join(self._arguments)) is None):
            self._held.setdefault(source, []).extend(run)
            return b""
        return self._switch(source, run[0]) + self._extend(run)

    def _extend(self, run: list[Delta]) -> bytes:
        texts = [delta.delta for delta in run]
        if isinstance(self._open, int):
            self._arguments += texts
        return frames(self._before, texts, _AFTER)

    def _switch(self, source: Source, first: Delta) -> bytes:
        closing = self._close()
        self._open, self._index = source, self._index + 1
        if isinstance(first, ToolCallDelta):
            self._arguments, self._call_blocks[first.index] = [], self._index
            block, field = _encode({"type": "tool_use", "id": first.id, "name": first.name, "input": {}}), _ARGUMENTS
        else:
            block, field = _OPENINGS[type(first)]
        self._before = _DELTA % (self._index, field)
        return closing + _START % (self._index, block)

    def _close(self) -> bytes:
        if self._open is None:
            return b""
        stop = _STOP % self._index
        if self._open is ReasoningDelta:
            return frames(_DELTA % (self._index, b'"signature_delta","signature"'), [SIGNATURE], _AFTER) + stop
        return stop
