"""Measures the ledger empty and full: `python -m tests.load.ledger_scale sqlite|postgresql [--rows N]`.

The database is temporary. 5 million rows need about 6 GB of disk.
"""

import json
import random
import statistics
import tempfile
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import click
import psutil
import trio

from finalizer.keys import create_key
from finalizer.ledger import history, totals
from finalizer.ledger.history import Filters, Scope
from finalizer.ledger.schema import open_database
from finalizer.ledger.tables import MEASURES
from tests.finalizer.books import open_books
from tests.support.postgres import Postgres

CLIENTS = 32
CHUNK = 250_000
GROUPINGS = ("day", "model", "key", "outcome", "user", "day,model", "user,model")


def request_id(number):
    return f"req_{number:012d}" + "0" * 20


def load(database, rows, users):
    """One month of one project: 5 keys and 4 models, with 1 request in 20 left early. Each user keeps to one key."""
    [sample] = database.read(lambda session: session.cursor.execute("SELECT max(receipt) FROM receipts").fetchone())
    for start in range(0, rows, CHUNK):
        end = min(rows, start + CHUNK)
        statement = f"""
            INSERT INTO receipts (id, project, key_id, user_id, model, day, outcome, counted, provisional, receipt,
                {", ".join(MEASURES)})
            WITH RECURSIVE numbers(n) AS (
                SELECT CAST({start} AS BIGINT) UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {end}
            )
            SELECT 'req_' || substr(CAST(1000000000000 + n AS TEXT), 2) || '{"0" * 20}', 'default',
                'key_' || (n % {users} % 5), 'user_' || (n % {users}), 'acme/m' || (n * 7919 % 10007 % 4),
                '2026-01-' || substr(CAST(101 + n * 31 / {rows} AS TEXT), 2),
                CASE WHEN n * 613 % 1009 % 20 = 0 THEN 'client_disconnected' ELSE 'ok' END, 0, 0, '{sample}',
                500, 200, 0, 0, 0, 3000000, 3000000, 0, 0
            FROM numbers"""
        database.write(lambda session: session.cursor.execute(statement))  # noqa: B023
        database.write(partial(totals.fold, now=time.time()))
    if database.dialect == "postgresql":
        database.read(lambda session: session.cursor.execute("VACUUM ANALYZE"))


async def timed_ms(call, times):
    taken = []
    for _ in range(times):
        started = time.perf_counter()
        await call()
        taken.append((time.perf_counter() - started) * 1000)
    return round(statistics.median(taken), 2)


async def admission(books, caller):
    """Each call admits and finalizes one request."""

    async def client():
        for _ in range(100):
            await books.call(caller)

    cpu_s = time.process_time()
    async with trio.open_nursery() as nursery:
        for _ in range(CLIENTS):
            nursery.start_soon(client)
    cpu_us = round((time.process_time() - cpu_s) / CLIENTS / 100 * 1e6)
    return {"cpu_us": cpu_us, "alone_ms": await timed_ms(partial(books.call, caller), 200)}


async def mass_ending_ms(books, caller):
    meters = [await books.admit(caller) for _ in range(2000)]

    async def end_all():
        async with trio.open_nursery() as nursery:
            for meter in meters:
                nursery.start_soon(books.finish, meter)

    return await timed_ms(end_all, 1)


async def measure(url, folder, secret, rows):
    async with open_books(url, folder) as books:
        caller = await books.finalizer.authenticate(secret)
        await admission(books, caller)
        figures = {"rows": rows, "admit_and_finalize": await admission(books, caller)}
        if rows:
            month, rng = {"from": "2026-01-01", "to": "2026-01-31"}, random.Random(0)
            figures["end_2000_ms"] = await mass_ending_ms(books, caller)
            await books.folded()
            receipt = books.finalizer.receipt
            figures["receipt_ms"] = await timed_ms(lambda: receipt(caller, request_id(rng.randrange(rows))), 200)
            figures["users_page_ms"] = await timed_ms(partial(books.page, caller, user="user_7", order="newest"), 5)
            for groups in GROUPINGS:
                report = partial(books.usage, caller, group_by=groups.split(","), **month)
                assert (await report()).total.requests == rows
                figures[f"month_by_{groups}_ms"] = await timed_ms(report, 3)
    click.echo(json.dumps(figures))


def export(database):
    process, sizes, cpu_s = psutil.Process(), [], time.process_time()
    for count, _ in enumerate(history.export(database, Scope(), Filters())):
        if count % 10_000 == 0:
            sizes.append(process.memory_info().rss)
    growth_mb = round((max(sizes) - sizes[0]) / 1e6, 1)
    click.echo(json.dumps({"exported": count + 1, "cpu_s": round(time.process_time() - cpu_s), "growth_mb": growth_mb}))


@click.command()
@click.argument("kind", type=click.Choice(["sqlite", "postgresql"]))
@click.option("--rows", default=5_000_000, show_default=True)
@click.option("--users", default=10_000, show_default=True)
def main(kind, rows, users):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = stack.enter_context(closing(Postgres())) if kind == "postgresql" else None
        url = server.new_database() if server else f"sqlite:///{folder}/roadie.db"
        secret, database = create_key(url, "scale"), stack.enter_context(open_database(url))
        trio.run(measure, url, folder, secret, 0)
        load(database, rows, users)
        trio.run(measure, url, folder, secret, rows)
        export(database)


if __name__ == "__main__":
    main()
