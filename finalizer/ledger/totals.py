"""Keeps running totals, so that a report never scans receipts.

Receipts are folded in about once a second, away from any request's path. A report adds the few that are not yet.
"""

from typing import Any

from msgspec import Struct
from sqlalchemy import ColumnElement, bindparam, func, literal_column, select, update

from finalizer.ledger.accounts import Accounts, account_ids
from finalizer.ledger.database import Session
from finalizer.ledger.sql import EMPTY, Query, Upsert, gathered
from finalizer.ledger.tables import MEASURES, receipts, state, totals

DIMENSIONS = ("user_id", "key_id", "model", "outcome")


class Grain(Struct, frozen=True):
    """One way of summing. Its rows in `totals` leave the other dimensions empty."""

    id: int
    monthly: bool
    dimensions: tuple[str, ...]


GRAINS = (
    Grain(1, False, ("key_id", "model", "outcome")),
    Grain(2, False, ("user_id",)),
    Grain(3, True, ("user_id",)),
    Grain(4, False, DIMENSIONS),
    Grain(5, True, DIMENSIONS),
)
"""Smallest first. End users are many, so the grains that have them also come by month."""

_IN_RANGE = (receipts.c.seq > bindparam("after")) & (receipts.c.seq <= bindparam("through"))


def _folding(grain: Grain) -> Upsert:
    month = func.substr(receipts.c.day, literal_column("1"), literal_column("7"))
    period: ColumnElement[Any] = month if grain.monthly else receipts.c.day
    sign: ColumnElement[int] = bindparam("sign", 1)
    sums: Query = select(
        literal_column(str(grain.id)).label("grain"),
        receipts.c.project,
        period.label("period"),
        *(receipts.c[name] if name in grain.dimensions else EMPTY.label(name) for name in DIMENSIONS),
        (func.count() * sign).label("requests"),
        *((func.sum(receipts.c[name]) * sign).label(name) for name in MEASURES),
    )
    groups = (receipts.c.project, period, *(receipts.c[name] for name in grain.dimensions))
    return Upsert(totals, sums.where(_IN_RANGE).group_by(*groups), lambda old, new: old + new)


_FOLDS = [_folding(grain) for grain in GRAINS]
_UNFOLDED = select(state.c.folded_seq, select(func.max(receipts.c.seq)).scalar_subquery())
_MARK = update(state).values(folded_seq=bindparam("through"))
_PAYER = (receipts.c.project, receipts.c.key_id, receipts.c.user_id, receipts.c.day)
_SPENDING = gathered(
    select(*_PAYER, func.sum(receipts.c.spent_nanousd))
    .where(_IN_RANGE, receipts.c.spent_nanousd > 0, receipts.c.counted <= bindparam("counted"))
    .group_by(*_PAYER)
)


def fold(session: Session, now: float) -> None:
    """Also adds to accounts what requests without limits spent, so that a budget set later counts it."""
    after, through = session.one(_UNFOLDED)
    if through is not None and through > after:
        _add(session, now, after, through, sign=1)
        session.run(_MARK, through=through)


def unfold(session: Session, seq: int, now: float) -> None:
    """Takes one receipt out of the totals and accounts."""
    fold(session, now)
    _add(session, now, seq - 1, seq, sign=-1)


def _add(session: Session, now: float, after: int, through: int, sign: int) -> None:
    for statement in _FOLDS:
        session.run(statement, after=after, through=through, sign=sign)
    spending = session.rows(_SPENDING, after=after, through=through, counted=int(sign < 0))
    charges = [(id_, day, nanousd) for *payer, day, nanousd in spending for id_ in account_ids(*payer)]
    accounts = Accounts(session, {id_ for id_, _, _ in charges}, now)
    for id_, day, nanousd in charges:
        accounts[id_].spend(sign * nanousd, day)
    accounts.save()
