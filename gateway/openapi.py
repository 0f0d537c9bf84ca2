"""`/openapi.json`: OpenAPI 3.1, generated from the types that the handlers decode and encode."""

import re
from functools import cache
from importlib.metadata import version
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import msgspec
from msgspec import UNSET, Raw, Struct
from quart import Blueprint, Response

from adapters.events import ContentDelta, ReasoningDelta, ToolCallDelta
from adapters.request import ChatRequest, EmbeddingsRequest
from finalizer.ledger.history import ReceiptPage, ReceiptQuery
from finalizer.ledger.usage import UsageQuery, UsageReport
from finalizer.receipt import Receipt
from finalizer.tokens import TokenReply, TokenRequest
from gateway.exchange import current
from gateway.formats import native
from gateway.formats.anthropic import MessagesError, MessagesReply
from gateway.formats.anthropic_request import MessagesRequest
from gateway.formats.errors import ErrorEnvelope
from gateway.formats.openai import Completion, CompletionError
from gateway.formats.openai_request import CompletionRequest
from gateway.model_api import InputTokens
from gateway.model_list import AnthropicModel, AnthropicModelList, Model, ModelList

Schema = dict[str, Any]

blueprint = Blueprint("openapi", __name__)

_REF = "#/components/schemas/{name}"
_SSE, _NDJSON = "text/event-stream", "application/x-ndjson"
_EVENTS = native.MessageStart | ContentDelta | ReasoningDelta | ToolCallDelta | native.MessageEnd | native.ErrorEvent
_OPEN_REQUESTS = (CompletionRequest, MessagesRequest)
_MODEL_HEADERS = {
    "X-Timeout-Ms": ("The request's deadline, up to the configured one.", {"type": "number", "exclusiveMinimum": 0}),
    "Idempotency-Key": ("Without streaming, a repeat gets the first reply.", {"type": "string", "maxLength": 255}),
}


class Status(Struct):
    status: str


class Call(Struct, frozen=True):
    name: str
    route: str
    summary: str
    replies: tuple[type, ...]
    body: type | None = None
    query: type | None = None
    errors: tuple[type, ...] = (ErrorEnvelope,)
    streams: tuple[str, ...] = ()
    metered: bool = False


_EITHER_ERROR = (ErrorEnvelope, MessagesError)
CALLS = (
    Call("chat", "POST /v1/chat", "Chat", (native.ChatReply,), ChatRequest, streams=(_SSE, _NDJSON), metered=True),
    Call("embed", "POST /v1/embeddings", "Embed texts", (native.EmbeddingsReply,), EmbeddingsRequest, metered=True),
    Call(
        "generateImages",
        "POST /v1/images/generations",
        "Generate images",
        (native.ImagesReply,),
        native.ImagesCall,
        metered=True,
    ),
    Call(
        "createChatCompletion",
        "POST /v1/chat/completions",
        "Chat in OpenAI's format",
        (Completion,),
        CompletionRequest,
        errors=(CompletionError,),
        streams=(_SSE,),
        metered=True,
    ),
    Call(
        "createMessage",
        "POST /v1/messages",
        "Chat in Anthropic's format",
        (MessagesReply,),
        MessagesRequest,
        errors=(MessagesError,),
        streams=(_SSE,),
        metered=True,
    ),
    Call(
        "countTokens",
        "POST /v1/messages/count_tokens",
        "Estimate input tokens",
        (InputTokens,),
        MessagesRequest,
        errors=(MessagesError,),
    ),
    Call("listModels", "GET /v1/models", "List models", (ModelList, AnthropicModelList), errors=_EITHER_ERROR),
    Call("getModel", "GET /v1/models/{model}", "Describe a model", (Model, AnthropicModel), errors=_EITHER_ERROR),
    Call("listReceipts", "GET /v1/requests", "List receipts", (ReceiptPage,), query=ReceiptQuery),
    Call("getReceipt", "GET /v1/requests/{request_id}", "Get a receipt", (Receipt,)),
    Call("cancelRequest", "POST /v1/requests/{request_id}/cancel", "Stop a request", (Receipt,)),
    Call("getUsage", "GET /v1/usage", "Total the usage", (UsageReport,), query=UsageQuery),
    Call("createClientToken", "POST /v1/client-tokens", "Mint a client token", (TokenReply,), TokenRequest),
    Call("health", "GET /healthz", "Whether the worker is alive", (Status,)),
    Call("readiness", "GET /readyz", "Whether the worker can take requests", (Status,)),
)


