"""From a Messages request to the unified one."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Raw, Struct

from adapters.request import (
    ChatRequest,
    Function,
    FunctionName,
    JsonSchema,
    ModelName,
    Name,
    NamedToolChoice,
    Reasoning,
    ResponseFormat,
    Shape,
    Temperature,
    TokenCount,
    Tool,
    TopP,
)
from gateway.formats.anthropic_content import CacheMarker, TextBlock, Turn, messages_of
from gateway.formats.decoding import check_depth, decode_json, invalid
from gateway.formats.drop_in import OpenDecoder, Options, with_options

_CHOICES: dict[str, Literal["auto", "none", "required"]] = {"auto": "auto", "none": "none", "any": "required"}


class ToolDefinition(Struct, gc=False):
    """A `type` other than `custom` is one of Anthropic's own tools. Every tool is loaded from the start."""

    type: str | None = None
    name: Name | None = None
    description: str | None = None
    input_schema: Raw = Raw()
    input_examples: list[dict[str, Any]] | None = None
    allowed_callers: list[str] | None = None
    strict: bool | None = None
    cache_control: CacheMarker | None = None


class MessagesToolChoice(Shape):
    type: Literal["auto", "any", "tool", "none"]
    name: Name | None = None
    disable_parallel_tool_use: bool | None = None


class Thinking(Shape):
    type: Literal["enabled", "adaptive", "disabled"]
    budget_tokens: TokenCount | None = None
    display: Literal["summarized", "omitted"] | None = None


class OutputFormat(Shape):
    type: Literal["json_schema"]
    schema: Raw


class OutputConfig(Shape):
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None
    format: OutputFormat | None = None


class _UsualOptions(Shape, kw_only=True):
    cache_control: Any = None
    context_management: Any = None
    service_tier: Any = None
    top_k: Any = None


class MessagesRequest(_UsualOptions, kw_only=True):
    """Any other field is an option for the provider that answers."""

    model: ModelName
    messages: Annotated[list[Turn], Meta(min_length=1)]
    system: str | list[TextBlock] | None = None
    stream: bool = False
    max_tokens: TokenCount | None = None
    temperature: Temperature | None = None
    top_p: TopP | None = None
    stop_sequences: list[str] | None = None
    tools: list[ToolDefinition] | None = None
    tool_choice: MessagesToolChoice | None = None
    thinking: Thinking | None = None
    output_config: OutputConfig | None = None
    output_format: OutputFormat | None = None
    metadata: Annotated[dict[str, Any], Meta(description="`user_id` names the end user.")] | None = None
    provider_options: dict[str, dict[str, Any]] | None = None


class _WholeTools(Struct):
    tools: list[dict[str, Any]]


_requests = OpenDecoder(MessagesRequest, _UsualOptions, {"mcp_servers": [], "inference_geo": "global"})
_whole_tools = msgspec.json.Decoder(_WholeTools)


def decode_messages(body: bytes, betas: str | None) -> ChatRequest:
    asked, options = _requests.decode(body)
    if betas:
        options["anthropic_beta"] = betas
    config, metadata = asked.output_config or OutputConfig(), asked.metadata or {}
    user = metadata.pop("user_id", None)
    if not isinstance(user, str | None):
        raise invalid("metadata.user_id must be a string.", "metadata.user_id")
    return ChatRequest(
        model=asked.model,
        messages=messages_of(asked.system, asked.messages),
        stream=asked.stream,
        max_output_tokens=asked.max_tokens,
        temperature=asked.temperature,
        top_p=asked.top_p,
        stop=asked.stop_sequences,
        tools=_tools(asked.tools, body, options) if asked.tools else None,
        tool_choice=_tool_choice(asked.tool_choice, options) if asked.tool_choice else None,
        response_format=_response_format(config.format or asked.output_format),
        reasoning=_reasoning(asked.thinking, config, options),
        user=user or None,
        metadata=metadata or None,
        provider_options=with_options(asked.provider_options, options),  # last, as the others add to `options`
    )


def _tools(definitions: list[ToolDefinition], body: bytes, options: Options) -> list[Tool] | None:
    tools = [_tool(each, f"tools[{n}]") for n, each in enumerate(definitions) if each.type in (None, "custom")]
    if len(tools) < len(definitions):
        whole = decode_json(_whole_tools, body).tools
        options["server_tools"] = [tool for tool in whole if tool.get("type") not in (None, "custom")]
    return tools or None


def _tool(tool: ToolDefinition, param: str) -> Tool:
    if tool.name is None or not tool.input_schema:
        raise invalid(f"{param} needs a `name` and an `input_schema`.", param)
    if tool.allowed_callers not in (None, ["direct"]):
        raise invalid("Only the model itself can call a tool.", f"{param}.allowed_callers")
    description = tool.description
    if tool.input_examples:
        check_depth(tool.input_examples, f"{param}.input_examples")
        examples = msgspec.json.encode(tool.input_examples).decode()
        description = f"{description or ''}\n\nExample inputs: {examples}".lstrip()
    return Tool("function", Function(tool.name, description, tool.input_schema, tool.strict), tool.cache_control)


def _tool_choice(choice: MessagesToolChoice, options: Options) -> Literal["auto", "none", "required"] | NamedToolChoice:
    if choice.disable_parallel_tool_use:
        options["parallel_tool_calls"] = False
    if choice.type != "tool":
        return _CHOICES[choice.type]
    if choice.name is None:
        raise invalid("A tool_choice of type tool needs `name`.", "tool_choice.name")
    return NamedToolChoice("function", FunctionName(choice.name))


def _response_format(wanted: OutputFormat | None) -> ResponseFormat | None:
    return None if wanted is None else ResponseFormat("json_schema", JsonSchema("output", schema=wanted.schema))


def _reasoning(thinking: Thinking | None, config: OutputConfig, options: Options) -> Reasoning | None:
    if thinking is None or thinking.type == "disabled":
        if config.effort not in (None, "high"):  # without thinking it is not about reasoning, and is Anthropic's alone
            options["effort"] = config.effort
        return None if thinking is None else Reasoning("none")
    include = thinking.display != "omitted"
    if thinking.type == "adaptive":
        return Reasoning(config.effort or "high", None, include)
    if thinking.budget_tokens is None:
        raise invalid("thinking of type enabled needs `budget_tokens`.", "thinking.budget_tokens")
    return Reasoning(config.effort, thinking.budget_tokens, include)
