"""The Quart-Trio app. Each request runs in the one task that Hypercorn gave it, with an `Exchange` beside it."""

import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any

from quart import Response
from quart_trio import QuartTrio
from quart_trio.asgi import TrioASGIHTTPConnection, TrioASGILifespan
from werkzeug.exceptions import HTTPException, MethodNotAllowed

from finalizer.errors import ApiError
from gateway import console_api, hypercorn_tuning, ledger_api, model_api, openapi, operator_api
from gateway.cors import allow_origin
from gateway.exchange import ANSWERED, Exchange, current
from gateway.quart_tuning import LeanQuart
from gateway.worker import Worker

log = logging.getLogger("roadie")


class _HttpConnection(TrioASGIHTTPConnection):
    """Quart-Trio's own cancels the handler when the client leaves. Here the handler is told, and ends by itself."""

    app: LeanQuart

    async def __call__(self, receive: Any, send: Any) -> None:
        exchange = Exchange(self.scope["state"]["worker"], self.scope)
        current.set(exchange)
        if b"origin" in exchange.headers:
            allow_origin(exchange)
        try:
            request = self.app.request_of(self.scope)
        except ValueError:
            await _refuse(ApiError(400, "bad_request", "The request's path is not valid."))
            return
        response = await self.app.handle_request(request)
        if response is not ANSWERED:
            assert isinstance(response, Response)
            headers = [(k.lower().encode(), v.encode()) for k, v in response.headers if k != "Content-Length"]
            await exchange.respond(response.status_code, [await response.get_data(as_text=False)], headers)


async def _refuse(error: Exception) -> Response:
    exchange = current.get()
    if isinstance(error, HTTPException):
        allowed = {"allow": ", ".join(error.valid_methods or ())} if isinstance(error, MethodNotAllowed) else None
        message = f"{error.name}: {exchange.method} {exchange.path[:200]}."
        error = ApiError(error.code or 400, error.name.lower().replace(" ", "_"), message, headers=allowed)
    elif not isinstance(error, ApiError):
        log.error("request %s failed", exchange.id, exc_info=error)
        error = ApiError(500, "internal_error", "The gateway failed. Its log has the cause, under this request's id.")
    if exchange.status is not None:
        return ANSWERED  # Hypercorn cuts the connection, so the body cannot look complete
    exchange.worker.telemetry.refused(exchange.id, error)
    return await exchange.refuse(error)


def create_app(open_worker: Callable[[], AbstractAsyncContextManager[Worker]]) -> QuartTrio:
    class Lifespan(TrioASGILifespan):
        """Holds the worker open around the server. Quart's own nursery is cancelled too soon for a ledger."""

        def __init__(self, app: QuartTrio, scope: Any) -> None:
            self.state = scope["state"]

        async def __call__(self, receive: Any, send: Any) -> None:
            await receive()
            async with AsyncExitStack() as stack:
                try:
                    self.state["worker"] = await stack.enter_async_context(open_worker())
                except Exception as error:
                    await send({"type": "lifespan.startup.failed", "message": str(error)})
                await send({"type": "lifespan.startup.complete"})
                await receive()
            await send({"type": "lifespan.shutdown.complete"})

    hypercorn_tuning.install()
    app = LeanQuart()
    app.asgi_http_class, app.asgi_lifespan_class = _HttpConnection, Lifespan
    app.register_error_handler(Exception, _refuse)
    for api in (model_api, ledger_api, operator_api, console_api, openapi):
        app.register_blueprint(api.blueprint)
    return app
