"""Builds a `converse-stream` request."""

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
    result_of,
    schema_of,
    stops_of,
    system_parts,
    turns,
    unsupported_media,
)
from adapters.effort import effort_of
from adapters.endpoint import Endpoint, path_segment, present
from adapters.errors import UnsupportedError
from adapters.options import PRICED, STORED, Option, one_of, only, place, tier_permissions
from adapters.protocol import Call
from adapters.request import CacheControl, ChatRequest, Message, Part, TextPart, Tool, ToolCall

_IDS = re.compile(r"[A-Za-z0-9_-]{1,64}")
_IMAGES = {f"image/{name}": name for name in ("png", "jpeg", "gif", "webp")}
_DOCUMENTS = {
    "application/pdf": "pdf",
    "text/csv": "csv",
    "text/html": "html",
    "text/plain": "txt",
    "text/markdown": "md",
    "application/msword": "doc",
    "application/vnd.ms-excel": "xls",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": "docx",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": "xlsx",
}
_TIERS = dict.fromkeys(("auto", "standard", "standard_only")) | {
    t: t for t in ("default", "flex", "priority", "reserved")
}

OPTIONS = {
    "top_k": Option(int, "additionalModelRequestFields.top_k"),
    "effort": Option(str, "additionalModelRequestFields.output_config.effort"),
    "anthropic_beta": claude.betas_option("additionalModelRequestFields.anthropic_beta"),
    "cache_control": Option(CacheControl),
    "service_tier": Option(str, "serviceTier.type", tier_permissions, one_of(_TIERS)),
    "performanceConfig": Option(dict[str, str], needs=PRICED, convert=only("latency")),
    "requestMetadata": Option(dict[str, str]),
    "guardrailConfig": Option(
        dict[str, str],
        needs=STORED | PRICED,
        convert=only("guardrailIdentifier", "guardrailVersion", "trace", "streamProcessingMode"),
    ),
    "server_tools": Option(
        list[dict[str, dict[str, str]]],
        "toolConfig.tools",
        PRICED,
        lambda tools: [only("systemTool")(tool) for tool in tools] or None,
    ),
}


def probe_url(endpoint: Endpoint) -> str | None:
    """The runtime has no listing of models. The control plane beside it has."""
    if endpoint.base_url != f"https://bedrock-runtime.{endpoint.region}.amazonaws.com":
        return None
    return f"https://bedrock.{endpoint.region}.amazonaws.com/foundation-models"


def build(endpoint: Endpoint, request: ChatRequest, model: str, limit: int | None, options: dict[str, Any]) -> Call:
    tools = request.tools if request.tool_choice != "none" else None
    if not tools and request.tool_choice not in (None, "auto", "none"):
        raise UnsupportedError("`tool_choice` needs `tools`.", "tool_choice")
    writer = _Writer(endpoint.name, model, has_tools=bool(tools))
    body: dict[str, Any] = {"messages": writer.messages(request.messages)}
    if body["messages"]:
        last = body["messages"][-1]["content"]
        last += writer.cache_point(options.get("cache_control") if "cachePoint" not in last[-1] else None)
    options.pop("cache_control", None)
    if system := system_parts(request.messages):
        body["system"] = writer.blocks(system)
    if tools:
        body["toolConfig"] = present(tools=writer.tools(tools), toolChoice=_tool_choice(request))
    if schema := required_schema(request):
        structure = {"jsonSchema": {"schema": bytes(schema).decode(errors="replace")}}
        body["outputConfig"] = {"textFormat": {"type": "json_schema", "structure": structure}}
    if request.reasoning and "claude" in model:
        limit = limit or claude.default_limit(model)
    if reasoning := _reasoning(request, model, limit, endpoint.name):
        body["additionalModelRequestFields"] = reasoning
    body["inferenceConfig"] = present(
        maxTokens=limit,
        temperature=claude.temperature_of(request),
        topP=request.top_p,
        stopSequences=stops_of(request),
    )
    return endpoint.post(f"/model/{path_segment(model)}/converse-stream", place(options, body))


def _tool_choice(request: ChatRequest) -> dict[str, Any] | None:
    choice = request.tool_choice
    if choice is None or isinstance(choice, str):
        return {"any": {}} if choice == "required" else None
    return {"tool": {"name": choice.function.name}}


