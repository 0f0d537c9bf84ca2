"""Connections to providers."""

import contextlib
import ssl

import pytest
import trio
import trustme

from adapters.errors import ProviderError
from adapters.protocol import Call
from adapters.upstream import open_upstream
from tests.support.provider import DROP, HANG, Head, Raw, ScriptedProvider, done, text


def call(provider, model, padding=0):
    return Call(f"{provider.url}/v1/chat", [], b'{"model": "%b"}' % model.encode() + b" " * padding)


async def fetch(upstream, call):
    reply, body = await upstream.send(call), b""
    try:
        while data := await reply.read():
            body += data
    finally:
        await reply.close()
    return body


async def until(check):
    with trio.fail_after(20):
        while not check():
            await trio.sleep(0.01)


@pytest.fixture
def authority():
    return trustme.CA()


@pytest.fixture
def trusting(authority, tmp_path, monkeypatch):
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))


def tls_provider(authority, name):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(name).configure_cert(context)
    return contextlib.closing(ScriptedProvider(context))


async def test_tls_carries_large_bodies_on_one_connection(authority, trusting):
    with tls_provider(authority, "127.0.0.1") as provider:
        model = provider.script(b"a" * 3_000_000, b"b")
        async with open_upstream() as upstream:
            for _ in range(3):
                assert await fetch(upstream, call(provider, model, 3_000_000)) == b"a" * 3_000_000 + b"b"
        assert {seen.connection for seen in provider.seen} == {1}


@pytest.mark.parametrize("flaw", ["another name", "unknown authority"])
async def test_a_bad_certificate_is_refused_before_anything_is_sent(authority, trusting, flaw):
    issued = (authority, "other.example") if flaw == "another name" else (trustme.CA(), "127.0.0.1")
    with tls_provider(*issued) as provider:
        async with open_upstream() as upstream:
            with pytest.raises(ProviderError, match="certificate verify failed") as caught:
                await upstream.send(call(provider, "x"))
        assert (caught.value.kind, provider.seen) == ("unreachable", [])


async def test_no_cookie_is_replayed_and_no_compression_asked_for(provider):
    model = provider.script(Head(200, {"set-cookie": "tenant=a"}), b"x")
    async with open_upstream() as upstream:
        for _ in range(2):
            await fetch(upstream, call(provider, model))
    headers = provider.calls(model)[1].headers
    assert ("cookie" in headers, headers["accept-encoding"]) == (False, "identity")


async def test_a_connection_that_the_provider_closed_is_not_reused(provider):
    model = provider.script(Raw(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok"), 0.05, DROP)
    async with open_upstream() as upstream:
        for _ in range(2):
            assert await fetch(upstream, call(provider, model)) == b"ok"
            await until(lambda: provider.calls(model)[-1].ended_at)
            await trio.sleep(0.1)


async def test_interim_responses_and_a_body_that_ends_with_the_connection():
    async def serve(stream):
        await stream.receive_some()
        await stream.send_all(b"HTTP/1.1 103 Early\r\ncontent-length: 0\r\n\r\nHTTP/1.0 200 OK\r\n\r\nbody")

    async with open_upstream() as upstream, trio.open_nursery() as nursery:
        [listener] = await nursery.start(
            lambda task_status: trio.serve_tcp(serve, 0, host="127.0.0.1", task_status=task_status)
        )
        assert (
            await fetch(upstream, Call(f"http://127.0.0.1:{listener.socket.getsockname()[1]}/", [], b"{}")) == b"body"
        )
        nursery.cancel_scope.cancel()


async def test_there_is_no_pool_limit_and_cancelling_closes_every_connection(provider):
    model = provider.script(HANG)
    async with open_upstream() as upstream:
        async with trio.open_nursery() as nursery:
            for _ in range(150):
                nursery.start_soon(upstream.send, call(provider, model))
            await until(lambda: len(provider.calls(model)) == 150)
            nursery.cancel_scope.cancel()
        await until(lambda: all(seen.ended_at for seen in provider.calls(model)))
        assert await fetch(upstream, call(provider, provider.script(b"x"))) == b"x"


async def test_a_configured_proxy_is_used(provider, monkeypatch):
    monkeypatch.setenv("http_proxy", provider.url)
    monkeypatch.setenv("no_proxy", "")
    model = provider.script(b"through")
    async with open_upstream() as upstream:
        body = await fetch(upstream, Call("http://provider.invalid/v1", [], b'{"model": "%b"}' % model.encode()))
    assert (body, provider.calls(model)[0].path) == (b"through", "http://provider.invalid/v1")


async def test_the_connection_is_kept_when_the_body_ends_after_the_answer(provider):
    model = provider.script(text("a") + done(), 0.05)
    async with open_upstream() as upstream:
        for _ in range(2):
            reply = await upstream.send(call(provider, model))
            assert (await reply.read()).endswith(b"[DONE]\n\n")
            await reply.close(whole=True)
            await until(lambda: provider.calls(model)[-1].ended_at)
            await trio.sleep(0.3)
    assert len({seen.connection for seen in provider.calls(model)}) == 1
