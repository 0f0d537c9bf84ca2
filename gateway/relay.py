"""One admitted request: three tasks in a nursery, and then the finalizer, however they end.

The first cause to reach `_end` is the ending. It is latched before the terminal frame is written, so a client that
leaves after that changes nothing.
"""

import logging

import trio

from finalizer.meter import Meter
from finalizer.outcome import Reason
from gateway import endings
from gateway.endings import Ending
from gateway.output import Output
from gateway.reader import Reader
from gateway.routing import Router
from gateway.worker import Worker

_DEADLINE_SLACK_S = 0.25
_RECHECK_S = 0.25

log = logging.getLogger("roadie")


class Relay:
    def __init__(self, worker: Worker, router: Router, meter: Meter, output: Output, deadline: float) -> None:
        self._worker, self._meter, self._output, self._deadline = worker, meter, output, deadline
        self._settings = worker.config.streams
        self._reader = Reader(worker, router, meter, output, deadline)
        self._ending: Ending | None = None
        self._ended = trio.Event()
        self._reading = True

    async def run(self) -> None:
        self._worker.telemetry.opened(self._meter)
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._read_provider)
                nursery.start_soon(self._send_heartbeats)
                nursery.start_soon(self._watch, nursery.cancel_scope)
        except* Exception:
            log.exception("request %s failed", self._meter.id)
            self.stop("gateway_error")
        finally:
            ending = self._ending or endings.stopped("shutdown")  # only the server cancels from outside
            with trio.CancelScope(shield=True):
                charge = await self._worker.finalizer.finalize(self._meter, ending.reason, self._output.render)
            self._worker.telemetry.settled(self._meter, ending.reason, charge)
        if ending.error is None:
            await self._output.succeed(charge)
        else:
            await self._output.fail(ending.error, charge)

    async def _read_provider(self) -> None:
        if self._ending is None:
            self._end(await self._reader.run())
        self._reading = False

    async def _send_heartbeats(self) -> None:
        output, interval_s = self._output, self._settings.heartbeat_s
        due = output.written_at + interval_s
        while output.stream is not None and await self._runs_until(due):
            due = output.written_at + interval_s
            if due > trio.current_time():
                continue
            if output.committed or self._reader.may_commit():
                output.beat(output.stream)
            due = max(output.written_at + interval_s, trio.current_time() + min(interval_s, _RECHECK_S))

    async def _watch(self, scope: trio.CancelScope) -> None:
        """Sleeps until a timeout can be due, or `stop` is called. Cancelling closes the provider's connection."""
        reader, idle_s, answer_s = self._reader, self._settings.idle_timeout_s, self._settings.answer_timeout_s
        while await self._runs_until(
            min(self._deadline, min(reader.progress_at, trio.current_time()) + idle_s, reader.give_up_at(answer_s))
        ):
            reader.give_up_if_silent(answer_s)
            if trio.current_time() >= self._deadline:
                self.stop("deadline")
            elif trio.current_time() >= reader.progress_at + idle_s:
                self.stop("idle")
        if self._reading:
            scope.cancel()

    def stop(self, reason: Reason) -> None:
        """For a disconnect, a cancel by id, a timeout and shutdown."""
        if reason == "closed" and trio.current_time() >= self._deadline - _DEADLINE_SLACK_S:
            reason = "deadline"
        self._end(endings.stopped(reason))

    def _end(self, ending: Ending) -> None:
        if self._ending is None:
            self._ending = ending
            self._ended.set()

    async def _runs_until(self, when: float) -> bool:
        if self._ending is None:
            with trio.move_on_at(when):
                await self._ended.wait()
        return self._ending is None
