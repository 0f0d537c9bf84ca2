"""The live facts of one request. The relay writes them, and only the finalizer turns them into usage."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct, field

from adapters.events import Answer
from adapters.request import EndUser, Operation, Request
from adapters.target import Target
from finalizer.caller import Caller


class Prompt:
    """A request and the body it came from. An open stream keeps only the body, and decodes it again if it must."""

    __slots__ = ("_decode", "_request", "body")

    def __init__(self, body: bytes, decode: Callable[[bytes], Request]) -> None:
        self.body = body
        self._decode = decode
        self._request: Request | None = decode(body)

    def request(self) -> Request:
        return self._request or self._decode(self.body)

    def release(self) -> None:
        self._request = None


class Attempt(Struct):
    """One call to one target. Times are epoch seconds."""

    target: Target
    started_at: float
    answer: Answer = field(default_factory=Answer)
    billable: bool = False
    """The request has been sent, and the provider has not refused it."""
    complete: bool = False
    first_output_at: float | None = None
    ended_at: float | None = None
    failure: str | None = None
    """`adapters.errors.Kind`, `unsupported` or `no_answer`. `None` if it completed, or ended as the request did."""
    status: int | None = None
    """The provider's HTTP status."""


class Meter(Struct, kw_only=True):
    id: str
    caller: Caller
    operation: Operation
    path: str
    prompt: Prompt
    requested_model: str
    targets: tuple[Target, ...]
    """Every target that may answer."""
    stream: bool
    user: EndUser | None
    metadata: dict[str, Any] | None
    idempotency_key: str | None
    started_at: float
    max_output_tokens: int | None
    """The client's limit. Admission sets one where a budget needs it."""
    headers: dict[str, str] | None = None
    """Set by admission: the `X-RateLimit-*` headers of the response."""
    on_cancel: Callable[[], None] | None = None
    """Called on the event loop when someone cancels this request by its id."""
    attempts: list[Attempt] = []
    first_event_at: float | None = None
