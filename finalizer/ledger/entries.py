"""What is written about a request: its saved progress, what it holds, and its settlement."""

from datetime import UTC, datetime
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from finalizer.outcome import Reason, outcome_of
from finalizer.receipt import BilledUsage, Charge, Receipt, Timings, cost_of

NO_CHARGE = Charge(
    usage=BilledUsage(input_tokens=0, output_tokens=0, total_tokens=0, source="estimated"),
    cost_nanousd=None,
    spent_nanousd=0,
    spent_tokens=0,
    attempts=[],
)


class Snapshot(Struct, array_like=True, gc=False):
    """What a request had used at one moment. Times are epoch seconds."""

    charge: Charge
    started_at: float
    first_event_at: float | None
    at: float


class Claim(Struct, array_like=True, gc=False):
    """A request's use of an `Idempotency-Key`. Both parts are hashes."""

    scope: str
    body_hash: str


class Held(Struct, array_like=True, gc=False):
    """What an open request has taken, and its settlement gives back."""

    accounts: list[str] = []
    nanousd: int = 0
    tokens: int = 0
    day: str = ""
    """The day whose budgets admitted it, and which it is charged to however late it ends."""
    claim: Claim | None = None


class Settlement(Struct, omit_defaults=True, gc=False):
    receipt: Receipt
    charge: Charge
    provisional: bool = False
    """Made from saved progress, by someone other than the request itself."""
    admitted: bool = True
    """False if admission gave up without learning whether the row had opened."""
    claim: Claim | None = None
    reply: bytes | None = None


def settlement_of(opened: Receipt, snapshot: Snapshot, reason: Reason | None) -> Settlement:
    """The one place where a final receipt is made."""
    receipt = with_usage(opened, snapshot)
    receipt.status, receipt.outcome, receipt.reason = "final", outcome_of(reason), reason
    receipt.timings.ended_at = timestamp(snapshot.at)
    receipt.timings.duration_ms = _elapsed_ms(snapshot.started_at, snapshot.at)
    return Settlement(receipt, snapshot.charge)


def with_usage(opened: Receipt, snapshot: Snapshot) -> Receipt:
    charge, first_event_at = snapshot.charge, snapshot.first_event_at
    receipt = replace(opened)
    receipt.usage, receipt.cost, receipt.attempts = charge.usage, charge.cost, charge.attempts
    if charge.spent_nanousd != (charge.cost_nanousd or 0):
        receipt.spent = cost_of(charge.spent_nanousd)
    if charge.attempts:
        answered = charge.attempts[charge.answered]
        receipt.model, receipt.provider = answered.model, answered.provider
    first_event_ms = None if first_event_at is None else _elapsed_ms(snapshot.started_at, first_event_at)
    receipt.timings = Timings(started_at=opened.timings.started_at, first_event_ms=first_event_ms)
    return receipt


def filing(receipt: Receipt) -> tuple[str, str, str, str, str, str]:
    """The values of `FILED_BY`. A client chooses the model's name, so it is cut to what an index takes."""
    model = receipt.requested_model if receipt.status == "open" else receipt.model or ""
    model = model[:256].replace("\0", "\ufffd")
    user_id = receipt.user.id if receipt.user else ""
    return receipt.id, receipt.key.project, receipt.key.id, user_id, model, receipt.timings.started_at[:10]


FILED_BY = ("id", "project", "key_id", "user_id", "model", "day")


def timestamp(at: float) -> str:
    second, ms = divmod(round(at * 1e6) // 1000, 1000)
    return f"{_to_the_second(second)}.{ms:03}Z"


@lru_cache(maxsize=2)
def _to_the_second(second: int) -> str:
    return datetime.fromtimestamp(second, UTC).isoformat()[:-6]


def _elapsed_ms(start: float, end: float) -> int:
    return max(0, round((end - start) * 1000))
