"""Checks a request body against the vendor's own SDK, refusing fields that the SDK does not know."""

import collections.abc
import json
import types
import typing
from functools import cache

import typing_extensions


def validate(protocol, body):
    {"openai-chat": _chat, "openai-responses": _responses, "anthropic-messages": _anthropic, "gemini": _gemini}.get(
        protocol, _converse
    )(body)


def _chat(body):
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

    check(body, CompletionCreateParamsStreaming)


def _responses(body):
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    check(body, ResponseCreateParamsStreaming)


def _anthropic(body):
    from anthropic.types.message_create_params import MessageCreateParamsStreaming

    # The SDK has dropped the sampling fields, which its older models still take.
    sampling = ("temperature", "top_p", "top_k")
    check({name: value for name, value in body.items() if name not in sampling}, MessageCreateParamsStreaming)


def _gemini(body):
    from google.genai import types as google

    config = {name: value for name, value in body.items() if name not in ("contents", "generationConfig")}
    google.GenerateContentConfig.model_validate_json(json.dumps(config))
    google.GenerationConfig.model_validate_json(json.dumps(body["generationConfig"]))
    for content in body["contents"]:
        google.Content.model_validate_json(json.dumps(content))


@cache
def _converse_shape():
    from botocore.session import Session

    return Session().get_service_model("bedrock-runtime").operation_model("ConverseStream").input_shape


def _converse(body):
    from botocore.validate import validate_parameters

    validate_parameters({"modelId": "m", **body}, _converse_shape())


def check(value, shape, path="$"):
    """The SDKs' parameters are TypedDicts, and pydantic would check their `Iterable` fields only lazily."""
    origin, arguments = typing.get_origin(shape), typing.get_args(shape)
    if origin in (typing.Union, types.UnionType):
        problems = []
        for option in arguments:
            try:
                return check(value, option, path)
            except AssertionError as problem:
                problems.append(str(problem))
        raise AssertionError(max(problems, key=lambda problem: problem.index(" ")))
    if origin in (typing.Required, typing.Annotated):
        check(value, arguments[0], path)
    elif origin is typing.Literal:
        assert value in arguments, f"{path} is not one of {arguments}"
    elif typing_extensions.is_typeddict(shape):
        fields = _fields(shape)
        assert isinstance(value, dict), f"{path} is not an object"
        required = {name for name, field in fields.items() if typing.get_origin(field) is typing.Required}
        assert required <= value.keys() <= fields.keys(), f"{path} has the fields {list(value)}"
        for name, inner in value.items():
            check(inner, fields[name], f"{path}.{name}")
    elif origin in (list, collections.abc.Iterable, collections.abc.Sequence):
        assert isinstance(value, list), f"{path} is not a list"
        for position, inner in enumerate(value):
            check(inner, arguments[0], f"{path}[{position}]")
    else:
        assert isinstance(value, int | float if shape is float else origin or shape), f"{path} is not {shape}"
    return None


@cache
def _fields(shape):
    return typing.get_type_hints(shape, include_extras=True)
