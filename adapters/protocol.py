"""What every wire protocol provides: a call built from a request, and a decoder for the reply. Neither does I/O."""

from abc import ABC, abstractmethod

from msgspec import Struct

from adapters.errors import ProviderError
from adapters.events import Answer

MAX_EVENT_BYTES = 32 * 1024 * 1024


class Call(Struct):
    """A request to a provider. The transport adds `host`, `content-length` and `accept-encoding`."""

    url: str
    headers: list[tuple[bytes, bytes]]
    body: bytes
    method: str = "POST"


class Decoder(ABC):
    """Turns the body of a 200 into an `Answer`, however the bytes are split.

    Neither method raises: output that came before a failure still counts, so a failure is left in `failure`.
    Once `complete` or `failure` is set, the caller feeds nothing more.
    """

    __slots__ = ("__dict__", "complete", "failure", "progress")

    def __init__(self, answer: Answer) -> None:
        self.answer = answer
        self.progress = 0
        """Grows whenever the provider shows work, visible or not. Pings and comments leave it alone."""
        self.complete = False
        """The protocol has said that the answer is whole."""
        self.failure: ProviderError | None = None

    @abstractmethod
    def feed(self, data: bytes) -> None:
        """Take the next bytes of the body, and add what they finish to the answer."""

    @abstractmethod
    def end(self) -> None:
        """Take a clean end of the body. This sets either `complete` or `failure`."""
