"""Real providers' replies through a running gateway, and embeddings and images from end to end."""

import base64
import json
import os
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.adapters.replies import (
    COUNTS,
    assert_calls,
    body_of,
    calls_in,
    cuts_of,
    events_in,
    json_in,
    pieces,
    recorded,
    text_reply,
    tool_reply,
)
from tests.support.gateway import PROTOCOLS
from tests.support.provider import DROP, Head, reply

NAMES = {protocol: name for name, protocol in PROTOCOLS.items()}
# By default a long recording is sampled here, as the adapters' own tests try every byte and every cut.
MOST_PIECES, MOST_CUTS = (10**9, 10**9) if os.environ.get("ROADIE_EVERY_CUT") else (1500, 40)

every_stream = pytest.mark.parametrize("folder", recorded("*/*/expected.json"))


@pytest.fixture(scope="module")
def gateway(launch_for_module):
    gateway = launch_for_module("[streams]\nretries = 0")
    yield gateway
    assert "Traceback" not in gateway.log


def serving(provider, protocol, *steps):
    return f"{NAMES[protocol]}/{provider.script(*steps)}"


def calls_of(streamed):
    return calls_in(event for event in streamed.events if event["type"] == "tool_call_delta")


@every_stream
def test_a_recording_gives_its_expected_answer(gateway, provider, folder):
    expected, body = json_in(folder, "expected"), body_of(folder)
    for size, include in ((None, False), (None, True), (len(body) // MOST_PIECES + 1, True), (997, False)):
        model = serving(provider, folder.parent.name, pieces(body, size))
        got = gateway.stream(model, reasoning={"include": include})
        reasoning = expected["reasoning"] if include else ""
        assert "".join(e["delta"] for e in got.events if e["type"] == "reasoning_delta") == reasoning
        assert got.text == expected["text"]
        assert_calls(calls_of(got), expected["tool_calls"])
        if expected["ending"] == "error":
            assert got.error
            assert (got.status == 200) == bool(reasoning or expected["text"])
            continue
        usage = got.last["usage"]
        assert (got.last["type"], got.last["finish_reason"]) == ("message_end", expected["finish_reason"])
        assert usage["source"] == ("provider" if expected["usage"] else "estimated")
        assert not expected["usage"] or {name: usage.get(name, 0) for name in COUNTS} == expected["usage"]
        assert gateway.receipt(got.id)["usage"] == usage


@every_stream
def test_a_cut_recording_is_an_error_with_one_row(gateway, provider, folder):
    def attempt(cut):
        body, clean = cut
        model = serving(provider, folder.parent.name, Head(), body, *([] if clean else [0.01, DROP]))
        got = gateway.stream(model)
        assert got.error
        assert "message_end" not in got.types
        receipt = gateway.receipt(got.id)
        assert (receipt["outcome"], len(receipt["attempts"])) in (("provider_stream_interrupted", 1), ("failed", 1))

    cuts = list(cuts_of(folder))
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(attempt, cuts[:: -(len(cuts) // MOST_CUTS + 1)]))


@pytest.mark.parametrize(
    "folder", recorded("bedrock-converse/*/expected.json") + recorded("openai-chat/openai-[plr]*/expected.json")
)
def test_a_recording_that_loses_only_its_usage_is_estimated(gateway, provider, folder):
    events = [event for event in events_in(folder) if b'"prompt_tokens"' not in event and b"inputTokens" not in event]
    got = gateway.stream(serving(provider, folder.parent.name, b"".join(events)))
    assert (got.last["type"], got.last["usage"]["source"]) == ("message_end", "estimated")


@pytest.mark.parametrize("folder", recorded("errors/*/*/source.json"))
def test_a_recorded_error_becomes_our_envelope(gateway, provider, folder):
    status, kind = json_in(folder, "source")["status"], folder.parent.name
    got = gateway.chat(serving(provider, kind if kind in NAMES else "openai-chat", Head(status), body_of(folder)))
    clients_fault = status == 400 and "bad-key" not in folder.name
    assert got.status_code in ((400,) if clients_fault else (429, 502) if status == 429 else (502,))
    assert gateway.receipt(got.json()["error"]["request_id"])["outcome"] == "failed"


@pytest.mark.parametrize("protocol", NAMES)
def test_a_tool_loop_carries_its_signature_through_the_client(gateway, provider, protocol):
    name = provider.script(tool_reply(protocol), model=f"claude-loop-{protocol}")
    provider.script(text_reply(protocol, "Sunny"), model=name)
    model, tools = f"{NAMES[protocol]}/{name}", [{"type": "function", "function": {"name": "weather"}}]
    first = gateway.chat(model, tools=tools).json()
    calls = first["message"]["tool_calls"]
    assert (first["finish_reason"], len({call["id"] for call in calls})) == ("tool_calls", 3)
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "Warm"} for call in calls]
    second = gateway.stream(
        model, tools=tools, messages=[{"role": "user", "content": "Hi"}, first["message"], *results]
    )
    assert second.text == "Sunny"
    assert '"c2ln"' in json.dumps(provider.calls(name)[1].body)


@pytest.mark.parametrize(
    ("protocol", "body", "source"),
    [
        ("openai-chat", {"data": [{"embedding": [0.5, 1]}], "usage": {"prompt_tokens": 3}}, "provider"),
        ("gemini", {"embeddings": [{"values": [0.5, 1]}]}, "estimated"),
        ("bedrock-converse", {"embedding": [0.5, 1], "inputTextTokenCount": 3}, "provider"),
    ],
)
def test_embeddings_are_served_and_metered(gateway, provider, protocol, body, source):
    model = f"{NAMES[protocol]}/{provider.script(reply(body), model=f'titan-embed-{protocol}')}"
    for encoding, vector in (("float", [0.5, 1]), ("base64", base64.b64encode(struct.pack("<2f", 0.5, 1)).decode())):
        got = gateway.http.post("/v1/embeddings", json={"model": model, "input": "Hello", "encoding_format": encoding})
        assert [(item["index"], item["embedding"]) for item in got.json()["data"]] == [(0, vector)]
        usage = gateway.receipt(got.headers["x-request-id"])["usage"]
        assert (usage["source"], usage["input_tokens"] > 0, usage["output_tokens"]) == (source, True, 0)


def test_too_few_vectors_are_a_provider_error(gateway, provider):
    model = serving(provider, "openai-chat", reply({"data": [{"embedding": [1]}]}))
    assert gateway.http.post("/v1/embeddings", json={"model": model, "input": ["a", "b"]}).status_code == 502


def test_a_large_image_arrives_whole_and_is_priced(gateway, provider):
    picture = base64.b64encode(bytes(range(256)) * 30_000).decode()
    usage = {"input_tokens": 14, "output_tokens": 272, "output_tokens_details": {"image_tokens": 272}}
    provider.script(reply({"data": [{"b64_json": picture}], "usage": usage}), model="gpt-image-1")
    got = gateway.http.post("/v1/images/generations", json={"model": "openai/gpt-image-1", "prompt": "A fox"}).json()
    assert got["data"] == [{"b64_json": picture}]
    assert (got["usage"]["output_tokens"], got["cost"]["estimated_usd"] > 0) == (272, True)


@pytest.mark.parametrize(("path", "field"), [("/v1/embeddings", "input"), ("/v1/images/generations", "prompt")])
def test_only_chat_streams(gateway, path, field):
    got = gateway.http.post(path, json={"model": "chat/m", field: "a", "stream": True})
    assert (got.status_code, got.json()["error"]["param"]) == (400, "stream")
