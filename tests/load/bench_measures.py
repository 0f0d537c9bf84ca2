"""The ways to measure a gateway. Each takes a `Trial`, verifies every reply, and returns figures by name."""

import asyncio
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import count
from statistics import median

from msgspec.structs import replace

from tests.load.bench_subject import Subject
from tests.load.client import Client
from tests.load.script import Ask, Script
from tests.load.stage import Provider
from tests.load.transcript import Transcript

REQUEST_CPU, DELTA_CPU, STREAM_CPU = "CPU ms a request", "CPU µs a delta", "CPU ms a stream"
PEAK, STREAM_MEMORY = "peak MB above idle", "kB a stream"

_PACE_MS = 20
_OPENING_AT_ONCE = 64
_MOST_REQUESTS = 100_000
_ids = count(1)


class WrongReplyError(Exception):
    pass


@dataclass
class Trial:
    subject: Subject
    client: Client
    provider: Provider
    ask: Ask
    seconds: float
    scale: float
    """Below 1 in a smoke run."""
    heartbeat_s: float

    def scaled(self, number):
        return max(2, round(number * self.scale))

    async def answer(self, ask=None):
        return verified(await self.client.ask(ask or self.ask))

    async def warm_up(self, **behaviour):
        """A small request, which loads what the gateway loads lazily."""
        await self.answer(replace(self.ask, script=Script(), prompt_bytes=0, **behaviour))


def verified(transcript):
    if problem := transcript.seen().problem():
        raise WrongReplyError(problem[:300])
    return transcript


def _logged(ask, **changes):
    return replace(ask, script=replace(ask.script, id=next(_ids), **changes))


def _p99(values):
    return sorted(values)[len(values) * 99 // 100]


async def _repeat(trial, clients, seconds):
    """Each client asks again as soon as it has its answer. Returns the number of answers."""
    until = time.monotonic() + seconds

    async def keep_asking():
        for done in range(1, _MOST_REQUESTS // clients + 1):
            await trial.answer()
            if time.monotonic() > until:
                return done
        return done

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(keep_asking()) for _ in range(clients)]
    return sum(task.result() for task in tasks)


async def cpu(trial, clients=32, per_delta=False, peak=False, connections=False):
    subject, clients, figures = trial.subject, trial.scaled(clients), {}
    if peak := peak and subject.gateway:
        await trial.warm_up()
        subject.reset_peak()
        idle = subject.memory_bytes()
    trial.provider.take_log()
    warming = await _repeat(trial, clients, trial.seconds / 5)
    before = subject.cpu_s()
    done = await _repeat(trial, clients, trial.seconds)
    each_s = (subject.cpu_s() - before) / done
    figures |= {DELTA_CPU: each_s * 1e6 / trial.ask.script.deltas} if per_delta else {REQUEST_CPU: each_s * 1e3}
    if peak:
        figures[PEAK] = (subject.peak_bytes() - idle) / 1e6
    if connections:
        figures["new connections in 1,000 requests"] = trial.provider.take_log().connections * 1000 / (warming + done)
    return figures


async def first_delta(trial):
    await trial.warm_up()
    waits, until = [], time.monotonic() + trial.seconds
    while time.monotonic() < until or len(waits) < 3:
        transcript = await trial.answer()
        waits.append(transcript.arrived_at[0] - transcript.sent_at)
    return {"ms to the first delta": median(waits) * 1e3}


async def _paced_streams(trial, streams, seconds, ask=None):
    """Their starts are spread over a tenth of their length, so that deltas do not come in waves."""

    async def stream(number):
        await asyncio.sleep(seconds / 10 * number / streams)
        return await trial.answer(_logged(ask or trial.ask, deltas=deltas, pace_ms=_PACE_MS))

    deltas = max(5, round(seconds * 1000 / _PACE_MS))
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(stream(number)) for number in range(streams)]
    return [task.result() for task in tasks]


def _lags_ms(trial, transcripts, start=0, end=float("inf")):
    """From the provider's write to the client's read, for the deltas that were under way between two times."""
    sent_at = {call.script_id: call.sent_at for call in trial.provider.take_log().calls}
    pairs = (pair for each in transcripts for pair in zip(sent_at[each.ask.script.id], each.arrived_at, strict=True))
    return [(arrived - sent) * 1e3 for sent, arrived in pairs if arrived >= start and sent <= end]


async def paced(trial, streams):
    await trial.warm_up()
    before = trial.subject.cpu_s()
    transcripts = await _paced_streams(trial, trial.scaled(streams), 3 * trial.seconds)
    used_s = trial.subject.cpu_s() - before
    lags = _lags_ms(trial, transcripts)
    return {DELTA_CPU: used_s * 1e6 / len(lags), "p99 lag, ms": _p99(lags)}


async def _lags_beside(trial, work):
    """The lags of 20 other streams while `work()` runs, and its result."""
    transcripts, finished = [], asyncio.Event()

    async def keep_streaming():
        while not finished.is_set():
            transcripts.append(await trial.answer(_logged(Ask(), deltas=25, pace_ms=_PACE_MS)))

    async with asyncio.TaskGroup() as group:
        for _ in range(20):
            group.create_task(keep_streaming())
            await asyncio.sleep(0.011)
        start = time.time()
        result = await work()
        end = time.time()
        finished.set()
    return _lags_ms(trial, transcripts, start, end + _PACE_MS / 1000), result


