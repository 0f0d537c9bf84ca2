"""Receipts, the billing cursor and totals."""

import random
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from itertools import combinations

import trio

from finalizer.ledger import history
from finalizer.ledger.history import Filters, Scope
from finalizer.ledger.schema import open_database
from tests.finalizer import meters
from tests.finalizer.books import complete, generate, open_books, refusal, sql, until

QUICK = {"lease_s": 1}
GROUPS = ("day", "model", "key", "user", "outcome")


def noon(day):
    return datetime(day.year, day.month, day.day, 12, tzinfo=UTC).timestamp()


async def test_a_request_is_open_once_admitted_and_final_once_finalized(database_url, tmp_path):
    async with open_books(database_url, tmp_path) as books:
        caller = await books.caller()
        meter = await books.admit(caller, user="ada", metadata={"order": [7, "é"]})
        assert (await books.finalizer.receipt(caller, meter.id)).status == "open"
        charge = await books.finish(meter, 10)
        receipt = await books.finalizer.receipt(caller, meter.id)
    assert (receipt.status, receipt.outcome, receipt.model) == ("final", "ok", "acme/flat")
    assert (receipt.usage, receipt.cost.estimated_usd) == (charge.usage, 0.01)
    assert (receipt.user.id, receipt.metadata, receipt.key.id) == ("ada", {"order": [7, "é"]}, caller.key_id)
    assert sql(database_url, "SELECT id FROM open_requests") == []


async def test_an_open_receipt_shows_progress(database_url, tmp_path):
    async with open_books(database_url, tmp_path, ledger=QUICK) as books:
        caller = await books.caller()
        generate(await books.admit(caller), 100)

        async def moved():
            return [each for each in (await books.page(caller, status="open")).data if each.usage.output_tokens > 50]

        [receipt] = await until(moved)
        assert (receipt.outcome, receipt.attempts[0].result) == (None, "open")


async def test_another_project_sees_and_cancels_nothing(database_url, tmp_path):
    async with open_books(database_url, tmp_path) as books:
        owner, stranger, cancelled = await books.caller("a"), await books.caller("b"), []
        await books.call(owner)
        meter = await books.admit(owner)
        meter.on_cancel = lambda: cancelled.append(True)
        assert (await refusal(books.finalizer.receipt(stranger, meter.id))).status == 404
        assert (await refusal(books.finalizer.cancel(stranger, meter.id))).status == 404
        assert (await books.page(stranger)).data == (await books.page(stranger, status="open")).data == []
        assert (await books.usage(stranger)).total.requests == 0
        assert not cancelled


async def test_the_cursor_sees_each_receipt_once_while_two_workers_finish_out_of_order(database_url, tmp_path):
    rng, made, seen = random.Random(1), [], []

    async def call(books):
        meter = await books.admit(caller)
        made.append(meter.id)
        await trio.sleep(rng.random() / 2)
        await books.finish(meter)

    async with open_books(database_url, tmp_path) as one, open_books(database_url, tmp_path) as other:
        caller = await one.caller()
        cursor = (await one.page(caller)).next_cursor
        async with trio.open_nursery() as nursery:
            for _ in range(300):
                nursery.start_soon(call, rng.choice((one, other)))
            with trio.fail_after(30):
                while len(seen) < 300:
                    page = await one.page(caller, cursor=cursor, limit=17)
                    seen, cursor = seen + [receipt.id for receipt in page.data], page.next_cursor
        assert sorted(seen) == sorted(made)
        assert (await one.page(caller, cursor=cursor)).data == []
        first = await one.page(caller, order="newest", limit=200)
        rest = await one.page(caller, order="newest", limit=200, cursor=first.next_cursor)
        assert [receipt.id for receipt in first.data + rest.data] == seen[::-1]
        assert (first.has_more, rest.has_more) == (True, False)


async def test_totals_equal_the_receipts_for_every_grouping_and_range(database_url, tmp_path):
    rng, facts, start = random.Random(2), [], date(2025, 11, 25)

    async def call(books):
        day, caller = start + timedelta(rng.randrange(75)), rng.choice(callers)
        model, user, tokens = rng.choice(("acme/flat", "acme/dear")), rng.choice((None, "a", "b")), rng.randrange(99)
        meter = await books.admit(caller, model, user=user, at=noon(day))
        complete(meter, tokens)
        reason, outcome = rng.choice(((None, "ok"), ("idle", "timeout")))
        await books.finalizer.finalize(meter, reason)
        facts.append((dict(zip(GROUPS, (str(day), model, caller.key_id, user, outcome), strict=True)), tokens))

    for _ in range(2):  # closing folds the first half into the totals; the second half is read from the receipts
        async with open_books(database_url, tmp_path, ledger={"lease_s": 1000}) as books:
            callers = callers if facts else [await books.caller(), await books.caller()]  # noqa: F821
            async with trio.open_nursery() as nursery:
                for _ in range(150):
                    nursery.start_soon(call, books)
            edges = ["2025-11-28", "2025-11-30", "2025-12-01", "2025-12-15", "2025-12-31", "2026-01-31", "2026-02-03"]
            for groups in [each for size in (1, 2, 5) for each in combinations(GROUPS, size)] * 3:
                first, last = sorted(rng.choices(edges, k=2))
                only = rng.choice(({}, {}, {"user": "a"}, {"outcome": "ok"}))
                expected = Counter()
                for fact, tokens in facts:
                    if first <= fact["day"] <= last and only.items() <= fact.items():
                        expected[tuple(fact[name] for name in groups)] += tokens + 5
                report = await books.usage(callers[0], group_by=groups, to=last, **{"from": first}, **only)
                found = {tuple(getattr(row, name) for name in groups): row.total_tokens for row in report.data}
                assert found == expected, (groups, first, last, only)
            assert (await books.usage(callers[0], group_by=["user"])).total.requests == len(facts)


