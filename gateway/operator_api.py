"""Calls for load balancers and operators."""

from quart import Blueprint, Response

from finalizer.errors import ApiError
from gateway.exchange import current

blueprint = Blueprint("operator", __name__)


@blueprint.get("/healthz")
async def health() -> Response:
    return await current.get().json({"status": "ok"})


@blueprint.get("/readyz")
async def readiness() -> Response:
    exchange = current.get()
    if exchange.worker.draining:
        raise ApiError(503, "shutting_down", "This worker is shutting down.")
    if not exchange.worker.finalizer.healthy:
        raise ApiError(503, "ledger_unavailable", "The ledger's database cannot be written.")
    return await exchange.json({"status": "ready"})
