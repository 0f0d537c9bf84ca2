"""What only the Python client has: threads, task cancellation, `roadie-chat` and its own distribution."""

import signal
import ssl
import subprocess
import sys
import threading
from datetime import date
from pathlib import Path

import anyio
import httpx
import pytest
import trustme
from roadie_client import APIConnectionTimeoutError, AsyncRoadie, Roadie

from tests.support.gateway import REPO, chat_body, clean_env, eventually
from tests.support.node import run
from tests.support.provider import DROP, HANG, ScriptedProvider, chunk, done, sse, text, tool_call

ROADIE_CHAT = Path(sys.executable).with_name("roadie-chat")


@pytest.fixture
def roadie(gateway):
    with Roadie(api_key=gateway.key, base_url=gateway.url) as client:
        yield client


@pytest.fixture
def env(gateway):
    return clean_env(ROADIE_API_KEY=gateway.key, ROADIE_BASE_URL=gateway.url)


def test_another_thread_can_abort_a_blocked_read(roadie, gateway, provider):
    with roadie.chat.stream(**chat_body(provider.script(text("one"), HANG))) as stream:
        threading.Thread(target=lambda: eventually(lambda: stream.text) and stream.abort()).start()
        assert [event.type for event in stream] == ["message_start", "content_delta"]
    assert gateway.receipt(stream.request_id)["outcome"] == "client_disconnected"


def test_a_stream_can_be_read_on_after_a_break_inside_with(roadie, provider):
    with roadie.chat.stream(**chat_body(provider.script(text("a", "b"), done()))) as stream:
        assert next(iter(stream)).type == "message_start"
        assert stream.final_message().message.text == "ab"


def test_a_gathered_message_with_reasoning_can_be_sent_back(roadie, provider):
    model = provider.script(chunk({"reasoning_content": "Hm."}), tool_call(0, "time", "{}"), done(finish="tool_calls"))
    body = chat_body(model, reasoning={"include": True})
    message = roadie.chat.stream(**body).final_message().message
    body["messages"] += [message, {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "noon"}]
    roadie.chat.create(**body)
    assert provider.calls(model)[1].body["messages"][1]["tool_calls"][0]["function"]["name"] == "time"


def test_days_filter_usage(roadie):
    roadie.chat.create(**chat_body("demo/echo"))
    long_ago = date(2001, 1, 1)
    assert roadie.usage.get(first_day=long_ago).total.requests > 0
    assert roadie.usage.get(last_day=long_ago).total.requests == 0


def test_an_http_clients_own_timeout_does_not_cut_a_quiet_stream(gateway, provider):
    with httpx.Client(timeout=0.05) as http:
        stream = Roadie(api_key=gateway.key, base_url=gateway.url, http_client=http).chat.stream(
            **chat_body(provider.script(0.2, text("a"), 0.2, done()))
        )
        assert stream.final_message().finish_reason == "stop"


def test_the_blocking_deadline_holds_over_tls():
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    server, trust = ScriptedProvider(tls=context), ssl.create_default_context()
    authority.configure_trust(trust)
    model = server.script(*[sse({"type": "content_delta", "delta": "a"}), 0.01] * 3000)
    with httpx.Client(verify=trust) as http, pytest.raises(APIConnectionTimeoutError):
        Roadie(api_key="rd_x", base_url=server.url, http_client=http).chat.stream(
            model=model, messages=[], timeout_ms=300
        ).final_message()
    server.close()


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_leaving_a_bare_async_loop_closes_the_connection(gateway, provider, backend):
    async def main():
        async with AsyncRoadie(api_key=gateway.key, base_url=gateway.url) as roadie:
            stream = roadie.chat.stream(**chat_body(provider.script(text("one"), HANG)))
            async for _ in stream:
                break
            return await anyio.to_thread.run_sync(gateway.receipt, stream.request_id)

    assert anyio.run(main, backend=backend)["outcome"] == "client_disconnected"


def test_roadie_chat_prints_the_answer_and_then_usage_and_cost(launch, provider):
    model = f"chat/{provider.script(text('Hi ', 'there'), done(1000, 500))}"
    gateway = launch(f'[prices."{model}"]\ninput = 0.15\noutput = 0.60')
    command, env = [ROADIE_CHAT, "-m", model, "--base-url", gateway.url], clean_env(ROADIE_API_KEY=gateway.key)
    ran = subprocess.run(command, input="Hello", env=env, capture_output=True, text=True)
    assert (ran.returncode, ran.stdout) == (0, "Hi there\n")
    assert "1000 in, 500 out, $0.00045, request " in ran.stderr


def test_roadie_chat_fails_when_the_answer_is_cut(env, provider):
    command = [ROADIE_CHAT, "-m", f"chat/{provider.script(text('Hi'), 0.05, DROP)}", "Hello"]
    ran = subprocess.run(command, env=env, capture_output=True, text=True)
    assert (ran.returncode, ran.stdout) == (1, "Hi\n")
    assert "(estimated), no known price" in ran.stderr


def test_roadie_chat_stops_the_request_on_ctrl_c(env, gateway, provider):
    command = [ROADIE_CHAT, "-m", f"chat/{provider.script(text('Hi'), HANG)}", "Hello"]
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job hands down "ignore"
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as chat:
        signal.signal(signal.SIGINT, inherited)
        assert chat.stdout.read(2) == "Hi"
        chat.send_signal(signal.SIGINT)
        _, notes = chat.communicate(timeout=30)
    assert chat.returncode == 130
    assert gateway.receipt(notes.split()[-1])["outcome"] == "client_disconnected"


def test_the_python_client_installs_and_streams_without_the_server(env, tmp_path):
    uv = pytest.importorskip("uv").find_uv_bin()
    run(uv, "venv", "--python", sys.executable, "venv", cwd=tmp_path)
    run(uv, "pip", "install", "--python", "venv", REPO / "sdk" / "python", cwd=tmp_path)
    installed = run(uv, "pip", "freeze", "--python", "venv", cwd=tmp_path)
    assert not any(name in installed for name in ("roadie-gateway", "trio", "quart"))
    assert list(tmp_path.glob("venv/lib/*/site-packages/roadie_client/py.typed"))
    command = [tmp_path / "venv" / "bin" / "roadie-chat", "-m", "demo/echo", "Soundcheck"]
    assert "Soundcheck" in run(*command, cwd=tmp_path, env=env | {"PYTHONPATH": ""})
