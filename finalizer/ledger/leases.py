"""What workers learn of each other through the database: who is alive, how far a request got, and what to cancel."""

from collections.abc import Iterator

import msgspec
from sqlalchemy import ColumnElement, bindparam, delete, exists, literal_column, select, update

from finalizer.ledger.database import Session
from finalizer.ledger.entries import Settlement, Snapshot, settlement_of
from finalizer.ledger.sql import NOW_MS, Upsert, as_json, gathered, given
from finalizer.ledger.tables import open_requests, workers
from finalizer.outcome import Reason
from finalizer.receipt import Receipt

RECOVERY_BATCH = 1000

_ONE: ColumnElement[int] = literal_column("1")  # SQLite uses a partial index only for a literal
_OWN = open_requests.c.worker_id == bindparam("worker")
_CLOCK = select(NOW_MS)
_RENEW = Upsert(workers, given(workers, "id", "expires_ms"))
_RESIGN = delete(workers).where(workers.c.id == bindparam("worker"))
_FORGET_EXPIRED = delete(workers).where(workers.c.expires_ms < NOW_MS)
_MOVED = given(open_requests, "id", "progress").subquery()
_OTHER = open_requests.alias()
_FREE = select(_OTHER.c.id).where(_OTHER.c.id.in_(given(open_requests, "id"))).with_for_update(skip_locked=True)
"""Rows that another transaction is changing wait for the next save, so saving progress cannot deadlock."""
_SAVE_PROGRESS = (
    update(open_requests)
    .where(open_requests.c.id == _MOVED.c.id, open_requests.c.id.in_(_FREE))
    .values(progress=_MOVED.c.progress)
)
_SAVED = select(open_requests.c.receipt, open_requests.c.progress)
_LEADERLESS = gathered(_SAVED.where(~exists().where(workers.c.id == open_requests.c.worker_id)).limit(RECOVERY_BATCH))
_LISTED = gathered(_SAVED.where(open_requests.c.id.in_(given(open_requests, "id"))))
_OWN_IDS = gathered(select(open_requests.c.id).where(_OWN))
_CANCELLED = gathered(select(open_requests.c.id).where(_OWN, open_requests.c.cancelled == _ONE))
_CANCEL = update(open_requests).where(open_requests.c.id == bindparam("request")).values(cancelled=_ONE)


def renew(session: Session, worker_id: str, lease_s: float) -> float:
    """Returns the database's time."""
    now_ms: int = session.one(_CLOCK)[0]
    session.run(_RENEW, rows=as_json([(worker_id, now_ms + round(lease_s * 1000))]))
    return now_ms / 1000


def resign(session: Session, worker_id: str) -> None:
    session.run(_RESIGN, worker=worker_id)


def save_progress(session: Session, moved: list[tuple[str, str]]) -> None:
    if moved:
        session.run(_SAVE_PROGRESS, rows=as_json(moved))


def crashed(session: Session) -> list[Settlement]:
    """Settlements for requests whose worker's lease has run out."""
    session.run(_FORGET_EXPIRED)
    return _from_progress(session.rows(_LEADERLESS), "gateway_crashed")


def orphaned(session: Session, ids: list[str]) -> list[Settlement]:
    """Settlements for those of the requests that are still open."""
    return _from_progress(session.rows(_LISTED, rows=as_json([(id_,) for id_ in ids])), "gateway_error")


def open_ids(session: Session, worker_id: str) -> list[str]:
    return [id_ for (id_,) in session.rows(_OWN_IDS, worker=worker_id)]


def cancelled_ids(session: Session, worker_id: str) -> list[str]:
    return [id_ for (id_,) in session.rows(_CANCELLED, worker=worker_id)]


def flag_cancelled(session: Session, request_id: str) -> None:
    session.run(_CANCEL, request=request_id)


def cancel_pauses(lease_s: float) -> Iterator[float]:
    """The pauses between looks at a cancelled request. Together they outlast the recovery of a crashed worker."""
    waited_s = 0.0
    while waited_s < 2 * lease_s + 5:
        pause_s = min(0.01 + waited_s / 4, 0.5)
        yield pause_s
        waited_s += pause_s


def _from_progress(rows: list[tuple[str, str]], reason: Reason) -> list[Settlement]:
    settlements = []
    for receipt, progress in rows:
        snapshot = msgspec.json.decode(progress, type=Snapshot)
        settlement = settlement_of(msgspec.json.decode(receipt, type=Receipt), snapshot, reason)
        settlement.provisional = True
        settlements.append(settlement)
    return settlements