async def test_a_long_report_lists_the_dearest_groups_and_totals_all(database_url, tmp_path):
    async with open_books(database_url, tmp_path) as books:
        caller = await books.caller()
        for user, tokens in (("a", 1), ("b", 30), ("c", 20)):
            await books.call(caller, user=user, output_tokens=tokens)
        report = await books.usage(caller, group_by=["user"], limit=2)
    assert ([row.user for row in report.data], report.has_more) == (["b", "c"], True)
    assert (report.total.requests, report.total.cost.estimated_usd) == (3, 0.051)


async def test_totals_give_no_cost_for_a_model_with_no_price(database_url, tmp_path):
    async with open_books(database_url, tmp_path) as books:
        caller = await books.caller()
        await books.call(caller, "acme/unknown")
        [row] = (await books.usage(caller)).data
    assert (row.cost, row.unpriced_requests, row.output_tokens) == (None, 1, 10)


async def test_awkward_text_and_huge_counts_are_recorded(database_url, tmp_path):
    awkward = {"nul\0": "\0'\"\\ %s :x \U0001f600", "big": 10**30}
    async with open_books(database_url, tmp_path, ledger=QUICK) as books:
        caller = await books.caller(tpm=10**12)
        model = "acme/\0" + "".join(chr(0x10000 + number * 37) for number in range(2000))
        meter = await books.call(caller, model, user="\U0001f600" * 256, metadata=awkward, output_tokens=10**25)
        receipt = await books.final(meter)
        assert (receipt.metadata, receipt.model) == (awkward, model)
        await books.folded()
        assert (await books.usage(caller, group_by=["model", "user"])).total.requests == 1
        assert (await refusal(books.admit(caller, user="a\0b"))).code == "invalid_user"
        assert (await refusal(books.finalizer.receipt(caller, "req_\0"))).status == 404


async def test_pruning_keeps_totals_budgets_and_the_cursor(database_url, tmp_path, monkeypatch):
    monkeypatch.setattr(history, "_PRUNE_BATCH", 2)
    async with open_books(database_url, tmp_path) as books:
        caller = await books.caller(budget_usd=0.065)
        kept = await books.call(caller, at=noon(date(2026, 1, 2)))
        for _ in range(5):
            await books.call(caller, at=noon(date(2026, 1, 1)))
        cursor = (await books.page(caller)).next_cursor
        with open_database(database_url) as database:
            assert history.prune(database, date(2026, 1, 2)) == 5
            assert [receipt.id for receipt in history.export(database, Scope(), Filters())] == [kept.id]
        assert (await books.usage(caller)).total.requests == 6
        later = await books.call(caller, output_tokens=1)
        assert later.max_output_tokens == 5
        assert [receipt.id for receipt in (await books.page(caller, cursor=cursor)).data] == [later.id]


async def test_thousands_of_requests_at_once_are_each_recorded_and_exported(database_url, tmp_path):
    async with open_books(database_url, tmp_path, ledger={"admit_wait_s": 60, "settle_wait_s": 60}) as books:
        caller = await books.caller()
        async with trio.open_nursery() as nursery:
            for _ in range(2100):
                nursery.start_soon(books.call, caller)
    with open_database(database_url) as database:
        ids = [receipt.id for receipt in history.export(database, Scope(), Filters())]
    assert len(ids) == len(set(ids)) == 2100


async def test_a_charge_is_filed_under_the_model_that_made_it(database_url, tmp_path):
    async with open_books(database_url, tmp_path) as books:
        caller = await books.caller()
        untried, dropped = await books.admit(caller), await books.admit(caller, also=["acme/dear"])
        generate(dropped, 10)
        dropped.attempts[0].failure = "dropped"
        dropped.attempts.append(meters.attempt(dropped.targets[1], billable=False, failure="unsupported"))
        await books.finalizer.finalize(untried, "closed")
        charge = await books.finalizer.finalize(dropped, "dropped")
        assert [receipt.model for receipt in (await books.page(caller)).data] == [None, "acme/flat"]
        rows = (await books.usage(caller, group_by=["model"])).data
    assert [(row.model, row.requests, row.output_tokens) for row in rows] == [
        (None, 1, 0),
        ("acme/flat", 1, charge.usage.output_tokens),
    ]
