"""The client's side of a relay. The first byte that it is sent is the commit point."""

import time

import trio

from adapters.events import Delta, ReasoningDelta
from finalizer.errors import ApiError
from finalizer.meter import Meter
from finalizer.receipt import Charge
from gateway.exchange import Exchange
from gateway.formats.base import Format, StreamFormat

_STREAM_HEADERS = ((b"cache-control", b"no-store"), (b"x-accel-buffering", b"no"))


class Output:
    """A reply without streaming is the same relay, with nothing written until the end."""

    __slots__ = ("__dict__", "_chunk", "_wire", "_with_reasoning", "started", "stream", "written_at")

    def __init__(self, exchange: Exchange, format: Format, meter: Meter, with_reasoning: bool) -> None:
        self._exchange, self._format, self._meter, self._with_reasoning = exchange, format, meter, with_reasoning
        self.stream = format if meter.stream and isinstance(format, StreamFormat) else None
        self.connection = exchange.connection
        self._wire, self._chunk = self.connection.wire, self.connection.chunk
        self.committed = self.started = False
        self.written_at = trio.current_time()
        self._rendered: list[bytes] | None = None

    def send(self, deltas: list[Delta], now: float) -> bool:
        """Write the deltas of one read at once. True if the client is behind."""
        if (stream := self.stream) is None:
            return False
        if not self._with_reasoning and (len(deltas) > 1 or type(deltas[0]) is ReasoningDelta):
            deltas = [delta for delta in deltas if type(delta) is not ReasoningDelta]
            if not deltas:
                return False
        self.written_at = now
        frames = stream.deltas(deltas) if self.started else self._start(stream) + stream.deltas(deltas)
        try:
            return self._wire.send(self._chunk % (len(frames), frames))
        except OSError:
            self.connection.lose()
            return False

    def beat(self, stream: StreamFormat) -> None:
        self._commit(stream)
        self.written_at = trio.current_time()
        self.connection.queue_chunk(stream.heartbeat)
        self.connection.flush()

    def _commit(self, stream: StreamFormat) -> None:
        if not self.committed:
            self.committed = True
            self._exchange.start(200, ((b"content-type", stream.content_type), *_STREAM_HEADERS))

    def _start(self, stream: StreamFormat) -> bytes:
        self._commit(stream)
        self.started, self._meter.first_event_at = True, time.time()
        return stream.start(self._meter)

    def render(self, charge: Charge) -> bytes:
        """The whole reply in one piece, for an `Idempotency-Key` to keep. The client is sent the same bytes."""
        self._rendered = [b"".join(self._format.whole(self._meter, charge))]
        return self._rendered[0]

    async def succeed(self, charge: Charge) -> None:
        if self.stream is None:
            await self._exchange.respond(200, self._rendered or self._format.whole(self._meter, charge))
        else:
            opening = b"" if self.started else self._start(self.stream)
            await self.connection.finish_response(opening + self.stream.end(self._meter, charge))

    async def fail(self, error: ApiError, charge: Charge) -> None:
        if self.stream is not None and self.committed:
            await self.connection.finish_response(self.stream.error(error, self._meter, charge))
            return
        if charge.spent_tokens or charge.spent_nanousd:
            error.headers["x-should-retry"] = "false"  # or the vendors' SDKs would run up the same charge again
        await self._exchange.refuse(error)
