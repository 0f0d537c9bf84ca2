"""Short runs of the load test and the benchmark, and the parts that they rely on to tell right from wrong."""

import argparse
import socket

import pytest

from tests.load.bounds import loopback
from tests.load.script import Ask, Script
from tests.load.tools import run_tool
from tests.load.transcript import Transcript
from tests.support.gateway import Gateway


def test_a_restart_under_load_refuses_no_connection_and_loses_no_row():
    status, output = run_tool("load", "--restart", "--users", 20, "--seconds", 2)
    assert status == 0, output
    for line in ("Restart:", "| first event |", "| gap between deltas |", "ok     none lost"):
        assert line in output


def test_the_benchmark_runs_every_case_and_compares_a_peer(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    peer = Gateway(tmp_path, f'[providers.p]\nprotocol = "openai-chat"\nbase_url = "http://127.0.0.1:{port}/v1"')
    address = f"{peer.url}/v1/chat/completions,{peer.process.pid}"
    try:
        status, output = run_tool(
            *("bench", "--smoke", "--provider-port", port, "--peer", f"twin={address}", "--peer", f"keyless={address}"),
            *("--peer-model", "twin=p/m", "--peer-header", f"twin=authorization: Bearer {peer.key}"),
        )
    finally:
        peer.stop()
    assert status == 0, output
    assert "twin failed" not in output
    assert "keyless failed `short`: status 401" in output
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in output.splitlines() if line.startswith("| `")]
    assert {f"`{line.split()[-1]}`" for line in output.splitlines() if line.startswith("round")} <= {r[0] for r in rows}
    own, _, twin, ratio, keyless, _ = next(row[2:] for row in rows if row[:2] == ["`short`", "CPU ms a request"])
    assert float(ratio) == pytest.approx(float(own) / float(twin), rel=0.03, abs=0.01)
    assert keyless == ""


@pytest.mark.parametrize(
    "url",
    ["http://192.0.2.1:80", "http://gateway.invalid:80", "http://127.0.0.1:80@192.0.2.1:80", "http://0.0.0.0:80", ""],
)
def test_only_a_loopback_address_is_taken(url):
    assert loopback("http://127.0.0.1:80/v1") == "http://127.0.0.1:80/v1"
    with pytest.raises(argparse.ArgumentTypeError, match="not a loopback address"):
        loopback(url)


@pytest.mark.parametrize(
    ("deltas", "end", "problem"),
    [
        ([" the", " and"], "message_end", None),
        ([" and", " the"], "message_end", "not what the provider sent"),
        ([" the"], "message_end", "not what the provider sent"),
        ([" the", " and"], "message_start", "not complete"),
    ],
)
def test_a_stream_counts_only_if_it_is_whole_and_in_order(deltas, end, problem):
    transcript = Transcript(Ask(Script(deltas=2), "ndjson"))
    transcript.begin(200, {})
    body = "".join(f'{{"type":"content_delta","delta":"{delta}"}}\n\n' for delta in deltas) + f'{{"type":"{end}"}}\n'
    for byte in body.encode():
        transcript.feed(bytes([byte]))
    found = transcript.seen().problem()
    assert problem in found if problem else found is None
