"""Lets pages on the origins that the operator lists call `/v1`."""

from gateway.exchange import Exchange

_EXPOSED = (
    b"x-request-id, request-id, retry-after, x-should-retry, "
    b"x-ratelimit-limit, x-ratelimit-remaining, x-ratelimit-reset"
)


def allow_origin(exchange: Exchange) -> None:
    """Add the headers for a listed origin. Quart answers the preflight itself."""
    origin, listed = exchange.header(b"origin"), exchange.worker.config.cors_origins
    if origin is None or not exchange.path.startswith("/v1/") or not (origin in listed or "*" in listed):
        return
    exchange.response_headers += [
        (b"access-control-allow-origin", exchange.headers[b"origin"]),
        (b"access-control-expose-headers", _EXPOSED),
        (b"vary", b"origin"),
    ]
    if exchange.method == "OPTIONS":
        exchange.response_headers += [
            (b"access-control-allow-methods", b"GET, POST"),
            (b"access-control-allow-headers", exchange.headers.get(b"access-control-request-headers", b"")),
            (b"access-control-max-age", b"7200"),
        ]
