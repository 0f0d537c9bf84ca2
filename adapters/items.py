"""Decodes embeddings and images from any protocol, a little at a time.

Such a reply is one JSON document that is nearly all vectors or pictures. Those are cut out as their bytes arrive, and a
number is left in each one's place. What remains is a small outline, which is decoded at the end.
"""

import base64
import re
import struct
from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw

from adapters import lenient, refusals
from adapters.errors import ProviderError
from adapters.events import Answer, Embedding, Image
from adapters.gemini import usage as gemini
from adapters.lenient import UNREADABLE, Count, Reply
from adapters.openai_chat import usage as openai
from adapters.protocol import MAX_EVENT_BYTES, Decoder
from adapters.request import EmbeddingsRequest

MAX_REPLY_BYTES = 512 * 1024 * 1024
MAX_VECTOR_BYTES = 4 * 1024 * 1024
MAX_OUTLINE_BYTES = 8 * 1024 * 1024

_LOOK_BACK = 256
_NEXT_IN_LIST = re.compile(rb'\s*(,)\s*["\[]')
_BASE64 = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/=_-"
_floats = msgspec.json.Decoder(Annotated[list[float], Meta(min_length=1)])


class Item(Reply):
    """An entry of any protocol's list. An `int` stands for a value that was cut out."""

    index: int | None = None
    embedding: int | None = None
    values: int | None = None
    embeddings: "Item | None" = None
    statistics: "Item | None" = None
    token_count: Count | None = None
    b64_json: int | None = None
    bytesBase64Encoded: int | None = None
    url: str | None = None
    revised_prompt: str | None = None
    raiFilteredReason: str | None = None


class Blob(Reply):
    data: int | None = None


class Part(Reply):
    inlineData: Blob | None = None
    thought: bool = False


class Content(Reply):
    parts: tuple[Part, ...] = ()


class Candidate(Reply):
    content: Content | None = None


class ByType(Reply):
    floats: list[int] = msgspec.field(name="float", default_factory=list)


class Outline(Reply):
    data: list[Item] | None = None
    predictions: list[Item] | None = None
    embeddings: list[Item | int] | ByType | None = None
    embedding: Item | int | None = None
    images: list[int] | None = None
    candidates: list[Candidate] | None = None
    promptFeedback: Any = None
    model: str | None = None
    usage: openai.OpenAIUsage | None = None
    usageMetadata: gemini.GeminiUsage | None = None
    inputTextTokenCount: Count | None = None
    error: Any = None


_outlines = lenient.decoder_of(Outline)


class ItemsDecoder(Decoder):
    opening: re.Pattern[bytes]
    """Matches up to a large value and its first byte, with a group if that is the first of a list of them.

    Text cannot match, as the quotes inside a JSON string are escaped.
    """
    max_value_bytes: int

    def __init__(self, answer: Answer) -> None:
        super().__init__(answer)
        self._outline = bytearray()
        self._searched = 0
        self._in_list = False
        self._value = bytearray()
        self._closer = b""
        self._values: list[Raw] = []
        self._size = 0

    @abstractmethod
    def _finished_value(self, value: bytearray) -> Raw: ...

    @abstractmethod
    def _assemble(self, outline: Outline) -> None: ...

    def _check_piece(self, piece: bytes) -> None:
        """Look at the next bytes inside a value."""

    def feed(self, data: bytes) -> None:
        self._size += len(data)
        try:
            if self._size > MAX_REPLY_BYTES:
                raise refusals.malformed(f"a reply of more than {MAX_REPLY_BYTES >> 20} MiB")
            position = 0
            while position < len(data):
                position = self._read_value(data, position) if self._closer else self._read_outline(data, position)
        except ProviderError as error:
            self.failure = error.with_traceback(None)
        if not data.isspace():  # some vendors keep the connection alive with blanks
            self.progress += 1

    def _read_outline(self, data: bytes, position: int) -> int:
        outline = self._outline
        piece = data[position : position + 512]
        outline += piece
        if len(outline) > MAX_OUTLINE_BYTES:
            raise refusals.malformed("a long reply that holds neither vectors nor images")
        follows = self._in_list and _NEXT_IN_LIST.match(outline, self._searched)
        match = follows or self.opening.search(outline, self._searched)
        if not match:
            self._in_list = self._in_list and not outline[self._searched :].strip(b", \t\r\n")
            self._searched = max(self._searched, len(outline) - _LOOK_BACK)
            return position + len(piece)
        start, self._in_list = match.end() - 1, match.lastindex is not None
        position += len(piece) - (len(outline) - start) + 1
        self._value = outline[start : start + 1]
        self._closer = b"]" if self._value == b"[" else b'"'
        outline[start:] = b"%d" % len(self._values)
        self._searched = len(outline)
        return position

    def _read_value(self, data: bytes, position: int) -> int:
        close = data.find(self._closer, position)
        piece = data[position:] if close < 0 else data[position:close]
        if len(self._value) + len(piece) > self.max_value_bytes:
            raise refusals.malformed(f"an item of more than {self.max_value_bytes >> 20} MiB")
        self._check_piece(piece)
        self._value += piece
        if close < 0:
            return len(data)
        self._value += self._closer
        self._closer = b""
        self._values.append(self._finished_value(self._value))
        return close + 1

    def end(self) -> None:
        if self.failure:
            return
        try:
            self._assemble(self._read_whole_outline())
            self.complete = True
        except ProviderError as error:
            self.failure = error.with_traceback(None)

    def _read_whole_outline(self) -> Outline:
        payload = bytes(self._outline)
        try:
            outline = None if self._closer else lenient.decode(_outlines, payload)
        except UNREADABLE:
            outline = None
        if outline is None:
            cut = self._closer or payload.lstrip()[:1] in (b"{", b"")
            raise refusals.dropped() if cut else refusals.malformed("a reply that is not a JSON object")
        if outline.error:
            raise refusals.from_event(payload)
        self.answer.model = outline.model[:256] if outline.model else None
        if outline.usage:
            openai.record(outline.usage, self.answer.usage)
        elif outline.usageMetadata:
            gemini.record(outline.usageMetadata, self.answer.usage)
        return outline

    def _value_at(self, number: Any) -> Raw:
        if not isinstance(number, int) or not 0 <= number < len(self._values):
            raise refusals.malformed("an item without its data")
        return self._values[number]


