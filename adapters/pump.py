"""Serves the sockets of all streaming answers from one task.

A model sends a few bytes at a time. Waking a task for each piece costs more than relaying it, and trio must arm the
socket again each time. So a stream's task parks in `attend`, and its next step is called from here until it needs
the task back. Nothing waits for a batch to fill: the pump runs as soon as any socket is readable.
"""

import selectors
from collections.abc import Callable

import trio


class _Parked:
    __slots__ = ("failure", "step", "woken")

    def __init__(self, step: Callable[[], bool]) -> None:
        self.step = step
        self.woken = trio.Event()
        self.failure: Exception | None = None


class Pump:
    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()

    async def attend(self, fd: int, step: Callable[[], bool]) -> None:
        """Call `step` whenever `fd` is readable, until it returns true or raises. It must not block."""
        parked = _Parked(step)
        self._selector.register(fd, selectors.EVENT_READ, parked)
        try:
            await parked.woken.wait()
        finally:
            if not parked.woken.is_set():
                self._selector.unregister(fd)
        if parked.failure is not None:
            raise parked.failure

    async def run(self) -> None:
        selector = self._selector
        fd = selector.fileno()
        while True:
            await trio.lowlevel.wait_readable(fd)
            for key, _ in selector.select(0):
                parked = key.data
                try:
                    if not parked.step():
                        continue
                except Exception as error:
                    parked.failure = error
                selector.unregister(key.fd)
                parked.woken.set()
