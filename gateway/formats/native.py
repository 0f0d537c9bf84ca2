"""Roadie's own format: the unified events as SSE or NDJSON, and the replies that do not stream."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from adapters.events import Answer, ContentDelta, Delta, Embedding, FinishReason, Image, ReasoningDelta
from adapters.request import ChatRequest, EmbeddingsRequest, FunctionCall, ImageRequest, Name, TextPart, ToolCall
from finalizer.errors import ApiError
from finalizer.meter import Meter
from finalizer.receipt import BilledUsage, Charge, Cost, Record
from gateway.formats.base import Format, StreamFormat
from gateway.formats.decoding import decode_json
from gateway.formats.drop_in import frames, with_options
from gateway.formats.errors import ErrorDetail, error_detail

_NDJSON = b"application/x-ndjson"
_encoder = msgspec.json.Encoder()
_chat = msgspec.json.Decoder(ChatRequest)
_embeddings = msgspec.json.Decoder(EmbeddingsRequest)


class ImagesCall(ImageRequest, kw_only=True):
    """With the further fields of OpenAI's SDK, which are options for the provider that answers."""

    stream: bool | None = None  # type: ignore[assignment]
    partial_images: Literal[0] | None = None
    background: Name | None = None
    moderation: Name | None = None
    output_compression: int | None = None
    output_format: Name | None = None
    safety_identifier: Name | None = None
    style: Name | None = None


_images = msgspec.json.Decoder(ImagesCall)


class MessageStart(Record, tag="message_start"):
    model: str
    provider_request_id: str | None = msgspec.field(default=None, name="providerRequestId")


class MessageEnd(Record, tag="message_end"):
    finish_reason: FinishReason | None = None
    usage: BilledUsage | None = None
    cost: Cost | None = None


class ErrorEvent(Record, tag="error"):
    error: ErrorDetail
    usage: BilledUsage
    cost: Cost | None = None


class GatewayFacts(Record):
    fallback_used: bool
    retries: int
    latency_ms: int


class Reply(Record, kw_only=True):
    id: str
    model: str
    provider: str
    usage: BilledUsage
    cost: Cost | None = None
    provider_request_id: str | None = None
    gateway: GatewayFacts


class ReplyMessage(Record, kw_only=True):
    role: Literal["assistant"]
    content: list[TextPart]
    tool_calls: list[ToolCall]


class ChatReply(Reply, kw_only=True):
    message: ReplyMessage
    """It can be sent back as it is, in the next request's `messages`."""
    reasoning: str | None = None
    finish_reason: FinishReason | None = None


class EmbeddingsUsage(BilledUsage, kw_only=True):
    prompt_tokens: int
    """`input_tokens`, under the name that OpenAI's SDK reads."""


class EmbeddingItem(Record):
    object: Literal["embedding"]
    index: int
    embedding: msgspec.Raw


class EmbeddingsReply(Reply, kw_only=True):
    object: Literal["list"]
    usage: EmbeddingsUsage
    data: list[EmbeddingItem]


class InputDetails(Record):
    text_tokens: int
    image_tokens: int


class ImagesUsage(BilledUsage, kw_only=True):
    input_tokens_details: InputDetails
    """OpenAI's SDK expects it."""


class ImagesReply(Reply, kw_only=True):
    created: int
    usage: ImagesUsage
    data: list[Image]


def gather(answer: Answer) -> tuple[str, str, list[ToolCall]]:
    """The deltas of a whole answer, joined: its text, its reasoning and its tool calls."""
    text: list[str] = []
    reasoning: list[str] = []
    calls: dict[int, tuple[str, str, list[str]]] = {}
    for delta in answer.deltas:
        if isinstance(delta, ContentDelta):
            text.append(delta.delta)
        elif isinstance(delta, ReasoningDelta):
            reasoning.append(delta.delta)
        else:
            calls.setdefault(delta.index, (delta.id or "", delta.name or "", []))[2].append(delta.delta)
    whole = [ToolCall(id, "function", FunctionCall(name, "".join(parts))) for id, name, parts in calls.values()]
    return "".join(text), "".join(reasoning), whole


