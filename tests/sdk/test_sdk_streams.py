"""Every client against a running gateway."""

import json

import pytest

from tests.sdk.drivers import per_language
from tests.support.gateway import chat_body, eventually
from tests.support.provider import DROP, HANG, chunk, done, text, tool_call

AWKWARD = ["naïve 日本語 ", "🙂\u2028", "\n\ndata: [DONE]\r\n", ": not a heartbeat "]


@pytest.fixture(scope="module")
def impatient(launch_for_module):
    gateway = launch_for_module("[streams]\nheartbeat_s = 0.05\nidle_timeout_s = 0.5")
    return {"url": gateway.url, "key": gateway.key}


@pytest.fixture(scope="module")
def chatty(launch_for_module):
    gateway = launch_for_module("[streams]\nheartbeat_s = 0.02")
    return {"url": gateway.url, "key": gateway.key}


@pytest.mark.parametrize("piece_bytes", [None, 1, 7])
def test_events_arrive_unchanged_however_frames_are_split(sdk, gateway, provider, framing, piece_bytes):
    model = provider.script(text(*AWKWARD), tool_call(0, "look", '{"at": "é"}'), done(finish="tool_calls"))
    seen = sdk("chat.stream", chat_body(model), options={"framing": framing}, piece_bytes=piece_bytes)
    assert seen.events == gateway.stream(model, framing=framing).events
    assert seen.result["message"]["content"] == [{"type": "text", "text": "".join(AWKWARD)}]
    assert gateway.receipt(seen.request_id)["usage"] == seen.result["usage"]


@per_language
def test_heartbeats_are_hidden(sdk, chatty, provider, framing):
    model = provider.script(text("a"), 0.15, text("b"), done())
    seen = sdk("chat.stream", chat_body(model, framing=framing), piece_bytes=1, **chatty)
    assert seen.types == ["message_start", "content_delta", "content_delta", "message_end"]


def test_the_gathered_message_equals_the_reply_without_streaming(sdk, provider):
    more = chunk({"tool_calls": [{"index": 0, "function": {"arguments": '"Oslo"}'}}]})
    calls = [tool_call(0, "weather", '{"city":'), more, tool_call(1, "time", "{}")]
    model = provider.script(chunk({"reasoning_content": "Hm."}), text("Look", "ing"), calls, done(finish="tool_calls"))
    body = chat_body(model, reasoning={"include": True})
    gathered, whole = sdk("chat.stream", body).result, sdk("chat.create", body).result
    assert json.loads(gathered["message"]["tool_calls"][0]["function"]["arguments"]) == {"city": "Oslo"}
    assert gathered["reasoning"] == "Hm."
    assert gathered.pop("id") != whole["id"]
    assert gathered == {name: whole[name] for name in gathered}


@pytest.mark.parametrize("how", ["break", "abort"])
def test_stopping_a_stream_is_recorded_as_client_disconnected(sdk, gateway, provider, framing, how):
    model = provider.script(text("one"), HANG)
    seen = sdk("chat.stream", chat_body(model, framing=framing), after=2, then=how)
    assert seen.error["name"] == "APIUserAbortError"
    assert gateway.receipt(seen.request_id)["outcome"] == "client_disconnected"
    eventually(lambda: provider.calls(model)[0].ended_at)


def test_a_deadline_in_a_stream_is_raised_and_recorded_as_timeout(sdk, gateway, provider, framing):
    model = provider.script(text("one"), HANG)
    seen = sdk("chat.stream", chat_body(model, framing=framing), options={"timeout_ms": 800})
    assert (seen.error["name"], seen.loop_ended) == ("APIConnectionTimeoutError", False)
    assert seen.types == ["message_start", "content_delta"]
    assert gateway.receipt(seen.error["request_id"])["outcome"] == "timeout"


@pytest.mark.parametrize("call", ["chat.stream", "chat.create"])
def test_a_deadline_before_any_output_is_raised_and_not_retried(sdk, provider, call):
    model = provider.script(HANG)
    assert sdk(call, chat_body(model), options={"timeout_ms": 300}).error["name"] == "APIConnectionTimeoutError"
    assert len(provider.calls(model)) <= 1


@per_language
def test_an_idle_timeout_is_yielded_since_it_is_not_the_callers_deadline(sdk, impatient, provider):
    model = provider.script(text("one"), HANG)
    seen = sdk("chat.stream", chat_body(model), options={"timeout_ms": 60_000}, **impatient)
    assert (seen.loop_ended, seen.events[-1]["error"]["code"]) == (True, "timeout")
    assert seen.error["name"] == "APIConnectionTimeoutError"


def test_an_error_frame_is_yielded_and_gathering_raises_it(sdk, provider, framing):
    model = provider.script(text("one"), 0.05, DROP)
    seen = sdk("chat.stream", chat_body(model, framing=framing))
    assert (seen.loop_ended, seen.types[-1]) == (True, "error")
    assert (seen.error["name"], seen.error["code"]) == ("ProviderError", "provider_stream_interrupted")
    assert seen.error["usage"]["source"] == "estimated"
    assert len(provider.calls(model)) == 1


def test_cancel_by_id_ends_the_stream_and_returns_the_receipt(sdk, provider):
    seen = sdk("chat.stream", chat_body(provider.script(text("one"), HANG)), after=2, then="cancel")
    assert (seen.receipt["status"], seen.receipt["reason"]) == ("final", "cancelled")
    assert (seen.types[-1], seen.error["name"]) == ("error", "RequestCancelledError")
