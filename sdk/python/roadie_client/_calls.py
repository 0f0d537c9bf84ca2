"""Each call of the API as data, shared by both clients."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar
from urllib.parse import quote

from roadie_client import ledger, replies
from roadie_client._reading import MEDIA_TYPES
from roadie_client.params import CreateOptions

T = TypeVar("T")
Params = Mapping[str, Any]


@dataclass(frozen=True)
class Call(Generic[T]):
    method: str
    path: str
    reply: type[T]
    params: Params
    """The caller's keyword arguments: options, and the fields of the body or query."""
    charged: bool = False
    """It reaches a model, so sending it twice may cost twice."""
    accept: str = "application/json"

    @property
    def fields(self) -> dict[str, Any]:
        options = CreateOptions.__optional_keys__
        return {name: value for name, value in self.params.items() if name not in options and value is not None}


def _ask(path: str, reply: type[T], params: Params) -> Call[T]:
    if params.get("stream"):  # the gateway would stream, and charge for, an answer that this call cannot read
        raise TypeError("To stream, call chat.stream.")
    return Call("POST", path, reply, params, charged=True)


def _request_path(request_id: str | None) -> str:
    if not request_id or not request_id.strip("."):
        raise ValueError("A request id is required.")
    return f"/requests/{quote(request_id, safe='')}"


def _query(params: Params) -> Params:
    names = {"first_day": "from", "last_day": "to"}
    return {names.get(name, name): value for name, value in params.items()}


def chat(params: Params) -> Call[replies.ChatReply]:
    return _ask("/chat", replies.ChatReply, params)


def stream(params: Params) -> Call[replies.FinalMessage]:
    fields: dict[str, Any] = {**params, "stream": True}
    accept = MEDIA_TYPES.get(fields.pop("framing", "sse"))
    if accept is None:
        raise ValueError("framing must be 'sse' or 'ndjson'.")
    if "idempotency_key" in fields:
        raise TypeError("idempotency_key is for calls that do not stream.")
    return Call("POST", "/chat", replies.FinalMessage, fields, charged=True, accept=accept)


def embeddings(params: Params) -> Call[replies.EmbeddingsReply]:
    return _ask("/embeddings", replies.EmbeddingsReply, params)


def images(params: Params) -> Call[replies.ImageReply]:
    return _ask("/images/generations", replies.ImageReply, params)


def models(params: Params) -> Call[replies.ModelList]:
    return Call("GET", "/models", replies.ModelList, params)


def receipt(request_id: str | None, params: Params) -> Call[replies.Receipt]:
    return Call("GET", _request_path(request_id), replies.Receipt, params)


def cancel(request_id: str | None, params: Params) -> Call[replies.Receipt]:
    return Call("POST", _request_path(request_id) + "/cancel", replies.Receipt, params)


def receipts(params: Params) -> Call[ledger.ReceiptPage]:
    return Call("GET", "/requests", ledger.ReceiptPage, _query(params))


def usage(params: Params) -> Call[ledger.UsageReport]:
    return Call("GET", "/usage", ledger.UsageReport, _query(params))


def client_token(params: Params) -> Call[replies.ClientToken]:
    return Call("POST", "/client-tokens", replies.ClientToken, params)