def _reply_fields(meter: Meter, charge: Charge) -> dict[str, Any]:
    last = meter.attempts[-1]
    return {
        "id": meter.id,
        "model": last.target.name,
        "provider": last.target.provider,
        "usage": charge.usage,
        "cost": charge.cost,
        "provider_request_id": last.answer.request_id,
        "gateway": GatewayFacts(
            fallback_used=last.target != meter.targets[0],
            retries=len(meter.attempts) - len({attempt.target for attempt in meter.attempts}),
            latency_ms=round(((last.ended_at or meter.started_at) - meter.started_at) * 1000),
        ),
    }


def _with_data(reply: EmbeddingsReply | ImagesReply, items: Sequence[object]) -> list[bytes]:
    """Fill in `data`, which is last and empty, an item at a time: together they can be hundreds of megabytes."""
    pieces = [_encoder.encode(reply).removesuffix(b"]}")]
    for item in items:
        pieces += (_encoder.encode(item), b",")
    return [*pieces[: -1 if items else None], b"]}"]


class NativeChat(StreamFormat):
    __slots__ = ("_ndjson",)

    def __init__(self, headers: dict[bytes, bytes]) -> None:
        self._ndjson = _NDJSON in headers.get(b"accept", b"").lower()
        self._with_reasoning = False
        if self._ndjson:
            self.content_type, self.heartbeat = _NDJSON, b"\n"

    def decode(self, body: bytes) -> ChatRequest:
        request = decode_json(_chat, body)
        self._with_reasoning = request.shows_reasoning
        return request

    def deltas(self, deltas: Sequence[Delta | Record]) -> bytes:
        if self._ndjson:
            return _encoder.encode_lines(deltas)
        if len(deltas) == 1:
            return b"data: %b\n\n" % _encoder.encode(deltas[0])
        return frames(b"data: ", deltas, b"\n\n")

    def start(self, meter: Meter) -> bytes:
        last = meter.attempts[-1]
        return self.deltas([MessageStart(last.target.name, last.answer.request_id)])

    def end(self, meter: Meter, charge: Charge) -> bytes:
        frame = self.deltas([MessageEnd(meter.attempts[-1].answer.finish_reason, charge.usage, charge.cost)])
        return frame if self._ndjson else frame + b"data: [DONE]\n\n"

    def error(self, error: ApiError, meter: Meter, charge: Charge) -> bytes:
        return self.deltas([ErrorEvent(error_detail(error, meter.id), charge.usage, charge.cost)])

    def whole(self, meter: Meter, charge: Charge) -> list[bytes]:
        answer = meter.attempts[-1].answer
        text, reasoning, tool_calls = gather(answer)
        reply = ChatReply(
            **_reply_fields(meter, charge),
            message=ReplyMessage(role="assistant", content=[TextPart(text)] if text else [], tool_calls=tool_calls),
            reasoning=reasoning if reasoning and self._with_reasoning else None,
            finish_reason=answer.finish_reason,
        )
        return [_encoder.encode(reply)]


class NativeEmbeddings(Format):
    operation = "embeddings"

    def decode(self, body: bytes) -> EmbeddingsRequest:
        return decode_json(_embeddings, body)

    def whole(self, meter: Meter, charge: Charge) -> list[bytes]:
        usage = EmbeddingsUsage(**msgspec.structs.asdict(charge.usage), prompt_tokens=charge.usage.input_tokens)
        reply = EmbeddingsReply(**_reply_fields(meter, charge), object="list", data=[])
        reply.usage = usage
        vectors = [item for item in meter.attempts[-1].answer.items if isinstance(item, Embedding)]
        return _with_data(reply, [EmbeddingItem("embedding", item.index, item.embedding) for item in vectors])


class NativeImages(Format):
    operation = "images"

    def decode(self, body: bytes) -> ImageRequest:
        fields = msgspec.structs.asdict(decode_json(_images, body))
        unified = {name: fields.pop(name) for name in ImageRequest.__struct_fields__}
        del fields["partial_images"]
        options = {name: value for name, value in fields.items() if value not in (None, "auto")}
        unified |= {
            "stream": bool(unified["stream"]),
            "provider_options": with_options(unified["provider_options"], options),
        }
        return ImageRequest(**unified)

    def whole(self, meter: Meter, charge: Charge) -> list[bytes]:
        reply = ImagesReply(**_reply_fields(meter, charge), created=int(meter.started_at), data=[])
        details = InputDetails(text_tokens=charge.usage.input_tokens, image_tokens=0)  # a prompt is only text
        reply.usage = ImagesUsage(**msgspec.structs.asdict(charge.usage), input_tokens_details=details)
        return _with_data(reply, meter.attempts[-1].answer.items)
