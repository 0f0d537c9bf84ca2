"""From Anthropic's messages and content blocks to the unified messages."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Raw, Struct

from adapters.request import (
    CacheControl,
    File,
    FilePart,
    FunctionCall,
    ImagePart,
    ImageUrl,
    Message,
    Part,
    Shape,
    TextPart,
    ToolCall,
)
from gateway.formats.decoding import invalid


class Echo(Struct, gc=False):
    """Part of a reply that is sent back. What an SDK has added to it is ignored."""


class CacheMarker(CacheControl, forbid_unknown_fields=False):
    pass


class TextBlock(TextPart, tag="text", forbid_unknown_fields=False):
    cache_control: CacheMarker | None = None


class Base64Source(Shape, tag="base64"):
    media_type: str
    data: str


class UrlSource(Shape, tag="url"):
    url: str


class FileSource(Shape, tag="file"):
    file_id: str


class TextSource(Shape, tag="text"):
    data: str
    media_type: Literal["text/plain"] = "text/plain"


class ImageBlock(Shape, tag="image"):
    source: Base64Source | UrlSource | FileSource
    cache_control: CacheMarker | None = None
    transformations: None = None


class ContentSource(Shape, tag="content"):
    content: str | list[TextBlock | ImageBlock]


class Citations(Shape):
    enabled: bool = False

    def __post_init__(self) -> None:
        if self.enabled:
            raise ValueError("Replies carry no citations, so they cannot be enabled")


class DocumentBlock(Shape, tag="document"):
    source: Base64Source | UrlSource | FileSource | TextSource | ContentSource
    title: str | None = None
    context: str | None = None
    citations: Citations | None = None
    cache_control: CacheMarker | None = None


class SearchResultBlock(Shape, tag="search_result"):
    content: list[TextBlock]
    source: str
    title: str
    citations: Citations | None = None
    cache_control: CacheMarker | None = None


class ToolReferenceBlock(Shape, tag="tool_reference"):
    tool_name: str
    cache_control: CacheMarker | None = None


ContentBlock = TextBlock | ImageBlock | DocumentBlock | SearchResultBlock | ToolReferenceBlock


class ToolResultBlock(Shape, tag="tool_result"):
    tool_use_id: str
    content: str | list[ContentBlock] | None = None
    is_error: bool | None = None
    status: Literal["completed", "failed"] | None = None
    toolset_name: None = None
    cache_control: CacheMarker | None = None


class ToolUseBlock(Echo, tag="tool_use"):
    id: str
    name: str
    input: Raw
    cache_control: CacheMarker | None = None


class ThinkingBlock(Echo, tag="thinking"):
    """Skipped: what a provider wants back travels in the ids of its tool calls."""


class RedactedThinkingBlock(Echo, tag="redacted_thinking"):
    pass


Block = ContentBlock | ToolUseBlock | ToolResultBlock | ThinkingBlock | RedactedThinkingBlock


class Turn(Echo):
    role: Literal["user", "assistant", "system"]
    content: str | list[Block]


def messages_of(system: str | list[TextBlock] | None, turns: list[Turn]) -> list[Message]:
    messages = [Message("system", _content(system))] if system else []
    for index, turn in enumerate(turns):
        if isinstance(turn.content, str):
            messages.append(Message(turn.role, turn.content))
        else:
            _add_turn(messages, turn, turn.content, index)
    return messages


def _add_turn(messages: list[Message], turn: Turn, blocks: list[Block], index: int) -> None:
    """Each tool result becomes a message of its own, ahead of the rest of its turn."""
    parts: list[Part] = []
    calls: list[ToolCall] = []
    before = len(messages)
    for block in blocks:
        if type(block) is TextBlock:
            parts.append(block)
        elif isinstance(block, ToolUseBlock):
            _expect(turn, "assistant", "tool_use", index)
            function = FunctionCall(block.name, _arguments(block.input, index))
            calls.append(ToolCall(block.id, "function", function, block.cache_control))
        elif isinstance(block, ToolResultBlock):
            _expect(turn, "user", "tool_result", index)
            messages.append(_result(block))
        elif not isinstance(block, ThinkingBlock | RedactedThinkingBlock):
            parts += _parts(block)
    if parts or len(messages) == before:
        messages.append(Message(turn.role, _plain(parts), None, calls or None))


def _expect(turn: Turn, role: str, kind: str, index: int) -> None:
    if turn.role != role:
        raise invalid(f"A {kind} block belongs in a message with the role {role}.", f"messages[{index}].content")


def _arguments(given: Raw, index: int) -> str:
    try:
        if (text := str(given, "utf-8")).startswith("{"):
            return text
    except UnicodeError:
        pass
    raise invalid("The input of a tool_use block must be a JSON object, in UTF-8.", f"messages[{index}].content")


def _result(block: ToolResultBlock) -> Message:
    return Message(
        "tool",
        _content(block.content or ""),
        tool_call_id=block.tool_use_id,
        is_error=block.is_error or block.status == "failed",
        cache_control=block.cache_control,
    )


def _content(content: str | Iterable[ContentBlock]) -> str | list[Part]:
    return content if isinstance(content, str) else _plain([part for block in content for part in _parts(block)])


def _plain(parts: list[Part]) -> str | list[Part]:
    """One text is sent as a string, which every provider takes in every role."""
    if len(parts) == 1 and isinstance(only := parts[0], TextPart) and only.cache_control is None:
        return only.text
    return parts or ""


def _parts(block: ContentBlock) -> list[Part]:
    parts: list[Part]
    match block:
        case TextBlock():
            return [block]
        case ImageBlock(FileSource(file_id)):
            parts = [FilePart(File(file_id=file_id, filename="image.png"))]  # the name marks it as an image
        case ImageBlock(Base64Source() | UrlSource() as source):
            parts = [ImagePart(ImageUrl(_url(source)))]
        case DocumentBlock(source, title, context):
            parts = [*(TextPart(text) for text in (title, context) if text), *_document(source)]
        case SearchResultBlock(content, origin, title):
            parts = [TextPart(f"{title}\n{origin}"), *content]
        case ToolReferenceBlock(name):
            parts = [TextPart(f"The tool {name} is available.")]
    if parts and block.cache_control:
        parts[-1].cache_control = block.cache_control
    return parts


def _document(source: Base64Source | UrlSource | FileSource | TextSource | ContentSource) -> list[Part]:
    if isinstance(source, TextSource):
        return [TextPart(source.data)]
    if isinstance(source, ContentSource):
        content = _content(source.content)
        return [TextPart(content)] if isinstance(content, str) else content
    if isinstance(source, FileSource):
        return [FilePart(File(file_id=source.file_id))]
    return [FilePart(File(_url(source)))]


def _url(source: Base64Source | UrlSource) -> str:
    return source.url if isinstance(source, UrlSource) else f"data:{source.media_type};base64,{source.data}"
