"""Groups the openings and settlements of concurrent requests into one transaction, and bounds their wait.

A settlement leaves the queue only when it has committed, or is in the spool and the database has refused it outright.
"""

import logging
from collections import deque
from collections.abc import Callable
from itertools import islice

import trio
from trio._core._run import wait_all_tasks_blocked  # trio.testing has it too, but imports pytest if it can

from finalizer.errors import ApiError
from finalizer.ledger.database import UnavailableError
from finalizer.ledger.entries import NO_CHARGE, Settlement, Snapshot, settlement_of
from finalizer.ledger.journal import Journal, Opening
from finalizer.ledger.lane import Lane, unavailable
from finalizer.ledger.spool import Spool
from finalizer.ledger.terms import Grant
from finalizer.settings import LedgerSettings

logger = logging.getLogger("roadie.ledger")

_BATCH = 500
_GATHER_S = 0.02
_SPOOL_WAIT_S = 5
_TRIES = 3
"""Failed transactions in a row, after which new requests are refused without more waiting."""


class _Job:
    __slots__ = ("answered", "due_at", "entry", "queued_at", "refused", "spooled")

    def __init__(self, entry: Opening | Settlement, wait_s: float) -> None:
        self.entry = entry
        self.queued_at = trio.current_time()
        self.due_at = self.queued_at + wait_s
        self.answered = trio.Event()
        self.refused = self.spooled = False


class Writer:
    def __init__(
        self, lane: Lane, journal: Journal, spool: Spool, settings: LedgerSettings, on_done: Callable[[str], object]
    ) -> None:
        """`on_done` gets the id of each request whose settlement has left the queue."""
        self._lane, self._journal, self._spool, self._settings = lane, journal, spool, settings
        self._on_done = on_done
        self._queue: deque[_Job] = deque()
        self._sent = 0
        """How many jobs, at the head of the queue, the thread has now."""
        self._sent_at = 0.0
        self._arrived = trio.Event()
        self._failures = 0
        self._spool_thread = trio.CapacityLimiter(1)

    @property
    def backlog(self) -> int:
        return len(self._queue)

    @property
    def failing(self) -> bool:
        return self._failures >= _TRIES

    async def open(self, opening: Opening) -> Grant | bytes:
        if self._sent and trio.current_time() - self._sent_at > self._settings.admit_wait_s:
            raise unavailable()  # the database hangs, and the queue must not grow meanwhile
        job = self._submit(opening, self._settings.admit_wait_s)
        await job.answered.wait()
        if job.refused or opening.verdict is None:
            raise unavailable()
        if isinstance(opening.verdict, ApiError):
            raise opening.verdict
        return opening.verdict

    async def settle(self, settlement: Settlement) -> None:
        await self._submit(settlement, self._settings.settle_wait_s).answered.wait()

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._watch_deadlines)
            crowded = False
            while True:
                if not self._queue:
                    self._arrived = trio.Event()
                    await self._arrived.wait()
                if crowded and len(self._queue) < _BATCH:
                    # Other tasks may add to the batch while they have work to do. An idle worker does not wait.
                    with trio.move_on_at(self._queue[0].queued_at + _GATHER_S):
                        await wait_all_tasks_blocked()
                crowded = len(self._queue) > 1
                await self._commit_next()
                crowded = crowded or bool(self._queue)

    async def flush(self) -> None:
        """Gives the queue its usual wait, then spools what is left."""
        with trio.move_on_after(self._settings.settle_wait_s):
            while self._queue:
                await trio.sleep(0.01)
        await self._give_up([job for job in self._queue if isinstance(job.entry, Opening)])
        await self._put_aside([job for job in self._queue if not job.spooled])

    def _submit(self, entry: Opening | Settlement, wait_s: float) -> _Job:
        job = _Job(entry, wait_s)
        self._queue.append(job)
        self._arrived.set()
        return job

    async def _commit_next(self) -> None:
        batch = list(islice(self._queue, _BATCH))
        try:
            try:
                await self._commit(batch)
            except UnavailableError:
                raise
            except Exception:  # one entry is at fault, and must not take the others with it
                for job in batch:
                    await self._commit_alone(job)
        except UnavailableError as error:
            self._failures += 1
            if self._failures == 1:
                logger.warning("The database failed a write, which will be retried: %s", error)
            if self.failing:
                await self._give_up([job for job in self._queue if isinstance(job.entry, Opening)])
                self._queue = deque(job for job in self._queue if not job.refused)
            await trio.sleep(min(0.02 * self._failures, 0.2))

    async def _commit(self, batch: list[_Job]) -> None:
        openings = [job.entry for job in batch if isinstance(job.entry, Opening) and not job.refused]
        settlements = [job.entry for job in batch if isinstance(job.entry, Settlement)]
        self._sent, self._sent_at = len(batch), trio.current_time()
        try:
            write = self._lane.database.write
            await self._lane.run(write, lambda session: self._journal.post(session, openings, settlements))
        finally:
            self._sent = 0
        self._failures = 0
        self._remove(batch)

    async def _commit_alone(self, job: _Job) -> None:
        try:
            await self._commit([job])
        except UnavailableError:
            raise
        except Exception:
            logger.exception("The database refused the request %s", job.entry.receipt.id)
            await self._give_up([job])
            self._remove([job])

    def _remove(self, batch: list[_Job]) -> None:
        for job in batch:
            self._queue.popleft()
            job.answered.set()
            if isinstance(job.entry, Settlement):
                self._on_done(job.entry.receipt.id)

    async def _watch_deadlines(self) -> None:
        """One timer for all jobs."""
        shortest_s = min(self._settings.admit_wait_s, self._settings.settle_wait_s)
        while True:
            await trio.sleep(0.1 if self._queue else max(0.1, shortest_s - 0.1))
            soon = trio.current_time() + 0.1
            await self._give_up([job for job in self._queue if job.due_at <= soon])

    async def _give_up(self, jobs: list[_Job]) -> None:
        """Lets those who wait go on: an opening is refused, and a settlement is spooled."""
        waiting = [job for job in jobs if not job.answered.is_set()]
        sent = set(islice(self._queue, self._sent)) if waiting else set()
        for job in waiting:
            if isinstance(job.entry, Opening):
                job.refused = True
                job.answered.set()
                if job in sent or isinstance(job.entry.verdict, Grant):
                    self._submit(_never_started(job.entry), 0)
        await self._put_aside(waiting)

    async def _put_aside(self, jobs: list[_Job]) -> None:
        if not (settlements := [job.entry for job in jobs if isinstance(job.entry, Settlement)]):
            return
        spooled = False
        try:
            with trio.move_on_after(_SPOOL_WAIT_S):
                put = self._spool.put
                await trio.to_thread.run_sync(put, settlements, limiter=self._spool_thread, abandon_on_cancel=True)
                spooled = True
        except Exception as error:
            logger.error("Cannot spool %d settlements, which are only in memory: %s", len(settlements), error)
        for job in jobs:
            job.spooled = spooled
            job.answered.set()


def _never_started(opening: Opening) -> Settlement:
    """Closes the row of a refused request, in case it did open."""
    at = opening.snapshot.started_at
    settlement = settlement_of(opening.receipt, Snapshot(NO_CHARGE, at, None, at), "unavailable")
    settlement.admitted = False
    return settlement
