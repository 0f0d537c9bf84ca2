"""Decodes a Chat Completions reply from any vendor, without being told which.

The answer is whole at `[DONE]`, or at a clean end of body after a finish reason: each is missing at some vendor.
"""

from typing import Annotated, Any, Literal

import msgspec

from adapters import lenient, refusals
from adapters.chat_decoder import OpenCall, failed_generation
from adapters.events import Answer, ContentDelta, FinishReason, ToolCallDelta
from adapters.lenient import UNREADABLE, Reply
from adapters.openai_chat.request import ReasoningDetail, Replay
from adapters.openai_chat.usage import OpenAIUsage, record
from adapters.sse import SseDecoder

_REASONS: dict[str, FinishReason] = {
    "length": "length",
    "model_length": "length",
    "max_tokens": "length",
    "content_filter": "content_filter",
    "sensitive": "content_filter",
}
_FAILURES = {"error", "insufficient_system_resource", "network_error", "abort"}


class Function(Reply):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class Signature(Reply):
    thought_signature: str = ""


class ExtraContent(Reply):
    google: Signature | None = None


class Fragment(Reply):
    index: int | None = None
    id: str | None = None
    function: Function | None = None
    extra_content: ExtraContent | None = None


class ContentPart(Reply):
    text: str | None = None
    thinking: "str | list[ContentPart] | None" = None


class Delta(Reply):
    content: str | list[ContentPart] | None = None
    tool_calls: list[Fragment] | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[ReasoningDetail] | None = None
    refusal: str | None = None
    function_call: Function | None = None


class Choice(Reply):
    index: int | None = None
    delta: Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class Groq(Reply):
    usage: OpenAIUsage | None = None
    error: Any = None


class Chunk(Reply):
    choices: list[Choice] | None = None
    usage: OpenAIUsage | None = None
    error: Any = None
    x_groq: Groq | None = None


class TextDelta(Reply):
    content: Annotated[str, msgspec.Meta(min_length=1)]
    tool_calls: tuple[()] | None = None
    reasoning_content: Literal[""] | None = None
    reasoning: Literal[""] | None = None
    reasoning_details: tuple[()] | None = None
    refusal: Literal[""] | None = None
    function_call: None = None


class TextChoice(Reply):
    delta: TextDelta
    index: Literal[0] | None = None
    finish_reason: Literal[""] | None = None
    error: None = None


class TextChunk(Reply):
    """A `Chunk` with text and nothing else. Any other fails to decode as this."""

    choices: tuple[TextChoice]
    usage: None = None
    error: None = None
    x_groq: None = None


class Heading(Reply):
    """Every chunk repeats these, so they are decoded apart, and seldom."""

    id: str | None = None
    model: str | None = None
    service_tier: str | None = None
    object: str | None = None


class WholeChoice(Choice):
    message: Delta | None = None


class WholeReply(Chunk):
    choices: list[WholeChoice] | None = None  # type: ignore[assignment]


_decode_text = msgspec.json.Decoder(TextChunk).decode
_headings = lenient.decoder_of(Heading)
_whole_replies = lenient.decoder_of(WholeReply)


class Slot(msgspec.Struct, gc=False):
    """One call as the provider sends it. It is opened for the client once its name has come."""

    id: str | None
    early_arguments: list[str] = []
    call: OpenCall | None = None


def _is_json(fragments: list[str]) -> bool:
    try:
        lenient.loads("".join(fragments).encode())
    except UNREADABLE:
        return False
    return True


def _unless_placeholder(arguments: str) -> str:
    """Some vendors send `{}` ahead of the real arguments. A call that gets no others has it back at the end."""
    return "" if arguments.strip() == "{}" else arguments


