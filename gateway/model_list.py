"""The models that a caller can name, in OpenAI's shape and in Anthropic's."""

from typing import Literal

import trio
from msgspec import Struct

from adapters.request import Operation
from adapters.target import Target
from finalizer.prices import listed_chat_models
from gateway.worker import Worker


class Model(Struct, kw_only=True):
    id: str
    object: Literal["model"]
    provider: str
    """For a route, its first target's."""
    capabilities: list[Operation]
    """The calls that the provider has. It is the judge of which suit this model."""
    owned_by: str
    created: int


class ModelList(Struct):
    object: Literal["list"]
    data: list[Model]


class AnthropicModel(Struct, tag="model"):
    id: str
    display_name: str
    created_at: str
    lifecycle: Literal["active"]


class AnthropicModelList(Struct):
    data: list[AnthropicModel]
    has_more: bool
    first_id: str | None
    last_id: str | None


async def known_models(worker: Worker) -> dict[str, Target]:
    """The names in the configuration, and the price table's for providers that no route uses. There may be more."""
    router, models = worker.router, worker.models()
    routed = {target.provider for targets in router.routes.values() for target in targets}
    for name, provider in router.providers.items():
        if name not in routed and (vendor := provider.endpoint.vendor_name):
            for target in map(provider.target, await trio.to_thread.run_sync(listed_chat_models, vendor)):
                models.setdefault(target.name, target)
    return models


def model_of(name: str, target: Target, operations: frozenset[Operation]) -> Model:
    provider = target.provider
    return Model(
        id=name, object="model", provider=provider, capabilities=sorted(operations), owned_by=provider, created=0
    )


def for_anthropic(model: Model) -> AnthropicModel:
    """Anthropic, too, gives the epoch as the date when it knows none."""
    return AnthropicModel(model.id, model.id, "1970-01-01T00:00:00Z", "active")


def list_for_anthropic(models: list[Model]) -> AnthropicModelList:
    chat = [for_anthropic(model) for model in models if "chat" in model.capabilities]
    return AnthropicModelList(chat, False, chat[0].id if chat else None, chat[-1].id if chat else None)
