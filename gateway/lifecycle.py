"""How a serving worker obeys signals, and drains when it is told to stop or loses its parent."""

import logging
import multiprocessing
import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager

import trio

from gateway import systemd
from gateway.hypercorn_tuning import Server
from gateway.worker import Worker

SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP)
_PARENT_POLL_S = 0.5
_ACCEPTED_S = 0.05

log = logging.getLogger("roadie")


def disarm_signals() -> None:
    """Unlike SIG_IGN, a handler that does nothing keeps a signal that is pending."""
    for number in SIGNALS:
        signal.signal(number, lambda *_: None)


@contextmanager
def receive_signals() -> Iterator[AsyncIterator[int]]:
    """Open it before the worker and close it after, so that no signal can kill a ledger that is open."""
    disarm_signals()
    with trio.open_signal_receiver(*SIGNALS) as signals:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
        yield signals


class Lifecycle:
    """`has_successor` says whether another process will accept on this one's sockets.

    If so, this worker stops listening and then drains. If not, it listens while it drains, to say that it is not ready.
    """

    def __init__(self, worker: Worker, has_successor: Callable[[], Awaitable[bool]]) -> None:
        self._worker, self._has_successor = worker, has_successor
        self._parent = multiprocessing.parent_process()
        self._stopping = trio.Event()
        Server.current.after_listening = self._drain_unheard

    async def run(self, signals: AsyncIterator[int]) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._stop_when_told)
            if self._parent is not None:
                nursery.start_soon(self._watch_parent, self._parent.pid)
            async for number in signals:
                if number == signal.SIGHUP:
                    self._reload()
                elif number == signal.SIGINT and self._parent is not None:
                    pass  # Ctrl-C reaches the parent too, which passes it on
                elif number == signal.SIGQUIT or (number == signal.SIGINT and self._stopping.is_set()):
                    self._stopping.set()
                    nursery.start_soon(self._worker.stop_all)
                else:
                    self._stopping.set()

    def _reload(self) -> None:
        announce = self._parent is None and not self._stopping.is_set()
        if announce:
            systemd.notify_reloading()
        self._worker.reload()
        if announce:
            systemd.notify("READY=1")

    async def _watch_parent(self, pid: int | None) -> None:
        while os.getppid() == pid:
            await trio.sleep(_PARENT_POLL_S)
        log.error("the parent process has died, so this worker stops")
        self._stopping.set()

    async def _stop_when_told(self) -> None:
        await self._stopping.wait()
        if self._parent is None:
            systemd.notify("STOPPING=1")
        if not await self._has_successor() and not self._worker.draining:
            await self._worker.drain(refuse=True)
        await Server.current.terminate.set()

    async def _drain_unheard(self) -> None:
        if not self._worker.draining:
            await trio.sleep(_ACCEPTED_S)  # the last connections accepted must have started, to be waited for
            await self._worker.drain(refuse=False)
