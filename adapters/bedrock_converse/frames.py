"""Cuts AWS's binary event stream into messages.

botocore takes several times our budget for each message, nearly all of it on headers, and those are the same bytes in
every delta. So botocore parses the first message with each set of headers, and later ones are matched to it by bytes.
Every message's checksum is verified.
"""

from collections.abc import Iterator
from struct import Struct
from zlib import crc32

from adapters import refusals
from adapters.protocol import MAX_EVENT_BYTES

_PRELUDE = Struct(">III")
_CHECKSUM = Struct(">I")
_MAX_REMEMBERED = 64
_MAX_REMEMBERED_BYTES = 512

_names: dict[bytes, str] = {}


class FrameReader:
    def __init__(self) -> None:
        self.partial = bytearray()
        self._wanted = 0

    def read(self, data: bytes) -> Iterator[tuple[str, bytes]]:
        """Each event's name and payload. Raises `ProviderError` for an exception message, or damage."""
        if self.partial:
            self.partial += data
            if len(self.partial) < self._wanted:
                return
            data = bytes(self.partial)
            self.partial.clear()
        start, size, self._wanted = 0, len(data), 0
        prelude, checksum, names = _PRELUDE.unpack_from, _CHECKSUM.unpack_from, _names
        while start + 12 <= size:
            length, headers_length, prelude_checksum = prelude(data, start)
            end = start + length - 4
            if end + 4 > size or length < headers_length + 16:
                if crc32(data[start : start + 8]) != prelude_checksum or length < headers_length + 16:
                    raise refusals.malformed("something that is not an event stream")
                if length > MAX_EVENT_BYTES:
                    raise refusals.oversized()
                self._wanted = length
                break
            if crc32(data[start:end]) != checksum(data, end)[0]:
                raise refusals.malformed("a damaged event")
            body = start + 12 + headers_length
            headers = data[start + 12 : body]
            yield names.get(headers) or _parse(data[start : end + 4], headers), data[body:end]
            start = end + 4
        self.partial += data[start:]


def _parse(frame: bytes, header_bytes: bytes) -> str:
    from botocore.eventstream import EventStreamBuffer

    buffer = EventStreamBuffer()
    buffer.add_data(frame)
    try:
        message = next(buffer)
    except Exception:  # bad headers raise whatever their parsing runs into
        raise refusals.malformed("an event with unreadable headers") from None
    headers = message.headers
    if headers.get(":message-type") in ("exception", "error"):
        payload = message.payload or str(headers.get(":error-message", "")).encode()
        raise refusals.from_event(payload, str(headers.get(":exception-type") or headers.get(":error-code")))
    name = str(headers.get(":event-type"))
    if len(header_bytes) <= _MAX_REMEMBERED_BYTES:
        if len(_names) >= _MAX_REMEMBERED:
            _names.clear()
        _names[header_bytes] = name
    return name
