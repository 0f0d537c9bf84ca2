"""Reads receipts: one, a page, or all of them. Also prunes old ones."""

import time
from collections.abc import Iterator
from datetime import date
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field
from sqlalchemy import ColumnElement, FromClause, bindparam, delete, func, null, select, union_all

from finalizer.errors import ApiError
from finalizer.ledger import totals
from finalizer.ledger.database import Database, Session
from finalizer.ledger.entries import Snapshot, with_usage
from finalizer.ledger.sql import EMPTY, gathered
from finalizer.ledger.tables import open_requests, receipts
from finalizer.outcome import Outcome
from finalizer.receipt import Receipt

Filter = Annotated[str, Meta(min_length=1, max_length=256, pattern=r"^[^\x00]*$")]

_PRUNE_BATCH = 2000
_FIND = union_all(
    select(receipts.c.receipt, null()).where(receipts.c.id == bindparam("request")),
    select(open_requests.c.receipt, open_requests.c.progress).where(open_requests.c.id == bindparam("request")),
)
_decode_receipt = msgspec.json.Decoder(Receipt).decode


class Scope(Struct, frozen=True):
    """Whose requests someone may see. `None` is everyone's."""

    project: str | None = None
    user_id: str | None = None

    def covers(self, receipt: Receipt) -> bool:
        user_id = receipt.user.id if receipt.user else None
        return self.project in (None, receipt.key.project) and self.user_id in (None, user_id)


class Filters(Struct, kw_only=True, forbid_unknown_fields=True):
    first_day: Annotated[date, Meta(description="The first UTC day, by the start of a request.")] | None = field(
        default=None, name="from"
    )
    last_day: Annotated[date, Meta(description="The last UTC day, included.")] | None = field(default=None, name="to")
    key: Annotated[Filter, Meta(description="A key's id.")] | None = None
    user: Annotated[Filter, Meta(description="An end user's id.")] | None = None
    model: Annotated[Filter, Meta(description="The `provider/model` that answered.")] | None = None
    outcome: Outcome | None = None

    def matches(self, scope: Scope) -> list[tuple[str, str]]:
        """Each column that must have a value, and the value."""
        wanted = [("project", scope.project), ("user_id", scope.user_id), ("user_id", self.user)]
        wanted += [("key_id", self.key), ("model", self.model), ("outcome", self.outcome)]
        return [(name, value) for name, value in wanted if value is not None]

    def days(self, day: ColumnElement[Any]) -> ColumnElement[bool]:
        return (day >= (self.first_day or date.min).isoformat()) & (day <= (self.last_day or date.max).isoformat())

    def conditions(self, table: FromClause, scope: Scope) -> list[ColumnElement[bool]]:
        found = [table.c[name] == value for name, value in self.matches(scope)]
        if self.user or scope.user_id:
            found.append(table.c.user_id != EMPTY)  # admits the partial index
        if self.first_day or self.last_day:
            found.append(self.days(table.c.day))
        return found


class ReceiptQuery(Filters, kw_only=True):
    status: Literal["final", "open"] = "final"
    order: Annotated[
        Literal["oldest", "newest"], Meta(description="Final receipts are in the order that they were recorded.")
    ] = "oldest"
    cursor: Annotated[Filter, Meta(description="The `next_cursor` of the page before.")] | None = None
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100


class ReceiptPage(Struct, kw_only=True, omit_defaults=True):
    data: list[Receipt]
    has_more: bool
    next_cursor: str | None = None
    """Also on the last page: asked again later, oldest first, it gives what has been recorded since."""


def find(session: Session, scope: Scope, request_id: str) -> Receipt:
    row = None if "\0" in request_id else session.one(_FIND, request=request_id)
    if row is None or not scope.covers(receipt := _receipt(*row)):
        raise ApiError(404, "request_not_found", "There is no request with this id. Use a response's X-Request-Id.")
    return receipt


def page(session: Session, scope: Scope, query: ReceiptQuery) -> ReceiptPage:
    if query.status == "final":
        table, position = receipts, receipts.c.seq
        rows = select(position, table.c.receipt, null())
    elif query.outcome is None:
        table, position = open_requests, open_requests.c.id
        rows = select(position, table.c.receipt, table.c.progress)
    else:
        return ReceiptPage(data=[], has_more=False)
    newest = query.order == "newest"
    rows = rows.where(*query.conditions(table, scope)).order_by(position.desc() if newest else position)
    if query.cursor is not None:
        after = _seq(query.cursor) if query.status == "final" else query.cursor
        rows = rows.where(position < after if newest else position > after)
    found = sorted(session.rows(gathered(rows.limit(query.limit + 1))), reverse=newest)
    shown = found[: query.limit]
    start = "0" if query.status == "final" and not newest else None
    return ReceiptPage(
        data=[_receipt(receipt, progress) for _, receipt, progress in shown],
        has_more=len(found) > len(shown),
        next_cursor=str(shown[-1][0]) if shown else query.cursor or start,
    )


def export(database: Database, scope: Scope, filters: Filters) -> Iterator[Receipt]:
    """Page by page, so that memory stays level and no transaction stays open."""
    query = ReceiptQuery(**msgspec.structs.asdict(filters), limit=1000)
    while True:
        current = database.read(lambda session: page(session, scope, query))
        yield from current.data
        if not current.has_more:
            return
        query.cursor = current.next_cursor


def prune(database: Database, before: date) -> int:
    """Deletes the receipts of earlier days, in short transactions. Totals and budgets keep what they counted."""
    old = (receipts.c.seq > bindparam("after")) & (receipts.c.day < before.isoformat())
    batch = select(receipts.c.seq).where(old).order_by(receipts.c.seq).limit(_PRUNE_BATCH).subquery()
    batch_end = select(func.max(batch.c.seq))
    deletion = delete(receipts).where(old, receipts.c.seq <= bindparam("through"))

    def delete_batch(session: Session) -> int:
        totals.fold(session, time.time())
        return session.run(deletion, after=after, through=through)

    deleted = after = 0
    while (through := database.read(lambda session: session.one(batch_end, after=after)[0])) is not None:  # noqa: B023
        started = time.monotonic()
        deleted += database.write(delete_batch)
        after = through
        time.sleep(time.monotonic() - started)  # leaves the write lock free half of the time
    return deleted


def _seq(cursor: str) -> int:
    if not (cursor.isascii() and cursor.isdigit() and len(cursor) <= 18):
        raise ApiError(400, "invalid_cursor", "`cursor` must be the `next_cursor` of an earlier page.", param="cursor")
    return int(cursor)


def _receipt(stored: str, progress: str | None) -> Receipt:
    receipt = _decode_receipt(stored)
    if progress is None:
        return receipt
    receipt = with_usage(receipt, msgspec.json.decode(progress, type=Snapshot))
    if receipt.attempts:
        receipt.attempts[-1].result = "open"
    return receipt
