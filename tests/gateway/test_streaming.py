"""The wire format: framings, events and heartbeats."""

import json
import threading

import pytest

from tests.support.gateway import ACCEPT, frames
from tests.support.provider import Head, anthropic, chunk, done, role, text, tool_call

AWKWARD = "漢字 🎸👩‍👩‍👧 line\u2028break\u2029 \x85 \r\n data: [DONE]\n\n"


@pytest.fixture(scope="module")
def beating(launch_for_module):
    return launch_for_module("[streams]\nheartbeat_s = 0.1")


def test_a_stream_has_the_promised_headers_and_events(gateway, provider, framing):
    model = provider.script(Head(200, {"x-request-id": "up-1"}), role(), text("Hel", "lo"), done(11, 7))
    streamed = gateway.stream(model, framing=framing)
    assert streamed.headers["content-type"] == ACCEPT[framing]
    assert (streamed.headers["cache-control"], streamed.headers["x-accel-buffering"]) == ("no-store", "no")
    usage = {"input_tokens": 11, "output_tokens": 7, "total_tokens": 18, "source": "provider"}
    assert streamed.frames == [
        {"type": "message_start", "model": f"chat/{model}", "providerRequestId": "up-1"},
        {"type": "content_delta", "delta": "Hel"},
        {"type": "content_delta", "delta": "lo"},
        {"type": "message_end", "finish_reason": "stop", "usage": usage},
        *(["[DONE]"] if framing == "sse" else []),
    ]


def test_the_row_is_final_before_the_client_sees_the_end(gateway, provider):
    provider.script(text("Hi"), done(1000, 100), model="gpt-4o")
    streamed = gateway.stream("openai/gpt-4o", "a private prompt", user="ada", metadata={"feature": "search"})
    answer = gateway.http.get(f"/v1/requests/{streamed.id}")
    receipt = answer.json()
    assert (receipt["status"], receipt["outcome"], receipt["model"]) == ("final", "ok", "openai/gpt-4o")
    assert (receipt["usage"], receipt["cost"]) == (streamed.last["usage"], {"estimated_usd": 0.0035})
    assert (receipt["user"], receipt["metadata"]) == ({"id": "ada"}, {"feature": "search"})
    assert "private" not in answer.text + gateway.log


def test_each_frame_leaves_as_soon_as_it_exists(gateway, provider, framing):
    go = threading.Event()
    with gateway.open(provider.script(text("one"), go, text("two"), done()), framing=framing) as response:
        events = frames(response)
        assert [next(events)["type"], next(events)["delta"]] == ["message_start", "one"]
        go.set()
        assert next(events)["delta"] == "two"


def test_awkward_text_survives_arriving_a_byte_at_a_time(gateway, provider, framing):
    body = text(AWKWARD, AWKWARD) + done()
    model = provider.script([step for i in range(len(body)) for step in (body[i : i + 1], 0.0002)])
    assert gateway.stream(model, framing=framing).text == AWKWARD * 2


def test_a_heartbeat_never_splits_a_frame(beating, provider, framing):
    second, go = text("two"), threading.Event()
    model = provider.script(text("one"), second[:30], go, second[30:], done())
    with beating.open(model, framing=framing) as response:
        seen = []
        for frame in frames(response):
            seen.append(frame)
            if seen[-2:] == ["heartbeat"] * 2 and len(seen) > 3:
                go.set()
    assert [frame["delta"] for frame in seen if "delta" in frame] == ["one", "two"]


def test_a_heartbeat_may_come_before_the_first_event(beating, provider, framing):
    streamed = beating.stream(provider.script(0.6, text("late"), done()), framing=framing)
    assert streamed.frames[0] == "heartbeat"
    assert streamed.types == ["message_start", "content_delta", "message_end"]


def test_an_empty_answer_still_starts_and_ends(gateway, provider):
    assert gateway.stream(provider.script(role(), done())).types == ["message_start", "message_end"]


def test_reasoning_is_sent_only_when_asked_for(gateway, provider):
    model = provider.script(chunk({"reasoning_content": "hmm"}), text("yes"), done())
    assert "reasoning_delta" not in gateway.stream(model).types
    assert {"type": "reasoning_delta", "delta": "hmm"} in gateway.stream(model, reasoning={"include": True}).events


