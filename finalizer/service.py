"""The finalizer, as the gateway sees it: authenticate, admit, and record how each request ended."""

import logging
import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial

import trio
from sqlalchemy import select

from adapters.request import ChatRequest
from adapters.target import Target
from finalizer import admission, keys
from finalizer.caller import Caller
from finalizer.charge import Pricer
from finalizer.errors import ApiError, SetupError
from finalizer.keyring import Keyring
from finalizer.ledger import history, leases, usage
from finalizer.ledger.entries import Snapshot, settlement_of
from finalizer.ledger.history import ReceiptPage, ReceiptQuery, Scope
from finalizer.ledger.journal import Journal, Opening
from finalizer.ledger.lane import Lane, unavailable
from finalizer.ledger.schema import open_database
from finalizer.ledger.spool import Spool, spool_folder
from finalizer.ledger.tables import state
from finalizer.ledger.usage import UsageQuery, UsageReport
from finalizer.ledger.writer import Writer
from finalizer.limits import NO_LIMITS
from finalizer.live import LiveRequest
from finalizer.meter import Meter
from finalizer.outcome import Reason
from finalizer.receipt import Charge, Receipt
from finalizer.settings import FinalizerSettings
from finalizer.tokens import TokenReply, TokenRequest
from finalizer.upkeep import Upkeep

logger = logging.getLogger("roadie.ledger")

_REPORT_WAIT_S = 30


class Finalizer:
    """Made by `open_finalizer`."""

    def __init__(self, settings: FinalizerSettings, spool: Spool, closing: ExitStack) -> None:
        def lane(threads: int, wait_s: float = settings.ledger.admit_wait_s) -> Lane:
            made = Lane(settings.database, threads=threads, wait_s=wait_s)
            closing.callback(made.database.close)
            return made

        self.reconfigure(settings)
        self._ledger_settings = ledger = settings.ledger
        self._writes, self._lookups, self._reports = lane(1), lane(2), lane(2, _REPORT_WAIT_S)
        self._live: dict[str, LiveRequest] = {}
        self._journal = Journal(secrets.token_hex(8), ledger.idempotency_ttl_s)
        self._keyring = Keyring(self._lookups)
        self._writer = Writer(self._writes, self._journal, spool, ledger, lambda id_: self._live.pop(id_, None))
        self._upkeep = Upkeep(
            writes=self._writes,
            polls=lane(2),
            journal=self._journal,
            spool=spool,
            live=self._live,
            measure=lambda meter, previous: self._pricer.progress(meter, previous),
            lease_s=ledger.lease_s,
        )

    def reconfigure(self, settings: FinalizerSettings) -> None:
        """Takes new prices and plans. The database and `[ledger]` stay as they were at start-up."""
        self._pricer = Pricer(settings.prices, settings.metering)
        self._plans = settings.plans
        self._default_output = settings.default_max_output_tokens

    @property
    def backlog(self) -> int:
        """Openings and settlements that wait for the database."""
        return self._writer.backlog

    @property
    def healthy(self) -> bool:
        return self._upkeep.healthy and not (self._writer.failing and self._writer.backlog)

    async def authenticate(self, secret: str) -> Caller:
        return await self._keyring.authenticate(secret)

    def allows_model(self, caller: Caller, name: str) -> bool:
        user = caller.token_user
        plan = self._plans.get(user.plan or "default", NO_LIMITS) if user else NO_LIMITS
        return caller.limits.allows(name) and plan.allows(name)

    async def admit(self, meter: Meter) -> bytes | None:
        """Commits the request's open row, or raises, or returns the reply that an idempotent repeat gets.

        Call it shielded: it is bounded in time. After `None`, and only then, call `finalize` once.
        """
        plan = admission.check(meter, self._plans)
        claim = None
        if meter.idempotency_key is not None and not meter.stream:
            claim = await admission.claim_of(meter, meter.idempotency_key)
        progress = self._pricer.progress(meter, None)
        terms = admission.terms_of(meter, plan, self._pricer, progress.charge.spent_tokens, self._default_output)
        receipt = admission.open_receipt(meter)
        snapshot = Snapshot(progress.charge, meter.started_at, None, meter.started_at)
        self._live[meter.id] = LiveRequest(meter, receipt, terms, claim, progress, progress)
        try:
            verdict = await self._writer.open(Opening(receipt, snapshot, terms, claim))
        except BaseException:
            self._live.pop(meter.id, None)
            raise
        if isinstance(verdict, bytes):
            del self._live[meter.id]
            return verdict
        meter.headers = verdict.headers
        if verdict.max_output_tokens is not None and meter.operation == "chat":
            meter.max_output_tokens = verdict.max_output_tokens
        return None

    async def extend(self, meter: Meter) -> None:
        """Holds what the attempts so far have cost, and one more worst case. Raises if a budget cannot bear it."""
        terms = self._live[meter.id].terms
        if terms is None or terms.hold is None:
            return
        spent = (await self._pricer.charge(meter, "provider_error")).spent_nanousd
        nanousd = spent + terms.hold.nanousd(meter.max_output_tokens or 0)
        extend = partial(self._journal.extend, request_id=meter.id, parties=terms.parties, nanousd=nanousd)
        if not await self._writes.write(extend):
            raise unavailable()

    async def finalize(
        self, meter: Meter, reason: Reason | None, reply: Callable[[Charge], bytes] | None = None
    ) -> Charge:
        """Records how a request ended. Call it shielded. It returns once that is committed, or spooled."""
        request = self._live[meter.id]
        ended_at = time.time()
        charge = await self._pricer.charge(meter, reason)
        request.meter = None
        snapshot = Snapshot(charge, meter.started_at, meter.first_event_at, ended_at)
        settlement = settlement_of(request.receipt, snapshot, reason)
        if request.claim is not None and reason is None and reply is not None:
            try:
                settlement.claim, settlement.reply = request.claim, reply(charge)
            except Exception:
                logger.exception("The reply of %s could not be kept for its Idempotency-Key", meter.id)
        await self._writer.settle(settlement)
        return charge

    async def count_input(self, request: ChatRequest, target: Target) -> int:
        return await self._pricer.count_input(request, target)

    async def receipt(self, caller: Caller, request_id: str) -> Receipt:
        return await self._lookups.read(partial(history.find, scope=_scope(caller), request_id=request_id))

    async def cancel(self, caller: Caller, request_id: str) -> Receipt:
        """Stops a request on whichever worker holds it, and returns its final receipt."""
        local = self._live.get(request_id)
        if local is not None and _scope(caller).covers(local.receipt):
            local.cancel()
        receipt = await self.receipt(caller, request_id)
        if receipt.status == "open":
            await self._writes.write(partial(leases.flag_cancelled, request_id=request_id))
        for pause_s in leases.cancel_pauses(self._ledger_settings.lease_s):
            if receipt.status == "final":
                return receipt
            await trio.sleep(pause_s)
            receipt = await self.receipt(caller, request_id)
        message = "The request is marked as cancelled, but its worker has not answered. Ask for its receipt later."
        raise ApiError(503, "cancel_pending", message, headers={"Retry-After": "1"})

    async def receipts(self, caller: Caller, query: ReceiptQuery) -> ReceiptPage:
        return await self._reports.read(partial(history.page, scope=_scope(caller), query=query))

    async def usage(self, caller: Caller, query: UsageQuery) -> UsageReport:
        return await self._reports.read(partial(usage.report, scope=_scope(caller), query=query))

    async def mint(self, caller: Caller, request: TokenRequest) -> TokenReply:
        if caller.token_user is None:
            admission.plan_of(request.end_user, self._plans, "end_user")
        return await self._keyring.mint(caller, request)

    async def ensure_first_key(self) -> str | None:
        """Creates a key if the database has never had one. Of workers that start together, one gets it."""
        secret, key = keys.new_key("first", "default", (), {})
        return secret if await self._writes.write(partial(keys.add_if_first, secret=secret, key=key)) else None

    async def _run(self, task_status: trio.TaskStatus[trio.CancelScope]) -> None:
        """Shielded, so that requests which end during a shutdown are still recorded."""
        with trio.CancelScope(shield=True) as scope:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._pricer.warm_up)
                nursery.start_soon(self._writer.run)
                nursery.start_soon(self._upkeep.run)
                task_status.started(scope)

    async def _close(self) -> None:
        await self._writer.flush()
        if not self._writer.backlog:
            with suppress(ApiError), trio.move_on_after(self._ledger_settings.settle_wait_s):
                await self._upkeep.resign()


