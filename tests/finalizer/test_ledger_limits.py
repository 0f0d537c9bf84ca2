"""Budgets, rate limits, plans and idempotency."""

import time
from datetime import UTC, datetime
from pathlib import Path

import pytest
import trio

from finalizer.errors import ApiError
from finalizer.keys import create_key, update_key
from finalizer.ledger.journal import Journal
from tests.finalizer.books import generate, new_meter, open_books, refusal, settings_for, sql, until


@pytest.fixture
def set_clock(monkeypatch):
    """Sets the time by which the ledger counts minutes, days and months."""
    return lambda at: monkeypatch.setattr(Journal, "now", lambda _self: at)


def utc(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


async def test_money_held_is_429_and_money_spent_is_402(database_url, tmp_path):
    async with open_books(database_url, tmp_path) as books:
        caller = await books.caller(budget_usd=0.15)
        first = await books.admit(caller, max_output_tokens=100)
        held = await refusal(books.admit(caller, max_output_tokens=100))
        assert (held.status, held.headers["Retry-After"]) == (429, "1")
        await books.finish(first, 40)
        await books.call(caller, max_output_tokens=100, output_tokens=100)
        spent = await refusal(books.admit(caller, max_output_tokens=11))
        assert (spent.status, "$0.01 left" in spent.message) == (402, True)
        assert (await books.usage(caller)).total.requests == 2


async def test_a_missing_output_limit_is_the_default_lowered_to_what_is_left(database_url, tmp_path):
    async with open_books(database_url, tmp_path, default_max_output_tokens=60) as books:
        caller = await books.caller(budget_usd=0.1)
        assert (await books.call(caller, output_tokens=60)).max_output_tokens == 60
        assert (await books.call(caller, output_tokens=40)).max_output_tokens == 40
        assert (await refusal(books.admit(caller))).status == 402
        assert (await books.call(await books.caller())).max_output_tokens is None


async def test_the_hold_is_at_the_dearest_target(database_url, tmp_path):
    async with open_books(database_url, tmp_path) as books:
        meter = await books.admit(await books.caller(budget_usd=0.1), also=["acme/dear"])
        assert meter.max_output_tokens == 50


async def test_a_retry_must_fit_beside_what_earlier_attempts_cost(database_url, tmp_path):
    async with open_books(database_url, tmp_path) as books:
        caller = await books.caller(budget_usd=0.15)
        meter = await books.admit(caller, max_output_tokens=100)
        generate(meter, 30)
        await books.finalizer.extend(meter)
        assert (await refusal(books.admit(caller, max_output_tokens=40))).status == 429
        generate(meter, 40)
        assert (await refusal(books.finalizer.extend(meter))).status == 402
        charge = await books.finalizer.finalize(meter, "closed")
        assert charge.spent_nanousd >= 70_000_000
        assert (await books.admit(caller)).max_output_tokens == (150_000_000 - charge.spent_nanousd) // 1_000_000


@pytest.mark.parametrize(
    ("budget", "still_spent", "renewed"),
    [("daily_budget_usd", (2030, 1, 15, 23, 59), (2030, 1, 16)), ("monthly_budget_usd", (2030, 1, 31), (2030, 2, 1))],
)
async def test_a_budget_renews_and_a_request_is_charged_to_the_period_that_admitted_it(
    database_url, tmp_path, set_clock, budget, still_spent, renewed
):
    async with open_books(database_url, tmp_path) as books:
        caller = await books.caller(**{budget: 0.1})
        set_clock(utc(2030, 1, 15))
        await books.call(caller, output_tokens=70)
        set_clock(utc(*still_spent))
        straddling = await books.admit(caller)
        assert straddling.max_output_tokens == 30
        set_clock(utc(*renewed))
        assert (await refusal(books.admit(caller))).status == 429
        await books.finish(straddling, 30)
        assert (await books.admit(caller)).max_output_tokens == 100


async def test_a_budget_added_later_counts_earlier_and_open_requests(database_url, tmp_path):
    secret = create_key(database_url, "late")
    async with open_books(database_url, tmp_path, ledger={"lease_s": 1}) as books:
        unlimited = await books.finalizer.authenticate(secret)
        await books.call(unlimited, output_tokens=20)
        running = await books.admit(unlimited)
        await trio.to_thread.run_sync(lambda: update_key(database_url, "late", budget_usd=0.1))
        caller = await books.finalizer.authenticate(secret)
        assert (await books.call(caller, output_tokens=0)).max_output_tokens == 80
        await books.finish(running, 30)
        await books.folded()
        assert (await books.admit(caller)).max_output_tokens == 50


async def test_a_plan_binds_each_end_user_across_a_projects_keys(database_url, tmp_path):
    plans = {"default": {"budget_usd": 0.02}, "pro": {"budget_usd": 0.5, "models": ["acme/f*"]}}
    async with open_books(database_url, tmp_path, plans=plans) as books:
        one, other, foreign = await books.caller(), await books.caller(), await books.caller("elsewhere")
        await books.call(one, user="ada", output_tokens=20)
        assert (await refusal(books.admit(other, user="ada"))).status == 402
        assert (await books.call(foreign, user="ada")).max_output_tokens == 20
        assert (await books.call(one, user="bob")).max_output_tokens == 20
        assert (await books.call(one, user="ada", plan="pro")).max_output_tokens == 480
        assert (await refusal(books.admit(one, "acme/dear", user="ada", plan="pro"))).status == 403
        assert (await refusal(books.admit(one, user="ada", plan="por"))).code == "unknown_plan"
        books.finalizer.reconfigure(settings_for(database_url, tmp_path, plans={"default": {"budget_usd": 1}}))
        assert (await books.admit(one, user="ada")).max_output_tokens == 970


async def test_a_refusal_by_the_plan_takes_nothing_from_the_key(database_url, tmp_path):
    async with open_books(database_url, tmp_path, plans={"default": {"max_streams": 1}}) as books:
        caller = await books.caller(rpm=2)
        await books.admit(caller, user="ada")
        assert (await refusal(books.admit(caller, user="ada"))).code == "too_many_streams"
        assert (await books.admit(caller, user="bob")).headers["X-RateLimit-Remaining"] == "0"


async def test_requests_a_minute_is_a_sliding_window(database_url, tmp_path, set_clock):
    async with open_books(database_url, tmp_path) as books:
        caller, start = await books.caller(rpm=2), 2_000_000_000
        set_clock(start)
        assert (await books.call(caller)).headers == {
            "X-RateLimit-Limit": "2",
            "X-RateLimit-Remaining": "1",
            "X-RateLimit-Reset": str(start + 60),
        }
        set_clock(start + 45)
        await books.call(caller)
        refused = await refusal(books.admit(caller))
        assert (refused.status, refused.headers["Retry-After"]) == (429, "15")
        set_clock(start + 60)
        await books.call(caller)
        assert (await refusal(books.admit(caller))).headers["Retry-After"] == "45"


async def test_tokens_a_minute_counts_open_input_and_settled_usage(database_url, tmp_path, set_clock):
    async with open_books(database_url, tmp_path) as books:
        caller, long = await books.caller(tpm=500), [{"role": "user", "content": "word " * 250}]
        set_clock(2_000_000_000)
        assert (await refusal(books.admit(caller, messages=long * 3))).code == "input_over_token_limit"
        first = await books.admit(caller, messages=long)
        assert (await refusal(books.admit(caller, messages=long))).status == 429
        await books.finish(first, 600)
        assert (await refusal(books.admit(caller))).headers["Retry-After"] == "60"
        set_clock(2_000_000_060)
        await books.admit(caller, messages=long)


async def test_a_limit_holds_when_two_workers_race(database_url, tmp_path):
    admitted = []

    async def try_one(books):
        try:
            admitted.append(await books.admit(caller))
        except ApiError as error:
            assert error.status == 429  # noqa: PT017

    async with open_books(database_url, tmp_path) as one, open_books(database_url, tmp_path) as other:
        caller = await one.caller(rpm=25)
        async with trio.open_nursery() as nursery:
            for books in (one, other) * 40:
                nursery.start_soon(try_one, books)
                await trio.sleep(0.001)
    assert len(admitted) == 25


async def test_an_idempotency_key_gives_the_first_ok_reply_once_charged(database_url, tmp_path):
    async with open_books(database_url, tmp_path) as books:
        caller, once = await books.caller(), {"idempotency_key": "order-1"}
        failed = await books.admit(caller, **once)
        assert (await refusal(books.admit(caller, **once))).code == "idempotency_key_in_use"
        await books.finalizer.finalize(failed, "unavailable", lambda _: b"never kept")
        await books.finish(await books.admit(caller, **once), reply=lambda _: b"first \0\xff")
        assert await books.finalizer.admit(new_meter(caller, **once)) == b"first \0\xff"
        assert (await refusal(books.admit(caller, temperature=1, **once))).code == "idempotency_key_reused"
        assert (await books.usage(caller, outcome="ok")).total.requests == 1

        elsewhere = new_meter(caller, **once)
        elsewhere.path = "/v1/messages"
        for other_scope in (elsewhere, new_meter(caller, user="ada", **once), new_meter(await books.caller(), **once)):
            assert await books.finalizer.admit(other_scope) is None


async def test_a_kept_reply_is_erased_when_it_expires(database_url, tmp_path):
    secret = f"the private answer {time.time()}".encode()
    folder = Path(database_url.removeprefix("sqlite:///")).parent

    async def erased():
        return not sql(database_url, "SELECT 1 FROM idempotent_replies")

    async with open_books(database_url, tmp_path, ledger={"lease_s": 1, "idempotency_ttl_s": 0.2}) as books:
        caller = await books.caller()
        await books.finish(await books.admit(caller, idempotency_key="k"), reply=lambda _: secret * 500)
        await until(erased)
        if database_url.startswith("sqlite"):  # read by another process: closing the files here would drop our locks

            async def off_the_disk():
                return (await trio.run_process(["grep", "-rqa", secret, folder], check=False)).returncode == 1

            await until(off_the_disk)
        await books.admit(caller, idempotency_key="k")
