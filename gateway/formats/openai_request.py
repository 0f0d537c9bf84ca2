"""From a Chat Completions request to the unified one. The messages and tools are the unified structs, not copies."""

from typing import Annotated, Any, Literal, cast

from msgspec import Meta, Struct

from adapters.request import (
    ChatRequest,
    Effort,
    EndUser,
    Function,
    FunctionCall,
    FunctionName,
    Message,
    ModelName,
    NamedToolChoice,
    Reasoning,
    ResponseFormat,
    Shape,
    Temperature,
    TokenCount,
    Tool,
    ToolCall,
    TopP,
)
from gateway.formats.decoding import invalid
from gateway.formats.drop_in import NULL, OpenDecoder, with_options


class EchoedFunctionCall(FunctionCall, forbid_unknown_fields=False):
    pass


class EchoedToolCall(ToolCall, forbid_unknown_fields=False):
    function: EchoedFunctionCall


class CompletionMessage(Message, forbid_unknown_fields=False):
    """A reply's message can be sent back whole: what an SDK has added to it is ignored."""

    tool_calls: list[EchoedToolCall] | None = None  # type: ignore[assignment]
    refusal: str | None = None
    # These would be content, which is never ignored.
    audio: None = None
    function_call: None = None
    images: None = None


class AllowedTools(Shape):
    mode: Literal["auto", "required"]
    tools: list[NamedToolChoice]


class CompletionToolChoice(Shape):
    type: Literal["function", "allowed_tools"]
    function: FunctionName | None = None
    allowed_tools: AllowedTools | None = None


class CompletionReasoning(Reasoning):
    """With OpenRouter's names for the same settings."""

    enabled: bool | None = None
    max_tokens: TokenCount | None = None
    exclude: bool | None = None


class StreamOptions(Struct):
    include_usage: bool | None = None


class _UsualOptions(Shape, kw_only=True):
    frequency_penalty: Any = None
    logprobs: Any = None
    parallel_tool_calls: Any = None
    presence_penalty: Any = None
    prompt_cache_key: Any = None
    seed: Any = None
    store: Any = None


class CompletionRequest(_UsualOptions, kw_only=True):
    """Any other field is an option for the provider that answers."""

    model: ModelName
    messages: Annotated[list[CompletionMessage], Meta(min_length=1)]
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    max_tokens: TokenCount | None = None
    max_completion_tokens: TokenCount | None = None
    n: Annotated[int, Meta(ge=1, le=1)] | None = None
    temperature: Temperature | None = None
    top_p: TopP | None = None
    stop: str | list[str] | None = None
    tools: list[Tool] | None = None
    tool_choice: Literal["none", "auto", "required"] | CompletionToolChoice | None = None
    response_format: ResponseFormat | None = None
    reasoning_effort: Effort | None = None
    reasoning: CompletionReasoning | None = None
    user: EndUser | Annotated[str, Meta(max_length=256)] | None = None
    metadata: dict[str, Any] | None = None
    provider_options: dict[str, dict[str, Any]] | None = None


_completions = OpenDecoder(CompletionRequest, _UsualOptions, {"modalities": ["text"], "top_logprobs": 0})


def decode_completion(body: bytes) -> tuple[ChatRequest, bool]:
    """The request, and whether its stream should end with usage."""
    asked, options = _completions.decode(body)
    for message in asked.messages:
        if message.refusal is not None:
            message.content, message.refusal = message.content or message.refusal, None
    tools, tool_choice = _tools(asked)
    request = ChatRequest(
        model=asked.model,
        messages=cast(list[Message], asked.messages),
        stream=bool(asked.stream),
        max_output_tokens=asked.max_completion_tokens or asked.max_tokens,
        temperature=asked.temperature,
        top_p=asked.top_p,
        stop=asked.stop,
        tools=tools,
        tool_choice=tool_choice,
        response_format=asked.response_format,
        reasoning=_reasoning(asked),
        user=asked.user or None,
        metadata=asked.metadata,
        provider_options=with_options(asked.provider_options, options),
    )
    return request, bool(asked.stream_options and asked.stream_options.include_usage)


def _reasoning(asked: CompletionRequest) -> Reasoning | None:
    given = asked.reasoning
    if given is None:
        return Reasoning(asked.reasoning_effort) if asked.reasoning_effort else None
    if given.enabled is False:
        return Reasoning("none")
    effort, budget = asked.reasoning_effort or given.effort, given.budget_tokens or given.max_tokens
    if given.enabled and not (effort or budget):
        effort = "medium"
    return Reasoning(effort, budget, given.include or given.exclude is False)


def _tools(
    asked: CompletionRequest,
) -> tuple[list[Tool] | None, Literal["none", "auto", "required"] | NamedToolChoice | None]:
    tools, choice = asked.tools, asked.tool_choice
    for tool in tools or ():
        if tool.function.parameters == NULL:
            function = tool.function
            tool.function = Function(function.name, function.description, strict=function.strict)
    if not isinstance(choice, CompletionToolChoice):
        return tools, choice
    if choice.type == "function" and choice.function:
        return tools, NamedToolChoice("function", choice.function)
    if choice.type == "allowed_tools" and choice.allowed_tools:
        names = {allowed.function.name for allowed in choice.allowed_tools.tools}
        if unknown := names.difference(tool.function.name for tool in tools or ()):
            raise invalid(f"tool_choice allows `{min(unknown)}`, which is not among the tools.", "tool_choice")
        return [tool for tool in tools or () if tool.function.name in names], choice.allowed_tools.mode
    raise invalid(f"A tool_choice of type {choice.type} needs `{choice.type}`.", f"tool_choice.{choice.type}")
