"""Builds a Chat Completions request. Our messages have its shape, so most are encoded as they are."""

import re
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from adapters.call_ids import CallIds, StateReader
from adapters.content import media_of, parts_of, result_of, stops_of
from adapters.effort import effort_of
from adapters.endpoint import Endpoint
from adapters.lenient import Count
from adapters.options import NOTHING, PRICED, STORED, Option, only, place, tier_permissions
from adapters.protocol import Call
from adapters.request import CacheControl, ChatRequest, File, FilePart, Message, Part, Reasoning, TextPart, ToolCall
from adapters.vendors import Vendor

_IDS = re.compile(r"[\w.:-]{1,40}", re.ASCII)
_NINE_CHARACTERS = re.compile(r"[A-Za-z0-9]{9}")

OPENAI_OPTIONS = {
    "parallel_tool_calls": Option(bool),
    "prompt_cache_key": Option(str),
    "prompt_cache_retention": Option(str),
    "prompt_cache_options": Option(dict[str, str], needs=PRICED, convert=only("mode", "ttl")),
    "safety_identifier": Option(str),
    "user": Option(str),
    "service_tier": Option(str, needs=tier_permissions, convert=lambda t: "default" if t == "standard_only" else t),
}
"""Those that the Responses protocol has too."""

OPTIONS = OPENAI_OPTIONS | {
    "seed": Option(int),
    "presence_penalty": Option(float),
    "frequency_penalty": Option(float),
    "logit_bias": Option(dict[str, int | float]),
    "verbosity": Option(str),
    "store": Option(bool, needs=STORED, convert=lambda store: store or None),
    "prediction": Option(dict[str, Any], needs=PRICED, convert=only("type", "content")),
    "web_search_options": Option(dict[str, Any], needs=PRICED, convert=only("search_context_size", "user_location")),
    "cache_control": Option(CacheControl),
    # Other vendors' own.
    "top_k": Option(int),
    "min_p": Option(float),
    "repetition_penalty": Option(float),
    "repeat_penalty": Option(float),
    "reasoning_format": Option(str),
    "safe_prompt": Option(bool),
    "enable_thinking": Option(bool),
    "thinking": Option(dict[str, str], convert=only("type")),
    "chat_template_kwargs": Option(
        dict[str, bool | str], convert=only("enable_thinking", "thinking", "reasoning_effort")
    ),
    "search_domain_filter": Option(list[str]),
    "search_recency_filter": Option(str),
    "provider": Option(
        dict[str, Any],
        needs=lambda routing: PRICED if routing.keys() & {"order", "only", "ignore", "sort"} else NOTHING,
        convert=only(
            "order", "only", "ignore", "sort", "allow_fallbacks", "require_parameters", "data_collection", "zdr"
        ),
    ),
}


class ReasoningDetail(Struct, omit_defaults=True, gc=False):
    """An entry of OpenRouter's `reasoning_details`."""

    type: str = ""
    id: str | None = None
    format: str | None = None
    index: Count | None = None
    text: str | None = None
    summary: str | None = None
    data: str | None = None
    signature: str | None = None


class Replay(Struct, omit_defaults=True, gc=False):
    """What a vendor wants back with a tool call."""

    content: str = ""
    details: list[ReasoningDetail] = []
    thought_signature: str = ""


_replays = StateReader(Replay)


def build(endpoint: Endpoint, request: ChatRequest, model: str, limit: int | None, options: dict[str, Any]) -> Call:
    vendor = endpoint.vendor
    body: dict[str, Any] = {"model": model, "messages": _messages(endpoint, request), "stream": True}
    if vendor.stream_options:
        body["stream_options"] = {"include_usage": True}
    if limit is not None:
        body[vendor.max_tokens_field] = limit
    if request.temperature is not None:
        body["temperature"] = request.temperature
    if request.top_p is not None:
        body["top_p"] = request.top_p
    if request.stop:
        body["stop"] = stops_of(request)
    if request.tools:
        keep = vendor.cache_markers
        body["tools"] = [replace(t, cache_control=None) if t.cache_control and not keep else t for t in request.tools]
    if request.tool_choice and (request.tools or request.tool_choice not in ("auto", "none")):
        body["tool_choice"] = request.tool_choice
    if request.response_format:
        body["response_format"] = request.response_format
    if request.reasoning:
        body |= _reasoning(vendor, request.reasoning)
    if options:
        if not vendor.cache_markers:
            options.pop("cache_control", None)
        if not request.tools:
            options.pop("parallel_tool_calls", None)  # OpenAI refuses it without tools
        place(options, body)
    return endpoint.post("/chat/completions", body)


