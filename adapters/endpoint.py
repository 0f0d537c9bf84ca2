"""A provider's resolved address and headers: all that a protocol needs to build a call."""

from typing import Any, Literal
from urllib.parse import quote

import msgspec
from msgspec import Struct

from adapters.errors import UnsupportedError
from adapters.protocol import Call
from adapters.vendors import Vendor

_encode = msgspec.json.Encoder().encode


class Endpoint(Struct, frozen=True, kw_only=True):
    name: str
    protocol: str
    vendor_name: str | None
    vendor: Vendor
    base_url: str
    query: str = ""
    headers: tuple[tuple[bytes, bytes], ...] = ()
    secrets: tuple[str, ...] = ()
    cloud: Literal["aws", "google"] | None = None
    """Whose credentials sign each call."""
    region: str = ""

    def __repr__(self) -> str:
        return f"Endpoint({self.name!r})"  # the fields hold keys

    def url(self, path: str) -> str:
        if self.query:
            return f"{self.base_url}{path}{'&' if '?' in path else '?'}{self.query}"
        return self.base_url + path

    def post(self, path: str, body: dict[str, Any]) -> Call:
        for ours, theirs in self.vendor.renamed.items():
            if ours in body:
                body[theirs] = body.pop(ours)
        return Call(self.url(path), list(self.headers), _encode(body))


def path_segment(model: str) -> str:
    """A client's model name as one segment of a URL, which it cannot leave."""
    if not model.strip(".") or ".." in model.split("/"):
        raise UnsupportedError(f"{model!r} is not a model's name.", "model")
    return quote(model, safe="")


def present(**fields: Any) -> dict[str, Any]:
    """The fields that have a value."""
    return {name: value for name, value in fields.items() if value is not None}
