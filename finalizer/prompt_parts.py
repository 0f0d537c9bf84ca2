"""One walk over a request, for everything in it that a provider bills. Holds, progress and estimates share it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec import Raw, Struct, json

from adapters.request import (
    EVERY_PROVIDER,
    CacheControl,
    ChatRequest,
    EmbeddingsRequest,
    File,
    ImagePart,
    Message,
    Request,
    TextPart,
)

PIECE_CHARS = 65_536


class PromptShape(Struct, gc=False):
    """Sizes and counts, and none of the text, so an open stream can keep it."""

    text_bytes: int = 0
    attached_text_bytes: int = 0
    """Text files, which arrive in base64 and are not decoded."""
    opaque_bytes: int = 0
    """Tool-call ids. One may carry the model's reasoning, which is not text here but which a provider may bill."""
    option_bytes: int = 0
    """`provider_options`, some of which a provider adds to the prompt."""
    token_ids: int = 0
    messages: int = 0
    """Or the inputs to embed."""
    tool_calls: int = 0
    tools: int = 0
    has_schema: bool = False
    images: int = 0
    documents: int = 0
    document_bytes: int = 0
    caches_for_an_hour: bool = False
    may_ask_for_reasoning: bool = False
    tiers: dict[str, tuple[str, ...]] | None = None
    """The service tiers that it asks for, by provider."""
    images_asked: int = 0
    image_quality: str | None = None
    image_size: str | None = None

    def tiers_asked_of(self, provider: str) -> tuple[str, ...]:
        return self.tiers.get(provider, ()) + self.tiers.get(EVERY_PROVIDER, ()) if self.tiers else ()


class PromptParts:
    __slots__ = ("schemas", "shape", "texts")

    def __init__(self, request: Request) -> None:
        self.shape = shape = PromptShape()
        self.texts: list[str] = []
        self.schemas: list[Raw] = []
        if isinstance(request, ChatRequest):
            self._add_chat(request)
        elif isinstance(request, EmbeddingsRequest):
            self._add_inputs([request.input] if isinstance(request.input, str) else request.input)
        else:
            self.texts.append(request.prompt)
            shape.images_asked, shape.image_quality, shape.image_size = request.n or 1, request.quality, request.size
        for provider, options in (request.provider_options or {}).items():
            self._add_options(provider, options)
        shape.text_bytes = utf8_size(self.texts) + sum(map(len, self.schemas))

    def _add_chat(self, request: ChatRequest) -> None:
        shape, add_text = self.shape, self.texts.append
        shape.messages = len(request.messages)
        shape.may_ask_for_reasoning = request.reasoning is not None and request.reasoning.effort != "none"
        for message in request.messages:
            content = message.content
            if isinstance(content, str) and not (
                message.tool_calls or message.tool_call_id or message.name or message.cache_control
            ):
                add_text(content)
            else:
                self._add_message(message)
        for tool in request.tools or ():
            shape.tools += 1
            self.texts += (tool.function.name, tool.function.description or "")
            self.schemas.append(tool.function.parameters)
            self._add_marker(tool.cache_control)
        if request.response_format and (schema := request.response_format.json_schema):
            shape.has_schema = True
            self.texts += (schema.name, schema.description or "")
            self.schemas.append(schema.schema)

    def _add_message(self, message: Message) -> None:
        self._add_marker(message.cache_control)
        self.shape.opaque_bytes += len(message.tool_call_id or "")
        if message.name:
            self.texts.append(message.name)
        for call in message.tool_calls or ():
            self.shape.tool_calls += 1
            self.shape.opaque_bytes += len(call.id)
            self.texts += (call.function.name, call.function.arguments)
            self._add_marker(call.cache_control)
        if isinstance(message.content, str):
            self.texts.append(message.content)
            return
        for part in message.content or ():
            self._add_marker(part.cache_control)
            if isinstance(part, TextPart):
                self.texts.append(part.text)
            elif isinstance(part, ImagePart):
                self.shape.images += 1
            else:
                self._add_file(part.file)

    def _add_file(self, file: File) -> None:
        data = file.file_data or ""
        if data.startswith("data:text/"):
            self.shape.attached_text_bytes += len(data) * 3 // 4
        else:
            self.shape.documents += 1
            self.shape.document_bytes += len(data) * 3 // 4

    def _add_marker(self, marker: CacheControl | None) -> None:
        if marker is not None and marker.ttl == "1h":
            self.shape.caches_for_an_hour = True

    def _add_inputs(self, inputs: Sequence[str | int | list[int]]) -> None:
        self.texts = [item for item in inputs if isinstance(item, str)]
        lists = [len(item) for item in inputs if isinstance(item, list)]
        self.shape.messages = len(self.texts) + len(lists)
        self.shape.token_ids = sum(lists) + len(inputs) - self.shape.messages

    def _add_options(self, provider: str, options: dict[str, Any]) -> None:
        shape = self.shape
        shape.may_ask_for_reasoning = True
        shape.caches_for_an_hour |= "cache_control" in options
        shape.option_bytes += len(json.encode(options))
        for name in ("speed", "service_tier", "serviceTier"):
            tier = options.get(name)
            tier = tier.get("type") if isinstance(tier, dict) else tier  # Bedrock wraps it
            if isinstance(tier, str):
                shape.tiers = shape.tiers or {}
                shape.tiers[provider] = (*shape.tiers.get(provider, ()), tier.lower())


def utf8_size(texts: list[str]) -> int:
    if all(map(str.isascii, texts)):  # a flag on the string, so this reads no text
        return sum(map(len, texts))
    return sum(len(piece.encode(errors="replace")) for piece in pieces(texts))


def pieces(texts: Iterable[str]) -> Iterator[str]:
    """The texts, cut so that no one call on them takes much time or memory."""
    for text in texts:
        if len(text) > PIECE_CHARS:
            yield from (text[start : start + PIECE_CHARS] for start in range(0, len(text), PIECE_CHARS))
        elif text:
            yield text
