"""Builds a `streamGenerateContent` request."""

import re
from typing import Any

from msgspec import Struct

from adapters.call_ids import MARK, StateReader
from adapters.content import (
    arguments_of,
    media_of,
    output_schema,
    parts_of,
    result_of,
    schema_of,
    stops_of,
    system_parts,
    turns,
    unsupported_media,
)
from adapters.effort import budget_of
from adapters.endpoint import Endpoint, path_segment, present
from adapters.errors import UnsupportedError
from adapters.options import STORED, Option, one_of, place, tier_permissions
from adapters.protocol import Call
from adapters.request import ChatRequest, Message, NamedToolChoice, Part, Reasoning, TextPart, Tool, ToolCall
from adapters.server_tools import server_tools_option

UNSIGNED = "skip_thought_signature_validator"
"""Google's stand-in for the signature of a call that Gemini did not make."""

_BEFORE_GEMINI_3 = re.compile(r"gemini-[12]\b|gemma")
_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}
_SERVER_TOOLS = ("googleSearch", "google_search", "googleMaps", "codeExecution", "code_execution", "urlContext")
_TIERS = {
    "auto": None,
    "default": None,
    "standard": None,
    "standard_only": None,
    "flex": "flex",
    "priority": "priority",
}

_GENERATION = {
    "seed": ("seed", int),
    "top_k": ("topK", int),
    "presence_penalty": ("presencePenalty", float),
    "frequency_penalty": ("frequencyPenalty", float),
}

OPTIONS = {
    # Some models refuse a penalty even of zero.
    name: Option(shape, f"generationConfig.{field}", convert=(lambda value: value or None) if shape is float else None)
    for name, (field, shape) in _GENERATION.items()
} | {
    "media_resolution": Option(str, "generationConfig.mediaResolution"),
    "safety_settings": Option(list[dict[str, str]], "safetySettings"),
    "labels": Option(dict[str, str]),
    "cached_content": Option(str, "cachedContent", STORED),
    "service_tier": Option(str, "serviceTier", tier_permissions, one_of(_TIERS)),
    "server_tools": server_tools_option("tools", (*_SERVER_TOOLS, "fileSearch"), {"googleSearch": {}}, typed=False),
}
# Google's own spellings work too.
OPTIONS |= {path.rpartition(".")[2]: option for option in OPTIONS.values() if (path := option.path) and path != "tools"}


class Replay(Struct, array_like=True, gc=False):
    """What Gemini wants back with a call."""

    signature: str | None
    has_id: bool
    """Ids go back only where Gemini gave them: some versions of the API refuse the field."""


_replays = StateReader(Replay)


def model_path(model: str) -> str:
    return f"/models/{path_segment(model.removeprefix('models/'))}"


def build(endpoint: Endpoint, request: ChatRequest, model: str, limit: int | None, options: dict[str, Any]) -> Call:
    schema = output_schema(request)
    config = present(
        maxOutputTokens=limit,
        temperature=request.temperature,
        topP=request.top_p,
        stopSequences=stops_of(request),
        responseMimeType=None if schema is None else "application/json",
        responseJsonSchema=schema or None,
        thinkingConfig=_thinking(request.reasoning, model) if request.reasoning else None,
    )
    body: dict[str, Any] = {"contents": _contents(request.messages, endpoint.name, model), "generationConfig": config}
    if system := system_parts(request.messages):
        body["systemInstruction"] = {"parts": [{"text": part.text} for part in system]}
    if request.tools:
        body["tools"] = [{"functionDeclarations": [_declaration(tool) for tool in request.tools]}]
    if request.tool_choice and (request.tools or request.tool_choice not in ("auto", "none")):
        body["toolConfig"] = {"functionCallingConfig": _tool_choice(request.tool_choice)}
    return endpoint.post(f"{model_path(model)}:streamGenerateContent?alt=sse", place(options, body))


def _thinking(reasoning: Reasoning, model: str) -> dict[str, Any] | None:
    config: dict[str, Any] = {"includeThoughts": True} if reasoning.include else {}
    budget = budget_of(reasoning)
    if budget == 0:
        return {"thinkingBudget": 0}
    if reasoning.budget_tokens:
        config["thinkingBudget"] = budget
    elif budget and _BEFORE_GEMINI_3.search(model):
        config["thinkingBudget"] = min(budget, 24_576)  # the most that every 2.5 model takes
    elif reasoning.effort:
        config["thinkingLevel"] = "HIGH" if reasoning.effort in ("xhigh", "max") else reasoning.effort.upper()
    return config or None


def _declaration(tool: Tool) -> dict[str, Any]:
    function = tool.function
    return present(name=function.name, description=function.description, parametersJsonSchema=schema_of(function))


def _tool_choice(choice: str | NamedToolChoice) -> dict[str, Any]:
    if isinstance(choice, str):
        return {"mode": _MODES[choice]}
    return {"mode": "ANY", "allowedFunctionNames": [choice.function.name]}


def _contents(messages: list[Message], provider: str, model: str) -> list[dict[str, Any]]:
    contents = []
    calls: dict[str, tuple[int, dict[str, Any]]] = {}
    for assistant, run in turns(messages):
        parts: list[dict[str, Any]] = []
        results = []
        unsigned = None if _BEFORE_GEMINI_3.search(model) else UNSIGNED
        for message in run:
            if message.role == "tool":
                text, media = result_of(message)
                results.append(_result(message, text, calls))
                parts += map(_part, media)
                continue
            parts += map(_part, parts_of(message))
            for call in message.tool_calls or ():
                parts.append(_call(call, provider, unsigned))
                calls[call.id.partition(MARK)[0]] = (len(parts), parts[-1]["functionCall"])
                unsigned = None  # only the first of parallel calls is signed
        if results:  # without ids, Gemini matches results to calls by their order
            contents.append({"role": "user", "parts": [part for _, part in sorted(results, key=lambda pair: pair[0])]})
        if parts:
            contents.append({"role": "model" if assistant else "user", "parts": parts})
    return contents


def _call(call: ToolCall, provider: str, unsigned: str | None) -> dict[str, Any]:
    replay = _replays.read(call.id, provider) or Replay(None, False)
    own_id = call.id.partition(MARK)[0] if replay.has_id else None
    function = present(id=own_id, name=call.function.name, args=arguments_of(call))
    return present(functionCall=function, thoughtSignature=replay.signature or unsigned)


def _result(message: Message, text: str, calls: dict[str, tuple[int, dict[str, Any]]]) -> tuple[int, dict[str, Any]]:
    own_id = (message.tool_call_id or "").partition(MARK)[0]
    if own_id not in calls:
        raise UnsupportedError(f"The tool result {own_id[:100]!r} answers no earlier tool call.", "messages")
    position, call = calls[own_id]
    response = {"error" if message.is_error else "output": text}
    return position, {"functionResponse": present(id=call.get("id"), name=call["name"], response=response)}


def _part(part: Part) -> dict[str, Any]:
    if isinstance(part, TextPart):
        return {"text": part.text}
    media = media_of(part)
    if media.source == "base64":
        return {"inlineData": {"mimeType": media.media_type, "data": media.value}}
    if not media.value.lower().startswith(("http://", "https://", "gs://")):
        raise unsupported_media(media, "gemini")
    return {"fileData": {"mimeType": media.media_type, "fileUri": media.value}}
