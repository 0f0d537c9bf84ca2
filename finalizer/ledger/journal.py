"""The transactions that open and settle requests.

A request is settled by deleting its open row and adding its receipt together, so a second settlement finds no row and
changes nothing. The one exception is a request's own settlement, which replaces a provisional one.
"""

import time
from collections.abc import Sequence

import msgspec
from msgspec import Struct
from sqlalchemy import bindparam, delete, insert, select, update

from finalizer.errors import ApiError
from finalizer.ledger import idempotency, totals
from finalizer.ledger.accounts import Accounts
from finalizer.ledger.database import Session
from finalizer.ledger.entries import FILED_BY, Claim, Held, Settlement, Snapshot, filing
from finalizer.ledger.sql import as_json, gathered, given
from finalizer.ledger.tables import MEASURES, open_requests, receipts
from finalizer.ledger.terms import Grant, Party, Terms, check_budgets, grant
from finalizer.receipt import Receipt

_LARGEST = 10**14
"""Caps a figure in the summed columns, so that a provider's absurd count cannot overflow them."""

_OPEN_COLUMNS = (*FILED_BY, "worker_id", "held", "receipt", "progress")
_FINAL_COLUMNS = (*FILED_BY, "outcome", "counted", "provisional", *MEASURES, "receipt")
_LISTED = open_requests.c.id.in_(given(open_requests, "id"))
_HOLDS = gathered(select(open_requests.c.id, open_requests.c.held).where(_LISTED))
_OPEN = insert(open_requests).from_select(_OPEN_COLUMNS, given(open_requests, *_OPEN_COLUMNS))
_CLOSE = delete(open_requests).where(_LISTED)
_SET_HELD = update(open_requests).where(open_requests.c.id == bindparam("request")).values(held=bindparam("now_held"))
_RECORD = insert(receipts).from_select(_FINAL_COLUMNS, given(receipts, *_FINAL_COLUMNS)).inline()
_SETTLED = gathered(
    select(receipts.c.id, receipts.c.seq, receipts.c.provisional).where(receipts.c.id.in_(given(receipts, "id")))
)
_WITHDRAW = delete(receipts).where(receipts.c.seq == bindparam("old"))

_decode_held = msgspec.json.Decoder(Held).decode
_UNLIMITED = Grant(Held())


class Opening(Struct, gc=False):
    """A request that asks to be admitted."""

    receipt: Receipt
    snapshot: Snapshot
    """What to settle if the worker crashes before it saves any progress."""
    terms: Terms | None
    claim: Claim | None
    verdict: Grant | ApiError | bytes | None = None
    """From the latest try, which may not have committed. Bytes are an earlier request's reply."""


