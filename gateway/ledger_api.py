"""Receipts, cancelling, usage totals and client tokens."""

from typing import Any, TypeVar

import msgspec
from quart import Blueprint, Response, request

from finalizer.ledger.history import ReceiptQuery
from finalizer.ledger.usage import UsageQuery
from finalizer.tokens import TokenRequest
from gateway.exchange import current
from gateway.formats.decoding import decode_json, invalid_field

Query = TypeVar("Query", ReceiptQuery, UsageQuery)

_TOKEN_REQUEST = msgspec.json.Decoder(TokenRequest)

blueprint = Blueprint("ledger", __name__)


@blueprint.get("/v1/requests")
async def list_receipts() -> Response:
    exchange = current.get()
    caller = await exchange.authenticate()
    return await exchange.json(await exchange.worker.finalizer.receipts(caller, _query(ReceiptQuery)))


@blueprint.get("/v1/requests/<request_id>")
async def get_receipt(request_id: str) -> Response:
    exchange = current.get()
    caller = await exchange.authenticate()
    return await exchange.json(await exchange.worker.finalizer.receipt(caller, request_id))


@blueprint.post("/v1/requests/<request_id>/cancel")
async def cancel_request(request_id: str) -> Response:
    exchange = current.get()
    caller = await exchange.authenticate()
    return await exchange.json(await exchange.worker.finalizer.cancel(caller, request_id))


@blueprint.get("/v1/usage")
async def get_usage() -> Response:
    exchange = current.get()
    caller = await exchange.authenticate()
    return await exchange.json(await exchange.worker.finalizer.usage(caller, _query(UsageQuery)))


@blueprint.post("/v1/client-tokens")
async def mint_client_token() -> Response:
    exchange = current.get()
    caller = await exchange.authenticate()
    wanted = decode_json(_TOKEN_REQUEST, await exchange.body())
    return await exchange.json(await exchange.worker.finalizer.mint(caller, wanted))


def _query(kind: type[Query]) -> Query:
    given: dict[str, Any] = request.args.to_dict()
    if "group_by" in given:
        given["group_by"] = ",".join(request.args.getlist("group_by")).split(",")
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        raise invalid_field(error) from None
