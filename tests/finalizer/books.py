"""Drives a real finalizer on a real database, as the relay would."""

import itertools
import time
from contextlib import asynccontextmanager

import msgspec
import pytest
import trio
from sqlalchemy import text

from adapters.events import ContentDelta
from adapters.request import EndUser
from finalizer.errors import ApiError
from finalizer.keys import create_key
from finalizer.ledger.history import ReceiptQuery
from finalizer.ledger.schema import open_database
from finalizer.ledger.usage import UsageQuery
from finalizer.service import open_finalizer
from finalizer.settings import FinalizerSettings
from tests.finalizer import meters

PRICES = {
    "acme/flat": {"input": 0, "output": 1000},  # a tenth of a cent for each output token, and nothing else
    "acme/dear": {"input": 0, "output": 2000},
    "acme/both": {"input": 1000, "output": 1000},
}
_numbers = itertools.count()


def settings_for(url, folder, ledger=(), **fields):
    ledger = {"spool_dir": str(folder / "spool"), **dict(ledger)}
    return msgspec.convert({"database": url, "prices": PRICES, "ledger": ledger, **fields}, FinalizerSettings)


def sql(url, statement):
    with open_database(url) as database, database.engine.connect() as connection:
        result = connection.execute(text(statement))
        return [tuple(row) for row in result] if result.returns_rows else None


async def until(check):
    """The first true value of `await check()`."""
    with trio.fail_after(30):
        while not (value := await check()):
            await trio.sleep(0.02)
    return value


async def refusal(call):
    with pytest.raises(ApiError) as caught:
        await call
    return caught.value


def new_meter(caller, model="acme/flat", *, also=(), user=None, plan=None, at=None, idempotency_key=None, **fields):
    meter = meters.meter(targets=map(meters.target, (model, *also)), at=at or time.time(), **fields)
    meter.id, meter.caller, meter.requested_model = f"req_1{next(_numbers):031x}", caller, model
    meter.user, meter.metadata = user and EndUser(user, plan), fields.get("metadata")
    meter.stream, meter.idempotency_key = idempotency_key is None, idempotency_key
    return meter


def complete(meter, output_tokens=10, input_tokens=5):
    meter.attempts = [meters.completed(meter.targets[0], input_tokens, output_tokens)]


def generate(meter, words):
    """Adds to an answer that is still arriving."""
    if not meter.attempts:
        meter.attempts.append(meters.attempt(meter.targets[0], ended_at=None, first_output_at=meters.NOON))
    meter.attempts[-1].answer.deltas += [ContentDelta("word ")] * words


class Books:
    """One worker's finalizer."""

    def __init__(self, finalizer, url):
        self.finalizer, self.url = finalizer, url

    async def caller(self, project="default", **limits):
        secret = await trio.to_thread.run_sync(lambda: create_key(self.url, "test", project, **limits))
        return await self.finalizer.authenticate(secret)

    async def admit(self, caller, *arguments, **fields):
        meter = new_meter(caller, *arguments, **fields)
        assert await self.finalizer.admit(meter) is None
        return meter

    async def finish(self, meter, output_tokens=10, reply=None):
        complete(meter, output_tokens)
        return await self.finalizer.finalize(meter, None, reply)

    async def call(self, caller, *arguments, output_tokens=10, **fields):
        meter = await self.admit(caller, *arguments, **fields)
        await self.finish(meter, output_tokens)
        return meter

    async def page(self, caller, **query):
        return await self.finalizer.receipts(caller, msgspec.convert(query, ReceiptQuery))

    async def usage(self, caller, **query):
        return await self.finalizer.usage(caller, msgspec.convert(query, UsageQuery))

    async def final(self, meter, revision=0):
        async def settled():
            receipt = await self.finalizer.receipt(meter.caller, meter.id)
            return receipt.status == "final" and receipt.revision == revision and receipt

        return await until(settled)

    async def folded(self):
        async def caught_up():
            return sql(self.url, "SELECT 1 FROM ledger_state WHERE folded_seq >= (SELECT max(seq) FROM receipts)")

        await until(caught_up)


@asynccontextmanager
async def open_books(url, folder, **fields):
    async with open_finalizer(settings_for(url, folder, **fields)) as finalizer:
        yield Books(finalizer, url)
