"""A worker's background duties: its lease and progress, cancels, the spool, and other workers' crashes."""

import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import trio

from finalizer.charge import Progress
from finalizer.errors import ApiError
from finalizer.ledger import idempotency, leases, totals
from finalizer.ledger.database import Session, UnavailableError
from finalizer.ledger.entries import Snapshot
from finalizer.ledger.journal import Journal
from finalizer.ledger.lane import Lane
from finalizer.ledger.spool import Spool
from finalizer.ledger.sql import as_json
from finalizer.live import LiveRequest
from finalizer.meter import Meter

logger = logging.getLogger("roadie.ledger")

CANCEL_POLL_S = 0.125
_PROGRESS_BATCH = 1000
_PROGRESS_SLICE = 25
"""Streams measured between two turns of the event loop."""


class Upkeep:
    def __init__(
        self,
        *,
        writes: Lane,
        polls: Lane,
        journal: Journal,
        spool: Spool,
        live: dict[str, LiveRequest],
        measure: Callable[[Meter, Progress], Progress],
        lease_s: float,
    ) -> None:
        self._writes, self._polls, self._journal, self._spool = writes, polls, journal, spool
        self._live, self._measure, self._lease_s = live, measure, lease_s
        self._renewed_at = self._steady_since = float("-inf")
        self._needs_scrub = False
        self._refused_files: set[Path] = set()
        self._clock = trio.lowlevel.current_clock()  # the ledger's thread reads it too

    @property
    def healthy(self) -> bool:
        """The last renewal succeeded, and not long ago."""
        return self._steady_since <= self._renewed_at and self._is_fresh(self._clock.current_time())

    def _is_fresh(self, now: float) -> bool:
        return now - self._renewed_at < self._lease_s / 2

    async def run(self) -> None:
        tick_s = self._lease_s / 10
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_repeat, CANCEL_POLL_S, self._deliver_cancels)
            nursery.start_soon(_repeat, tick_s, self.renew)
            nursery.start_soon(_repeat, tick_s, self._save_progress)
            nursery.start_soon(_repeat, tick_s, self.replay_spool)
            nursery.start_soon(_repeat, tick_s, self._tidy)
            nursery.start_soon(_repeat, self._lease_s / 2, self._settle_orphans)

    async def renew(self) -> None:
        def write(session: Session) -> None:
            now = leases.renew(session, self._journal.worker_id, self._lease_s)
            self._journal.clock_offset_s = now - time.time()

        try:
            await self._writes.write(write)
        except ApiError:
            self._steady_since = float("inf")
            raise
        now = trio.current_time()
        self._steady_since = min(self._steady_since, now) if self._is_fresh(now) else now
        self._renewed_at = now

    async def resign(self) -> None:
        def write(session: Session) -> None:
            totals.fold(session, self._journal.now())
            leases.resign(session, self._journal.worker_id)

        await self._writes.write(write)

    async def replay_spool(self) -> None:
        for file in await self._polls.run(self._spool.files):
            settlements = await self._polls.run(self._spool.load, file)
            try:
                await self._writes.write(partial(self._journal.post, openings=(), settlements=settlements))
            except ApiError:
                raise
            except Exception as error:
                if len(settlements) == 1:
                    if file not in self._refused_files:
                        logger.error("The database refuses the spool file %s, which is kept: %s", file, error)
                    self._refused_files.add(file)
                    continue
                for settlement in settlements:  # one file each, so that the good ones get through next time
                    await self._polls.run(self._spool.put, [settlement])
            await self._polls.run(partial(file.unlink, missing_ok=True))

    async def _deliver_cancels(self) -> None:
        if self._live:
            for id_ in await self._polls.read(partial(leases.cancelled_ids, worker_id=self._journal.worker_id)):
                if request := self._live.get(id_):
                    request.cancel()

    async def _save_progress(self) -> None:
        requests = list(self._live.values())
        for start in range(0, len(requests), _PROGRESS_BATCH):
            moved, rows = [], []
            for count, request in enumerate(requests[start : start + _PROGRESS_BATCH], 1):
                if (meter := request.meter) is not None:
                    progress = request.progress = self._measure(meter, request.progress)
                    if progress is not request.saved:
                        snapshot = Snapshot(progress.charge, meter.started_at, meter.first_event_at, time.time())
                        moved.append((request, progress))
                        rows.append((meter.id, as_json(snapshot)))
                if count % _PROGRESS_SLICE == 0:
                    await trio.lowlevel.checkpoint()
            if rows:
                # On PostgreSQL this one statement runs without the write lock, which a slow worker may hold for long.
                save = self._writes.write if self._writes.database.file else self._polls.read
                await save(partial(leases.save_progress, moved=rows))
            for request, progress in moved:
                request.saved = progress

    async def _tidy(self) -> None:
        """Settles crashed workers' requests, brings the totals up to date, and erases expired replies."""

        def write(session: Session) -> tuple[int, int]:
            # After an outage every lease has run out, so only a worker that has renewed for a whole lease may judge.
            # That is decided under the write lock, since the outage may have come while this waited for it.
            crashed = []
            if self.healthy and self._renewed_at - self._steady_since >= self._lease_s:
                crashed = leases.crashed(session)
                self._journal.post(session, (), crashed)
            totals.fold(session, self._journal.now())
            return len(crashed), idempotency.erase_expired(session)

        recovered = leases.RECOVERY_BATCH
        while recovered == leases.RECOVERY_BATCH:
            recovered, erased = await self._writes.write(write)
            self._needs_scrub |= erased > 0
            if recovered:
                logger.warning("Settled %d requests of a crashed worker from their last progress", recovered)
        if self._needs_scrub:
            self._needs_scrub = not await self._writes.run(self._writes.database.scrub)

    async def _settle_orphans(self) -> None:
        own = await self._polls.read(partial(leases.open_ids, worker_id=self._journal.worker_id))
        if ids := [id_ for id_ in own if id_ not in self._live]:
            await self._writes.write(lambda session: self._journal.post(session, (), leases.orphaned(session, ids)))


async def _repeat(every_s: float, duty: Callable[[], Awaitable[None]]) -> None:
    """A duty that fails is tried again at its next turn."""
    next_at = trio.current_time() + every_s
    while True:
        await trio.sleep_until(next_at)
        next_at = trio.current_time() + every_s
        try:
            await duty()
        except (ApiError, UnavailableError):
            logger.debug("The database is away, so %s waits", duty.__name__)
        except Exception:
            logger.exception("The ledger's %s failed", duty.__name__)
