"""A database that fails, hangs or is wrong, and workers that stop."""

import sqlite3
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import trio
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from finalizer.errors import SetupError
from finalizer.keys import create_key, list_keys
from finalizer.ledger import schema, tables
from finalizer.ledger.database import Database, UnavailableError
from finalizer.ledger.journal import Journal
from finalizer.ledger.schema import open_database
from finalizer.upkeep import Upkeep
from tests.finalizer.books import generate, new_meter, open_books, refusal, sql, until

QUICK = {"lease_s": 1, "settle_wait_s": 0.3}


def spooled(folder):
    return list((folder / "spool").glob("*.json"))


async def drained(books, folder):
    async def empty():
        return books.finalizer.healthy and not books.finalizer.backlog and not spooled(folder)

    await until(empty)


@asynccontextmanager
async def locked(url):
    """Holds the write lock, as a stuck program would."""
    taken, release = threading.Event(), threading.Event()

    def hold(session):
        if url.startswith("postgresql"):
            session.cursor.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        taken.set()
        release.wait()

    with open_database(url) as database:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trio.to_thread.run_sync, database.write, hold)
            await trio.to_thread.run_sync(taken.wait, 30)
            try:
                yield
            finally:
                release.set()


@pytest.fixture
def around_posts(monkeypatch):
    """Wraps each transaction that opens or settles requests."""

    def install(wrapper):
        write = Database.write

        def wrapped(self, work):
            posts = getattr(work, "__qualname__", "").startswith("Writer.")
            return wrapper(lambda inner=work: write(self, inner), work) if posts else write(self, work)

        monkeypatch.setattr(Database, "write", wrapped)

    return install


@pytest.mark.parametrize("committed", [False, True], ids=["before the commit", "acknowledgement lost"])
async def test_a_failed_write_is_retried_and_nothing_doubles(database_url, tmp_path, around_posts, committed):
    tries = []

    def fail_every_other(write, work):
        def then_fail(session):
            work(session)
            raise UnavailableError("connection lost")

        tries.append(True)
        if len(tries) % 2 == 0:
            return write()
        write() if committed else write(then_fail)
        raise UnavailableError("connection lost")

    async with open_books(database_url, tmp_path) as books:
        caller = await books.caller(budget_usd=0.1, rpm=2, max_streams=1)
        around_posts(fail_every_other)
        await books.finish(await books.admit(caller, idempotency_key="k"), 30, lambda _: b"kept")
        assert await books.finalizer.admit(new_meter(caller, idempotency_key="k")) == b"kept"
        assert (await books.admit(caller)).max_output_tokens == 70
        assert len(tries) == 8
        assert (await books.usage(caller)).total.output_tokens == 30


async def test_a_row_that_opens_after_admission_gave_up_is_failed_and_free(database_url, tmp_path, around_posts):
    release = threading.Event()
    async with open_books(database_url, tmp_path, ledger={"admit_wait_s": 1.5}) as books:
        caller = await books.caller(max_streams=1)
        around_posts(lambda write, _: (release.wait(), write()))
        meter = new_meter(caller, "acme/both")
        try:
            assert (await refusal(books.finalizer.admit(meter))).status == 503
        finally:
            release.set()
        await drained(books, tmp_path)
        receipt = await books.final(meter)
        assert (receipt.outcome, receipt.usage.total_tokens, receipt.cost) == ("failed", 0, None)
        await books.admit(caller)


async def test_a_refused_settlement_spares_its_batch_and_is_kept(database_url, tmp_path, monkeypatch):
    post = Journal.post

    def refuse_one(self, session, openings, settlements):
        if any(each.receipt.id == meters[2].id and not each.provisional for each in settlements):
            raise ValueError("refused")
        post(self, session, openings, settlements)

    async with open_books(database_url, tmp_path, ledger={"lease_s": 1}) as books:
        caller = await books.caller()
        meters = [await books.admit(caller) for _ in range(5)]
        monkeypatch.setattr(Journal, "post", refuse_one)
        async with trio.open_nursery() as nursery:
            for meter in meters:
                nursery.start_soon(books.finish, meter)
        assert (await books.usage(caller, outcome="ok")).total.requests == 4
        assert (await books.final(meters[2])).reason == "gateway_error"
        monkeypatch.undo()
        assert (await books.final(meters[2], revision=1)).outcome == "ok"


