"""The event loop's way to the database: threads and connections that one kind of work has to itself."""

import logging
from collections.abc import Callable
from typing import TypeVar

import trio

from finalizer.errors import ApiError
from finalizer.ledger.database import Database, Session, UnavailableError

T = TypeVar("T")
logger = logging.getLogger("roadie.ledger")


def unavailable() -> ApiError:
    message = "The gateway cannot reach its ledger, and serves nothing unmetered. Try again shortly."
    return ApiError(503, "ledger_unavailable", message, headers={"Retry-After": "1"})


class Lane:
    def __init__(self, url: str, *, threads: int, wait_s: float) -> None:
        self.database = Database(url)
        self._threads = trio.CapacityLimiter(threads)
        self._wait_s = wait_s
        self._failing = False

    async def run(self, work: Callable[..., T], *arguments: object) -> T:
        """Cancelling stops the wait, not the work, which keeps its place in the lane until it ends."""
        return await trio.to_thread.run_sync(work, *arguments, limiter=self._threads, abandon_on_cancel=True)

    async def read(self, work: Callable[[Session], T]) -> T:
        return await self._bounded(self.database.read, work)

    async def write(self, work: Callable[[Session], T]) -> T:
        return await self._bounded(self.database.write, work)

    async def _bounded(self, way: Callable[[Callable[[Session], T]], T], work: Callable[[Session], T]) -> T:
        """Tries twice, since a pooled connection may have died. Raises a 503."""
        with trio.move_on_after(self._wait_s):
            for _ in range(2):
                try:
                    result = await self.run(way, work)
                except UnavailableError as error:
                    if not self._failing:  # one line for an outage
                        logger.warning("The database failed: %s", error)
                    self._failing = True
                else:
                    self._failing = False
                    return result
        raise unavailable()
