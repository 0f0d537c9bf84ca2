"""What every chat decoder must do, whatever its protocol."""

import gc
import json
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapters.events import Answer
from adapters.protocol import MAX_EVENT_BYTES
from tests.adapters.replies import (
    PROTOCOLS,
    Decoded,
    choice,
    converse_delta,
    data,
    frame,
    provider_for,
    request_of,
    text_reply,
    tool_reply,
)

every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)
every_sse_protocol = pytest.mark.parametrize("protocol", PROTOCOLS[:-1])


@every_protocol
def test_any_text_survives_one_byte_at_a_time(protocol):
    texts = ["日本語", "👋", "a\u2028b", "null", "data: [DONE]\n\n"]
    body = text_reply(protocol, *texts)
    if protocol != "bedrock-converse":
        for text in texts[:3]:
            body = body.replace(json.dumps(text).encode(), json.dumps(text, ensure_ascii=False).encode())
    got = Decoded(protocol, body, 1)
    assert (got.text, got.finish) == ("".join(texts), "stop")
    assert (got.usage.input_tokens, got.usage.output_tokens, got.usage.final) == (9, 4, True)


@every_protocol
def test_three_calls_to_one_tool_are_numbered_from_zero(protocol):
    got = Decoded(protocol, tool_reply(protocol), 3)
    assert (got.reasoning, got.text, got.finish) == ("Hm.", "Looking.", "tool_calls")
    assert [json.loads(text)["city"] for text in got.arguments] == ["Oslo", "Lima", "Baku"]


@every_protocol
def test_a_body_cut_at_any_byte_before_its_finish_is_dropped(protocol):
    body, provider = text_reply(protocol, "a", "b"), provider_for(protocol)
    markers = (b'"stop"', b'"STOP"', b"message_stop", b"messageStop", b"response.completed")
    for size in range(max(map(body.find, markers))):
        got = Decoded(provider, body[:size])
        assert (got.failure.kind, got.failure.fault) == ("dropped", "transient"), body[:size]


@every_sse_protocol
@pytest.mark.parametrize("size", [None, 1, 5])
@pytest.mark.parametrize(
    "reframe",
    [
        lambda body: body.replace(b"\n", b"\r\n"),
        lambda body: body.replace(b"\n", b"\r"),
        lambda body: body.replace(b"data: ", b"data:"),
        lambda body: body.replace(b"data: {", b"data: {\ndata: "),
        lambda body: body.replace(b"\n\n", b"\n\n: comment\nid: 7\nretry: 10\n\n"),
        lambda body: body.replace(b"\n\n", b'\n\nevent: new\ndata: {"type": "new", "delta": [1]}\n\ndata: 5\n\n'),
        lambda body: b"event: ping\ndata: hello\n\n" + body,
        lambda body: b"\xef\xbb\xbf" + body.rstrip(),
        lambda body: b"  \n " + body,
    ],
)
def test_every_way_of_framing_events_gives_the_same_answer(protocol, reframe, size):
    got = Decoded(protocol, reframe(text_reply(protocol, "a", "b")), size)
    assert (got.text, got.complete, got.usage.final) == ("ab", True, True)


@every_sse_protocol
def test_pings_and_comments_are_not_progress(protocol):
    body = b': waiting\n\nevent: ping\ndata: {"type": "ping"}\n\ndata: {"type": "keepalive"}\n\n' + data(choice())
    assert Decoded(protocol, body, clean=False).progress == 0


@every_sse_protocol
@pytest.mark.parametrize(
    "error",
    [
        b'event: error\ndata: {"message": "Try later"}\n\n',
        b"event: error\ndata: Try later\n\n",
        b'error: {"message": "Try later"}\n\n',
        b'data: {"error": {"message": "Try later"}}\n\n',
        b'data: {"error": "Try later"}\n\n',
        b'{\n  "error": {\n    "code": 503,\n    "message": "Try later"\n  }\n}\n',
    ],
)
def test_an_error_in_any_framing_ends_the_answer(protocol, error):
    got = Decoded(protocol, error + text_reply(protocol, "a"), 4, clean=False)
    assert (got.failure.kind, got.failure.fault, got.failure.message) == ("provider_error", "transient", "Try later")
    assert got.text == ""


