"""Clients' connections, on bare sockets: Quart's test client would bypass Hypercorn."""

import socket
import struct
import time

import h2.connection
import pytest

from tests.support.gateway import chat_body, eventually
from tests.support.provider import HANG, done, text


@pytest.fixture(scope="module")
def strict(launch_for_module):
    return launch_for_module("[server]\nheader_timeout_s = 1\nbody_timeout_s = 1\nkeep_alive_s = 1")


def until_closed(sock):
    return b"".join(iter(lambda: sock.recv(65536), b""))


def test_http2_is_refused_and_its_late_body_does_no_harm(gateway):
    client = h2.connection.H2Connection()
    client.initiate_connection()
    client.send_headers(1, [(":method", "POST"), (":path", "/v1/chat"), (":scheme", "http"), (":authority", "x")])
    with gateway.socket() as sock:
        sock.sendall(client.data_to_send())
        assert sock.recv(65536).startswith(b"HTTP/1.1 4")
        client.send_data(1, b"{}", end_stream=True)
        sock.sendall(client.data_to_send())
    assert gateway.http.get("/healthz").status_code == 200


@pytest.mark.parametrize("protocol", ["h2c", "websocket"])
def test_an_upgrade_is_declined(gateway, protocol):
    response = gateway.http.get("/healthz", headers={"connection": "upgrade", "upgrade": protocol})
    assert (response.http_version, response.json()) == ("HTTP/1.1", {"status": "ok"})


def test_connection_close_is_obeyed_after_a_stream(gateway):
    with gateway.socket(chat_body("any", stream=True), headers="connection: close\r\n") as sock:
        assert until_closed(sock).endswith(b"data: [DONE]\n\n\r\n0\r\n\r\n")


def test_http_1_0_gets_a_stream_without_chunks(gateway):
    with gateway.socket() as sock:
        sock.sendall(gateway.raw_request(chat_body("any", stream=True)).replace(b"HTTP/1.1", b"HTTP/1.0"))
        body = until_closed(sock).partition(b"\r\n\r\n")[2]
    assert body.startswith(b'data: {"type":"message_start"')
    assert body.endswith(b"data: [DONE]\n\n")


def test_a_connection_serves_request_after_request_and_closes_when_idle(strict):
    with strict.socket() as sock:
        for _ in range(3):
            sock.sendall(strict.raw_request(chat_body("any", stream=True)))
            received = b""
            while not received.endswith(b"\r\n0\r\n\r\n"):
                received += sock.recv(65536) or pytest.fail("closed early")
        assert until_closed(sock) == b""


def test_expect_100_continue(gateway):
    head, _, body = gateway.raw_request(chat_body("any"), headers="expect: 100-continue\r\n").partition(b"\r\n\r\n")
    with gateway.socket() as sock:
        sock.sendall(head + b"\r\n\r\n")
        assert sock.recv(65536).startswith(b"HTTP/1.1 100")
        sock.sendall(body)
        assert sock.recv(65536).startswith(b"HTTP/1.1 200")


def test_a_pipelined_request_is_declined_by_closing(gateway, provider):
    model = provider.script(text("a"), done())
    with gateway.socket() as sock:
        sock.sendall(gateway.raw_request(chat_body(model)) * 2)
        received = until_closed(sock)
    assert (received.count(b"HTTP/1.1 200"), len(provider.calls(model))) == (1, 1)
    assert b"connection: close" in received


@pytest.mark.parametrize("reset", [False, True])
def test_stray_bytes_after_a_request_do_not_hide_a_disconnect(gateway, provider, reset):
    model = provider.script(text("a"), HANG)
    with gateway.socket(chat_body(model, stream=True)) as sock:
        sock.recv(65536)
        sock.sendall(b"\r\n")
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
    assert eventually(lambda: provider.calls(model)[0].ended_at, timeout_s=5)


def test_slow_headers_are_dropped(strict):
    def trickle(sock):
        for _ in range(200):
            sock.sendall(b"x-slow: 1\r\n")
            time.sleep(0.1)

    with strict.socket() as sock:
        sock.sendall(b"POST /v1/chat HTTP/1.1\r\n")
        with pytest.raises(ConnectionError):
            trickle(sock)


def test_a_slow_body_gets_a_408(strict):
    with strict.socket() as sock:
        sock.sendall(strict.raw_request(chat_body("any"))[:-5])
        assert until_closed(sock).startswith(b"HTTP/1.1 408")


def test_a_declared_size_past_the_limit_is_refused_before_the_body(gateway):
    with gateway.socket() as sock:
        sock.sendall(gateway.raw_request({}).replace(b"content-length: 2", b"content-length: 99999999"))
        assert until_closed(sock).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize(
    "garbage",
    [
        b"\x16\x03\x01\x02\x00\x01\r\n\r\n",
        b"GET /healthz HTTP/1.1\r\nhost: x\r\nx: " + b"y" * 300_000,
        b"POST /v1/chat HTTP/1.1\r\nhost: x\r\ntransfer-encoding: chunked\r\n\r\nzz\r\n",
        b"GET http://[ HTTP/1.1\r\nhost: x\r\nconnection: close\r\n\r\n",
        b"GET ?x HTTP/1.1\r\nhost: x\r\nconnection: close\r\n\r\n",
        b"GET /nothing HTTP/1.1\r\nhost: \xff..[\r\nconnection: close\r\n\r\n",
    ],
    ids=["TLS", "endless header", "bad chunk", "bad URL", "no path", "bad host"],
)
def test_garbage_gets_a_4xx_and_the_worker_lives(gateway, garbage):
    with gateway.socket() as sock:
        sock.sendall(garbage)
        assert until_closed(sock).startswith(b"HTTP/1.1 4")
    assert gateway.http.get("/healthz").status_code == 200
    assert "Traceback" not in gateway.log
