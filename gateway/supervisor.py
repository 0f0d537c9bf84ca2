"""Keeps several workers running on the same sockets. It serves nothing itself.

Workers are forks of this process. A replacement therefore has the same code as its siblings and the last good
configuration, whatever has since happened to the files.
"""

import gc
import logging
import multiprocessing
import os
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

import trio

from finalizer.errors import SetupError
from gateway import systemd
from gateway.lifecycle import SIGNALS, disarm_signals
from gateway.setup import Setup

_FIRST_BACKOFF_S = 0.1
_MAX_BACKOFF_S = 10.0
_STABLE_S = 30.0
_EXIT_S = 12.0
"""How long a worker may take, after `drain_s`, to settle what it stopped and close the ledger."""
_GROUP_SIGNAL_S = 1.0

_fork = multiprocessing.get_context("fork")
log = logging.getLogger("roadie")


@dataclass
class Supervision:
    """What a worker has of its supervisor."""

    _pipe: Connection
    _all_stopping: Callable[[], bool]

    def ready(self, first_key: str | None) -> None:
        self._pipe.send(first_key)

    def failed(self, error: SetupError) -> None:
        self._pipe.send(error)

    async def will_be_replaced(self) -> bool:
        """A signal to the whole group may reach a worker just before it reaches the supervisor."""
        with trio.move_on_after(_GROUP_SIGNAL_S):
            while not self._all_stopping():
                await trio.sleep(0.01)
        return not self._all_stopping()


@dataclass
class _Place:
    """One of the N places, and the worker that fills it."""

    process: BaseProcess | None = None
    pipe: Connection | None = None
    ready: bool = False
    start_at: float = 0.0
    backoff_s: float = 0.0


class Supervisor:
    def __init__(
        self,
        setup: Setup,
        listeners: list[socket.socket],
        work: Callable[[Setup, Supervision], None],
        announce: Callable[[str | None], None],
    ) -> None:
        self._setup, self._listeners, self._work, self._announce = setup, listeners, work, announce
        self._places: list[_Place] = []
        self._stopping = _fork.RawValue("b", False)
        self._kill_at = 0.0
        self._announced = False
        self._first_key: str | None = None
        self._failure: SetupError | None = None

    def run(self, workers: int) -> None:
        self._places = [_Place() for _ in range(workers)]
        signals, wakeup = socket.socketpair()
        wakeup.setblocking(False)
        signal.set_wakeup_fd(wakeup.fileno())
        disarm_signals()
        gc.freeze()  # so that collections in the workers do not copy the pages that they share
        while not self._stopping.value or self._running():
            self._start_due()
            pipes = [place.pipe for place in self._places if place.pipe]
            if signals in wait([signals, *pipes, *(process.sentinel for process in self._running())], self._sleep_s()):
                for number in signals.recv(64):
                    self._obey(number)
            for place in self._places:
                self._attend(place)
            if self._stopping.value and time.monotonic() >= self._kill_at:
                self._failure = self._failure or SetupError("killed a worker that did not stop in time")
                self._send(signal.SIGKILL)
        signal.set_wakeup_fd(-1)
        if self._failure is not None:
            raise self._failure

    def _running(self) -> list[BaseProcess]:
        return [place.process for place in self._places if place.process]

    def _sleep_s(self) -> float | None:
        due = [self._kill_at] if self._stopping.value else [p.start_at for p in self._places if p.process is None]
        return max(0.01, min(due) - time.monotonic()) if due else None

    def _start_due(self) -> None:
        for place in self._places:
            if place.process is None and not self._stopping.value and place.start_at <= time.monotonic():
                place.start_at = time.monotonic()
                signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)  # the worker unblocks them when it can obey them
                try:
                    place.pipe, theirs = _fork.Pipe(duplex=False)
                    process = _fork.Process(target=self._become_worker, args=(theirs,))
                    with theirs:
                        process.start()
                    place.process = process
                except OSError as error:
                    self._vacate(place, f"could not start a worker: {error}")
                finally:
                    signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)

    def _become_worker(self, pipe: Connection) -> None:
        signal.set_wakeup_fd(-1)
        self._work(self._setup, Supervision(pipe, lambda: bool(self._stopping.value)))

    def _attend(self, place: _Place) -> None:
        process = place.process
        status = process.exitcode if process else None  # read first: a worker's last word precedes its exit
        if place.pipe and place.pipe.poll():
            with place.pipe as pipe:
                place.pipe = None
                with suppress(EOFError):
                    self._hear(place, pipe.recv())
        if process and status is not None:
            how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
            self._vacate(place, f"worker {process.pid} {how}")
            process.close()

    def _hear(self, place: _Place, word: SetupError | str | None) -> None:
        if isinstance(word, SetupError):
            if self._announced:
                log.error("a new worker could not start: %s", word)
            else:
                self._fail(word)
            return
        place.ready, self._first_key = True, self._first_key or word
        if not self._announced and not self._stopping.value and all(other.ready for other in self._places):
            self._announced = True
            self._announce(self._first_key)

    def _vacate(self, place: _Place, why: str) -> None:
        place.process, place.pipe, place.ready, now = None, None, False, time.monotonic()
        if self._stopping.value:
            return
        if not self._announced:
            self._fail(SetupError(f"{why} during start-up"))
            return
        doubled_s = min(max(2 * place.backoff_s, _FIRST_BACKOFF_S), _MAX_BACKOFF_S)
        place.backoff_s = doubled_s if now - place.start_at < _STABLE_S else 0.0
        place.start_at = now + place.backoff_s
        log.error("%s; starting another in %.1f s", why, place.backoff_s)

    def _obey(self, number: int) -> None:
        if number == signal.SIGHUP:
            self._reload()
        elif number in SIGNALS:
            at_once = number == signal.SIGQUIT or (number == signal.SIGINT and self._stopping.value)
            self._stop(signal.SIGQUIT if at_once else signal.SIGTERM)

    def _reload(self) -> None:
        if self._stopping.value:
            return
        systemd.notify_reloading()
        if setup := self._setup.reread():
            self._setup = setup
            self._send(signal.SIGHUP)
        if self._announced:
            systemd.notify("READY=1")

    def _fail(self, error: SetupError) -> None:
        self._failure = self._failure or error
        self._stop(signal.SIGTERM)

    def _stop(self, how: signal.Signals) -> None:
        if not self._stopping.value:
            self._stopping.value = True
            self._kill_at = time.monotonic() + self._setup.config.streams.drain_s + _EXIT_S
            systemd.notify("STOPPING=1")
            for listener in self._listeners:
                listener.close()
        self._send(how)

    def _send(self, number: signal.Signals) -> None:
        for process in self._running():
            if process.pid is not None and process.is_alive():
                os.kill(process.pid, number)
