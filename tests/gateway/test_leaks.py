"""What a worker holds after many streams, and what it does when it runs out of file descriptors."""

import json
import random
import resource
import signal
import socket
import sys
from collections import Counter
from contextlib import ExitStack

import psutil
import pytest
import trio

from tests.support.gateway import REPO, chat_body, eventually, frames, providers_toml
from tests.support.operating import Commanded, Scrape, recorded
from tests.support.provider import DROP, HANG, ScriptedProvider, done, refusal, text

CONFIG = "[streams]\nretries = 0\n[server]\nstall_timeout_s = 1\n"
SCRIPTS = {
    "completes": [text("a", "b") + done()],
    "leaves": [text("a"), HANG],
    "drops": [text("a"), DROP],
    "is_refused": refusal(400),
    "times_out": [text("a"), HANG],
    "stalls": [text(*["word " * 200] * 100), HANG],
}
WEIGHTS = (55, 20, 10, 9, 5, 1)
CLIENTS = 40


@pytest.fixture
def own_provider():
    """It remembers every call, which would slow the tests that share the usual one."""
    provider = ScriptedProvider()
    for name, steps in SCRIPTS.items():
        provider.script(steps, model=name)
    yield provider
    provider.close()


@pytest.fixture
def counted(tmp_path, own_provider):
    gateway = Commanded(tmp_path, CONFIG + providers_toml(own_provider))
    serve = [sys.executable, "-m", "tests.support.census", "serve", "--bind", f"127.0.0.1:{gateway.port}"]
    gateway.spawn(serve, {"PYTHONPATH": str(REPO)})
    gateway.http.headers["connection"] = "close"
    gateway.wait_until_ready()
    yield gateway
    gateway.stop_all()


async def play(gateway, kinds, stalled):
    """Readers that stall are left open in `stalled`: it is for the gateway to drop them."""

    async def client():
        for kind in kinds:
            headers = "connection: close\r\n" + ("x-timeout-ms: 100\r\n" if kind == "times_out" else "")
            sock = trio.socket.socket()
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048 if kind == "stalls" else 65536)
            await sock.connect(("127.0.0.1", gateway.port))
            await sock.send(gateway.raw_request(chat_body(kind, stream=True), headers=headers))
            while await sock.recv(2048) and kind not in ("leaves", "stalls"):
                pass
            stalled.enter_context(sock) if kind == "stalls" else sock.close()

    async with trio.open_nursery() as nursery:
        for _ in range(CLIENTS):
            nursery.start_soon(client)


def census(gateway):
    (path := gateway.folder / "census.json").unlink(missing_ok=True)
    gateway.process.send_signal(signal.SIGUSR1)
    eventually(path.exists)
    return json.loads(path.read_text())


def level_after(gateway, provider, count, stalled):
    trio.run(play, gateway, iter(random.Random(count).choices(list(SCRIPTS), WEIGHTS, k=count)), stalled)
    eventually(lambda: Scrape(gateway.http)("open_streams") == provider.generating == 0)
    held = eventually(lambda: (held := census(gateway))["Relay"] == 0 and held)
    ports = Counter(one.raddr.port for one in gateway.process.net_connections() if one.raddr)
    pooled = ports.pop(provider.port, 0)
    assert pooled <= 2 * CLIENTS
    assert not ports
    return held | {"files": gateway.process.num_fds() - pooled, "rss": gateway.process.memory_info().rss}


def test_ten_thousand_mixed_streams_leave_nothing_behind(counted, own_provider):
    with ExitStack() as stalled:
        before = level_after(counted, own_provider, 1_000, stalled)
        after = level_after(counted, own_provider, 9_000, stalled)
    assert max(after["Meter"], after["Exchange"], after["Connection"]) < 20  # a task may remember its last one
    assert after["Task"] <= before["Task"] + 2
    assert after["files"] <= before["files"] + 6  # a database connection is opened when it is first needed
    assert after["blocks"] < before["blocks"] + 9_000  # less than one object for each stream
    assert after["rss"] < before["rss"] + 20 * 2**20
    outcomes = Counter(receipt["outcome"] for receipt in recorded(counted).values())
    assert (outcomes.total(), len(outcomes)) == (10_000, 5)
    assert "Traceback" not in counted.log


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="needs Linux, to limit another process")
def test_running_out_of_file_descriptors_does_not_kill_the_worker(launch, provider):
    gateway = launch()
    process = psutil.Process(gateway.process.pid)
    with gateway.open(provider.script(text("a"), 1.0, text("b"), done())) as open_stream, gateway.socket() as kept:
        limit = process.num_fds() + 10
        process.rlimit(resource.RLIMIT_NOFILE, (limit, limit))
        with ExitStack() as crowd:
            for _ in range(30):
                crowd.enter_context(gateway.socket())
            eventually(lambda: "EMFILE" in gateway.log)
            kept.sendall(gateway.raw_request(chat_body("any")))
            assert kept.recv(12) in (b"HTTP/1.1 200", b"HTTP/1.1 502", b"HTTP/1.1 503")
            assert list(frames(open_stream))[-1] == "[DONE]"
    eventually(lambda: gateway.stream("any").status == 200)
    assert gateway.receipt(open_stream.headers["x-request-id"])["outcome"] == "ok"
    assert gateway.log.count("EMFILE") < 5