async def test_a_locked_database_refuses_new_requests_and_spools_endings(database_url, tmp_path):
    async with open_books(database_url, tmp_path, ledger=QUICK | {"admit_wait_s": 1.5}) as books:
        caller = await books.caller()
        meter = await books.admit(caller)
        async with locked(database_url):
            await books.finish(meter)
            [file] = spooled(tmp_path)
            assert stat.S_IMODE(file.stat().st_mode) == 0o600
            assert (await refusal(books.admit(caller))).status == 503
            assert not books.finalizer.healthy
        await drained(books, tmp_path)
        assert (await books.final(meter)).outcome == "ok"
        assert (await books.usage(caller)).total.output_tokens == 10


async def test_the_next_worker_replays_what_was_spooled_at_exit(database_url, tmp_path, around_posts):
    def fail(_write, _work):
        raise UnavailableError("gone")

    async with open_books(database_url, tmp_path, ledger=QUICK | {"lease_s": 1000}) as books:
        meter = await books.admit(await books.caller())
        around_posts(fail)
        await books.finish(meter)
    [file] = spooled(tmp_path)
    file.with_stem(f"{file.stem}copy").write_bytes(file.read_bytes())
    file.with_stem(f"{file.stem}cut").write_bytes(file.read_bytes()[:50])
    async with open_books(database_url, tmp_path) as books:
        assert [(each.id, each.outcome) for each in (await books.page(meter.caller)).data] == [(meter.id, "ok")]
    assert [each.suffix for each in (tmp_path / "spool").iterdir()] == [".damaged"]


async def test_a_full_sqlite_database_is_503_until_there_is_room(tmp_path, monkeypatch):
    url, most_pages, write = f"sqlite:///{tmp_path}/full.db", 10**9, Database.write

    def capped(self, work):
        return write(
            self, lambda session: (session.cursor.execute(f"PRAGMA max_page_count={most_pages}"), work(session))[1]
        )

    monkeypatch.setattr(Database, "write", capped)
    async with open_books(url, tmp_path, ledger=QUICK) as books:
        caller, large = await books.caller(), {"note": "x" * 8000}
        meters = [await books.admit(caller, metadata=large) for _ in range(3)]
        most_pages = 1
        assert (await refusal(books.admit(caller, metadata=large))).status == 503
        for meter in meters:
            await books.finish(meter)
        most_pages = 10**9
        await drained(books, tmp_path)
        await books.call(caller)
        assert (await books.usage(caller, outcome="ok")).total.requests == 4


async def test_a_postgres_outage_longer_than_the_lease_is_not_a_crash(postgres, tmp_path):
    url, ledger = postgres.new_database(), QUICK | {"lease_s": 2}
    async with open_books(url, tmp_path, ledger=ledger) as one, open_books(url, tmp_path, ledger=ledger) as other:
        caller = await one.caller()
        ends_during, ends_after = await one.admit(caller), await other.admit(caller)
        await trio.sleep(2.2)  # both workers may now judge others
        await trio.to_thread.run_sync(postgres.stop)
        try:
            await one.finish(ends_during)
            assert (await refusal(one.admit(caller))).status == 503
            await trio.sleep(2)
        finally:
            await trio.to_thread.run_sync(postgres.start)
        await drained(one, tmp_path)
        await drained(other, tmp_path)
        await other.finish(ends_after)
        assert [(each.outcome, each.revision) for each in (await one.page(caller)).data] == [("ok", 0)] * 2


async def test_a_worker_taken_for_crashed_corrects_its_receipt_once(database_url, tmp_path, monkeypatch):
    renew, silent = Upkeep.renew, []

    async def renew_unless_silent(self):
        if self not in silent:
            await renew(self)

    monkeypatch.setattr(Upkeep, "renew", renew_unless_silent)
    async with (
        open_books(database_url, tmp_path, ledger=QUICK) as slow,
        open_books(database_url, tmp_path, ledger=QUICK) as other,
    ):
        caller = await slow.caller(budget_usd=1)
        meter = await slow.admit(caller, user="ada")
        generate(meter, 100)

        async def saved():
            return (await other.finalizer.receipt(caller, meter.id)).usage.output_tokens

        await until(saved)
        silent.append(slow.finalizer._upkeep)
        crashed = await other.final(meter)
        assert (crashed.reason, crashed.usage.source) == ("gateway_crashed", "estimated")
        assert 80 <= crashed.usage.output_tokens <= 150
        cursor = (await other.page(caller)).next_cursor

        await slow.finish(meter, 300)
        await other.final(meter, revision=1)
        [correction] = (await other.page(caller, cursor=cursor)).data
        assert (correction.id, correction.outcome, correction.usage.output_tokens) == (meter.id, "ok", 300)
        for groups in (["outcome"], ["user"], ["user", "outcome"]):
            [row] = (await other.usage(caller, group_by=groups)).data
            assert (row.requests, row.output_tokens, row.estimated_requests) == (1, 300, 0)
        assert (await other.admit(caller)).max_output_tokens == 700


