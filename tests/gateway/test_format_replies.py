"""One answer reads the same, and is charged the same, in every client format."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapters.events import ContentDelta, ReasoningDelta, ToolCallDelta
from gateway.formats.anthropic_blocks import Blocks
from tests.adapters.replies import assert_calls, block, body_of, claude, json_in, recorded, tool_reply
from tests.gateway.client_formats import PATHS, ask, claude_name, read_stream
from tests.support.gateway import PROTOCOLS, chat_body
from tests.support.provider import done, text, tool_call

NAMES = {protocol: name for name, protocol in PROTOCOLS.items()}
STOP = b'event: message_stop\ndata: {"type":"message_stop"}\n\n'
WAYS = [(format, stream) for format in PATHS for stream in (True, False)]
RECORDINGS = recorded("*/*/expected.json")


def model_for(folder):
    return f"{NAMES[folder.parent.name]}/claude-{folder.parent.name}-{folder.name}"


@pytest.fixture(scope="module")
def priced(launch_for_module):
    prices = "".join(f'[prices."{model_for(each.values[0])}"]\ninput = 3\noutput = 15\n' for each in RECORDINGS)
    return launch_for_module(f"[streams]\nretries = 0\n{prices}")


@pytest.mark.parametrize("folder", RECORDINGS)
def test_a_recording_gives_one_answer_and_one_charge_in_every_format(priced, provider, folder):
    expected, charges = json_in(folder, "expected"), []
    model = provider.script(body_of(folder), model=model_for(folder).partition("/")[2])
    for format, stream in WAYS:
        request_id, read = ask(priced, format, model_for(folder), stream)
        receipt = priced.receipt(request_id)
        charges.append((receipt["outcome"], receipt["usage"], receipt.get("cost")))
        assert len(provider.calls(model)) == len(charges)
        assert (read.error is None) == (expected["ending"] == "message_end")
        if stream or read.error is None:
            assert (read.text, read.reasoning) == (expected["text"], expected["reasoning"])
            assert read.finish == expected["finish_reason"]
            assert_calls(read.calls, expected["tool_calls"])
        if read.error is None:
            usage = receipt["usage"]
            assert read.usage == (usage["input_tokens"], usage["output_tokens"], usage.get("cached_input_tokens", 0))
    assert charges == charges[:1] * len(WAYS)


@pytest.mark.parametrize(("format", "stream"), WAYS)
@pytest.mark.parametrize("name", PROTOCOLS)
def test_text_then_three_calls_to_one_tool_in_every_format(gateway, provider, name, format, stream):
    model = provider.script(tool_reply(PROTOCOLS[name]), model=claude_name())
    _, read = ask(gateway, format, f"{name}/{model}", stream)
    assert (read.reasoning, read.text, read.finish) == ("Hm.", "Looking.", "tool_calls")
    assert [json.loads(call["arguments"])["city"] for call in read.calls] == ["Oslo", "Lima", "Baku"]
    assert len({call["id"] for call in read.calls}) == 3


@pytest.mark.parametrize(("format", "stream"), WAYS)
def test_a_call_cut_by_the_output_limit_keeps_what_arrived(gateway, provider, format, stream):
    model = provider.script(tool_call(0, "weather", '{"city": "Os'), done(finish="length"))
    _, read = ask(gateway, format, f"chat/{model}", stream)
    assert (read.finish, read.calls[0]["arguments"]) == ("length", '{"city": "Os')


def test_anthropic_usage_counts_the_cache_apart_and_names_the_stop_sequence(gateway, provider):
    usage = {"input_tokens": 3, "cache_creation_input_tokens": 20, "cache_read_input_tokens": 100}
    answer = claude(block(0, {"type": "text", "text": "Hi"}), stop="stop_sequence", opening=usage)
    model = provider.script(answer.replace(b'"stop_sequence"', b'"stop_sequence", "stop_sequence": "END"'))
    reply = gateway.http.post("/v1/messages", json=chat_body(f"claude/{model}")).json()
    assert (reply["stop_reason"], reply["stop_sequence"]) == ("stop_sequence", "END")
    assert reply["usage"].items() >= usage.items()


def test_an_openai_stream_has_a_usage_chunk_only_if_asked(gateway, provider):
    body = chat_body(provider.script(text("Hi"), done()), stream=True)
    read = read_stream("openai", gateway.http.post(PATHS["openai"], json=body).content)
    assert (read.text, read.finish, read.usage) == ("Hi", "stop", None)


@pytest.mark.parametrize("format", ["openai", "anthropic"])
@pytest.mark.parametrize("stream", [True, False])
def test_reasoning_is_left_out_unless_asked_for(gateway, provider, format, stream):
    body = chat_body(f"gemini/{provider.script(tool_reply('gemini'))}", stream=stream)
    response = gateway.http.post(PATHS[format], json=body)
    assert "Looking." in response.text
    assert "Hm." not in response.text


def test_calls_that_come_in_turn_are_not_held_back():
    blocks = Blocks()
    blocks.add([ToolCallDelta(index=0, id="a", name="f", delta='{"a": 1}')])
    assert b'"id":"b"' in blocks.add([ToolCallDelta(index=1, id="b", name="f", delta="{")])
    assert blocks.add([ToolCallDelta(index=0, delta="\n")]) == b""
    assert b'"index":0' in blocks.add([ToolCallDelta(index=0, delta="junk")])


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(order=st.lists(st.sampled_from([0, 1, 2, ContentDelta, ReasoningDelta]), max_size=25), size=st.integers(1, 6))
def test_anthropic_blocks_come_in_order_however_the_deltas_interleave(order, size):
    unsent, deltas = {}, []
    for source in [*order, *[0, 1, 2] * 3]:
        if not isinstance(source, int):
            deltas.append(source("é\n"))
        elif source not in unsent:
            unsent[source] = ["}", f"{source}}}", '{"a":{"b":']
            deltas.append(ToolCallDelta(index=len(unsent) - 1, id=str(source), name="f", delta=unsent[source].pop()))
        elif unsent[source]:
            deltas.append(ToolCallDelta(index=list(unsent).index(source), delta=unsent[source].pop()))
    blocks = Blocks()
    body = b"".join(blocks.add(deltas[at : at + size]) for at in range(0, len(deltas), size)) + blocks.end()
    read = read_stream("anthropic", body + STOP)
    assert (read.text, read.reasoning) == ("é\n" * order.count(ContentDelta), "é\n" * order.count(ReasoningDelta))
    assert [json.loads(call["arguments"]) for call in read.calls] == [{"a": {"b": source}} for source in unsent]
