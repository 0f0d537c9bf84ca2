"""Serves the console's built files. They hold no data, so they need no key: the page asks for one and calls `/v1`."""

from functools import cache
from pathlib import Path

from quart import Blueprint, Response, abort

from gateway.exchange import current

_FOLDER = Path(__file__).with_name("console")
_MEDIA_TYPES = {
    ".html": b"text/html; charset=utf-8",
    ".js": b"text/javascript; charset=utf-8",
    ".css": b"text/css; charset=utf-8",
    ".txt": b"text/plain; charset=utf-8",
    ".svg": b"image/svg+xml",
    ".woff2": b"font/woff2",
}
_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; font-src 'self'; img-src 'self'; connect-src 'self'; "
    b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY),
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
    (b"referrer-policy", b"no-referrer"),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"cache-control", b"no-cache"),
]

blueprint = Blueprint("console", __name__)


@cache
def _files() -> dict[str, tuple[bytes, bytes]]:
    """Each file's media type and content. A request's path only ever picks from these."""
    paths = [path for path in _FOLDER.iterdir() if path.suffix in _MEDIA_TYPES]
    return {path.name: (_MEDIA_TYPES[path.suffix], path.read_bytes()) for path in paths}


@blueprint.get("/console")
@blueprint.get("/console/<name>")
async def console_file(name: str = "index.html") -> Response:
    media_type, content = _files().get(name) or abort(404)
    return await current.get().respond(200, [content], [(b"content-type", media_type), *_HEADERS])


@blueprint.get("/console/")
@blueprint.get("/console/index.html")
async def console_redirect() -> Response:
    """The page's addresses are relative to `/console`, so that it also works under a proxy's path prefix."""
    return await current.get().respond(308, [], [(b"location", b"../console")])
