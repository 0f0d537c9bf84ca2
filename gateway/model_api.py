"""The calls that reach a model, the count of tokens, and the list of models."""

from msgspec import Struct
from quart import Blueprint, Response

from adapters.target import Target
from finalizer.admission import model_not_allowed
from gateway import model_list
from gateway.exchange import Exchange, current
from gateway.formats import anthropic
from gateway.formats.anthropic import AnthropicMessages
from gateway.formats.base import Format
from gateway.formats.native import NativeChat, NativeEmbeddings, NativeImages
from gateway.formats.openai import OpenAIChat
from gateway.model_list import Model, ModelList
from gateway.pipeline import answer
from gateway.validation import validate

blueprint = Blueprint("models", __name__)

FORMATS: dict[str, type[Format]] = {
    "/v1/chat": NativeChat,
    "/v1/chat/completions": OpenAIChat,
    "/v1/embeddings": NativeEmbeddings,
    "/v1/images/generations": NativeImages,
}


class InputTokens(Struct):
    input_tokens: int
    """An estimate."""


async def call_model() -> Response:
    exchange = current.get()
    return await answer(exchange, FORMATS[exchange.path](exchange.headers))


for _path in FORMATS:
    blueprint.add_url_rule(_path, view_func=call_model, methods=["POST"])


@blueprint.post("/v1/messages")
async def create_message() -> Response:
    exchange = _answer_as_anthropic(current.get())
    return await answer(exchange, AnthropicMessages(exchange.headers))


@blueprint.post("/v1/messages/count_tokens")
async def count_tokens() -> Response:
    exchange = _answer_as_anthropic(current.get())
    worker, caller = exchange.worker, await exchange.authenticate()
    request = AnthropicMessages(exchange.headers).decode(await exchange.body())
    validate(request)
    caller.require("chat")
    target = worker.router.resolve(request.model, "chat")[0]
    if not worker.finalizer.allows_model(caller, request.model):
        raise model_not_allowed()
    return await exchange.json(InputTokens(await worker.finalizer.count_input(request, target)))


@blueprint.get("/v1/models")
async def list_models() -> Response:
    exchange = current.get()
    as_anthropic = _detect_anthropic(exchange)
    worker, caller = exchange.worker, await exchange.authenticate()
    known = await model_list.known_models(worker)
    models = [_model(exchange, name, known[name]) for name in known if worker.finalizer.allows_model(caller, name)]
    return await exchange.json(model_list.list_for_anthropic(models) if as_anthropic else ModelList("list", models))


@blueprint.get("/v1/models/<path:model>")
async def get_model(model: str) -> Response:
    exchange = current.get()
    as_anthropic = _detect_anthropic(exchange)
    worker, caller = exchange.worker, await exchange.authenticate()
    if not worker.finalizer.allows_model(caller, model):
        raise model_not_allowed(404, "model_not_found")
    found = _model(exchange, model, worker.router.resolve(model, "chat")[0])
    return await exchange.json(model_list.for_anthropic(found) if as_anthropic else found)


def _model(exchange: Exchange, name: str, target: Target) -> Model:
    provider = exchange.worker.router.providers.get(target.provider)  # a reload may just have removed it
    return model_list.model_of(name, target, provider.operations if provider else frozenset())


def _answer_as_anthropic(exchange: Exchange) -> Exchange:
    exchange.response_headers.append((b"request-id", exchange.id.encode()))
    exchange.error_body = anthropic.error_body
    return exchange


def _detect_anthropic(exchange: Exchange) -> bool:
    """Both vendors list models at the same path. Only Anthropic's clients send this header."""
    if found := b"anthropic-version" in exchange.headers:
        _answer_as_anthropic(exchange)
    return found
