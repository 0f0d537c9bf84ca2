"""Builds a Responses request. Nothing is stored at the provider, so reasoning goes back encrypted."""

import re
from typing import Any, Literal

from msgspec import Struct

from adapters.call_ids import CallIds, StateReader
from adapters.content import (
    NO_PARAMETERS,
    media_of,
    output_schema,
    parts_of,
    result_of,
    schema_of,
    text_parts_of,
    unsupported_media,
)
from adapters.effort import effort_of
from adapters.endpoint import Endpoint, present
from adapters.errors import UnsupportedError
from adapters.openai_chat.request import OPENAI_OPTIONS
from adapters.options import PRICED, STORED, Option, place
from adapters.protocol import Call
from adapters.request import ChatRequest, ImagePart, Message, Part, TextPart, Tool
from adapters.server_tools import server_tools_option

_IDS = re.compile(r"[A-Za-z0-9_-]{1,64}")
_WITHOUT_REASONING = re.compile(r"gpt-[34]|-chat\b")

OPTIONS = OPENAI_OPTIONS | {
    "verbosity": Option(str, "text.verbosity"),
    "reasoning_summary": Option(str, "reasoning.summary"),
    "truncation": Option(str),
    "max_tool_calls": Option(int),
    "store": Option(bool, needs=STORED, convert=lambda store: store or None),
    "previous_response_id": Option(str, needs=STORED),
    "conversation": Option(str, needs=STORED),
    "server_tools": server_tools_option(
        "tools", ("web_search", "x_search", "file_search", "code_interpreter"), {"type": "web_search"}
    ),
    "web_search_options": Option(
        dict[Literal["search_context_size"], str], "tools", PRICED, lambda search: [{"type": "web_search", **search}]
    ),
}


class Summary(Struct, tag="summary_text", gc=False):
    text: str


class ReasoningItem(Struct, tag="reasoning", omit_defaults=True, gc=False):
    summary: list[Summary]
    encrypted_content: str
    id: str | None = None


class Replay(Struct, array_like=True, gc=False):
    """What came before a call, and goes back before it."""

    reasoning: list[ReasoningItem]
    commentary: bool


_replays = StateReader(Replay)


def build(endpoint: Endpoint, request: ChatRequest, model: str, limit: int | None, options: dict[str, Any]) -> Call:
    if request.stop:
        raise UnsupportedError("The openai-responses protocol has no stop sequences.", "stop")
    body = present(
        model=model,
        input=_input(request.messages, endpoint.name),
        stream=True,
        store=False,
        include=None if _WITHOUT_REASONING.search(model) else ["reasoning.encrypted_content"],
        max_output_tokens=limit,
        temperature=request.temperature,
        top_p=request.top_p,
        tools=[_tool(tool) for tool in request.tools] if request.tools else None,
    )
    if choice := request.tool_choice:
        body["tool_choice"] = choice if isinstance(choice, str) else {"type": "function", "name": choice.function.name}
    if reasoning := request.reasoning:
        effort = effort_of(reasoning)
        shown = reasoning.include and effort != "none" and "include" in body
        if effort or shown:
            body["reasoning"] = present(effort=effort, summary="auto" if shown else None)
    if (schema := output_schema(request)) is not None:
        wanted = request.response_format.json_schema if request.response_format else None
        body["text"] = {"format": {"type": "json_object"}}
        if wanted and schema:
            about = present(name=wanted.name, description=wanted.description, strict=wanted.strict)
            body["text"] = {"format": {"type": "json_schema", "schema": schema, **about}}
    return endpoint.post("/responses", place(options, body))


def _tool(tool: Tool) -> dict[str, Any]:
    function = tool.function
    return present(
        type="function",
        name=function.name,
        description=function.description,
        parameters=schema_of(function) or NO_PARAMETERS,
        strict=bool(function.strict),  # left out, it would be on
    )


def _input(messages: list[Message], provider: str) -> list[Any]:
    ids = CallIds(_IDS)
    items: list[Any] = []
    for message in messages:
        if message.role == "assistant":
            items += _assistant(message, ids, provider)
        elif message.role == "tool":
            text, media = result_of(message, flag_error=True)
            output = [_part(part) for part in (TextPart(text), *media)] if media else text
            call_id = ids.of_result(message.tool_call_id)
            items.append({"type": "function_call_output", "call_id": call_id, "output": output})
        elif isinstance(message.content, str) and not message.name:
            items.append({"role": message.role, "content": message.content})
        else:
            items.append({"role": message.role, "content": [_part(part) for part in parts_of(message)]})
    return items


def _assistant(message: Message, ids: CallIds, provider: str) -> list[Any]:
    text = "".join(part.text for part in text_parts_of(message))
    said = [{"type": "message", "role": "assistant", "content": text}] if text else []
    items: list[Any] = []
    for call in message.tool_calls or ():
        if replay := _replays.read(call.id, provider):
            items += [item for item in replay.reasoning if item.encrypted_content]  # an id alone names a stored item
            if said and replay.commentary:
                said[0]["phase"] = "commentary"
        function = {"name": call.function.name, "arguments": call.function.arguments or "{}"}
        items += [*said, {"type": "function_call", "call_id": ids.of_call(call.id), **function}]
        said = []
    return items + said


def _part(part: Part) -> dict[str, Any]:
    if isinstance(part, TextPart):
        return {"type": "input_text", "text": part.text}
    media = media_of(part)
    if media.source == "bucket":
        raise unsupported_media(media, "openai-responses")
    if isinstance(part, ImagePart):
        return {"type": "input_image", "image_url": part.image_url.url, "detail": part.image_url.detail or "auto"}
    if media.source == "base64":
        return {"type": "input_file", "filename": part.file.filename or "document.pdf", "file_data": media.data_url()}
    return {"type": "input_file", "file_url" if media.source == "url" else "file_id": media.value}
