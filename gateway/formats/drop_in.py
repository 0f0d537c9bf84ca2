"""What the vendors' formats share: fields beyond the unified request, and frames made from prebuilt bytes."""

from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Raw, Struct

from adapters.request import EVERY_PROVIDER
from finalizer.errors import ApiError
from gateway.formats.decoding import decode_json, invalid

T = TypeVar("T", bound=Struct)
Options = dict[str, Any]

MAX_FIELDS = 256
NULL = Raw(b"null")

_encoder = msgspec.json.Encoder()
_fields = msgspec.json.Decoder(dict[str, Raw])
_anything = msgspec.json.Decoder()


class OpenDecoder(Generic[T]):
    """Decodes a request that may have null fields and fields that `shape` does not know.

    The fields of `passed`, a base of `shape`, are options too. They are declared because clients often send them,
    and a body with only declared fields is read in one pass.
    """

    def __init__(self, shape: type[T], passed: type[Struct], defaults: Mapping[str, object]) -> None:
        """An option with its value in `defaults` asks for what happens anyway."""
        self._decoder = msgspec.json.Decoder(shape)
        self._known = frozenset(shape.__struct_encode_fields__)
        self._passed, self._defaults = passed.__struct_fields__, defaults

    def decode(self, body: bytes) -> tuple[T, Options]:
        options: Options = {}
        try:
            request = decode_json(self._decoder, body)
        except ApiError:
            request, options = self._split(body)
        for name in self._passed:
            if (value := getattr(request, name)) is not None:
                options[name] = value
        return request, {name: value for name, value in options.items() if value != self._defaults.get(name)}

    def _split(self, body: bytes) -> tuple[T, Options]:
        fields = decode_json(_fields, body)
        if len(fields) > MAX_FIELDS:
            raise invalid(f"The request is past the limit of {MAX_FIELDS} fields.")
        known, options = {}, {}
        for name, value in fields.items():
            if value == NULL:
                continue
            if name in self._known:
                known[name] = value
            else:
                options[name] = decode_json(_anything, bytes(value))
        return decode_json(self._decoder, _encoder.encode(known)), options


def with_options(given: dict[str, Options] | None, options: Options) -> dict[str, Options] | None:
    """`provider_options`, with these added for whichever provider answers."""
    if not options:
        return given
    given = given or {}
    return given | {EVERY_PROVIDER: options | given.get(EVERY_PROVIDER, {})}


def frames(before: bytes, values: Sequence[object], after: bytes) -> bytes:
    """Each value, as JSON, between the same two pieces. There is at least one."""
    if len(values) == 1:
        return before + _encoder.encode(values[0]) + after
    return before + _encoder.encode_lines(values)[:-1].replace(b"\n", after + before) + after
