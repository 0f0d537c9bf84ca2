"""Builds a Messages request."""

import base64
import re
from typing import Any

from adapters import claude
from adapters.call_ids import CallIds
from adapters.content import (
    NO_PARAMETERS,
    arguments_of,
    media_of,
    parts_of,
    required_schema,
    schema_of,
    stops_of,
    system_parts,
    turns,
    unsupported_media,
)
from adapters.endpoint import Endpoint, present
from adapters.errors import UnsupportedError
from adapters.options import NOTHING, PRICED, STORED, Option, one_of, only, place
from adapters.protocol import Call
from adapters.request import CacheControl, ChatRequest, Message, NamedToolChoice, Part, Permission, TextPart, Tool
from adapters.server_tools import server_tools_option

_IDS = re.compile(r"[A-Za-z0-9_-]{1,128}")
_CHOICES = {"auto": "auto", "none": "none", "required": "any"}
_TIERS = {"auto": "auto"} | dict.fromkeys(("default", "standard", "standard_only"), "standard_only")
_SERVER_TOOLS = ("web_search_", "web_fetch_", "code_execution_", "bash_", "text_editor_", "computer_", "memory_")


def _edit_permissions(management: dict[str, list[dict[str, Any]]]) -> frozenset[Permission]:
    """Clearing old blocks is free. Compaction is a second generation, outside the output limit."""
    return (
        NOTHING if all(str(edit.get("type")).startswith("clear_") for edit in management.get("edits", ())) else PRICED
    )


OPTIONS = {
    "top_k": Option(int),
    "cache_control": Option(CacheControl),
    "parallel_tool_calls": Option(bool),
    "metadata": Option(dict[str, str | None], convert=only("user_id")),
    "user": Option(str, "metadata.user_id"),
    "safety_identifier": Option(str, "metadata.user_id"),
    "service_tier": Option(str, convert=one_of(_TIERS)),
    "speed": Option(str, needs=PRICED, convert=lambda speed: None if speed == "standard" else speed),
    "inference_geo": Option(str, needs=lambda geo: NOTHING if geo == "global" else PRICED),
    "container": Option(str, needs=STORED),
    "context_management": Option(dict[str, list[dict[str, Any]]], needs=_edit_permissions, convert=only("edits")),
    "effort": Option(str, "output_config.effort"),
    "anthropic_beta": claude.betas_option("anthropic_beta"),
    "server_tools": server_tools_option("tools", _SERVER_TOOLS, {"type": "web_search_20250305", "name": "web_search"}),
}


def build(endpoint: Endpoint, request: ChatRequest, model: str, limit: int | None, options: dict[str, Any]) -> Call:
    limit = limit or claude.default_limit(model)
    betas = options.pop("anthropic_beta", None)
    serial = options.pop("parallel_tool_calls", True) is False
    body = present(
        model=model,
        max_tokens=limit,
        stream=True,
        system=system_parts(request.messages) or None,
        messages=_messages(request.messages, endpoint.name),
        temperature=claude.temperature_of(request),
        top_p=request.top_p,
        stop_sequences=stops_of(request),
        tools=[_tool(tool) for tool in request.tools] if request.tools else None,
    )
    body |= claude.thinking_fields(request, model, limit, endpoint.name)
    if schema := required_schema(request):
        body.setdefault("output_config", {})["format"] = {"type": "json_schema", "schema": schema}
    place(options, body)
    if (request.tool_choice or serial) and ("tools" in body or request.tool_choice not in (None, "auto", "none")):
        body["tool_choice"] = _tool_choice(request.tool_choice or "auto", serial)
    call = endpoint.post("/messages", body)
    if betas:
        call.headers.append((b"anthropic-beta", ",".join(betas).encode()))
    return call


def _tool(tool: Tool) -> dict[str, Any]:
    function = tool.function
    return present(
        name=function.name,
        description=function.description,
        input_schema=schema_of(function) or NO_PARAMETERS,
        strict=function.strict or None,
        cache_control=tool.cache_control,
    )


def _tool_choice(choice: str | NamedToolChoice, serial: bool) -> dict[str, Any]:
    sent: dict[str, Any]
    sent = {"type": _CHOICES[choice]} if isinstance(choice, str) else {"type": "tool", "name": choice.function.name}
    if serial and choice != "none":
        sent["disable_parallel_tool_use"] = True
    return sent


def _messages(messages: list[Message], provider: str) -> list[dict[str, Any]]:
    ids = CallIds(_IDS)
    sent = []
    for assistant, run in turns(messages):
        results: list[Any] = []  # they must lead their turn
        blocks: list[Any] = []
        for message in run:
            content = [_block(part) for part in parts_of(message)]
            if message.role == "tool":
                results.append(_result(message, content, ids))
            elif message.tool_calls:
                blocks += _with_calls(message, content, ids, provider)
            else:
                blocks += content
        if results or blocks:
            sent.append({"role": "assistant" if assistant else "user", "content": results + blocks})
    return sent


def _result(message: Message, content: list[Any], ids: CallIds) -> dict[str, Any]:
    return present(
        type="tool_result",
        tool_use_id=ids.of_result(message.tool_call_id),
        content=content or None,
        is_error=message.is_error or None,
        cache_control=message.cache_control,
    )


def _with_calls(message: Message, content: list[Any], ids: CallIds, provider: str) -> list[Any]:
    blocks: list[Any] = []
    for call in message.tool_calls or ():
        blocks += claude.thoughts_before(call, provider)
        blocks += [block for block in content if not isinstance(block, TextPart) or block.text.strip()]
        content = []
        use = {"type": "tool_use", "id": ids.of_call(call.id), "name": call.function.name, "input": arguments_of(call)}
        blocks.append(use | present(cache_control=call.cache_control))
    blocks[-1] |= present(cache_control=message.cache_control)
    return blocks


def _block(part: Part) -> Any:
    if isinstance(part, TextPart):
        return part
    media = media_of(part)
    image = media.media_type.startswith("image/")
    if media.source == "url":
        source = {"type": "url", "url": media.value}
    elif media.source == "file_id":
        source = {"type": "file", "file_id": media.value}
    elif media.source == "base64" and (image or media.media_type == "application/pdf"):
        source = {"type": "base64", "media_type": media.media_type, "data": media.value}
    elif media.source == "base64" and media.media_type.startswith("text/"):
        try:
            source = {"type": "text", "media_type": "text/plain", "data": base64.b64decode(media.value).decode()}
        except ValueError:
            raise UnsupportedError("A text file must be UTF-8, in base64.", "messages") from None
    else:
        raise unsupported_media(media, "anthropic-messages")
    return present(type="image" if image else "document", source=source, cache_control=part.cache_control)
