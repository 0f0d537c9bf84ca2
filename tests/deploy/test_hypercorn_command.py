"""Hypercorn's own command, with the shipped file."""

import os
import signal
import socket
import ssl
import sys
import threading

import pytest
import trustme

from tests.support.gateway import REPO, eventually, frames
from tests.support.operating import Scrape, recorded
from tests.support.provider import HANG, done, text


def hypercorn(gateway, *args):
    command = [sys.executable, "-m", "hypercorn", "--config", REPO / "deploy/hypercorn.toml", "gateway.asgi:app"]
    return gateway.spawn([*command, "--bind", f"127.0.0.1:{gateway.port}", *args])


@pytest.mark.parametrize(("count", "kill"), [(2, os.kill), (1, os.killpg), (0, os.kill)])
def test_hypercorn_drains_and_loses_no_row(unstarted, provider, count, kill):
    process, go_on = hypercorn(unstarted, "--workers", str(count)), threading.Event()
    unstarted.wait_until_ready()
    eventually(lambda: Scrape(unstarted.http)("workers") == max(count, 1))
    finishing, endless = provider.script(text("a"), go_on, 0.5, done()), provider.script(text("a"), HANG)
    with unstarted.open(finishing) as first, unstarted.open(endless) as second:
        assert Scrape(unstarted.http)("open_streams") == 2
        kill(process.pid, signal.SIGTERM)
        go_on.set()
        assert list(frames(first))[-1] == "[DONE]"
        assert list(frames(second))[-1]["error"]["code"] == "timeout"
    assert process.wait(30) == 0
    assert [receipt.get("reason") for receipt in recorded(unstarted).values()] == [None, "shutdown"]
    assert "Traceback" not in unstarted.log


def test_hypercorn_with_tls_streams_and_does_not_offer_http2(unstarted, tmp_path):
    authority, pem = trustme.CA(), tmp_path / "server.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    hypercorn(unstarted, "--certfile", pem, "--keyfile", pem)
    unstarted.http.base_url = f"https://127.0.0.1:{unstarted.port}"
    unstarted.wait_until_ready()
    assert unstarted.stream("any").text == "word word word "
    context = ssl.create_default_context()
    authority.configure_trust(context)
    context.set_alpn_protocols(["h2", "http/1.1"])
    with context.wrap_socket(socket.create_connection(("127.0.0.1", unstarted.port)), server_hostname="127.0.0.1") as s:
        assert s.selected_alpn_protocol() == "http/1.1"


@pytest.mark.parametrize(("args", "named"), [((), "nonsense"), (("--worker-class", "asyncio"), "--worker-class trio")])
def test_hypercorn_does_not_serve_a_gateway_that_cannot_start(unstarted, args, named):
    unstarted.write_config("nonsense = 1")
    hypercorn(unstarted, *args).wait(60)
    assert named in unstarted.log
