"""Serves the sockets of all streaming answers from inside trio's wait for I/O.

A model sends a few bytes at a time. A turn of trio's scheduler for each piece costs more than relaying it, and trio
must arm the socket again each time. So a stream's task parks in `attend`, and its next step is called from here until
it needs the task back. Nothing waits for a batch to fill: a step runs as soon as its socket is readable.

This reaches into trio's run loop for its epoll object, clock and queue of runnable tasks, so trio's version is pinned.
"""

import select
from collections.abc import Callable, Sized
from time import monotonic
from typing import Any

import outcome
import trio
from trio._core._run import GLOBAL_RUN_CONTEXT

Step = Callable[[float], bool]

_MOST_EVENTS = 1024


async def attend(fd: int, step: Step) -> None:
    """Call `step` with trio's time whenever `fd` is readable, until it returns true or raises.

    A step runs outside any task. It may wake tasks and cancel scopes, but must neither block nor set a deadline.
    """
    if not hasattr(select, "epoll"):  # macOS and the BSDs
        await trio.lowlevel.wait_readable(fd)
        while not step(trio.current_time()):
            await trio.lowlevel.wait_readable(fd)
        return
    runner: Any = GLOBAL_RUN_CONTEXT.runner
    if type(pump := runner.io_manager._epoll) is not _Pump:
        pump = runner.io_manager._epoll = _Pump(pump, runner.runq, runner.clock)
    await pump.park(fd, step)


class _Pump:
    """Stands in for the epoll object that trio waits on, and keeps the events of parked sockets to itself."""

    def __init__(self, epoll: "select.epoll", runnable: Sized, clock: trio.abc.Clock) -> None:
        self._epoll, self._runnable, self._clock = epoll, runnable, clock
        self.register, self.modify, self.unregister = epoll.register, epoll.modify, epoll.unregister
        self.close = epoll.close
        self._steps: dict[int, Step] = {}
        self._tasks: dict[int, trio.lowlevel.Task] = {}

    def poll(self, timeout_s: float, _most_events: int) -> list[tuple[int, int]]:
        """Returns once trio has work: an event of its own, a task that a step woke, or a deadline."""
        poll, steps, until = self._epoll.poll, self._steps, monotonic() + timeout_s
        for_trio = []
        while events := poll(timeout_s, _MOST_EVENTS):
            now = self._clock.current_time()
            for fd, flags in events:
                if fd not in steps:
                    for_trio.append((fd, flags))
                    continue
                try:
                    if steps[fd](now):
                        self._wake(fd, outcome.Value(None))
                except Exception as error:
                    self._wake(fd, outcome.Error(error))
            if for_trio or self._runnable or (timeout_s := until - monotonic()) <= 0:
                break
        return for_trio

    async def park(self, fd: int, step: Step) -> None:
        try:
            self.modify(fd, select.EPOLLIN)
        except FileNotFoundError:
            self.register(fd, select.EPOLLIN)
        self._steps[fd], self._tasks[fd] = step, trio.lowlevel.current_task()

        def abort(_: object) -> trio.lowlevel.Abort:
            self._release(fd)
            return trio.lowlevel.Abort.SUCCEEDED

        await trio.lowlevel.wait_task_rescheduled(abort)

    def _wake(self, fd: int, result: outcome.Outcome[None]) -> None:
        if fd in self._tasks:  # or the step has cancelled its own task
            trio.lowlevel.reschedule(self._release(fd), result)

    def _release(self, fd: int) -> trio.lowlevel.Task:
        self.modify(fd, select.EPOLLONESHOT)  # disarmed, as trio leaves a socket and expects to find it
        del self._steps[fd]
        return self._tasks.pop(fd)
