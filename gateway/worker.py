"""What the requests of one process share: configuration, routes, connections to providers and the finalizer."""

import gc
import logging
import resource
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import trio

from adapters.demo import DEMO_MODEL, DEMO_PROVIDER
from adapters.target import Target
from adapters.upstream import Upstream, open_upstream
from finalizer.errors import ApiError
from finalizer.outcome import Reason
from finalizer.service import Finalizer, open_finalizer
from gateway.hypercorn_tuning import Connection
from gateway.logs import LogWriter
from gateway.setup import Setup
from gateway.telemetry import Telemetry

Stop = Callable[[Reason], None]

_SPARE_FILES = 200
_SETTLE_S = 5.0
_GC_THRESHOLDS = (20_000, 2, 100)
"""Requests leave few cycles, and a full collection stalls every stream while it walks them all."""

log = logging.getLogger("roadie")


class Worker:
    def __init__(self, setup: Setup, finalizer: Finalizer, upstream: Upstream, telemetry: Telemetry) -> None:
        self.finalizer, self.upstream, self.telemetry = finalizer, upstream, telemetry
        self.draining = False
        self.live: set[Stop] = set()
        self._refusing = False
        self._configure(setup)

    def _configure(self, setup: Setup) -> None:
        self.setup, self.config, self.router = setup, setup.config, setup.router
        Connection.settings = self.config.server
        self.telemetry.configure(self.config.telemetry, self.models().keys())
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._capacity = min(self.config.server.max_streams, max(1, (files - _SPARE_FILES) // 2))

    def reload(self) -> None:
        """Open requests keep the routes that they began with."""
        if setup := self.setup.reread():
            self.finalizer.reconfigure(setup.config)
            self._configure(setup)
            log.info("reloaded the configuration")

    def models(self) -> dict[str, Target]:
        """The names that this configuration knows. A provider may have more."""
        router = self.router
        models = {name: targets[0] for name, targets in router.routes.items()}
        models |= {target.name: target for targets in router.routes.values() for target in targets}
        for name in (*self.config.prices, f"{DEMO_PROVIDER}/{DEMO_MODEL}"):
            with suppress(ApiError):
                models[name] = router.target(name)
        return models

    def check_capacity(self) -> None:
        if self._refusing:
            raise ApiError(503, "shutting_down", "This worker is shutting down.", headers={"retry-after": "1"})
        if len(self.live) >= self._capacity:
            message = f"This worker is at its limit of {self._capacity} open requests."
            raise ApiError(503, "overloaded", message, headers={"retry-after": "1"})

    def enter(self, stop: Stop) -> None:
        self.check_capacity()
        self.live.add(stop)

    def leave(self, stop: Stop) -> None:
        self.live.discard(stop)

    async def drain(self, *, refuse: bool) -> None:
        """Let open requests finish, and stop those that outlast `drain_s`.

        A worker that has stopped listening need not `refuse`: it serves the last request on each open connection.
        """
        self.draining, self._refusing = True, refuse
        Connection.close_when_idle()
        with trio.move_on_after(self.config.streams.drain_s):
            while self.live or (Connection.open and not refuse):
                await trio.sleep(0.05)
        await self.stop_all()

    async def stop_all(self) -> None:
        self._refusing = True
        for stop in list(self.live):
            stop("shutdown")
        with trio.move_on_after(_SETTLE_S):
            while self.live:
                await trio.sleep(0.05)


@asynccontextmanager
async def open_worker(setup: Setup, log_writer: LogWriter) -> AsyncIterator[Worker]:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(ValueError):  # macOS refuses its own hard limit, which is infinite
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    async with open_finalizer(setup.config) as finalizer, open_upstream() as upstream:
        telemetry = Telemetry(log_writer, lambda: finalizer.backlog)
        async with telemetry.shared():
            gc.freeze()
            gc.set_threshold(*_GC_THRESHOLDS)
            yield Worker(setup, finalizer, upstream, telemetry)
