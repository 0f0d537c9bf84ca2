"""Decodes a Gemini reply. It has no last event: it is whole at a clean end of body, after a finish reason.

A finish reason can also come in the middle, so more output withdraws it.
"""

import re
from typing import Any

import msgspec
from msgspec import Raw

from adapters import lenient, refusals
from adapters.chat_decoder import OpenCall, failed_generation
from adapters.events import Answer, ContentDelta
from adapters.gemini.partial_args import PartialArg, joined
from adapters.gemini.request import Replay
from adapters.gemini.usage import GeminiUsage, Totals, record, record_totals
from adapters.lenient import Reply
from adapters.sse import SseDecoder

_FILTERED = re.compile("SAFETY|RECITATION|LANGUAGE|BLOCKLIST|PROHIBITED|SPII|ARMOR|ESCALATION|PUP_")
_FAILED = re.compile("MALFORMED|TOOL_CALL|MISSING_|OTHER")


class FunctionCall(Reply):
    id: str | None = None
    name: str | None = None
    args: dict[str, Any] | None = None
    partialArgs: list[PartialArg] | None = None
    willContinue: bool = False


class Part(Reply):
    text: str | None = None
    thought: bool = False
    thoughtSignature: str | None = None
    functionCall: FunctionCall | None = None


class Content(Reply):
    parts: list[Part] | None = None


class Grounding(Reply):
    webSearchQueries: list[str] | None = None


class Candidate(Reply):
    index: int = 0
    content: Content | None = None
    finishReason: str | None = None
    groundingMetadata: Grounding | None = None


class Feedback(Reply):
    blockReason: str | None = None


class Chunk(Reply):
    candidates: list[Candidate] | None = None
    usageMetadata: Totals | None = None
    promptFeedback: Feedback | None = None
    error: Any = None


class Heading(Reply):
    """Every chunk repeats these, so they are decoded only from the first and the last."""

    usageMetadata: GeminiUsage | None = None
    responseId: str | None = None
    modelVersion: str | None = None


_headings = lenient.decoder_of(Heading)
_whole_replies = lenient.decoder_of(list[Raw])


def _is_output(part: Part) -> bool:
    """Empty text and a bare signature are not. A part with no field that we read, such as code, is."""
    return bool(part.text or part.functionCall or (part.text is None and not part.thoughtSignature))


class GeminiDecoder(SseDecoder[Chunk]):
    events = lenient.decoder_of(Chunk)

    def __init__(self, answer: Answer, provider: str) -> None:
        super().__init__(answer, provider)
        self._failed_with = ""
        self._partial_call: OpenCall | None = None
        self._pieces: list[PartialArg] = []
        self._searches: set[str] = set()

    def _event(self, event: Chunk, payload: bytes) -> None:
        if not self.progress:
            self._heading(payload)
        if totals := event.usageMetadata:
            record_totals(totals, self.answer.usage)
        for candidate in event.candidates or ():
            if candidate.index:
                continue
            if (content := candidate.content) and content.parts:
                self.progress += 1
                for part in content.parts:
                    if self._reason and _is_output(part):
                        self._reason, self.answer.usage.final = None, False
                    if part.text and not part.thought:
                        self._deltas.append(ContentDelta(part.text))
                    elif part.functionCall:
                        self._function_call(part.functionCall, part.thoughtSignature)
                    else:
                        self._reasoning(part.text)
            if candidate.groundingMetadata:
                self._searched(candidate.groundingMetadata)
            if candidate.finishReason:
                self._stopped(candidate.finishReason)
        if event.promptFeedback and event.promptFeedback.blockReason:
            self._stopped("SAFETY")
        if self._reason and totals and totals.promptTokenCount is not None:
            self._heading(payload)
            self.answer.usage.final = True
        if event.error:
            raise refusals.from_event(payload)
        if self._failed_with:
            raise failed_generation(self._failed_with)

    def _heading(self, payload: bytes) -> None:
        if heading := lenient.decode(_headings, payload):
            self._identify(heading.responseId, heading.modelVersion)
            if heading.usageMetadata:
                record(heading.usageMetadata, self.answer.usage)

    def _function_call(self, call: FunctionCall, signature: str | None) -> None:
        if call.name:
            self._close_partial_call()
            arguments = msgspec.json.encode(call.args or {}).decode()
            streamed = not call.args and (call.willContinue or call.partialArgs)
            replay = Replay(signature, bool(call.id)) if signature or call.id else None
            opened = self._open_call(call.id, call.name, "" if streamed else arguments, replay)
            self._partial_call = opened if streamed else None
        if self._partial_call:
            self._pieces += call.partialArgs or ()
            if not call.willContinue:
                self._close_partial_call()

    def _close_partial_call(self) -> None:
        if self._partial_call:
            self._arguments(self._partial_call, joined(self._pieces))
            self._partial_call, self._pieces = None, []

    def _searched(self, grounding: Grounding) -> None:
        """Gemini 3 charges for each query, and earlier models once for a grounded answer."""
        self._searches.update(filter(None, grounding.webSearchQueries or ()))
        by_answer = (self.answer.model or "").removeprefix("models/").startswith(("gemini-1", "gemini-2"))
        self.answer.usage.web_searches = min(len(self._searches), 1) if by_answer else len(self._searches)

    def _stopped(self, reason: str) -> None:
        if reason == "FINISH_REASON_UNSPECIFIED":
            return
        self.progress += 1
        if _FAILED.search(reason):
            self._failed_with = reason
        self._reason = "length" if reason == "MAX_TOKENS" else "content_filter" if _FILTERED.search(reason) else "stop"
        if self._reason == "stop":
            self._close_partial_call()

    def _body_ended(self) -> None:
        if self._reason:
            self._finish()

    def _whole_reply(self, payload: bytes) -> None:
        is_list = payload.lstrip().startswith(b"[")  # a proxy that dropped `alt=sse`
        for document in map(bytes, lenient.decode(_whole_replies, payload) or ()) if is_list else (payload,):
            if chunk := lenient.decode(self.events, document):
                self._event(chunk, document)
        self._body_ended()
