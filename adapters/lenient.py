"""Decoding of providers' JSON: typed and fast when it is as documented, forgiving when it is not."""

import json
import re
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

T = TypeVar("T")

UNREADABLE = (msgspec.DecodeError, ValueError, RecursionError)
Count = Annotated[int, Meta(ge=0, le=2_000_000_000)]
Dollars = Annotated[float, Meta(ge=0, le=1_000_000)]

_MAX_ODD_FIELDS = 32


class Reply(Struct, gc=False):
    """Part of a provider's reply. It names only the fields that we read, and each has a default."""


def decoder_of(shape: type[T]) -> msgspec.json.Decoder[T]:
    return msgspec.json.Decoder(shape, strict=False)


def decode(decoder: msgspec.json.Decoder[T], payload: bytes) -> T | None:
    """Leaves out fields of the wrong type. `None` is JSON of another shape; what is not JSON raises `UNREADABLE`."""
    try:
        return decoder.decode(payload)
    except UNREADABLE:
        document = loads(payload)
    for _ in range(_MAX_ODD_FIELDS):
        try:
            return decoder.decode(msgspec.json.encode(document))
        except msgspec.ValidationError as error:
            steps = re.findall(r"\.(\w+)|\[(\d+)\]", str(error).partition(" - at `$")[2])
            if not steps:
                return None
            *parents, last = [name or int(position) for name, position in steps]
            holder = document
            try:
                for step in parents:
                    holder = holder[step]
                del holder[last]
            except (LookupError, TypeError):
                break
    raise ValueError("too many fields of the wrong type")


def loads(payload: bytes) -> Any:
    """Any JSON, with U+FFFD for invalid UTF-8 and lone surrogates, which msgspec refuses."""
    text = json.dumps(json.loads(payload.decode("utf-8-sig", "replace"), strict=False), ensure_ascii=False)
    return json.loads(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
