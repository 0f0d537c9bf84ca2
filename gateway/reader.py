"""The provider reader: tries a request's targets in turn, and passes on the output of the one that answers.

Once the output is committed there is no further attempt, so two answers are never spliced.
"""

import time
from contextlib import nullcontext
from math import inf

import trio

from adapters.errors import ProviderError, UnsupportedError
from adapters.events import Delta
from adapters.protocol import Decoder
from adapters.providers import Provider
from adapters.target import Target
from adapters.upstream import Reply
from finalizer.errors import ApiError
from finalizer.meter import Attempt, Meter
from gateway import endings
from gateway.endings import Ending
from gateway.output import Output
from gateway.routing import Plan, Router
from gateway.worker import Worker

MAX_CHAT_BYTES = 256 * 1024 * 1024


class Reader:
    __slots__ = ("__dict__", "_decoder", "_deltas", "_output", "_passed", "_progress", "_room", "progress_at")

    def __init__(self, worker: Worker, router: Router, meter: Meter, output: Output, deadline: float) -> None:
        self._worker, self._router, self._meter, self._output, self._deadline = worker, router, meter, output, deadline
        self._plan = Plan(router.in_order(meter.targets), worker.config.streams.retries)
        self._waiting: trio.CancelScope | None = None
        self._able: Target | None = None
        self._answering = False
        self._decoder: Decoder
        self._deltas: list[Delta]
        self._passed = self._progress = 0
        self._room = inf
        self.progress_at = trio.current_time()
        """When the provider last showed work. Infinite while it is the client that holds things up."""

    async def run(self) -> Ending:
        meter, ending = self._meter, None
        while not self._output.committed and (target := await self._plan.next(self._deadline)):
            try:
                if meter.attempts and meter.attempts[-1].billable:
                    await self._worker.finalizer.extend(meter)
                await self._attempt(target)
                return endings.OK
            except ApiError:
                break
            except UnsupportedError as error:
                ending = ending or Ending("rejected", endings.unsupported(error, target.name))
            except ProviderError as error:
                ending = endings.failed(error, meter.attempts, self._output.committed)
                if error.fault == "request":
                    break
                self._router.note_failure(target)
                self._plan.note_failure(target, error)
        assert ending is not None
        return ending

    def may_commit(self) -> bool:
        """Whether a heartbeat may be the first byte, which ends any chance to fall back."""
        return self._answering or (self._waiting is not None and not self._has_fallback())

    def give_up_at(self, timeout_s: float) -> float:
        """The earliest time at which `give_up_if_silent` can have work to do."""
        if not self._plan.untried or self._output.committed or self._meter.operation != "chat":
            return inf
        return (self.progress_at if self._waiting is not None else trio.current_time()) + timeout_s

    def give_up_if_silent(self, timeout_s: float) -> None:
        if self._waiting is not None and self.give_up_at(timeout_s) <= trio.current_time() and self._has_fallback():
            self._waiting.cancel()
            self.progress_at = trio.current_time()

    def _has_fallback(self) -> bool:
        """Targets that cannot do what the request asks do not count."""
        untried = self._plan.untried
        while untried and untried[0] is not self._able:
            try:
                provider = self._router.providers[untried[0].provider]
                provider.prepare(self._meter.prompt.request(), untried[0].model, self._meter.max_output_tokens)
                self._able = untried[0]
            except UnsupportedError:
                del untried[0]
        return bool(untried)

    async def _attempt(self, target: Target) -> None:
        provider, attempt = self._router.providers[target.provider], Attempt(target, time.time())
        self._meter.attempts.append(attempt)
        try:
            reply, decoder = await self._call(provider, attempt)
            try:
                self._answering = True
                await self._pass_on(reply, decoder, attempt)
            finally:
                await reply.close(whole=attempt.complete)
            self._router.note_success(target)
        except UnsupportedError:
            attempt.failure = "unsupported"
            raise
        except ProviderError as error:
            error.message = provider.redact(error.message)
            attempt.failure = attempt.failure or error.kind
            attempt.billable = attempt.billable and not _is_refusal(error, attempt)
            raise
        finally:
            self._answering, self._waiting, attempt.ended_at = False, None, time.time()

    async def _call(self, provider: Provider, attempt: Attempt) -> tuple[Reply, Decoder]:
        """Send the request and wait for a 200."""

        def on_sent() -> None:
            attempt.billable = True

        prompt = self._meter.prompt
        call = provider.prepare(prompt.request(), attempt.target.model, self._meter.max_output_tokens)
        self.progress_at = trio.current_time()
        reply, self._waiting = None, trio.CancelScope()
        with self._waiting if self._plan.untried else nullcontext():
            if provider.needs_signing:
                await provider.sign(call)
            reply = await self._worker.upstream.send(call, on_sent)
        self._waiting = None
        if reply is None:
            attempt.failure = "no_answer"
            raise ProviderError("dropped", "target", "did not answer within `answer_timeout_s`")
        attempt.status, attempt.billable = reply.status, reply.status == 200
        try:
            if reply.status != 200:
                raise provider.refusal(reply.status, reply.headers, await reply.read_error())
            decoder = provider.decoder(prompt.request(), attempt.answer, reply.headers)
        except BaseException:
            await reply.close()
            raise
        prompt.release()
        reply.headers.clear()
        return reply, decoder

    async def _pass_on(self, reply: Reply, decoder: Decoder, attempt: Attempt) -> None:
        self._decoder, self._deltas = decoder, attempt.answer.deltas
        self._passed = self._progress = 0
        self._room = MAX_CHAT_BYTES if self._meter.operation == "chat" else inf
        while True:
            await reply.pump(self._take)
            if decoder.failure is not None:
                raise decoder.failure
            if decoder.complete:
                attempt.complete = True
                return
            if self._room < 0:
                raise ProviderError("malformed", "target", f"the answer is past {MAX_CHAT_BYTES >> 20} MiB")
            self.progress_at = inf
            await self._output.connection.drain()
            self.progress_at = trio.current_time()

    def _take(self, data: bytes, now: float) -> bool:
        """One read becomes one write. True when the answer has ended, or the client is behind."""
        decoder = self._decoder
        if data:
            decoder.feed(data)
            self._room -= len(data)
        else:
            decoder.end()
        if decoder.progress != self._progress:
            self._progress, self.progress_at = decoder.progress, now
        if new := self._deltas[self._passed :]:
            if not self._passed:
                self._meter.attempts[-1].first_output_at = time.time()
            self._passed += len(new)
            if self._output.send(new, now):
                return True
        return decoder.complete or decoder.failure is not None or self._room < 0


def _is_refusal(error: ProviderError, attempt: Attempt) -> bool:
    """An error inside a 200 is a refusal too, if the provider has shown no sign of using tokens."""
    if error.kind != "provider_error" or attempt.answer.deltas:
        return False
    return error.fault == "request" or not attempt.answer.usage.input_tokens
