"""Two gateway processes on one database: crashes, budgets, cancels and revocation."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack

import pytest

from finalizer.keys import revoke_key
from tests.finalizer.books import sql
from tests.support.gateway import eventually, frames
from tests.support.provider import DROP, HANG, done, refusal, text

CONFIG = """
[ledger]
lease_s = 2
[prices]
"chat/dime-sqlite" = { input = 0, output = 1000 }
"chat/dime-postgr" = { input = 0, output = 1000 }
"""


@pytest.fixture(scope="module")
def workers(launch_for_module, new_database):
    database = new_database()
    return [launch_for_module(CONFIG, database=database) for _ in range(2)]


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def first_delta(stack, worker, model, **options):
    """Opens a stream and reads up to its first text. Returns its id and the rest of its frames."""
    response = stack.enter_context(worker.open(model, **options))
    assert response.status_code == 200
    rest = frames(response)
    stack.callback(rest.close)  # keeps it alive: collecting it would close the connection
    assert [next(rest)["type"], next(rest)["type"]] == ["message_start", "content_delta"]
    return response.headers["x-request-id"], rest


def test_after_kill_9_every_request_has_one_final_row(workers, provider):
    doomed, survivor = workers
    key, hanging = doomed.create_key(project="crash", max_streams=10), provider.script(text("word " * 100), HANG)

    def listed(**query):
        return survivor.http.get("/v1/requests", params={"limit": 1000, **query}, headers=bearer(key)).json()["data"]

    with ExitStack() as stack:
        finished = [doomed.stream("any", headers=bearer(key)) for _ in range(100)]
        cut = [first_delta(stack, doomed, hanging, headers=bearer(key))[0] for _ in range(10)]
        assert survivor.chat("any", headers=bearer(key)).json()["error"]["code"] == "too_many_streams"
        eventually(lambda: all(each["usage"]["output_tokens"] for each in listed(status="open")))
        doomed.stop(signal.SIGKILL)
    doomed.start()
    eventually(lambda: not listed(status="open"))
    receipts = {each["id"]: each for each in listed()}
    assert len(listed()) == len(receipts) == 110
    assert all(receipts[each.id]["usage"] == each.last["usage"] for each in finished)
    assert {receipts[id_]["reason"] for id_ in cut} == {"gateway_crashed"}
    assert all(80 <= receipts[id_]["usage"]["output_tokens"] <= 150 for id_ in cut)
    with ExitStack() as stack:
        for _ in range(10):
            first_delta(stack, survivor, hanging, headers=bearer(key))


def test_a_write_that_the_database_fails_once_is_retried(workers, provider):
    worker, release = workers[0], threading.Event()
    if worker.database.startswith("sqlite"):  # SQLite has nothing that a rollback spares, so the failure is timed
        until = time.time() + 1.5
        fail = "CREATE TRIGGER fail BEFORE INSERT ON receipts WHEN (julianday('now') - 2440587.5) * 86400 < {} "
        setup, undo = [fail.format(until) + "BEGIN SELECT abs(-9223372036854775807 - 1); END"], "DROP TRIGGER fail"
    else:
        body = "BEGIN IF nextval('tries') = 1 THEN RAISE disk_full; END IF; RETURN NEW; END"
        setup = [
            "CREATE SEQUENCE tries",
            f"CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ {body} $$",
            "CREATE TRIGGER fail BEFORE INSERT ON receipts FOR EACH ROW EXECUTE FUNCTION fail()",
        ]
        undo = "DROP TRIGGER fail ON receipts"
    key = worker.create_key(project="flaky")
    with ExitStack() as stack:
        _, rest = first_delta(stack, worker, provider.script(text("Hi"), release, done()), headers=bearer(key))
        for statement in setup:
            sql(worker.database, statement)
        release.set()
        assert next(rest)["type"] == "message_end"

    def total():
        found = worker.http.get("/v1/usage", headers=bearer(key)).json()["total"]
        return found["requests"] and found

    assert eventually(total).items() >= {"requests": 1, "input_tokens": 11, "output_tokens": 7}.items()
    sql(worker.database, undo)


def test_fifty_calls_on_two_workers_never_pass_a_budget(workers, provider):
    key, release, statuses = workers[0].create_key(project="dollar", budget_usd=1), threading.Event(), []
    model = provider.script(text("Hi"), release, done(output_tokens=100), model=f"dime-{workers[0].database[:6]}")

    def call(number):
        return workers[number % 2].stream(model, max_output_tokens=100, headers=bearer(key)).status

    with ThreadPoolExecutor(50) as pool:
        try:
            for finished in as_completed([pool.submit(call, number) for number in range(50)], timeout=30):
                statuses.append(finished.result())
                if len(statuses) == 40:
                    release.set()
        finally:
            release.set()
    assert statuses == [429] * 40 + [200] * 10
    assert (call(0), call(1), len(provider.calls(model))) == (402, 402, 10)
    assert workers[1].http.get("/v1/usage", headers=bearer(key)).json()["total"]["cost"] == {"estimated_usd": 1.0}


def test_a_budget_refuses_a_model_with_no_price(workers, provider):
    model = provider.script(text("Hi"), done())
    response = workers[0].chat(model, headers=bearer(workers[0].create_key(budget_usd=5)))
    assert (response.status_code, provider.calls(model)) == (400, [])
    assert f'[prices."chat/{model}"]' in response.json()["error"]["message"]


def test_every_ending_frees_the_one_stream_of_a_key(workers, provider):
    one, other = workers
    headers, hanging = bearer(one.create_key(max_streams=1)), provider.script(text("Hi"), HANG)

    def cancel():
        with ExitStack() as stack:
            id_, _ = first_delta(stack, one, hanging, headers=headers)
            assert other.chat("any", headers=headers).status_code == 429
            other.http.post(f"/v1/requests/{id_}/cancel")
        return id_

    def leave():
        with ExitStack() as stack:
            return first_delta(stack, one, hanging, headers=headers)[0]

    endings = {
        None: lambda: one.stream("any", headers=headers).id,
        "closed": leave,
        "cancelled": cancel,
        "dropped": lambda: one.stream(provider.script(text("Hi"), 0.05, DROP), headers=headers).id,
        "deadline": lambda: one.stream(hanging, headers=headers | {"x-timeout-ms": "300"}).id,
        "rejected": lambda: one.stream(provider.script(refusal(400)), headers=headers).id,
    }
    for reason, end in endings.items():
        assert other.receipt(end()).get("reason") == reason
        assert other.chat("any", headers=headers).status_code == 200


def test_a_cancel_on_another_worker_stops_the_provider_and_returns_the_final_receipt(workers, provider):
    model = provider.script(text("Hi"), HANG)
    with ExitStack() as stack:
        id_, rest = first_delta(stack, workers[0], model)
        receipt = workers[1].http.post(f"/v1/requests/{id_}/cancel").json()
        [last] = rest
    assert (receipt["status"], receipt["outcome"], receipt["reason"]) == ("final", "client_disconnected", "cancelled")
    assert (last["error"]["code"], last["usage"]) == ("request_cancelled", receipt["usage"])
    eventually(lambda: provider.calls(model)[0].ended_at)
    assert workers[0].http.post(f"/v1/requests/{id_}/cancel").json() == receipt


def test_revoking_a_key_stops_it_and_its_tokens_on_every_worker(workers):
    key = workers[0].create_key()
    minted = workers[0].http.post("/v1/client-tokens", json={"end_user": {"id": "ada"}}, headers=bearer(key))

    def statuses():
        secrets = (key, minted.json()["token"])
        return {worker.chat("any", headers=bearer(secret)).status_code for worker in workers for secret in secrets}

    assert statuses() == {200}
    revoke_key(workers[0].database, key)
    assert statuses() == {401}


def test_an_idempotent_repeat_on_another_worker_gets_the_first_reply(workers, provider):
    model, headers = provider.script(text("Hi"), done()), {"idempotency-key": "order-7"} | bearer(workers[0].key)
    first, repeat = (worker.chat(model, headers=headers) for worker in workers)
    assert (repeat.content, repeat.headers["idempotent-replayed"]) == (first.content, "true")
    assert len(provider.calls(model)) == 1
    assert workers[1].chat(model, "Another body", headers=headers).status_code == 409


def test_while_postgres_is_down_new_calls_are_503_and_open_streams_are_recorded_later(launch, postgres, provider):
    worker, release = launch("[ledger]\nsettle_wait_s = 0.3", database=postgres.new_database()), threading.Event()
    with ExitStack() as stack:
        id_, rest = first_delta(stack, worker, provider.script(text("Hi"), release, done()))
        postgres.stop()
        try:
            release.set()
            end = next(rest)
            assert worker.chat("any").json()["error"]["code"] == "ledger_unavailable"
            eventually(lambda: worker.http.get("/readyz").status_code == 503)
            worker.stop(signal.SIGKILL)
        finally:
            postgres.start()
    worker.start()
    receipt = worker.receipt(id_)
    assert (receipt["outcome"], receipt["usage"], receipt.get("revision")) == ("ok", end["usage"], None)