@every_protocol
@pytest.mark.parametrize(
    "garbage",
    [b"<html>Bad gateway</html>\n", b"data: {not json}\n\n", b'{"hello": "there"}', b"\x00\xff" * 9 + b"\n"],
)
def test_garbage_is_malformed(protocol, garbage):
    assert Decoded(protocol, garbage).failure.kind == "malformed"


@every_sse_protocol
def test_deep_nesting_is_malformed(protocol):
    assert Decoded(protocol, data(b'{"a":' + b"[" * 200_000 + b"]" * 200_000 + b"}")).failure.kind == "malformed"


@every_protocol
def test_a_lone_surrogate_becomes_a_replacement_character(protocol):
    assert Decoded(protocol, text_reply(protocol, "a\ud83d", "b")).text == "a\ufffdb"


@every_sse_protocol
def test_invalid_utf8_becomes_a_replacement_character(protocol):
    assert Decoded(protocol, text_reply(protocol, "a@b").replace(b"@", b"\xff")).text == "a\ufffdb"


@every_protocol
def test_a_large_event_in_small_pieces_is_whole(protocol):
    assert len(Decoded(protocol, text_reply(protocol, "x" * 5_000_000), 200).text) == 5_000_000


@pytest.mark.parametrize("line", [b"x" * 65536, b"data: " + b"x" * 65536 + b"\n"])
def test_an_endless_event_is_malformed(line):
    decoder = provider_for("openai-chat").decoder(request_of(), Answer(), {})
    decoder.feed(b"data: ")
    for _ in range(MAX_EVENT_BYTES // 65536 + 1):
        if not decoder.failure:
            decoder.feed(line)
    assert "32 MiB" in decoder.failure.message


def test_a_damaged_bedrock_message_is_malformed_even_after_a_good_one():
    good = converse_delta(0, text="right")
    got = Decoded("bedrock-converse", good + good.replace(b"right", b"wrong"))
    assert (got.text, got.failure.kind) == ("right", "malformed")


def test_an_oversized_bedrock_message_is_refused_from_its_first_bytes():
    start = converse_delta(0, text="x" * MAX_EVENT_BYTES)[:20]
    assert "32 MiB" in Decoded("bedrock-converse", start, clean=False).failure.message


@every_protocol
def test_a_decoder_keeps_no_reference_to_the_request(protocol):
    request = request_of()
    gc.collect()
    before = sys.getrefcount(request), sys.getrefcount(request.messages)
    decoder = provider_for(protocol).decoder(request, Answer(), {"x-request-id": "req_1"})
    assert (sys.getrefcount(request), sys.getrefcount(request.messages)) == before
    assert decoder.answer.request_id == "req_1"


ODD_VALUES = st.sampled_from([None, True, -1, 1e300, 10**30, "", "\udc00", [], [None], [[1]], {}, {"a": 1}])


def with_one_value_changed(value, draw):
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    if not keys or draw(st.integers(0, 4)) == 0:
        return draw(ODD_VALUES)
    key = draw(st.sampled_from(keys))
    value[key] = with_one_value_changed(value[key], draw)
    return value


@every_protocol
@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.data())
def test_fields_of_the_wrong_type_never_raise(protocol, choices):
    body = choices.draw(st.sampled_from([tool_reply(protocol), text_reply(protocol, "a")]))
    changed = b""
    while body:
        if protocol == "bedrock-converse":
            size, headers = int.from_bytes(body[:4]), int.from_bytes(body[4:8])
            name, payload, body = body[27 : 27 + body[26]].decode(), body[12 + headers : size - 4], body[size:]
            event = with_one_value_changed(json.loads(payload), choices.draw)
            changed += frame(name, **event) if isinstance(event, dict) else b""
        else:
            line, _, body = body.partition(b"\n")
            is_json = line.startswith(b"data: {")
            changed += data(with_one_value_changed(json.loads(line[6:]), choices.draw)) if is_json else line + b"\n"
    got = Decoded(protocol, changed)
    assert got.complete or got.failure
    assert 0 <= (got.usage.input_tokens or 0) < 2**63