def _reasoning(vendor: Vendor, reasoning: Reasoning) -> dict[str, Any]:
    effort = effort_of(reasoning)
    if effort is None:
        return {}
    if vendor.reasoning_style == "object":
        return {"reasoning": {"max_tokens": reasoning.budget_tokens} if reasoning.budget_tokens else {"effort": effort}}
    if vendor.reasoning_style == "thinking":
        if effort == "none":
            return {"thinking": {"type": "disabled"}}
        return {"thinking": {"type": "enabled"}, "reasoning_effort": effort}
    return {"reasoning_effort": effort}


def _messages(endpoint: Endpoint, request: ChatRequest) -> list[Any]:
    messages = request.messages
    if request.tools and endpoint.vendor.reasoning_style == "thinking":
        return _translated(endpoint, messages)
    for message in messages:
        if (
            type(message.content) is not str
            or message.role not in {"user", "assistant", "system"}
            or message.tool_calls is not None
            or message.tool_call_id is not None
            or message.cache_control
            or message.is_error
            or message.name
        ):
            return _translated(endpoint, messages)
    return messages


def _translated(endpoint: Endpoint, messages: list[Message]) -> list[Any]:
    vendor = endpoint.vendor
    ids = CallIds(_NINE_CHARACTERS, 9) if vendor.nine_character_ids else CallIds(_IDS)
    sent: list[dict[str, Any]] = []
    attachments: list[Part] = []  # a tool message holds only text, so its images follow in a user message
    for message in messages:
        role = "system" if message.role == "developer" and not vendor.developer_role else message.role
        if attachments and role != "tool":
            sent.append({"role": "user", "content": attachments})
            attachments = []
        entry: dict[str, Any] = {"role": role}
        if role == "tool":
            text, media = result_of(message, flag_error=True)
            attachments += [_part(part, vendor) for part in media]
            entry["content"] = _content(text, message.cache_control, vendor)
            entry["tool_call_id"] = ids.of_result(message.tool_call_id)
        elif role == "user" and message.name and not vendor.speaker_names:
            entry["content"] = _content(parts_of(message), None, vendor)
        else:
            if message.content or not message.tool_calls:
                entry["content"] = _content(message.content or "", message.cache_control, vendor)
            if message.name and vendor.speaker_names:
                entry["name"] = message.name
            if role == "assistant" and vendor.reasoning_style == "thinking":
                entry["reasoning_content"] = ""  # demanded even of a turn that another provider made
            if message.tool_calls:
                _add_calls(entry, message.tool_calls, ids, endpoint)
        sent.append(entry)
    if attachments:
        sent.append({"role": "user", "content": attachments})
    return sent


def _content(content: str | list[Part], marker: CacheControl | None, vendor: Vendor) -> str | list[Part]:
    if marker and vendor.cache_markers and content:
        *first, last = [TextPart(content)] if isinstance(content, str) else content
        content = [*first, replace(last, cache_control=marker)]
    return content if isinstance(content, str) else [_part(part, vendor) for part in content]


def _part(part: Part, vendor: Vendor) -> Part:
    if not isinstance(part, TextPart):
        media = media_of(part)  # also refuses `file:` URLs, which a local server would read
        if isinstance(part, FilePart) and media.source == "base64":
            part = replace(part, file=File(media.data_url(), filename=part.file.filename or "document.pdf"))
    return replace(part, cache_control=None) if part.cache_control and not vendor.cache_markers else part


def _add_calls(entry: dict[str, Any], calls: list[ToolCall], ids: CallIds, endpoint: Endpoint) -> None:
    entry["tool_calls"] = []
    for call in calls:
        function = {"name": call.function.name, "arguments": call.function.arguments or "{}"}
        sent: dict[str, Any] = {"id": ids.of_call(call.id), "type": "function", "function": function}
        if replay := _replays.read(call.id, endpoint.name):
            if replay.content:
                entry["reasoning_content"] = entry.get("reasoning_content", "") + replay.content
            if replay.details:
                entry.setdefault("reasoning_details", []).extend(replay.details)
            if replay.thought_signature:
                sent["extra_content"] = {"google": {"thought_signature": replay.thought_signature}}
        entry["tool_calls"].append(sent)
