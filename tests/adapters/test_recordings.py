"""Real providers' replies. Each quirk in them also has a small fixture in the other test files."""

import base64
import json
import struct

import pytest

from adapters.request import EmbeddingsRequest, ImageRequest
from tests.adapters.replies import (
    COUNTS,
    Decoded,
    assert_calls,
    body_of,
    cuts_of,
    json_in,
    provider_for,
    recorded,
    request_of,
)


@pytest.mark.parametrize("folder", recorded("*/*/expected.json"))
def test_a_recorded_stream_gives_its_answer_however_it_is_split(folder):
    expected = json_in(folder, "expected")
    for size in (None, 1, 7, 1000):
        got = Decoded(folder.parent.name, body_of(folder), size)
        assert got.complete == (expected["ending"] == "message_end"), got.failure
        assert (got.text, got.reasoning, got.finish) == tuple(map(expected.get, ("text", "reasoning", "finish_reason")))
        assert_calls(got.calls, expected["tool_calls"])
        assert ({name: getattr(got.usage, name) for name in COUNTS} if got.usage.final else None) == expected["usage"]


@pytest.mark.parametrize("folder", recorded("*/*/expected.json"))
def test_a_recorded_stream_cut_at_any_event_is_not_complete(folder):
    provider, text = provider_for(folder.parent.name), json_in(folder, "expected")["text"]
    for body, clean in cuts_of(folder):
        got = Decoded(provider, body, clean=clean)
        assert not got.complete
        assert text.startswith(got.text)


@pytest.mark.parametrize("folder", recorded("errors/*/*/source.json"))
def test_a_recorded_error_keeps_its_sentence_and_gets_the_right_fault(folder):
    source, provider, name = json_in(folder, "source"), provider_for("openai-chat"), folder.name
    status = source["status"]
    error = provider.refusal(status, source.get("headers", {}), body_of(folder))
    if status in (401, 403, 404) or "bad-key" in name or "quota" in name:
        assert error.fault == "target"
    else:
        assert error.fault == ("request" if status == 400 else "transient")
    assert (error.code == "context_length_exceeded") == name.endswith("400-context")
    assert bool(error.retry_after_s) == ("retry" in name)
    message = provider.redact(error.message)
    assert message[:15] in body_of(folder).decode()
    assert "invalid-key" not in message
    assert "****" not in message


@pytest.mark.parametrize("folder", recorded("single/[abgo]*/*/source.json"))
def test_a_recorded_reply_without_streaming_is_decoded_like_a_stream(folder):
    for size in (None, 1):
        got = Decoded(folder.parent.name, body_of(folder), size)
        assert got.complete, got.failure
        assert got.usage.final
        assert got.usage.input_tokens > 0
        if "filter" in folder.name or "safety" in folder.name:
            assert got.finish == "content_filter"
        elif "tool" in folder.name:
            assert (got.finish, json.loads(got.arguments[0])["latitude"]) == ("tool_calls", "52.5200")
        else:
            assert (got.finish, bool(got.text)) == ("stop", True)


def vectors_in(value):
    if isinstance(value, str) and len(value) > 100:
        packed = base64.b64decode(value)
        yield list(struct.unpack(f"<{len(packed) // 4}f", packed))
    elif isinstance(value, list) and value and isinstance(value[0], float):
        yield value
    elif isinstance(value, list | dict):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from vectors_in(inner)


@pytest.mark.parametrize("encoding", ["float", "base64"])
@pytest.mark.parametrize("folder", recorded("single/embeddings/*/source.json"))
def test_recorded_embeddings_come_out_in_the_encoding_asked_for(folder, encoding):
    expected = list(vectors_in(json_in(folder, "response")))[:2]
    if folder.name == "bedrock-titan":
        del expected[1:]  # it repeats its vector by type
    request = request_of(EmbeddingsRequest, input=["a"] * len(expected), encoding_format=encoding)
    for size in (None, 1):
        got = Decoded("openai-chat", body_of(folder), size, request=request)
        assert got.complete, got.failure
        values = [json.loads(bytes(item.embedding)) for item in got.answer.items]
        assert all(isinstance(value, str) == (encoding == "base64") for value in values)
        assert list(vectors_in(values)) == [pytest.approx(vector, rel=1e-6) for vector in expected]
        assert got.usage.final == bool(got.usage.input_tokens) == (folder.name != "google-batch")


@pytest.mark.parametrize("folder", recorded("single/images/*/source.json"))
def test_recorded_images_come_out_unchanged(folder):
    reply = json_in(folder, "response")
    for size in (None, 1):
        got = Decoded("openai-chat", body_of(folder), size, request=request_of(ImageRequest, prompt="a"))
        assert got.complete, got.failure
        images = [(json.loads(bytes(item.b64_json) or "null"), item.url) for item in got.answer.items]
        assert images == [(item.get("b64_json"), item.get("url")) for item in reply["data"]]
        assert got.usage.output_tokens == reply.get("usage", {}).get("output_tokens")
        assert got.usage.cost_usd == (0.02 if folder.name == "xai-url" else None)
