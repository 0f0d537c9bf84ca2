"""Quart-Trio without the work for what this app does not have: hosts, sessions, request hooks and Quart's own body."""

from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from quart import Request
from quart.wrappers.base import BaseRequestWebsocket
from quart_trio import QuartTrio
from quart_trio.wrappers import TrioRequest
from werkzeug.datastructures import Headers
from werkzeug.routing import MapAdapter

from gateway.exchange import ANSWERED


class LeanQuart(QuartTrio):
    """Headers and the body are on the `Exchange`, not on Quart's request. No hook runs around a request."""

    def __init__(self) -> None:
        super().__init__("roadie", static_folder=None, root_path=".")
        self.url_map.merge_slashes = False
        self._bind = lru_cache(maxsize=64)(self.url_map.bind)

    def request_of(self, scope: Any) -> Request:
        """Raises `ValueError` if the request's target is not a URL."""
        path = scope["path"] if scope["path"].startswith("/") else urlsplit(scope["path"]).path
        head = scope["method"], scope["scheme"], path, scope["query_string"], Headers()
        return _Request(*head, "", scope["http_version"], scope, send_push_promise=_no_push)

    def create_url_adapter(self, request: BaseRequestWebsocket | None) -> MapAdapter | None:
        return None if request is None else self._bind("roadie", path_info=request.path, default_method=request.method)

    async def preprocess_request(self, *_: Any, **__: Any) -> None:
        return None

    async def finalize_request(self, *args: Any, **kwargs: Any) -> Any:
        """Quart 0.22 passes the handler's result and then the context. Quart 0.23 passes them the other way round."""
        return ANSWERED if ANSWERED in args else await super().finalize_request(*args, **kwargs)

    async def do_teardown_request(self, *_: Any, **__: Any) -> None:
        return None


class _Request(TrioRequest):
    content_length = None


async def _no_push(path: str, headers: Headers) -> None:
    """HTTP/1.1 has none."""
