"""Metrics and the log."""

import os
import signal
import sys
import threading
from contextlib import ExitStack
from subprocess import PIPE

import pytest

from tests.support.gateway import PROVIDER_KEY, chat_body, eventually, frames, providers_toml
from tests.support.operating import Commanded, Scrape, log_lines, workers
from tests.support.provider import DROP, HANG, done, refusal, text

TOKEN = "a-token-for-the-scraper"
CLOSE = {"connection": "close"}
ROUTED = """
[routes.route]
targets = ["chat/down", "chat/priced"]
[prices."chat/priced"]
input = 1000
output = 2000
"""


@pytest.fixture(scope="module")
def watched(launch_for_module, provider):
    provider.script(refusal(401), model="down")
    return launch_for_module(ROUTED, env={"ROADIE_METRICS_TOKEN": TOKEN})


def as_project(gateway, project):
    client = gateway.client(gateway.create_key(project=project))
    return client, lambda model, **fields: client.post("/v1/chat", json=chat_body(model, stream=True, **fields))


def test_metrics_count_what_the_receipts_say(watched, provider):
    client, stream = as_project(watched, "counted")
    stream("route")
    stream(provider.script(text("a"), 0.05, DROP))
    seen = Scrape(client)
    assert seen("requests_total", outcome="ok", provider="chat", model="chat/priced") == 1
    assert seen("requests_total", outcome="provider_stream_interrupted", reason="dropped") == 1
    assert seen("fallbacks_total") == seen("failed_attempts_total", model="chat/down", failure="refused") == 1
    assert [seen("tokens_total", direction=way, source="provider") for way in ("input", "output")] == [11, 3]
    assert (seen("cost_usd_total"), seen("unpriced_requests_total")) == (0.017, 1)
    for histogram in ("time_to_first_event_seconds", "request_duration_seconds"):
        assert seen(f"{histogram}_count") == seen(f"{histogram}_bucket", le="60.0") == 2
    assert seen("request_duration_seconds_sum") > max(0.05, seen("time_to_first_event_seconds_sum"))
    assert "\nroadie_ledger_backlog 0.0\n" in seen.text


def test_a_key_sees_its_own_project_and_the_token_sees_all(watched):
    (ours, stream), (theirs, _) = as_project(watched, "ours"), as_project(watched, "theirs")
    stream("any")
    minted = ours.post("/v1/client-tokens", json={"end_user": {"id": "u"}}).json()["token"]
    assert [watched.client(key).get("/metrics").status_code for key in (TOKEN + "x", minted)] == [401, 403]
    assert watched.http.get("/metrics", headers={"authorization": ""}).status_code == 401
    assert watched.client(TOKEN).get("/v1/models").status_code == 401
    assert (Scrape(ours)("requests_total"), Scrape(theirs)("requests_total")) == (1, 0)
    assert "refusals" not in Scrape(theirs).text
    everything = Scrape(watched.client(TOKEN))
    assert everything("requests_total", project="ours") == everything("refusals_total", code="key_required") == 1


def test_a_client_cannot_create_labels(watched):
    client, stream = as_project(watched, "labels")
    for number in range(5):
        stream(f"chat/chosen{number}", user=f"chosen{number}", metadata={"chosen": "chosen"})
        stream(f"chosen{number}/model")
        client.get(f"/chosen{number}")
    seen = Scrape(watched.client(TOKEN))
    assert seen("requests_total", project="labels", model="other") == 5
    assert "chosen" not in seen.text


def test_each_request_logs_one_line_without_content_or_secrets(watched, provider):
    private = {"content": "private", "user": "private", "metadata": {"note": "private"}}
    once = {"headers": {"idempotency-key": "private"}, **private}
    replies = [
        watched.chat("route", **once),
        watched.chat("route", **once),
        watched.chat(provider.script(refusal(400, f"private {PROVIDER_KEY}")), **private),
        watched.chat("any", private="field"),
    ]
    ids = [reply.headers["x-request-id"] for reply in replies]
    eventually(lambda: log_lines(watched, id=ids[-1]))
    [ok], [replay], [failed], [refused] = (log_lines(watched, id=one) for one in ids)
    expected = {"outcome": "ok", "model": "chat/priced", "attempts": 2, "input_tokens": 11, "cost_usd": 0.017}
    assert expected.items() <= ok.items()
    assert (replay["event"], failed["reason"], refused["status"]) == ("replay", "rejected", 400)
    assert not [secret for secret in ("private", "word", watched.key, PROVIDER_KEY, TOKEN) if secret in watched.log]


def test_metrics_and_the_request_log_can_be_turned_off(launch):
    gateway = launch("[telemetry]\nmetrics = false\nrequest_log = false")
    answer = gateway.stream("any")
    assert gateway.http.get("/metrics").json()["error"]["code"] == "metrics_off"
    assert (gateway.stop(signal.SIGTERM), answer.error, log_lines(gateway)) == (0, None, [])


def test_counters_outlive_their_workers_and_gauges_do_not(launch, provider):
    gateway, go_on = launch(args=("--workers", "2")), threading.Event()
    for count in range(1, 11):
        gateway.stream("any", headers=CLOSE)
        assert Scrape(gateway.http)("requests_total") == count
    with ExitStack() as streams:
        ending = streams.enter_context(gateway.open(provider.script(text("a"), go_on, done()), headers=CLOSE))
        for _ in range(7):
            streams.enter_context(gateway.open(provider.script(text("a"), HANG)))
        assert Scrape(gateway.http)("open_streams") == 8
        go_on.set()
        list(frames(ending))
        assert Scrape(gateway.http)("open_streams") == 7
        for worker in workers(gateway):
            worker.kill()
        eventually(lambda: gateway.log.count("killed by signal") == 2)
    seen = Scrape(gateway.http)
    assert (seen("requests_total"), seen("open_streams")) == (11, 0)
    gateway.stream("any")
    assert Scrape(gateway.http)("requests_total") == 12


@pytest.mark.parametrize("pipe", ["full", "closed"])
def test_a_log_that_nobody_reads_stops_nothing(tmp_path, provider, pipe):
    gateway = Commanded(tmp_path, providers_toml(provider), env={"ROADIE_METRICS_TOKEN": TOKEN})
    serve = [sys.executable, "-m", "gateway", "serve", "--bind", f"127.0.0.1:{gateway.port}"]
    process = gateway.spawn(serve, stdout=PIPE, stderr=PIPE, pipesize=4096)
    try:
        if pipe == "closed":
            process.stdout.close()
            process.stderr.close()
        gateway.wait_until_ready()
        assert {gateway.stream("any").error for _ in range(60)} == {None}
        if pipe == "closed":
            eventually(lambda: Scrape(gateway.client(TOKEN))("log_lines_dropped_total") == 60)
        os.kill(process.pid, signal.SIGTERM)
        assert process.wait(30) == 0
    finally:
        gateway.stop_all()
