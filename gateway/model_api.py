"""The calls that reach a model, and the list of models."""

from typing import Literal

from quart import Blueprint, Response

from adapters.request import Operation
from finalizer.receipt import Record
from gateway.exchange import current
from gateway.formats.base import Format
from gateway.formats.native import NativeChat, NativeEmbeddings, NativeImages
from gateway.pipeline import answer

blueprint = Blueprint("models", __name__)

FORMATS: dict[str, type[Format]] = {
    "/v1/chat": NativeChat,
    "/v1/embeddings": NativeEmbeddings,
    "/v1/images/generations": NativeImages,
}


class Model(Record, kw_only=True):
    id: str
    object: Literal["model"]
    provider: str
    """For a route, its first target's."""
    capabilities: list[Operation]
    """The calls that the provider has. It is the judge of which suit this model."""
    owned_by: str
    created: int


class ModelList(Record):
    object: Literal["list"]
    data: list[Model]


async def call_model() -> Response:
    exchange = current.get()
    return await answer(exchange, FORMATS[exchange.path](exchange.headers))


for _path in FORMATS:
    blueprint.add_url_rule(_path, view_func=call_model, methods=["POST"])


@blueprint.get("/v1/models")
async def list_models() -> Response:
    exchange = current.get()
    worker, caller = exchange.worker, await exchange.authenticate()
    models = [
        Model(
            id=name,
            object="model",
            provider=target.provider,
            capabilities=sorted(worker.router.providers[target.provider].operations),
            owned_by=target.provider,
            created=0,
        )
        for name, target in worker.models().items()
        if worker.finalizer.allows_model(caller, name)
    ]
    return await exchange.json(ModelList("list", models))