def test_text_and_three_calls_to_one_tool(gateway, provider):
    calls = [tool_call(i + 1, "look", json.dumps({"n": i})) for i in range(3)]
    model = provider.script(text("Looking."), calls, done(finish="tool_calls"))
    streamed, reply = gateway.stream(model), gateway.chat(model).json()
    fragments = [event for event in streamed.events if event["type"] == "tool_call_delta"]
    assert [(f["index"], f["name"], json.loads(f["argumentsDelta"])) for f in fragments] == [
        (i, "look", {"n": i}) for i in range(3)
    ]
    assert len({fragment["id"] for fragment in fragments}) == 3
    assert [call["id"] for call in reply["message"]["tool_calls"]] == [fragment["id"] for fragment in fragments]
    assert streamed.last["finish_reason"] == reply["finish_reason"] == "tool_calls"


def test_a_reply_without_streaming_is_the_stream_gathered(gateway, provider):
    model = provider.script(Head(200, {"x-request-id": "up-2"}), text("a", "b"), done(3, 2))
    response = gateway.chat(model)
    reply = response.json()
    assert reply["gateway"].pop("latency_ms") >= 0
    assert reply == {
        "id": response.headers["x-request-id"],
        "model": f"chat/{model}",
        "provider": "chat",
        "message": {"role": "assistant", "content": [{"type": "text", "text": "ab"}], "tool_calls": []},
        "finish_reason": "stop",
        "usage": {"input_tokens": 3, "output_tokens": 2, "total_tokens": 5, "source": "provider"},
        "provider_request_id": "up-2",
        "gateway": {"fallback_used": False, "retries": 0},
    }


def test_a_reply_can_be_sent_back_as_the_next_turn(gateway, provider):
    model = provider.script(chunk({"reasoning_content": "hmm"}), text("a"), done())
    message = gateway.chat(model, reasoning={"include": True}).json()["message"]
    turns = [{"role": "user", "content": "1"}, message, {"role": "user", "content": "2"}]
    assert gateway.chat(model, messages=turns).status_code == 200
    assert not provider.calls(model)[-1].body["messages"][1].get("tool_calls")


def test_anthropic_streams_the_same_events(gateway, provider):
    model = provider.script(
        anthropic("message_start", message={"usage": {"input_tokens": 5, "output_tokens": 1}}),
        anthropic("content_block_start", index=0, content_block={"type": "text", "text": ""}),
        anthropic("content_block_delta", index=0, delta={"type": "text_delta", "text": "Hi"}),
        anthropic("message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": 2}),
        anthropic("message_stop"),
    )
    streamed = gateway.stream(f"claude/{model}")
    assert (streamed.text, streamed.last["usage"]["total_tokens"]) == ("Hi", 7)


def test_request_ids_are_the_gateways_own(gateway, provider):
    model = provider.script(b'data: {"id": null, "choices": [{"delta": {"content": "x"}}]}\n\n', done())
    ids = {gateway.stream(model, headers={"x-request-id": "same"}).id for _ in range(3)}
    assert len(ids - {"same"}) == 3
    assert [gateway.receipt(id)["outcome"] for id in ids] == ["ok"] * 3


def test_the_demo_model_is_labelled_and_metered(gateway):
    streamed = gateway.stream("demo/echo", "Hello there")
    assert streamed.text.startswith("[demo/echo is not a language model")
    assert streamed.text.endswith("Hello there")
    assert gateway.receipt(streamed.id)["cost"] == {"estimated_usd": 0}


def test_models_lists_routes_and_their_targets(launch):
    gateway = launch('[routes.smart]\ntargets = ["chat/a", "claude/b"]')
    listed = gateway.http.get("/v1/models").json()
    models = {model["id"]: model for model in listed["data"]}
    assert listed["object"] == "list"
    assert models.keys() >= {"smart", "chat/a", "claude/b", "demo/echo"}
    assert (models["claude/b"]["provider"], models["claude/b"]["capabilities"]) == ("claude", ["chat"])


@pytest.mark.parametrize(("model", "sent"), [("gpt-4.1", None), ("gpt-5.1", "none")])
def test_reasoning_is_turned_off_only_where_a_model_has_it(gateway, provider, model, sent):
    assert gateway.chat(f"openai/{model}", reasoning={"effort": "none"}).status_code == 200
    assert provider.calls(model)[-1].body.get("reasoning_effort") == sent


def test_a_provider_is_sent_one_user_agent(gateway, provider):
    model = provider.script(text("a"), done())
    assert gateway.chat(f"chat/{model}").status_code == 200
    assert provider.calls(model)[0].headers["user-agent"] == "roadie-gateway"