async def delay_to_others(trial):
    await trial.client.ask(trial.ask)  # the provider builds its reply once
    lags, transcript = await _lags_beside(trial, lambda: trial.client.ask(trial.ask))
    verified(transcript)
    return {"other streams' worst lag, ms": max(lags)}


@asynccontextmanager
async def _open_streams(trial, streams, logged=False):
    """Streams that have had their first output, and whose provider is now silent. Their clients leave at the end."""
    transcripts, tasks, room = [], [], asyncio.Semaphore(_OPENING_AT_ONCE)

    async def open_one():
        async with room:
            transcript, opened = Transcript(_logged(trial.ask) if logged else trial.ask), asyncio.Event()
            transcripts.append(transcript)
            tasks.append(task := asyncio.create_task(trial.client.record(transcript, opened.set)))
            task.add_done_callback(lambda _: opened.set())
            await opened.wait()

    def leave():
        for task in tasks:
            task.cancel()

    try:
        await asyncio.gather(*(open_one() for _ in range(streams)))
        yield transcripts, leave
    finally:
        leave()
        await asyncio.gather(*tasks, return_exceptions=True)
    for transcript in transcripts:
        if verified(transcript).seen().last and not transcript.cancel_receipt:
            raise WrongReplyError(f"an open stream was ended: {transcript.seen().last}")


async def _until(condition, what, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not await condition():
        if time.monotonic() > deadline:
            raise WrongReplyError(f"{what} took over {timeout_s:.0f} s")
        await asyncio.sleep(0.02)


async def _settled(trial, key):
    async def none_open():
        page = await trial.client.call("GET", "/v1/requests", status="open", limit=1, key=key)
        return page and not page["data"]

    await _until(none_open, "settling")


async def _key_id(trial, transcript):
    return (await trial.client.call("GET", f"/v1/requests/{transcript.request_id}"))["key"]["id"]


async def open_streams(trial, streams, heartbeats=False):
    subject, streams = trial.subject, trial.scaled(streams)
    await trial.warm_up()
    idle, before = subject.memory_bytes(), subject.cpu_s()
    async with _open_streams(trial, streams) as (transcripts, _):
        figures = {STREAM_CPU: (subject.cpu_s() - before) * 1e3 / streams}
        await asyncio.sleep(1.5 * trial.seconds)
        each_bytes = (subject.memory_bytes() - idle) / streams
        figures[STREAM_MEMORY] = each_bytes / 1e3
        if trial.ask.prompt_bytes:
            figures["copies of the prompt a stream"] = each_bytes / trial.ask.prompt_bytes
        if heartbeats and subject.gateway:

            async def all_beat():
                return all(each.heartbeats_at or not each.arrived_at for each in reversed(transcripts))

            await _until(all_beat, "a heartbeat on every stream", trial.heartbeat_s + 30)
            quiet_s = [each.heartbeats_at[0] - each.arrived_at[0] for each in transcripts if each.arrived_at]
            figures["latest heartbeat, ms late"] = (max(quiet_s, default=0) - trial.heartbeat_s) * 1e3
    return figures


async def leaving(trial, streams):
    """`trial.ask` has a key of its own, which tells these rows from the other streams'."""
    async with _open_streams(trial, trial.scaled(streams)) as (transcripts, leave):
        key = await _key_id(trial, verified(transcripts[0]))

        async def leave_and_settle():
            start = time.monotonic()
            leave()
            await _settled(trial, key)
            return time.monotonic() - start

        lags, settle_s = await _lags_beside(trial, leave_and_settle)
    return {"s until all are settled": settle_s, "other streams' p99 lag, ms": _p99(lags)}


async def cancel_elsewhere(trial, other_worker):
    """The cancel goes to a second gateway on the same database, so it never lands on the stream's own worker."""
    asked_at = {}
    async with other_worker.client() as other, _open_streams(trial, trial.scaled(12), logged=True) as (transcripts, _):
        for number, transcript in enumerate(transcripts):
            await asyncio.sleep(number * 0.007)  # or each would come at the same point of the worker's polling
            asked_at[transcript.ask.script.id] = time.time()
            await other.cancel(transcript)
            if (transcript.cancel_receipt or {}).get("reason") != "cancelled":
                raise WrongReplyError(f"a cancel returned {transcript.cancel_receipt}")
        calls = [call for call in trial.provider.take_log().calls if call.script_id in asked_at]
    if not all(call.closed_at for call in calls):
        raise WrongReplyError("a cancel returned while the provider's connection was open")
    waits = [(call.closed_at - asked_at[call.script_id]) * 1e3 for call in calls]
    return {"median ms until the provider stops": median(waits), "worst ms until the provider stops": max(waits)}


async def start_up(trial):
    await asyncio.sleep(2 * trial.seconds)
    return {"s until ready": trial.subject.gateway.ready_s, "idle MB": trial.subject.memory_bytes() / 1e6}
