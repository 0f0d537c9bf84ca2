"""The usage record as clients see it. It holds no prompt or reply text."""

from typing import Any, Literal

from msgspec import Struct

from adapters.request import EndUser, Operation
from finalizer.outcome import Outcome, Reason


class Record(Struct, kw_only=True, omit_defaults=True, gc=False):
    """A field with no value is left out, never null."""


class BilledUsage(Record, kw_only=True):
    input_tokens: int
    output_tokens: int
    total_tokens: int
    source: Literal["provider", "estimated"]
    cached_input_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0


class Cost(Record):
    estimated_usd: float


class AttemptRecord(Record, kw_only=True):
    model: str
    provider: str
    result: str
    """`ok`, the attempt's failure, or the reason that the request ended during it."""
    status: int | None = None
    provider_request_id: str | None = None
    usage: BilledUsage | None = None
    cost: Cost | None = None
    duration_ms: int | None = None


class KeyRecord(Record):
    id: str
    name: str
    project: str


class Timings(Record, kw_only=True):
    started_at: str
    """RFC 3339, in UTC."""
    ended_at: str | None = None
    first_event_ms: int | None = None
    duration_ms: int | None = None


class Receipt(Record, kw_only=True):
    id: str
    status: Literal["open", "final"]
    outcome: Outcome | None = None
    reason: Reason | None = None
    operation: Operation
    requested_model: str
    model: str | None = None
    """`provider/model` of the last attempt, passing over targets that were skipped."""
    provider: str | None = None
    usage: BilledUsage | None = None
    cost: Cost | None = None
    spent: Cost | None = None
    """What budgets counted, where that is not `cost`: earlier attempts, and reasoning that was cut unseen."""
    attempts: list[AttemptRecord]
    key: KeyRecord
    user: EndUser | None = None
    metadata: dict[str, Any] | None = None
    timings: Timings
    revision: int = 0
    """1 when this replaces a `gateway_crashed` settlement of the same request."""


class Charge(Struct, kw_only=True, gc=False):
    """What one request used: the finalizer's answer to the relay."""

    usage: BilledUsage
    """The last attempt's; all zero if it was not billable."""
    cost_nanousd: int | None
    """The last attempt's; `None` when no price is known."""
    spent_nanousd: int
    """What the operator pays, and budgets count: every attempt, and reasoning that was cut unseen."""
    spent_tokens: int
    """The tokens of every attempt, which rate limits count."""
    attempts: list[AttemptRecord]
    answered: int = -1
    """The index of the attempt that `usage` and `cost` are from: the last whose target was not skipped."""

    @property
    def cost(self) -> Cost | None:
        return cost_of(self.cost_nanousd)


def cost_of(nanousd: int | None) -> Cost | None:
    return None if nanousd is None else Cost(nanousd / 1e9)
