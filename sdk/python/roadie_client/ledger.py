"""Lists of receipts, and usage totals."""

from collections.abc import Sequence
from datetime import date
from typing import Literal

from roadie_client.params import Options
from roadie_client.replies import Cost, Receipt, Record

UsageGroup = Literal["day", "model", "key", "user", "outcome"]


class Filters(Options, total=False):
    first_day: date | str | None
    """In UTC. It is sent as `from`, which Python reserves."""
    last_day: date | str | None
    """Included. It is sent as `to`."""
    key: str | None
    """A key's id."""
    user: str | None
    model: str | None
    outcome: str | None
    limit: int | None


class RequestsQuery(Filters, total=False):
    status: Literal["final", "open"]
    order: Literal["oldest", "newest"]
    cursor: str | None


class UsageQuery(Filters, total=False):
    group_by: UsageGroup | Sequence[UsageGroup]


class ReceiptPage(Record):
    data: list[Receipt]
    has_more: bool
    next_cursor: str | None = None
    """Also on the last page: asked again later, oldest first, it gives what has been recorded since."""


class UsageRow(Record, kw_only=True):
    day: str | None = None
    model: str | None = None
    key: str | None = None
    key_name: str | None = None
    user: str | None = None
    outcome: str | None = None
    requests: int
    input_tokens: int
    output_tokens: int
    total_tokens: int
    cached_input_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int
    estimated_requests: int
    unpriced_requests: int
    """Requests with no known price, which `cost` leaves out."""
    cost: Cost | None = None
    spent: Cost | None = None
    """What budgets count, which includes earlier attempts."""


class UsageReport(Record):
    data: list[UsageRow]
    total: UsageRow
    """Of every group, listed or not."""
    has_more: bool
