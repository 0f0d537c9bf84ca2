"""What every chat protocol's decoder shares: numbered tool calls, the finish reason, and the two endings."""

import secrets
from abc import abstractmethod
from typing import Any

from msgspec import Struct

from adapters import refusals
from adapters.call_ids import with_state
from adapters.errors import ProviderError
from adapters.events import Answer, ContentDelta, FinishReason, ReasoningDelta, ToolCallDelta
from adapters.lenient import UNREADABLE
from adapters.protocol import MAX_EVENT_BYTES, Decoder


class OpenCall(Struct, gc=False):
    index: int
    has_arguments: bool = False
    held: str = ""
    """The start of the arguments, while it may still turn out to be blank or `null`."""


class ChatDecoder(Decoder):
    """A subclass raises `ProviderError` to fail, and calls `_finish` when its protocol says the answer is whole."""

    __slots__ = ("_deltas",)

    def __init__(self, answer: Answer, provider: str) -> None:
        super().__init__(answer)
        self._provider = provider
        self._deltas = answer.deltas
        self._reason: FinishReason | None = None
        self._call_ids: set[str] = set()
        self._unsettled: list[OpenCall] = []
        self._reasoning_from = 0

    def feed(self, data: bytes) -> None:
        try:
            self._read(data)
        except ProviderError as error:
            self.failure = error.with_traceback(None)
        except UNREADABLE:
            self.failure = refusals.malformed("an unreadable event")

    def end(self) -> None:
        try:
            if not self.complete and not self.failure:
                self._read_rest()
        except ProviderError as error:
            self.failure = error.with_traceback(None)
        except UNREADABLE:
            pass  # the body was cut inside a JSON document
        if not self.complete and not self.failure:
            self.failure = refusals.dropped()

    @abstractmethod
    def _read(self, data: bytes) -> None: ...

    @abstractmethod
    def _read_rest(self) -> None:
        """The body has ended cleanly."""

    @staticmethod
    def _hold(buffer: bytearray, data: bytes, coming: int = 0) -> None:
        """Keep part of an event until the rest comes."""
        if len(buffer) + len(data) + coming > MAX_EVENT_BYTES:
            raise refusals.oversized()
        buffer += data

    def _text(self, text: str | None) -> None:
        if text:
            self._deltas.append(ContentDelta(text))

    def _reasoning(self, text: str | None) -> None:
        if text:
            self._deltas.append(ReasoningDelta(text))

    def _take_reasoning(self) -> str:
        """The reasoning text since this was last called."""
        deltas = self._deltas
        start, self._reasoning_from = self._reasoning_from, len(deltas)
        return "".join(delta.delta for delta in deltas[start:] if type(delta) is ReasoningDelta)

    def _identify(self, request_id: str | None, model: str | None) -> None:
        answer = self.answer
        answer.request_id = answer.request_id or (request_id[:256] if request_id else None)
        answer.model = model[:256] if model else answer.model

    def _open_call(self, call_id: str | None, name: str, arguments: str = "", state: Any = None) -> OpenCall:
        """`state` is what the provider wants back with this call on the next turn."""
        if not name:
            raise refusals.malformed("a tool call without a name")
        call = OpenCall(len(self._call_ids))
        if not call_id or call_id in self._call_ids:
            call_id = f"{call_id or 'call'}_{secrets.token_hex(12)}"
        self._call_ids.add(call_id)
        self._unsettled.append(call)
        if state:
            call_id = with_state(call_id, self._provider, state)
        self._deltas.append(
            ToolCallDelta(index=call.index, id=call_id, name=name, delta=self._release(call, arguments))
        )
        return call

    def _arguments(self, call: OpenCall, text: str) -> None:
        if text := text if call.has_arguments else self._release(call, text):
            self._deltas.append(ToolCallDelta(index=call.index, delta=text))

    @staticmethod
    def _release(call: OpenCall, text: str) -> str:
        text = call.held + text
        if "null".startswith(text.strip()):
            call.held = text.strip()
            return ""
        call.has_arguments = True
        return text

    def _settle_calls(self) -> None:
        """The calls so far are whole, so one that has had no arguments takes none."""
        for call in self._unsettled:
            if not call.has_arguments:
                call.has_arguments = True
                self._deltas.append(ToolCallDelta(index=call.index, delta="{}"))
        self._unsettled.clear()

    def _finish(self) -> None:
        reason = self._reason
        if reason in ("length", "content_filter"):
            del self._unsettled[-1:]  # it was cut off, which is not the same as taking no arguments
        else:
            reason = "tool_calls" if self._call_ids else "stop"
        self._settle_calls()
        self.answer.finish_reason = reason
        self.complete = True


def failed_generation(reason: str) -> ProviderError:
    """For a finish reason that means the provider gave up."""
    return ProviderError("provider_error", "transient", f"The provider stopped with {reason[:100]}.", status=500)