@blueprint.get("/openapi.json")
async def get_document() -> Response:
    return await current.get().respond(200, [document()])


@cache
def document() -> bytes:
    shapes = [shape for call in CALLS for shape in (*call.replies, *call.errors, call.body, call.query) if shape]
    (events, *found), schemas = msgspec.json.schema_components(map(_describable, [_EVENTS, *shapes]), ref_template=_REF)
    refs = dict(zip(shapes, found, strict=True))
    paths: dict[str, Schema] = {}
    for call in CALLS:
        method, path = call.route.split()
        paths.setdefault(path, {})[method.lower()] = _operation(call, refs, schemas)
    schemes = {
        "bearer": {"type": "http", "scheme": "bearer", "description": "An API key or a client token."},
        "apiKey": {"type": "apiKey", "in": "header", "name": "x-api-key"},
    }
    return msgspec.json.encode(
        {
            "openapi": "3.1.0",
            "info": {"title": "Roadie", "version": version("roadie-gateway")},
            "paths": paths,
            "components": {"schemas": schemas | {"StreamEvent": events}, "securitySchemes": schemes},
        }
    )


@cache
def _describable(hint: Any) -> Any:
    """The same type without `Raw`, which msgspec cannot describe where it is a field's default."""
    if hint is Raw:
        return Any
    if isinstance(hint, type) and issubclass(hint, Struct):
        config = hint.__struct_config__
        return msgspec.defstruct(
            hint.__name__,
            [(field.encode_name, _describable(field.type), _default(field)) for field in msgspec.structs.fields(hint)],
            namespace={"__doc__": hint.__doc__},
            tag=config.tag,
            kw_only=True,
            forbid_unknown_fields=config.forbid_unknown_fields and hint not in _OPEN_REQUESTS,
        )
    origin = Union if isinstance(hint, UnionType) else get_origin(hint)
    return origin[tuple(map(_describable, get_args(hint)))] if origin in (Union, Annotated, list) else hint


def _default(field: msgspec.structs.FieldInfo) -> Any:
    default = UNSET if isinstance(field.default, Raw) else field.default
    return msgspec.field(default=default, default_factory=field.default_factory)  # type: ignore[call-overload]


def _operation(call: Call, refs: dict[type, Schema], schemas: dict[str, Schema]) -> Schema:
    def json_of(*shapes: type) -> Schema:
        choices = [refs[shape] for shape in shapes]
        return {"application/json": {"schema": choices[0] if len(choices) == 1 else {"anyOf": choices}}}

    def response(description: str, content: Schema) -> Schema:
        request_id = {"required": True, "schema": {"type": "string"}}
        return {"description": description, "headers": {"X-Request-Id": request_id}, "content": content}

    streams = {kind: {"schema": _frame(call, kind)} for kind in call.streams}
    error = response("An error.", json_of(*call.errors))
    operation = {
        "operationId": call.name,
        "summary": call.summary,
        "security": [{"bearer": []}, {"apiKey": []}] if "/v1/" in call.route else [],
        "parameters": _parameters(call, schemas),
        "responses": {"200": response("Success.", json_of(*call.replies) | streams), "4XX": error, "5XX": error},
    }
    return operation | {"requestBody": {"required": True, "content": json_of(call.body)}} if call.body else operation


def _frame(call: Call, content_type: str) -> Schema:
    """Tools read a stream's schema as that of each frame. The vendors describe their own events."""
    event = {"$ref": _REF.format(name="StreamEvent")} if call.body is ChatRequest else {"type": "object"}
    if content_type == _NDJSON:
        return event
    as_json = {"type": "string", "contentMediaType": "application/json", "contentSchema": event}
    return {"type": "object", "required": ["data"], "properties": {"data": {"anyOf": [{"const": "[DONE]"}, as_json]}}}


def _parameters(call: Call, schemas: dict[str, Schema]) -> list[Schema]:
    parameters: list[Schema] = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"{(\w+)}", call.route)
    ]
    if call.query:
        for name, schema in schemas.pop(call.query.__name__)["properties"].items():
            never_null = schema["anyOf"][0] if "anyOf" in schema else schema
            parameters.append({"name": name, "in": "query", "explode": False, "schema": never_null})
    if call.metered:
        for name, (description, schema) in _MODEL_HEADERS.items():
            parameters.append({"name": name, "in": "header", "description": description, "schema": schema})
    return parameters