@asynccontextmanager
async def open_finalizer(settings: FinalizerSettings) -> AsyncIterator[Finalizer]:
    """Migrates the database and starts the ledger. Leaving commits or spools every settlement."""
    spool = await trio.to_thread.run_sync(_prepare, settings)
    failure = None
    with ExitStack() as closing:
        finalizer = Finalizer(settings, spool, closing)
        try:
            await finalizer._upkeep.renew()
            await finalizer._upkeep.replay_spool()
        except ApiError:
            name = finalizer._writes.database.name
            raise SetupError(f"Cannot write to the database {name}: it is locked, full or read-only.") from None
        async with trio.open_nursery() as nursery:
            running: trio.CancelScope = await nursery.start(finalizer._run)
            try:
                yield finalizer
            except Exception as error:  # raised outside the nursery, which would wrap it in a group
                failure = error
            finally:
                with trio.CancelScope(shield=True):
                    try:
                        await finalizer._close()
                    finally:
                        running.cancel()
    if failure is not None:
        raise failure


def _prepare(settings: FinalizerSettings) -> Spool:
    with open_database(settings.database) as database:
        ledger_id = database.read(lambda session: session.one(select(state.c.id))[0])
    return Spool(spool_folder(settings.ledger.spool_dir, database.file), ledger_id)


def _scope(caller: Caller) -> Scope:
    return Scope(caller.project, caller.token_user.id if caller.token_user else None)
