"""Usage reports, from the running totals and the receipts that are not in them yet."""

from datetime import date, timedelta
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from sqlalchemy import ColumnElement, CompoundSelect, func, literal_column, null, select, union_all

from finalizer.ledger.database import Session
from finalizer.ledger.history import Filters, Scope
from finalizer.ledger.sql import Query, as_json, gathered, given
from finalizer.ledger.tables import MEASURES, keys, receipts, state, totals
from finalizer.ledger.totals import GRAINS, Grain
from finalizer.outcome import Outcome
from finalizer.receipt import Cost, Record, cost_of

Group = Literal["day", "model", "key", "user", "outcome"]

_COLUMNS = {"day": "day", "model": "model", "key": "key_id", "user": "user_id", "outcome": "outcome"}
_SUMS = ("requests", *MEASURES)
_KEYS = gathered(select(keys.c.id, keys.c.details).where(keys.c.id.in_(given(keys, "id"))))


class UsageQuery(Filters, kw_only=True):
    group_by: Annotated[tuple[Group, ...], Meta(min_length=1, description="With commas between them.")] = ("day",)
    limit: Annotated[int, Meta(ge=1, le=100_000, description="Past this, only the dearest groups are listed.")] = 1000


class UsageRow(Record, kw_only=True):
    """Final requests that share the grouped fields. Tokens and `cost` are the sums of their receipts'."""

    day: str | None = None
    model: str | None = None
    key: str | None = None
    key_name: str | None = None
    user: str | None = None
    outcome: Outcome | None = None
    requests: int
    input_tokens: int
    output_tokens: int
    total_tokens: int
    cached_input_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int
    estimated_requests: int
    unpriced_requests: int
    """Requests with no known price, which `cost` therefore leaves out."""
    cost: Cost | None = None
    spent: Cost | None = None
    """What budgets count, which includes earlier attempts."""


class UsageReport(Struct, kw_only=True):
    data: list[UsageRow]
    total: UsageRow
    """Of every group, listed or not."""
    has_more: bool


def report(session: Session, scope: Scope, query: UsageQuery) -> UsageReport:
    groups = list(dict.fromkeys(query.group_by))
    dearest = _grouped(scope, query, [_COLUMNS[group] for group in groups])
    sums = dearest.selected_columns
    listed = dearest.order_by(sums.cost_nanousd.desc(), sums.requests.desc()).limit(query.limit + 1).subquery()
    overall = _grouped(scope, query, []).subquery()
    # One statement, so that the parts agree however receipts arrive and are folded meanwhile.
    both: CompoundSelect[*tuple[Any, ...]] = union_all(select(listed), select(*(null() for _ in groups), overall))
    rows, width = session.rows(gathered(select(both.subquery()))), len(groups)
    total = next((row[width:] for row in rows if row[0] is None), [0] * len(_SUMS))
    rows = [row for row in rows if row[0] is not None]
    rows.sort(key=lambda row: (-row[width + _SUMS.index("cost_nanousd")], -row[width]))
    data = [_row(dict(zip(groups, row, strict=False)), row[width:]) for row in sorted(rows[: query.limit])]
    if "key" in groups:
        _name_keys(session, data)
    return UsageReport(data=data, total=_row({}, total), has_more=len(rows) > query.limit)


def _name_keys(session: Session, data: list[UsageRow]) -> None:
    found = session.rows(_KEYS, rows=as_json([(id_,) for id_ in {row.key for row in data}]))
    names = {id_: msgspec.json.decode(details)["name"] for id_, details in found}
    for row in data:
        row.key_name = names.get(row.key)


def _grouped(scope: Scope, query: UsageQuery, columns: list[str]) -> Query:
    needed = {*columns, *(name for name, _ in query.matches(scope))} - {"day", "project"}
    daily = next(grain for grain in GRAINS if not grain.monthly and needed <= set(grain.dimensions))
    monthly = next((grain for grain in GRAINS if grain.monthly and grain.dimensions == daily.dimensions), None)
    first, last = query.first_day or date.min, query.last_day or date.max
    spans = _spans(first, last, daily, None if "day" in columns else monthly)
    named: dict[str, ColumnElement[Any]] = {"day": totals.c.period.label("day"), **dict(totals.c.items())}
    parts = [
        select(*(named[name] for name in (*columns, *_SUMS))).where(
            totals.c.grain == grain.id,
            totals.c.period >= start,
            totals.c.period <= end,
            *(totals.c[name] == value for name, value in query.matches(scope)),
        )
        for grain, start, end in spans
    ]
    newest = select(*(receipts.c[name] for name in columns), literal_column("1"), *receipts.c[MEASURES]).where(
        receipts.c.seq > select(state.c.folded_seq).scalar_subquery(),
        # The upper bound tells PostgreSQL's planner that the range is narrow.
        receipts.c.seq <= select(func.max(receipts.c.seq)).correlate(None).scalar_subquery(),
        *query.conditions(receipts, scope),
    )
    both = union_all(*parts, newest).subquery()
    by = [both.c[name] for name in columns]
    sums = select(*by, *(func.sum(both.c[name]).label(name) for name in _SUMS)).group_by(*by)
    return sums.having(func.sum(both.c.requests) > 0)


def _spans(first: date, last: date, daily: Grain, monthly: Grain | None) -> list[tuple[Grain, str, str]]:
    """Covers the days with whole months where it can, and single days at the ends."""
    starts_month = first.day == 1
    ends_month = last == date.max or (last + timedelta(days=1)).day == 1
    first_month, last_month = first.isoformat()[:7], last.isoformat()[:7]
    if monthly is None or first_month > last_month or (first_month == last_month and not (starts_month and ends_month)):
        return [(daily, first.isoformat(), last.isoformat())]
    # As text, "2030-01" < "2030-01-01" < "2030-01-99" < "2030-02", and "2030-01" > "2030-00".
    before_last = f"{last.year:04}-{last.month - 1:02}"
    spans = [(monthly, first_month if starts_month else f"{first_month}-99", last_month if ends_month else before_last)]
    if not starts_month:
        spans.append((daily, first.isoformat(), f"{first_month}-99"))
    if not ends_month:
        spans.append((daily, last_month, last.isoformat()))
    return spans


def _row(group: dict[Any, Any], sums: list[int]) -> UsageRow:
    figures = dict(zip(_SUMS, sums, strict=True))
    cost, spent = figures.pop("cost_nanousd"), figures.pop("spent_nanousd")
    unknown = figures["unpriced_requests"] > 0
    fields: dict[str, Any] = {name: value or None for name, value in group.items()} | figures
    return UsageRow(
        **fields,
        total_tokens=figures["input_tokens"] + figures["output_tokens"],
        cost=None if unknown and not cost else cost_of(cost),
        spent=None if unknown and not spent else cost_of(spent),
    )
