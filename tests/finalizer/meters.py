"""Builds meters as the relay would leave them, for pricing them without a server."""

import msgspec

from adapters.events import Answer, Usage
from adapters.request import ChatRequest, EmbeddingsRequest, ImageRequest
from adapters.target import Target
from finalizer.meter import Attempt, Meter, Prompt

NOON = 1_798_804_800.0
"""2027-01-01 12:00 UTC. List prices depend on the date."""

_DECODERS = {
    "chat": msgspec.json.Decoder(ChatRequest),
    "embeddings": msgspec.json.Decoder(EmbeddingsRequest),
    "images": msgspec.json.Decoder(ImageRequest),
}


def target(name, *, free=False):
    provider, model = name.split("/", 1)
    return Target(name, provider, model, provider, free)


def attempt(to, *, usage=None, deltas=(), items=(), model=None, billable=True, **facts):
    answer = Answer(deltas=list(deltas), items=list(items), usage=usage or Usage(), model=model)
    return Attempt(to, NOON, answer, billable, **{"ended_at": NOON + 0.5, **facts})


def completed(to, input_tokens, output_tokens, *, model=None, **figures):
    return attempt(to, usage=Usage(input_tokens, output_tokens, final=True, **figures), model=model, complete=True)


def meter(*attempts, targets=None, at=NOON, **fields):
    """The request's fields decide its operation."""
    operation = "embeddings" if "input" in fields else "images" if "prompt" in fields else "chat"
    if operation == "chat":
        fields.setdefault("messages", [{"role": "user", "content": "Name three rivers."}])
    return Meter(
        id="req_1",
        caller=None,
        operation=operation,
        path="/v1/chat",
        prompt=Prompt(msgspec.json.encode({"model": "route", **fields}), _DECODERS[operation].decode),
        requested_model="route",
        targets=tuple(targets or (each.target for each in attempts)),
        stream=True,
        user=None,
        metadata=None,
        idempotency_key=None,
        started_at=at,
        max_output_tokens=fields.get("max_output_tokens"),
        attempts=list(attempts),
    )