class OpenAIChatDecoder(SseDecoder[Chunk]):
    events = lenient.decoder_of(Chunk)

    def __init__(self, answer: Answer, provider: str) -> None:
        super().__init__(answer, provider)
        self._slots: dict[int | str | None, Slot] = {}
        self._details: list[list[ReasoningDetail]] = []
        self._replays_reasoning = False
        self._usage_is_current = False

    def _take_text(self, payload: bytes) -> bool:
        try:
            self._deltas.append(ContentDelta(_decode_text(payload).choices[0].delta.content))
        except UNREADABLE:
            return False
        self.progress += 1
        return True

    def _event(self, chunk: Chunk, payload: bytes) -> None:
        figures = chunk.usage or (chunk.x_groq and chunk.x_groq.usage)
        if not self.progress or (figures and not chunk.choices) or not (chunk.choices or chunk.error):
            self._heading(payload)
        usage = self.answer.usage
        if figures:
            record(figures, usage)
        failure = chunk.error or (chunk.x_groq and chunk.x_groq.error)
        emitted = len(self._deltas)
        for choice in chunk.choices or ():
            if not choice.index:
                failure = failure or choice.error
                self._choice(choice)
                if choice.finish_reason in _FAILURES and not failure:
                    raise failed_generation(choice.finish_reason)
        if figures:
            self._usage_is_current = usage.input_tokens is not None and usage.output_tokens is not None
            usage.final = self._usage_is_current and bool(self._reason or failure)
        elif len(self._deltas) > emitted:
            self._usage_is_current = usage.final = False
        if failure:
            raise refusals.from_event(msgspec.json.encode({"error": failure}))
        wrote_text = len(self._deltas) > emitted and type(self._deltas[-1]) is ContentDelta
        self._expects_text = wrote_text and not figures

    def _heading(self, payload: bytes) -> None:
        if heading := lenient.decode(_headings, payload):
            if heading.object == "error":
                raise refusals.from_event(payload)
            self._identify(heading.id, heading.model)
            self.answer.usage.service_tier = heading.service_tier or self.answer.usage.service_tier

    def _choice(self, choice: Choice) -> None:
        if delta := choice.delta:
            emitted = len(self._deltas)
            self._delta(delta)
            if len(self._deltas) > emitted or delta.tool_calls or delta.reasoning_details:
                self.progress += 1
        if choice.finish_reason:
            self.progress += 1
            if self._reason in (None, "stop"):
                self._reason = _REASONS.get(choice.finish_reason.lower(), "stop")

    def _delta(self, delta: Delta) -> None:
        details = delta.reasoning_details or ()
        if delta.reasoning_content:
            self._replays_reasoning = True
        if thought := delta.reasoning_content or delta.reasoning:
            self._reasoning(thought)
        for detail in details:
            if not thought:
                self._reasoning(detail.text or detail.summary)
            self._keep(detail)
        if isinstance(delta.content, list):
            for part in delta.content:
                thinking = part.thinking or ""
                self._reasoning(thinking if isinstance(thinking, str) else "".join(p.text or "" for p in thinking))
                self._text(part.text)
        else:
            self._text(delta.content)
        self._text(delta.refusal)
        for fragment in delta.tool_calls or ():
            self._fragment(fragment)
        if delta.function_call and not delta.tool_calls:
            self._fragment(Fragment(0, None, delta.function_call))

    def _keep(self, detail: ReasoningDetail) -> None:
        """Group the fragments of one block of reasoning. A signature or encrypted data closes it."""
        last = self._details[-1][-1] if self._details else None
        if last and (last.type, last.index) == (detail.type, detail.index) and not (last.data or last.signature):
            self._details[-1].append(detail)
        else:
            self._details.append([detail])

    def _fragment(self, fragment: Fragment) -> None:
        function = fragment.function or Function()
        arguments = function.arguments or ""
        if not isinstance(arguments, str):
            arguments = msgspec.json.encode(arguments).decode()
        slot = self._slot(fragment, function.name, arguments)
        if slot.call:
            self._arguments(slot.call, arguments if slot.call.has_arguments else _unless_placeholder(arguments))
            return
        slot.early_arguments.append(arguments)
        if function.name:
            so_far = _unless_placeholder("".join(slot.early_arguments))
            slot.call = self._open_call(slot.id, function.name, so_far, self._replay(fragment))

    def _slot(self, fragment: Fragment, name: str | None, arguments: str) -> Slot:
        """A call is known by its index; failing that by its id; failing that, it is the latest."""
        call_id = fragment.id if fragment.id != "null" else None
        key = (call_id or None) if fragment.index is None else fragment.index
        slot = self._slots.get(key) or (None if name or fragment.index is not None else self._slots.get(None))
        # Some vendors give every call index 0, or no index and no id.
        if slot is None or (name and slot.call and (key is None or (call_id and call_id != slot.id))):
            slot = Slot(call_id)
        elif name and slot.call and not slot.id and arguments.startswith("{") and _is_json(slot.early_arguments):
            slot = Slot(call_id)  # index 0 and no id, on calls that each come whole
        slot.id = slot.id or call_id
        self._slots[key] = self._slots[None] = slot
        return slot

    def _replay(self, fragment: Fragment) -> Replay | None:
        details = [
            msgspec.structs.replace(
                group[-1],
                id=group[-1].id or group[0].id,
                format=group[-1].format or group[0].format,
                text="".join(detail.text or "" for detail in group) or None,
                summary="".join(detail.summary or "" for detail in group) or None,
            )
            for group in self._details
        ]
        self._details.clear()
        google = fragment.extra_content.google if fragment.extra_content else None
        content = self._take_reasoning() if self._replays_reasoning else ""
        replay = Replay(content, details, google.thought_signature if google else "")
        return replay if replay != Replay() else None

    def _done_marker(self) -> None:
        if not self.progress and not self._usage_is_current:
            raise refusals.dropped()
        if not self._reason and self._slots and self._has_cut_call():
            raise refusals.dropped()  # a proxy may send the marker however its own stream ended
        self._finish()

    def _has_cut_call(self) -> bool:
        calls: dict[int, list[str]] = {}
        for delta in self._deltas:
            if type(delta) is ToolCallDelta and delta.delta:
                calls.setdefault(delta.index, []).append(delta.delta)
        return not all(map(_is_json, calls.values()))

    def _body_ended(self) -> None:
        if self._reason:
            self._finish()

    def _finish(self) -> None:
        if self._reason != "length" and any(any(s.early_arguments) and not s.call for s in self._slots.values()):
            raise refusals.malformed("a tool call without a name")
        self.answer.usage.final = self._usage_is_current
        super()._finish()

    def _whole_reply(self, payload: bytes) -> None:
        if reply := lenient.decode(_whole_replies, payload):
            for choice in reply.choices or ():
                choice.delta = choice.message
                for index, fragment in enumerate((choice.message and choice.message.tool_calls) or ()):
                    fragment.index = index
            self._event(reply, payload)
            if self._reason or any(choice.message for choice in reply.choices or ()):
                self._finish()
