"""Signals, with one process and with a supervisor."""

import os
import signal
import threading

import httpx
import pytest

from tests.support.gateway import eventually, frames, providers_toml
from tests.support.operating import log_lines, recorded
from tests.support.provider import HANG, done, text

either = pytest.mark.parametrize("count", [1, 2])


def start(launch, count, config=""):
    return launch(config, args=("--workers", str(count)))


def unready(gateway):
    try:
        return gateway.http.get("/readyz", headers={"connection": "close"}).status_code == 503
    except httpx.TransportError:  # taken by a worker with no streams, just as it left
        return False


@pytest.mark.parametrize(("count", "kill"), [(1, os.kill), (2, os.kill), (2, os.killpg)])
def test_sigterm_fails_readiness_and_lets_a_stream_finish(launch, provider, count, kill):
    gateway, go_on = start(launch, count), threading.Event()
    with gateway.open(provider.script(text("a"), go_on, text("b"), done())) as response:
        kill(gateway.process.pid, signal.SIGTERM)
        eventually(lambda: unready(gateway))
        if count == 1:
            assert gateway.chat("any").json()["error"]["code"] == "shutting_down"
            assert gateway.http.get("/healthz").status_code == 200
        go_on.set()
        *_, end, last = frames(response)
    assert (end["type"], last, gateway.process.wait(30)) == ("message_end", "[DONE]", 0)
    assert [receipt["outcome"] for receipt in recorded(gateway).values()] == ["ok"]
    assert len(log_lines(gateway, event="request")) == 1


@either
def test_a_stream_past_the_drain_time_gets_an_error_frame_and_a_row(launch, provider, count):
    gateway = start(launch, count, "[streams]\ndrain_s = 0.3")
    with gateway.open(model := provider.script(text("some words"), HANG)) as response:
        gateway.process.terminate()
        *_, last = frames(response)
    assert (last["error"]["code"], gateway.process.wait(30)) == ("timeout", 0)
    [receipt] = recorded(gateway).values()
    assert (receipt["outcome"], receipt["reason"], receipt["usage"]) == ("timeout", "shutdown", last["usage"])
    eventually(lambda: provider.calls(model)[0].ended_at)


@either
def test_the_first_ctrl_c_drains_and_the_second_ends_the_streams(launch, provider, count):
    gateway, go_on = start(launch, count, "[streams]\ndrain_s = 600"), threading.Event()
    with gateway.open(provider.script(text("a"), go_on, text("b"), HANG)) as response:
        os.killpg(gateway.process.pid, signal.SIGINT)
        eventually(lambda: unready(gateway))
        go_on.set()
        events = frames(response)
        assert [next(events).get("delta") for _ in range(3)] == [None, "a", "b"]
        os.killpg(gateway.process.pid, signal.SIGINT)
        assert [event["type"] for event in events] == ["error"]
    assert gateway.process.wait(30) == 0


@either
def test_sighup_takes_new_routes_prices_and_providers_but_not_a_bad_file(launch, provider, count):
    gateway, go_on = start(launch, count), threading.Event()
    good = f"""{providers_toml(provider)}
        [providers.added]\nprotocol = "openai-chat"\nbase_url = "{provider.url}/v1"
        [routes.route]\ntargets = ["added/model"]
        [prices."added/model"]\ninput = 1000000\noutput = 0"""

    def costs():
        return {
            gateway.chat("route", headers={"connection": "close"}).json()["cost"]["estimated_usd"] for _ in range(9)
        }

    assert gateway.chat("route").status_code == 404
    with gateway.open(provider.script(text("a"), go_on, done())) as response:
        gateway.write_config(good)
        gateway.process.send_signal(signal.SIGHUP)
        eventually(lambda: len(log_lines(gateway, message="reloaded the configuration")) == count)
        go_on.set()
        assert list(frames(response))[-1] == "[DONE]"
    assert costs() == {11}

    gateway.write_config(good.replace("input =", "inptu ="))
    gateway.process.send_signal(signal.SIGHUP)
    [complaint] = eventually(lambda: log_lines(gateway, level="error"))
    assert "inptu" in complaint["message"]
    assert costs() == {11}


def test_sighup_keeps_the_database_and_says_so(launch, provider):
    gateway = launch()
    gateway.config_path.write_text(f"database = 'sqlite:///other.db'\n{providers_toml(provider)}")
    gateway.process.send_signal(signal.SIGHUP)
    eventually(lambda: log_lines(gateway, message="the change to `database` needs a restart"))
    assert gateway.receipt(gateway.stream("any").id)["outcome"] == "ok"
    assert not (gateway.folder / "other.db").exists()
