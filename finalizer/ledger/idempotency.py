"""`Idempotency-Key`: claimed when a row opens, answered from the first `ok` reply, and erased when it expires."""

from sqlalchemy import bindparam, delete, select

from finalizer.errors import ApiError
from finalizer.ledger.database import Session
from finalizer.ledger.entries import Claim
from finalizer.ledger.sql import NOW_MS, Upsert
from finalizer.ledger.tables import replies

_SCOPED = replies.c.scope == bindparam("scope")
_FIND = select(replies.c.request_id, replies.c.body_hash, replies.c.reply).where(
    _SCOPED, replies.c.expires_ms.is_(None) | (replies.c.expires_ms > NOW_MS)
)
_PUT = Upsert(replies, select(*(bindparam(column.name, type_=column.type).label(column.name) for column in replies.c)))
_RELEASE = delete(replies).where(_SCOPED, replies.c.request_id == bindparam("request_id"))
_ERASE = delete(replies).where(replies.c.expires_ms <= NOW_MS)


def earlier_reply(session: Session, claim: Claim) -> bytes | None:
    """`None` if the key is free. Raises if it is taken and this request cannot be answered with its reply."""
    if (row := session.one(_FIND, scope=claim.scope)) is None:
        return None
    request_id, body_hash, reply = row
    if body_hash != claim.body_hash:
        message = "This Idempotency-Key was used with a different body. Use a new key for each new request."
        raise ApiError(409, "idempotency_key_reused", message)
    if reply is None:
        message = f"The request {request_id} with this Idempotency-Key is still running. Try again when it ends."
        raise ApiError(409, "idempotency_key_in_use", message, headers={"Retry-After": "1"})
    return bytes(reply)


def take(
    session: Session, claim: Claim, request_id: str, reply: bytes | None = None, expires_ms: int | None = None
) -> None:
    session.run(
        _PUT, scope=claim.scope, request_id=request_id, body_hash=claim.body_hash, expires_ms=expires_ms, reply=reply
    )


def store(session: Session, claim: Claim, request_id: str, reply: bytes, expires_at: float) -> None:
    """A request that was taken for crashed may have lost its claim to another, which then keeps it."""
    holder = session.one(_FIND, scope=claim.scope)
    if holder is None or holder[0] == request_id:
        take(session, claim, request_id, reply, round(expires_at * 1000))


def release(session: Session, claim: Claim, request_id: str) -> None:
    session.run(_RELEASE, scope=claim.scope, request_id=request_id)


def erase_expired(session: Session) -> int:
    return session.run(_ERASE)
