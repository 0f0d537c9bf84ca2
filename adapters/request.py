"""The unified requests. Every client format decodes to these, and every protocol is built from them.

Messages and tools have OpenAI's chat shapes. JSON schemas pass through as `Raw`; an empty `Raw` means none was given.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Raw, Struct

EVERY_PROVIDER = "*"
"""The key in `provider_options` for options that go to whichever provider answers."""

Operation = Literal["chat", "embeddings", "images"]
Permission = Literal["stored_objects", "priced_options"]
"""What a key must be granted to name objects in the shared provider account, or options that change the price."""

Name = Annotated[str, Meta(min_length=1, max_length=256)]
TokenCount = Annotated[int, Meta(ge=1, le=100_000_000)]
ModelName = Annotated[str, Meta(min_length=1, max_length=2048)]
Temperature = Annotated[float, Meta(ge=0, le=2)]
TopP = Annotated[float, Meta(ge=0, le=1)]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


class Shape(Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """Decoded JSON holds no cycles, so the collector need not track it."""


class CacheControl(Shape):
    type: Literal["ephemeral"]
    ttl: Literal["5m", "1h"] | None = None


class TextPart(Shape, tag="text"):
    text: str
    cache_control: CacheControl | None = None


class ImageUrl(Shape):
    url: str
    detail: Literal["auto", "low", "high", "original"] | None = None


class ImagePart(Shape, tag="image_url"):
    image_url: ImageUrl
    cache_control: CacheControl | None = None


class File(Shape):
    file_data: str | None = None
    file_id: str | None = None
    filename: str | None = None


class FilePart(Shape, tag="file"):
    file: File
    cache_control: CacheControl | None = None


Part = TextPart | ImagePart | FilePart


class FunctionCall(Shape):
    name: str
    arguments: str


class ToolCall(Shape):
    id: str
    type: Literal["function"]
    function: FunctionCall
    cache_control: CacheControl | None = None


class Message(Shape):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[Part] | None = None
    name: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    is_error: bool = False
    """On a tool message: the tool failed."""
    cache_control: CacheControl | None = None


class Function(Shape):
    name: Name
    description: str | None = None
    parameters: Raw = Raw()
    strict: bool | None = None


class Tool(Shape):
    type: Literal["function"]
    function: Function
    cache_control: CacheControl | None = None


class FunctionName(Shape):
    name: Name


class NamedToolChoice(Shape):
    type: Literal["function"]
    function: FunctionName


class JsonSchema(Shape):
    name: Name
    description: str | None = None
    schema: Raw = Raw()
    strict: bool | None = None


class ResponseFormat(Shape):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None


class Reasoning(Shape):
    effort: Effort | None = None
    budget_tokens: TokenCount | None = None
    """In place of `effort`. Each protocol turns one into the other as it needs."""
    include: bool = False


class EndUser(Shape):
    id: Name
    plan: Name | None = None


class BaseRequest(Shape, kw_only=True):
    model: ModelName
    stream: bool = False
    user: EndUser | Name | None = None
    metadata: dict[str, Any] | None = None
    provider_options: dict[str, dict[str, Any]] | None = None


class ChatRequest(BaseRequest, kw_only=True):
    messages: Annotated[list[Message], Meta(min_length=1)]
    max_output_tokens: TokenCount | None = None
    temperature: Temperature | None = None
    top_p: TopP | None = None
    stop: str | list[str] | None = None
    tools: list[Tool] | None = None
    tool_choice: Literal["none", "auto", "required"] | NamedToolChoice | None = None
    response_format: ResponseFormat | None = None
    reasoning: Reasoning | None = None

    @property
    def shows_reasoning(self) -> bool:
        return self.reasoning is not None and self.reasoning.include


class EmbeddingsRequest(BaseRequest, kw_only=True):
    input: str | Annotated[list[str | int | list[int]], Meta(min_length=1)]
    """A text, texts, the token ids of one text, or the token ids of several."""
    dimensions: Annotated[int, Meta(ge=1, le=65_536)] | None = None
    encoding_format: Literal["float", "base64"] | None = None


class ImageRequest(BaseRequest, kw_only=True):
    prompt: Annotated[str, Meta(min_length=1)]
    n: Annotated[int, Meta(ge=1, le=10)] | None = None
    size: Name | None = None
    quality: Name | None = None
    response_format: Literal["url", "b64_json"] | None = None


Request = ChatRequest | EmbeddingsRequest | ImageRequest
