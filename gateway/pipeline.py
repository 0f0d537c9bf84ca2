"""A request for a model passes each stage once: decode, route, admit, relay, finalize."""

import math
import time
from functools import partial

import trio
from quart import Response

from adapters.errors import UnsupportedError
from adapters.request import EVERY_PROVIDER, ChatRequest, EndUser, Request
from finalizer.caller import Caller
from finalizer.errors import ApiError
from finalizer.meter import Meter, Prompt
from gateway import endings
from gateway.exchange import ANSWERED, Exchange
from gateway.formats.base import Format
from gateway.formats.decoding import invalid
from gateway.output import Output
from gateway.relay import Relay
from gateway.routing import Router
from gateway.validation import validate

_MAX_IDEMPOTENCY_KEY = 255


async def answer(exchange: Exchange, format: Format) -> Response:
    worker, connection, router = exchange.worker, exchange.connection, exchange.worker.router
    exchange.error_body = format.error_body
    caller = await exchange.authenticate()
    worker.check_capacity()
    deadline = _deadline(exchange)
    meter = _meter(exchange, router, caller, format, Prompt(await exchange.body(), format.decode))
    relay = Relay(worker, router, meter, Output(exchange, format, meter, _wants_reasoning(meter)), deadline)
    meter.on_cancel = partial(relay.stop, "cancelled")
    connection.on_gone = on_gone = partial(relay.stop, "closed")
    if connection.gone:
        relay.stop("closed")
    try:
        worker.enter(relay.stop)
        with trio.CancelScope(shield=True):
            earlier_reply = await worker.finalizer.admit(meter)
        if meter.headers:
            exchange.add_headers(meter.headers)
        if earlier_reply is None:
            await relay.run()
        else:
            worker.telemetry.replayed(exchange.id)
            exchange.add_headers({"idempotent-replayed": "true"})
            await exchange.respond(200, [earlier_reply])
    finally:
        worker.leave(relay.stop)
        meter.on_cancel = None
        if connection.on_gone is on_gone:  # or the connection's next request has begun
            connection.on_gone = None
    return ANSWERED


def _meter(exchange: Exchange, router: Router, caller: Caller, format: Format, prompt: Prompt) -> Meter:
    request = prompt.request()
    validate(request)
    caller.require(format.operation)
    meter = Meter(
        id=exchange.id,
        caller=caller,
        operation=format.operation,
        path=exchange.path,
        prompt=prompt,
        requested_model=request.model,
        targets=router.resolve(request.model, format.operation),
        stream=request.stream,
        user=_end_user(caller, request),
        metadata=request.metadata,
        idempotency_key=None if request.stream else _idempotency_key(exchange),
        started_at=exchange.started_at,
        max_output_tokens=request.max_output_tokens if isinstance(request, ChatRequest) else None,
    )
    _check_options(router, meter, request)
    return meter


def _wants_reasoning(meter: Meter) -> bool:
    request = meter.prompt.request()
    return isinstance(request, ChatRequest) and request.shows_reasoning


def _end_user(caller: Caller, request: Request) -> EndUser | None:
    named = EndUser(request.user) if isinstance(request.user, str) else request.user
    own = caller.token_user
    if own is not None and named is not None and (named.id != own.id or named.plan not in (None, own.plan)):
        raise ApiError(403, "wrong_user", "A client token cannot name another user or plan.", param="user")
    return own or named


def _check_options(router: Router, meter: Meter, request: Request) -> None:
    for name in request.provider_options or ():
        if name != EVERY_PROVIDER and name not in router.providers:
            raise invalid(f"provider_options names `{name}`, which is not a configured provider.", "provider_options")
    for target in meter.targets:
        try:
            needed = router.providers[target.provider].permissions(request)
        except UnsupportedError as error:
            raise endings.unsupported(error, target.provider) from None
        if missing := needed - meter.caller.permissions:
            message = f"This request needs an API key with the permission {' and '.join(sorted(missing))}."
            raise ApiError(403, "permission_required", message)


def _idempotency_key(exchange: Exchange) -> str | None:
    key = exchange.header(b"idempotency-key")
    if key and len(key) > _MAX_IDEMPOTENCY_KEY:
        raise invalid(f"Idempotency-Key is past the limit of {_MAX_IDEMPOTENCY_KEY} characters.", "Idempotency-Key")
    return key or None


def _deadline(exchange: Exchange) -> float:
    timeout_s = exchange.worker.config.streams.total_timeout_s
    if (header := exchange.header(b"x-timeout-ms")) is not None:
        try:
            asked_s = float(header) / 1000
        except ValueError:
            asked_s = math.nan
        if not asked_s > 0:
            raise invalid("X-Timeout-Ms must be a positive number of milliseconds.", "X-Timeout-Ms")
        timeout_s = min(timeout_s, asked_s)
    return trio.current_time() + timeout_s - (time.time() - exchange.started_at)