class EmbeddingsDecoder(ItemsDecoder):
    opening = re.compile(rb'"(?:embedding|values)"\s*:\s*["\[]|"(embeddings|float)"\s*:\s*\[\s*\[')
    max_value_bytes = MAX_VECTOR_BYTES

    def __init__(self, answer: Answer, request: EmbeddingsRequest, headers: Mapping[str, str]) -> None:
        super().__init__(answer)
        self._count = 1 if isinstance(request.input, str) or isinstance(request.input[0], int) else len(request.input)
        self._as_base64 = request.encoding_format == "base64"
        counted = headers.get("x-amzn-bedrock-input-token-count", "")
        self._tokens_in_header = int(counted) if re.fullmatch("[0-9]{1,9}", counted) else None

    def _finished_value(self, value: bytearray) -> Raw:
        if len(self._values) == self._count:
            raise refusals.malformed(f"more than {self._count} vectors")
        try:
            if value.startswith(b"["):
                numbers = _floats.decode(value)
                if self._as_base64:
                    return Raw(b'"%b"' % base64.b64encode(struct.pack(f"<{len(numbers)}f", *numbers)))
                return Raw(bytes(value).translate(None, b" \t\r\n") if b"\n" in value else value)
            packed = base64.b64decode(msgspec.json.decode(value), validate=True)
            if not packed or len(packed) % 4:
                raise ValueError("not float32s")
            if self._as_base64:
                return Raw(value)
            return Raw(msgspec.json.encode(struct.unpack(f"<{len(packed) // 4}f", packed)))
        except (*UNREADABLE, OverflowError):
            raise refusals.malformed("a vector that is not numbers") from None

    def _assemble(self, outline: Outline) -> None:
        listed = outline.embeddings.floats if isinstance(outline.embeddings, ByType) else outline.embeddings
        entries = outline.data or outline.predictions or listed or [outline.embedding]
        items = [(entry.embeddings or entry) if isinstance(entry, Item) else Item(values=entry) for entry in entries]
        vectors = {
            position if item.index is None else item.index: item.values if item.embedding is None else item.embedding
            for position, item in enumerate(items)
        }
        if len(items) != self._count or vectors.keys() != set(range(self._count)):
            raise refusals.malformed(f"{len(self._values)} vectors that do not match the {self._count} inputs")
        self.answer.items.extend([Embedding(index, self._value_at(vectors[index])) for index in range(self._count)])
        usage = self.answer.usage
        usage.input_tokens = (
            usage.input_tokens
            or (outline.usage and outline.usage.total_tokens)
            or sum(item.statistics.token_count or 0 for item in items if item.statistics)
            or outline.inputTextTokenCount
            or self._tokens_in_header
        )
        if usage.input_tokens is not None:
            usage.output_tokens, usage.reasoning_tokens, usage.final = 0, 0, True


class ImagesDecoder(ItemsDecoder):
    opening = re.compile(rb'"(?:b64_json|bytesBase64Encoded|data|thoughtSignature)"\s*:\s*"|"(images)"\s*:\s*\[\s*"')
    max_value_bytes = 2 * MAX_EVENT_BYTES

    def _check_piece(self, piece: bytes) -> None:
        """The value goes to the client as it is, so it must be a JSON string: base64, perhaps with escaped slashes."""
        after_backslash = self._value.endswith(b"\\")
        if after_backslash or b"\\" in piece:
            piece = (b"\\" * after_backslash + piece).replace(b"\\/", b"").removesuffix(b"\\")
        if piece.translate(None, _BASE64):
            raise refusals.malformed("an image that is not base64")

    def _finished_value(self, value: bytearray) -> Raw:
        if value.endswith(b'\\"') or len(self._values) >= 100:
            raise refusals.malformed("images that cannot be read")
        return Raw(value)

    def _assemble(self, outline: Outline) -> None:
        items = outline.data or outline.predictions or [Item(b64_json=number) for number in outline.images or ()]
        for candidate in outline.candidates or ():
            parts = candidate.content.parts if candidate.content else ()
            items += [Item(b64_json=part.inlineData.data) for part in parts if part.inlineData and not part.thought]
        images = []
        for item in items:
            number = item.bytesBase64Encoded if item.b64_json is None else item.b64_json
            data = Raw() if number is None else self._value_at(number)
            if len(data) > len('""') or item.url:
                images.append(Image(data if len(data) > len('""') else Raw(), item.url or None, item.revised_prompt))
        if not images and (outline.candidates or outline.promptFeedback or outline.predictions):
            reason = next((item.raiFilteredReason for item in items if item.raiFilteredReason), None)
            message = reason or "The provider made no image for this prompt."
            raise ProviderError("provider_error", "request", message, status=400, code="content_filter")
        if not images:
            raise refusals.malformed("no image")
        self.answer.items.extend(images)
        self.answer.usage.final = self.answer.usage.input_tokens is not None