def _reasoning(request: ChatRequest, model: str, limit: int | None, provider: str) -> dict[str, Any]:
    """Converse leaves reasoning to each family of models."""
    effort = effort_of(request.reasoning)
    if effort is None:
        return {}
    if "claude" in model and limit:
        return claude.thinking_fields(request, model, limit, provider)
    level = {"minimal": "low", "xhigh": "high", "max": "high"}.get(effort, effort)
    if "nova" in model:
        return {} if effort == "none" else {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": level}}
    if "gpt-oss" in model and effort != "none":
        return {"reasoning_effort": level}
    raise UnsupportedError("On Bedrock, reasoning can be set only for Claude, Nova and gpt-oss.", "reasoning")


class _Writer:
    """Turns one request's messages into blocks."""

    def __init__(self, provider: str, model: str, *, has_tools: bool) -> None:
        self._provider = provider
        self._model = model
        self._has_tools = has_tools
        """Without tools Converse refuses tool blocks, so earlier calls and results are written as text."""
        self._ids = CallIds(_IDS)
        self._documents = 0

    def cache_point(self, marker: CacheControl | None) -> list[dict[str, Any]]:
        """A model without prompt caching refuses these."""
        if marker and any(family in self._model for family in ("claude", "nova", "application-inference-profile")):
            return [{"cachePoint": present(type="default", ttl=marker.ttl)}]
        return []

    def tools(self, tools: list[Tool]) -> list[dict[str, Any]]:
        specs: list[dict[str, Any]] = []
        for tool in tools:
            function = tool.function
            about = present(
                name=function.name, description=function.description or None, strict=function.strict or None
            )
            specs.append({"toolSpec": {**about, "inputSchema": {"json": schema_of(function) or NO_PARAMETERS}}})
            specs += self.cache_point(tool.cache_control if "nova" not in self._model else None)
        return specs

    def messages(self, messages: list[Message]) -> list[dict[str, Any]]:
        sent = []
        for assistant, run in turns(messages):
            blocks: list[dict[str, Any]] = []
            for message in sorted(run, key=lambda message: message.role != "tool"):  # results lead their turn
                blocks += self._result(message) if message.role == "tool" else self._message(message)
            if blocks:
                sent.append({"role": "assistant" if assistant else "user", "content": blocks})
        return sent

    def blocks(self, parts: list[Part] | list[TextPart]) -> list[dict[str, Any]]:
        blocks = []
        for part in parts:
            if not isinstance(part, TextPart) or not part.text.isspace():
                blocks.append(self._block(part))
                if part.cache_control:
                    blocks += self.cache_point(part.cache_control)
        return blocks

    def _message(self, message: Message) -> list[dict[str, Any]]:
        content = self.blocks(parts_of(message))
        if not message.tool_calls:
            return content
        blocks: list[dict[str, Any]] = []
        for call in message.tool_calls:
            blocks += [*self._thoughts(call), *content, self._use(call)]
            content = []
        markers = (message.cache_control, *(call.cache_control for call in message.tool_calls))
        return blocks + self.cache_point(next(filter(None, markers), None))

    def _thoughts(self, call: ToolCall) -> list[dict[str, Any]]:
        if not ("claude" in self._model or "application-inference-profile" in self._model):
            return []  # a route fell back to another family, which refuses Claude's signatures
        return [
            {"reasoningContent": {"reasoningText": {"text": thought.thinking, "signature": thought.signature}}}
            if isinstance(thought, claude.Thinking)
            else {"reasoningContent": {"redactedContent": thought.data}}
            for thought in claude.thoughts_before(call, self._provider)
        ]

    def _use(self, call: ToolCall) -> dict[str, Any]:
        call_id, function = self._ids.of_call(call.id), call.function
        if not self._has_tools:
            return {"text": f"Tool call {call_id}: {function.name}({function.arguments})"}
        return {"toolUse": {"toolUseId": call_id, "name": function.name, "input": arguments_of(call)}}

    def _result(self, message: Message) -> list[dict[str, Any]]:
        call_id = self._ids.of_result(message.tool_call_id)
        text, media = result_of(message, flag_error=not self._has_tools)
        attached = [self._block(part) for part in media]
        markers = (message.cache_control, *(part.cache_control for part in parts_of(message)))
        point = self.cache_point(next(filter(None, markers), None))
        if not self._has_tools:
            return [{"text": f"Result of {call_id}: {text}"}, *attached, *point]
        content = [{"text": text}, *attached] if text.strip() else attached
        result = present(toolUseId=call_id, content=content, status="error" if message.is_error else None)
        return [{"toolResult": result}, *point]

    def _block(self, part: Part) -> dict[str, Any]:
        if isinstance(part, TextPart):
            return {"text": part.text}
        media = media_of(part)
        source: dict[str, Any] | None = {"bytes": media.value} if media.source == "base64" else None
        if media.source == "bucket" and media.value.startswith("s3://"):
            source = {"s3Location": {"uri": media.value}}
        if source and media.media_type in _IMAGES:
            return {"image": {"format": _IMAGES[media.media_type], "source": source}}
        if source and media.media_type in _DOCUMENTS:
            self._documents += 1  # names must be distinct, and most file names are not allowed
            name = f"Document {self._documents}"
            return {"document": {"format": _DOCUMENTS[media.media_type], "name": name, "source": source}}
        raise unsupported_media(media, "bedrock-converse")