class Journal:
    def __init__(self, worker_id: str, idempotency_ttl_s: float) -> None:
        self.worker_id = worker_id
        self.clock_offset_s = 0.0
        """The database's clock less this host's, so that all hosts agree on minutes and days."""
        self._idempotency_ttl_s = idempotency_ttl_s

    def now(self) -> float:
        return time.time() + self.clock_offset_s

    def post(self, session: Session, openings: Sequence[Opening], settlements: Sequence[Settlement]) -> None:
        """Settlements go first, so that what they release is there for the openings."""
        holds = _holds(session, [each.receipt.id for each in settlements])
        ids = {id_ for held in holds.values() if held for id_ in held.accounts}
        ids.update(party.account_id for each in openings if each.terms for party in each.terms.parties)
        accounts = Accounts(session, ids, self.now())
        late = self._settle(session, accounts, settlements, holds) if settlements else ()
        if openings:
            self._open(session, accounts, openings)
        accounts.save()
        if late:
            self._settle_late(session, late)

    def extend(self, session: Session, request_id: str, parties: list[Party], nanousd: int) -> bool:
        """Raises a request's hold to `nanousd`. False if its row is no longer open."""
        if (held := _holds(session, [request_id]).get(request_id)) is None:
            return False
        if nanousd > held.nanousd:
            accounts = Accounts(session, held.accounts, self.now())
            check_budgets(parties, accounts, nanousd, held.nanousd)
            for id_ in held.accounts:
                accounts[id_].held_nanousd += nanousd - held.nanousd
            accounts.save()
            held.nanousd = nanousd
            session.run(_SET_HELD, request=request_id, now_held=as_json(held))
        return True

    def _open(self, session: Session, accounts: Accounts, openings: Sequence[Opening]) -> None:
        already_open = _holds(session, [each.receipt.id for each in openings if isinstance(each.verdict, Grant)])
        rows = []
        for opening in openings:
            receipt = opening.receipt
            if receipt.id in already_open:
                continue
            verdict = opening.verdict = _judge(session, accounts, opening)
            if isinstance(verdict, Grant):
                held = None if verdict is _UNLIMITED else as_json(verdict.held)
                rows.append((*filing(receipt), self.worker_id, held, as_json(receipt), as_json(opening.snapshot)))
        if rows:
            session.run(_OPEN, rows=as_json(rows))

    def _settle(
        self, session: Session, accounts: Accounts, settlements: Sequence[Settlement], holds: dict[str, Held | None]
    ) -> list[Settlement]:
        """Returns those that found no open row."""
        rows, late = [], []
        if holds:
            session.run(_CLOSE, rows=as_json([(id_,) for id_ in holds]))
        for settlement in settlements:
            if settlement.receipt.id not in holds:
                late.append(settlement)
                continue
            held = holds.pop(settlement.receipt.id)
            rows.append(_final_row(settlement, counted=bool(held and held.accounts)))
            if held is not None:
                _release(accounts, held, settlement)
                if held.claim and not self._store_reply(session, settlement):
                    idempotency.release(session, held.claim, settlement.receipt.id)
        if rows:
            session.run(_RECORD, rows=as_json(rows))
        return late

    def _settle_late(self, session: Session, late: Sequence[Settlement]) -> None:
        """Corrects a provisional receipt, and restores a request that the database has lost. Ignores a repeat."""
        own = {each.receipt.id: each for each in late if not each.provisional}
        found = session.rows(_SETTLED, rows=as_json([(id_,) for id_ in own]))
        settled = {id_: (seq, provisional) for id_, seq, provisional in found}
        rows = []
        for id_, settlement in own.items():
            seq, provisional = settled.get(id_, (None, False))
            if provisional:
                totals.unfold(session, seq, self.now())
                session.run(_WITHDRAW, old=seq)
                settlement.receipt.revision = 1
            elif seq is not None or not settlement.admitted:
                continue
            rows.append(_final_row(settlement, counted=False))
            self._store_reply(session, settlement)
        if rows:
            session.run(_RECORD, rows=as_json(rows))
            totals.fold(session, self.now())

    def _store_reply(self, session: Session, settlement: Settlement) -> bool:
        if settlement.claim is None or settlement.reply is None:
            return False
        expires_at = self.now() + self._idempotency_ttl_s
        idempotency.store(session, settlement.claim, settlement.receipt.id, settlement.reply, expires_at)
        return True


def _holds(session: Session, ids: list[str]) -> dict[str, Held | None]:
    """Those of the requests that are open."""
    rows = session.rows(_HOLDS, rows=as_json([(id_,) for id_ in ids])) if ids else ()
    return {id_: _decode_held(held) if held else None for id_, held in rows}


def _judge(session: Session, accounts: Accounts, opening: Opening) -> Grant | ApiError | bytes:
    terms, claim = opening.terms, opening.claim
    if terms is None and claim is None:
        return _UNLIMITED
    try:
        if claim and (reply := idempotency.earlier_reply(session, claim)) is not None:
            return reply
        granted = grant(terms, accounts) if terms else Grant(Held())
    except ApiError as refusal:
        return refusal.with_traceback(None)
    if claim:
        idempotency.take(session, claim, opening.receipt.id)
        granted.held.claim = claim
    return granted


def _release(accounts: Accounts, held: Held, settlement: Settlement) -> None:
    charge = settlement.charge
    for id_ in held.accounts:
        account = accounts[id_]
        account.held_nanousd -= held.nanousd
        account.held_tokens -= held.tokens
        account.open_requests -= 1
        account.spend(min(charge.spent_nanousd, _LARGEST), held.day)
        account.use(accounts.now, tokens=min(charge.spent_tokens, _LARGEST))


def _final_row(settlement: Settlement, *, counted: bool) -> tuple[object, ...]:
    receipt, charge, usage = settlement.receipt, settlement.charge, settlement.charge.usage
    measures: Sequence[int] = (
        usage.input_tokens,
        usage.output_tokens,
        usage.cached_input_tokens,
        usage.cache_write_tokens,
        usage.reasoning_tokens,
        charge.cost_nanousd or 0,
        charge.spent_nanousd,
        int(usage.source == "estimated" and usage.total_tokens > 0),
        int(charge.cost_nanousd is None and (usage.total_tokens > 0 or receipt.outcome == "ok")),
    )
    if max(measures) > _LARGEST:
        measures = [min(measure, _LARGEST) for measure in measures]
    return (*filing(receipt), receipt.outcome, int(counted), int(settlement.provisional), *measures, as_json(receipt))
