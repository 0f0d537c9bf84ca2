"""What a worker records of each request: one log line, and its metrics.

Neither holds a prompt, a reply, an end user or a secret. Every label is a fixed word or a name that the operator chose.
"""

import logging
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from multiprocessing import parent_process

import msgspec
import trio

from adapters.target import Target
from finalizer.errors import ApiError
from finalizer.meter import Meter
from finalizer.outcome import Reason, outcome_of
from finalizer.receipt import Charge, Record
from gateway import metrics
from gateway.board import Board, shared_folder
from gateway.logs import LogWriter
from gateway.metrics import BOUNDS_S, BUCKETS, NANO, Samples
from gateway.settings import TelemetrySettings

_MAX_NAME = 200

_encode = msgspec.json.Encoder().encode
log = logging.getLogger("roadie")


class _Line(Record, kw_only=True):
    time: datetime
    level: str
    event: str
    id: str
    path: str | None = None
    project: str | None = None
    key_id: str | None = None
    model: str | None = None
    stream: bool | None = None
    outcome: str | None = None
    reason: str | None = None
    status: int | None = None
    code: str | None = None
    attempts: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    usage_source: str | None = None
    cost_usd: float | None = None
    first_event_ms: int | None = None
    duration_ms: int | None = None


class Telemetry:
    def __init__(self, log_writer: LogWriter, backlog: Callable[[], int]) -> None:
        self._log_writer, self._backlog = log_writer, backlog
        self._settings = TelemetrySettings()
        self._models: Collection[str] = ()
        self._counters: Samples = defaultdict(int)
        self._open: defaultdict[str, int] = defaultdict(int)
        self._drops_counted = 0
        self._board: Board | None = None

    def configure(self, settings: TelemetrySettings, models: Collection[str]) -> None:
        """Only `models` may be labels, since clients choose what follows `provider/`."""
        self._settings, self._models = settings, models

    def opened(self, meter: Meter) -> None:
        self._open[meter.caller.project] += 1

    def settled(self, meter: Meter, reason: Reason | None, charge: Charge) -> None:
        """Never raises: the client still waits for its last frame."""
        try:
            self._open[meter.caller.project] -= 1
            target = meter.attempts[charge.answered].target if meter.attempts else meter.targets[0]
            duration_s = time.time() - meter.started_at
            if self._settings.metrics:
                self._count(meter, reason, charge, target, duration_s)
            if self._settings.request_log:
                self._log(_settled_line(meter, reason, charge, target, duration_s))
        except Exception:
            log.exception("request %s could not be logged or counted", meter.id)

    def replayed(self, request_id: str) -> None:
        if self._settings.request_log:
            self._log(_Line(time=datetime.now(UTC), level="info", event="replay", id=request_id))

    def refused(self, request_id: str, error: ApiError) -> None:
        """The error's message may quote the request, so only its code is kept."""
        status, code = error.status, error.code
        if self._settings.metrics:
            self._counters["refusals", str(status), code] += 1
        if self._settings.request_log:
            level = "warning" if status >= 500 else "info"
            self._log(
                _Line(time=datetime.now(UTC), level=level, event="refusal", id=request_id, status=status, code=code)
            )

    def _log(self, line: _Line) -> None:
        self._log_writer.write(_encode(line) + b"\n")

    def _count(self, meter: Meter, reason: Reason | None, charge: Charge, target: Target, duration_s: float) -> None:
        counters, usage = self._counters, charge.usage
        project, provider, model = labels = self._labels(meter, target)
        counters["requests", project, provider, model, outcome_of(reason), reason or ""] += 1
        counters["tokens", project, provider, model, "input", usage.source] += usage.input_tokens
        counters["tokens", project, provider, model, "output", usage.source] += usage.output_tokens
        counters["fallbacks", project, provider, model] += target.name != meter.targets[0].name
        if charge.cost_nanousd is not None:
            counters["cost_usd", project, provider, model] += charge.cost_nanousd
        elif usage.total_tokens:
            counters["unpriced_requests", project, provider, model] += 1
        for attempt in meter.attempts:
            if attempt.failure is not None:
                counters["failed_attempts", *self._labels(meter, attempt.target), attempt.failure] += 1
        self._observe("request_duration_seconds", labels, duration_s)
        if meter.stream and meter.first_event_at is not None:
            self._observe("time_to_first_event_seconds", labels, meter.first_event_at - meter.started_at)

    def _labels(self, meter: Meter, target: Target) -> tuple[str, str, str]:
        return meter.caller.project, target.provider, target.name if target.name in self._models else "other"

    def _observe(self, name: str, labels: tuple[str, str, str], seconds: float) -> None:
        project, provider, model = labels
        self._counters[name, project, provider, model, BUCKETS[bisect_left(BOUNDS_S, seconds)]] += 1
        if seconds > 0:  # the clock may have been set back
            self._counters[name, project, provider, model, "sum"] += int(seconds * NANO)

    def _gauges(self) -> Samples:
        gauges: Samples = {("open_streams", project): count for project, count in self._open.items()}
        return gauges | {("ledger_backlog",): self._backlog(), ("workers",): 1}

    async def scrape(self, project: str | None) -> bytes:
        parts = await self._board.gather() if self._board else [self._copy_counters(), self._gauges()]
        return await trio.to_thread.run_sync(metrics.render, parts, project)

    def _copy_counters(self) -> Samples:
        dropped = self._log_writer.dropped
        self._counters["log_lines_dropped",] += dropped - self._drops_counted
        self._drops_counted = dropped
        return dict(self._counters)

    @asynccontextmanager
    async def shared(self) -> AsyncIterator[None]:
        """A worker with a parent, ours or Hypercorn's, shares its metrics with its siblings."""
        if parent_process() is None:
            yield
            return
        with shared_folder() as folder:
            self._board = Board(folder, self._copy_counters, self._gauges)
            self._counters.update(self._board.inherited)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._board.run)
                yield
                await self._board.save()
                nursery.cancel_scope.cancel()


def _settled_line(meter: Meter, reason: Reason | None, charge: Charge, target: Target, duration_s: float) -> _Line:
    usage, first_at = charge.usage, meter.first_event_at
    return _Line(
        time=datetime.now(UTC),
        level="info",
        event="request",
        id=meter.id,
        path=meter.path,
        project=meter.caller.project,
        key_id=meter.caller.key_id,
        model=target.name[:_MAX_NAME],
        stream=meter.stream,
        outcome=outcome_of(reason),
        reason=reason,
        attempts=len(meter.attempts),
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        usage_source=usage.source,
        cost_usd=None if charge.cost_nanousd is None else charge.cost_nanousd / NANO,
        first_event_ms=None if first_at is None else int((first_at - meter.started_at) * 1000),
        duration_ms=int(duration_s * 1000),
    )
