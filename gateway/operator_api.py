"""Calls for load balancers and operators."""

import hmac

from quart import Blueprint, Response

from finalizer.errors import ApiError
from gateway import metrics
from gateway.exchange import Exchange, current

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


@blueprint.get("/metrics")
async def scrape() -> Response:
    exchange = current.get()
    project = await _visible_project(exchange)
    if not exchange.worker.config.telemetry.metrics:
        raise ApiError(404, "metrics_off", "Metrics are off. Set `telemetry.metrics = true`.")
    text = await exchange.worker.telemetry.scrape(project)
    return await exchange.respond(200, [text], [(b"content-type", metrics.CONTENT_TYPE)])


async def _visible_project(exchange: Exchange) -> str | None:
    """The metrics token sees every project, and an API key its own."""
    token = exchange.worker.setup.metrics_token
    if token and hmac.compare_digest(exchange.secret().encode(), token.encode()):
        return None
    caller = await exchange.authenticate()
    if caller.token_user is not None:
        raise ApiError(403, "key_required", "Metrics need an API key or the metrics token, not a client token.")
    return caller.project
