"""Reads the content of messages for the protocols. Nothing here fetches a URL."""

import mimetypes
import re
from collections.abc import Iterator
from typing import Literal
from urllib.parse import unquote

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from adapters.errors import UnsupportedError
from adapters.options import NOTHING, STORED
from adapters.request import (
    ChatRequest,
    EmbeddingsRequest,
    FilePart,
    Function,
    ImagePart,
    Message,
    Part,
    Permission,
    TextPart,
    ToolCall,
)

NO_PARAMETERS = Raw(b'{"type":"object","properties":{}}')

_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)(?:;[\w.+=-]+)*?;base64,", re.IGNORECASE)
_SCHEME = re.compile(r"([a-z][a-z0-9]{1,9}):", re.IGNORECASE)
_GOOGLE_STORES = re.compile(r"generativelanguage\.|storage\.(\w+\.)?(googleapis|google)\.com", re.IGNORECASE)


class Media(Struct, gc=False):
    """An image or a file."""

    source: Literal["base64", "url", "bucket", "file_id"]
    value: str
    media_type: str

    def data_url(self) -> str:
        return f"data:{self.media_type};base64,{self.value}"


def media_of(part: ImagePart | FilePart) -> Media:
    if isinstance(part, ImagePart):
        text, name, usual_type = part.image_url.url, None, "image/jpeg"
    else:
        text, name, usual_type = part.file.file_data or "", part.file.filename, "application/pdf"
        if bool(part.file.file_id) == bool(text):
            raise UnsupportedError("A file needs either `file_data` or `file_id`.", "messages")
    if inline := _DATA_URL.match(text[:300]):
        return Media("base64", text[inline.end() :], inline[1].lower().replace("image/jpg", "image/jpeg"))
    scheme = match[1].lower() if (match := _SCHEME.match(text)) else ""
    suffix = (name or text[:2048].partition("?")[0]).rpartition(".")[2].lower()
    media_type = mimetypes.types_map.get(f".{suffix}", "image/webp" if suffix == "webp" else usual_type)
    if scheme in ("http", "https"):
        return Media("url", text, media_type)
    if scheme in ("gs", "s3"):
        return Media("bucket", text, media_type)
    if isinstance(part, FilePart) and part.file.file_id:
        return Media("file_id", part.file.file_id, media_type)
    if isinstance(part, FilePart) and ":" not in text:
        return Media("base64", text, media_type)
    raise UnsupportedError("An image or file must be a base64 `data:` URL, or an http, gs or s3 URL.", "messages")


def unsupported_media(media: Media, protocol: str) -> UnsupportedError:
    how = {"base64": "inline", "url": "by URL", "bucket": "from that storage", "file_id": "by file id"}[media.source]
    advice = "" if media.source == "base64" else " Send it as a base64 `data:` URL."
    return UnsupportedError(f"The {protocol} protocol cannot take {media.media_type} {how}.{advice}", "messages")


def content_permissions(messages: list[Message], protocol: str) -> frozenset[Permission]:
    for message in messages:
        if type(message.content) is list:
            for part in message.content:
                if not isinstance(part, TextPart) and _is_stored(part, protocol):
                    return STORED
    return NOTHING


def _is_stored(part: ImagePart | FilePart, protocol: str) -> bool:
    if isinstance(part, FilePart) and part.file.file_id:
        return True
    text = part.image_url.url if isinstance(part, ImagePart) else part.file.file_data or ""
    scheme = text[:6].lower().partition(":")[0]
    if scheme in ("http", "https") and protocol == "gemini":  # Google reads its own addresses with our account
        return bool(_GOOGLE_STORES.search(re.sub(r"\s", "", unquote(text))))
    return scheme in ("gs", "s3")


def parts_of(message: Message) -> list[Part]:
    """Without empty text, which providers refuse. A speaker's name leads, as only OpenAI's chat has a field for it."""
    content = message.content
    parts: list[Part]
    if isinstance(content, str):
        parts = [TextPart(content)] if content else []
    else:
        parts = [part for part in content or () if not isinstance(part, TextPart) or part.text]
    if message.name and message.role == "user":
        parts.insert(0, TextPart(f"{message.name}:"))
    if message.cache_control and parts and not message.tool_calls and message.role != "tool":
        parts[-1] = replace(parts[-1], cache_control=message.cache_control)
    return parts


def text_parts_of(message: Message) -> list[TextPart]:
    parts = parts_of(message)
    texts = [part for part in parts if isinstance(part, TextPart)]
    if len(texts) < len(parts):
        raise UnsupportedError(f"This provider takes only text in {message.role} messages.", "messages")
    return texts


def result_of(message: Message, *, flag_error: bool = False) -> tuple[str, list[ImagePart | FilePart]]:
    """The text of a tool's result, and its images and files. `flag_error` is for protocols with no such flag."""
    parts = parts_of(message)
    text = "\n".join(part.text for part in parts if isinstance(part, TextPart))
    if flag_error and message.is_error:
        text = f"Error: {text}"
    return text, [part for part in parts if not isinstance(part, TextPart)]


def system_parts(messages: list[Message]) -> list[TextPart]:
    return [part for message in messages if message.role in ("system", "developer") for part in text_parts_of(message)]


def turns(messages: list[Message]) -> Iterator[tuple[bool, list[Message]]]:
    """Runs of messages from one side, each with whether that side is the assistant. System messages are left out."""
    run: list[Message] = []
    assistant = False
    for message in messages:
        if message.role in ("system", "developer"):
            continue
        if (message.role == "assistant") != assistant:
            if run:
                yield assistant, run
            run, assistant = [], not assistant
        run.append(message)
    if not run:
        raise UnsupportedError("This provider needs a user message as well as the system prompt.", "messages")
    yield assistant, run


def arguments_of(call: ToolCall) -> Raw:
    """For protocols that take arguments as an object. It is checked, because it enters the body as it is."""
    text = call.function.arguments.strip()
    if text in ("", "null"):
        return Raw(b"{}")
    try:
        if text.startswith("{"):
            return msgspec.json.decode(text.encode(), type=Raw)
    except msgspec.DecodeError:
        pass
    raise UnsupportedError(f"The arguments of a call to {call.function.name[:100]!r} are no JSON object.", "messages")


def schema_of(function: Function) -> Raw | None:
    """`None` for a function without parameters, which clients write in several ways."""
    return function.parameters if len(function.parameters) > len("null") else None


def stops_of(request: ChatRequest) -> list[str] | None:
    return ([request.stop] if isinstance(request.stop, str) else request.stop) if request.stop else None


def output_schema(request: ChatRequest) -> Raw | None:
    """The schema that the answer must follow. It is empty for any JSON, and `None` for text."""
    wanted = request.response_format
    if wanted is None or wanted.type == "text":
        return None
    if wanted.type == "json_object":
        return Raw()
    if wanted.json_schema is None:
        raise UnsupportedError("A response_format of type json_schema needs `json_schema`.", "response_format")
    return wanted.json_schema.schema


def required_schema(request: ChatRequest) -> Raw | None:
    """For protocols that have no mode for any JSON."""
    schema = output_schema(request)
    if schema is not None and not schema:
        raise UnsupportedError("This provider gives JSON only to a schema: use json_schema.", "response_format")
    return schema


def texts_of(request: EmbeddingsRequest) -> list[str]:
    given = [request.input] if isinstance(request.input, str) else request.input
    texts = [text for text in given if isinstance(text, str)]
    if len(texts) < len(given):
        raise UnsupportedError("This provider embeds text, not token ids.", "input")
    return texts
