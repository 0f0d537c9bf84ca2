"""The rules of a request that its types cannot state. They hold whichever format it came in."""

import msgspec

from adapters.request import ChatRequest, EmbeddingsRequest, NamedToolChoice, Request
from gateway.formats.decoding import MAX_DEPTH, check_depth, invalid, too_deep

MAX_METADATA_BYTES = 8192
MAX_EMBEDDING_INPUTS = 2048


def validate(request: Request) -> None:
    if request.metadata:
        check_depth(request.metadata, "metadata")
        if len(msgspec.json.encode(request.metadata)) > MAX_METADATA_BYTES:
            raise invalid(f"metadata is past the limit of {MAX_METADATA_BYTES} bytes of JSON.", "metadata")
    if request.provider_options:
        check_depth(request.provider_options, "provider_options")
    if isinstance(request, ChatRequest):
        _check_messages(request)
        _check_tools(request)
        _check_response_format(request)
    elif request.stream:
        raise invalid("Only chat streams. Leave out `stream`.", "stream")
    elif isinstance(request, EmbeddingsRequest):
        _check_input(request.input)


def _check_messages(request: ChatRequest) -> None:
    for index, message in enumerate(request.messages):
        if message.content is None and message.role != "assistant":
            raise invalid(f"messages[{index}] has no content.", f"messages[{index}].content")
        if message.role == "tool" and not message.tool_call_id:
            raise invalid("A tool message needs the `tool_call_id` that it answers.", f"messages[{index}].tool_call_id")
        if message.tool_calls and message.role != "assistant":
            raise invalid("Only an assistant message has `tool_calls`.", f"messages[{index}].tool_calls")


def _check_tools(request: ChatRequest) -> None:
    tools, choice = request.tools or [], request.tool_choice
    for index, tool in enumerate(tools):
        _check_schema(tool.function.parameters, f"tools[{index}].function.parameters")
    if choice and any("server_tools" in options for options in (request.provider_options or {}).values()):
        return  # the choice may be of a tool that the provider defines
    if choice == "required" and not tools:
        raise invalid("tool_choice is `required`, but there are no tools.", "tool_choice")
    if isinstance(choice, NamedToolChoice) and all(tool.function.name != choice.function.name for tool in tools):
        raise invalid(f"tool_choice names `{choice.function.name}`, which is not among the tools.", "tool_choice")


def _check_response_format(request: ChatRequest) -> None:
    if request.response_format is None or request.response_format.type != "json_schema":
        return
    if request.response_format.json_schema is None:
        raise invalid("response_format of type json_schema needs `json_schema`.", "response_format.json_schema")
    _check_schema(request.response_format.json_schema.schema, "response_format.json_schema.schema")


def _check_schema(schema: msgspec.Raw, param: str) -> None:
    """A `Raw` was only skipped over, so its text may not even be UTF-8."""
    if not (text := bytes(schema)):
        return
    if not text.startswith(b"{"):
        raise invalid(f"{param} must be a JSON Schema object.", param)
    try:
        value = msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise invalid(f"{param} is not valid JSON in UTF-8: {error}.", param) from None
    except RecursionError:
        raise too_deep(param) from None
    if text.count(b"{") + text.count(b"[") > MAX_DEPTH:
        check_depth(value, param)


def _check_input(given: str | list[str | int | list[int]]) -> None:
    inputs = [given] if isinstance(given, str) else given
    kinds = set(map(type, inputs))
    if len(kinds) > 1:
        raise invalid("input mixes texts and token ids.", "input")
    if kinds != {int} and not all(inputs):
        raise invalid("input holds an empty text.", "input")
    if kinds != {int} and len(inputs) > MAX_EMBEDDING_INPUTS:
        raise invalid(f"input is past the limit of {MAX_EMBEDDING_INPUTS} texts.", "input")
