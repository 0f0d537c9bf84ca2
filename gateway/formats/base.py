"""What the relay needs from a client format. One instance serves one request."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from adapters.events import Delta
from adapters.request import Operation, Request
from finalizer.errors import ApiError
from finalizer.meter import Meter
from finalizer.receipt import Charge
from gateway.formats.errors import error_body


class Format(ABC):
    """In the methods that take a meter, its last attempt is the one that answers."""

    operation: ClassVar[Operation] = "chat"

    def __init__(self, headers: dict[bytes, bytes]) -> None:  # noqa: B027
        """Takes the request's headers, by lower-case name."""

    @abstractmethod
    def decode(self, body: bytes) -> Request:
        """Raises `ApiError`. May be called again with the same body, on any thread."""

    @abstractmethod
    def whole(self, meter: Meter, charge: Charge) -> list[bytes]:
        """The reply without streaming, in pieces."""

    def error_body(self, error: ApiError, request_id: str) -> bytes:
        return error_body(error, request_id)


class StreamFormat(Format):
    """Every method returns whole frames."""

    content_type = b"text/event-stream"
    heartbeat = b": heartbeat\n\n"

    @abstractmethod
    def start(self, meter: Meter) -> bytes: ...

    @abstractmethod
    def deltas(self, deltas: Sequence[Delta]) -> bytes:
        """Never called with none. Reasoning is among them only if the request asked for it."""

    @abstractmethod
    def end(self, meter: Meter, charge: Charge) -> bytes: ...

    @abstractmethod
    def error(self, error: ApiError, meter: Meter, charge: Charge) -> bytes:
        """`start` may not have been called: a heartbeat also commits a stream."""