async def test_a_request_lost_before_any_progress_is_charged_its_input(database_url, tmp_path):
    async with open_books(database_url, tmp_path, ledger={"lease_s": 1000}) as gone:
        meter = await gone.admit(await gone.caller(), "acme/both")
    async with open_books(database_url, tmp_path, ledger=QUICK) as books:
        receipt = await books.final(meter)
    assert (receipt.reason, receipt.usage.output_tokens) == ("gateway_crashed", 0)
    assert receipt.cost.estimated_usd == pytest.approx(receipt.usage.input_tokens / 1000) != 0


async def test_a_cancel_that_comes_before_the_relay_listens_is_delivered(database_url, tmp_path):
    async with open_books(database_url, tmp_path) as books, trio.open_nursery() as nursery:
        meter, cancelled = await books.admit(await books.caller()), trio.Event()
        nursery.start_soon(books.finalizer.cancel, meter.caller, meter.id)
        await trio.sleep(0.2)
        meter.on_cancel = cancelled.set
        with trio.fail_after(30):
            await cancelled.wait()
        await books.finalizer.finalize(meter, "cancelled")


async def test_of_workers_that_start_together_one_gets_the_first_key(database_url, tmp_path):
    made = []

    async def start():
        async with open_books(database_url, tmp_path) as books:
            made.append(await books.finalizer.ensure_first_key())

    async with trio.open_nursery() as nursery:
        for _ in range(4):
            nursery.start_soon(start)
    assert (len(made), made.count(None)) == (4, 3)


def test_concurrent_migrations_give_the_declared_tables(database_url):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: create_key(database_url, name), "abcd"))
    assert len(list_keys(database_url)) == 4
    with open_database(database_url) as database, database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
    scripts = ScriptDirectory(Path(schema.__file__).with_name("migrations"))
    assert tuple(script.revision for script in scripts.walk_revisions()) == schema.REVISIONS[::-1]


def test_a_database_from_a_newer_release_is_refused(database_url):
    create_key(database_url, "first")
    sql(database_url, "UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(SetupError, match="9999, from a newer release"):
        create_key(database_url, "second")


def test_a_newer_sqlite_file_is_left_byte_for_byte(tmp_path):
    file = tmp_path / "newer.db"
    connection = sqlite3.connect(file)
    connection.executescript("CREATE TABLE alembic_version (version_num); INSERT INTO alembic_version VALUES ('9999')")
    connection.close()
    before = file.read_bytes()
    with pytest.raises(SetupError, match="newer release"):
        create_key(f"sqlite:///{file}", "key")
    assert file.read_bytes() == before


def test_a_key_is_stored_hashed_in_a_private_file(tmp_path):
    secret, file = create_key(f"sqlite:///{tmp_path}/keys.db", "key"), tmp_path / "keys.db"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert secret[3:].encode() not in file.read_bytes()


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("mysql://me:hunter2@127.0.0.1/db", "must be sqlite"),
        ("hunter2", "must be sqlite"),
        ("sqlite://", "must name a file"),
        ("sqlite:///{folder}/missing/roadie.db", "No such file"),
        ("sqlite:///{folder}/notes.txt", "not a database"),
    ],
)
def test_a_wrong_database_is_named_without_its_password(url, cause, tmp_path):
    (tmp_path / "notes.txt").write_text("not a ledger\n" * 100)
    with pytest.raises(SetupError, match=cause) as caught:
        create_key(url.format(folder=tmp_path), "key")
    assert "hunter2" not in str(caught.value)


def test_a_missing_postgres_database_is_named_without_its_password(postgres):
    url = postgres.url("absent").replace("roadie@", "roadie:hunter2@") + "?password=hunter2"
    with pytest.raises(SetupError, match='"absent" does not exist') as caught:
        create_key(url, "key")
    assert "hunter2" not in str(caught.value)
