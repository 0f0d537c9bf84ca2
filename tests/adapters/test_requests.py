"""What is sent for a chat request, checked against each vendor's SDK."""

import base64
import copy
import json

import msgspec
import pytest

from adapters.call_ids import MARK, with_state
from adapters.errors import UnsupportedError
from tests.adapters.replies import (
    PROTOCOLS,
    Decoded,
    choice,
    data,
    fragment,
    provider_for,
    request_of,
    sent,
    tool_reply,
)
from tests.adapters.vendor_types import validate

every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)

MODELS = {
    "openai-chat": "gpt-5",
    "openai-responses": "gpt-5",
    "anthropic-messages": "claude-sonnet-4-5",
    "gemini": "gemini-3-pro",
    "bedrock-converse": "us.anthropic.claude-sonnet-4-5-20250929-v1:0",
}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "description": "Looks outside", "parameters": SCHEMA}},
    {"type": "function", "function": {"name": "clock"}, "cache_control": {"type": "ephemeral"}},
]
MARKER = {"type": "ephemeral", "ttl": "1h"}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,SU1BR0U="}}
PDF = {"type": "file", "file": {"file_data": "data:application/pdf;base64,UERGUERG", "filename": "a.pdf"}}
QUESTION = {"role": "user", "content": "Weather?"}


def user(*parts):
    return [{"role": "user", "content": list(parts)}]


def second_turn(provider, body):
    message = Decoded(provider, body).message()
    results = [
        {"role": "tool", "tool_call_id": c["id"], "content": f"r{n}"} for n, c in enumerate(message["tool_calls"])
    ]
    return [QUESTION, message, *results]


def continued(protocol, begun_by=None, model=None, **fields):
    """The second turn of a tool loop. `begun_by` is the protocol of another provider."""
    first = provider_for(begun_by, "other") if begun_by else provider_for(protocol)
    messages = second_turn(first, tool_reply(begun_by or protocol))
    return sent(
        protocol, model or MODELS[protocol], messages=messages, tools=TOOLS, reasoning={"effort": "low"}, **fields
    )


@every_protocol
@pytest.mark.parametrize("tool_choice", ["auto", "required", {"type": "function", "function": {"name": "weather"}}])
def test_a_full_request_is_valid_and_loses_nothing(protocol, tool_choice):
    call = {"id": "c1", "type": "function", "function": {"name": "clock", "arguments": ""}}
    messages = [
        {"role": "system", "content": "Be brief", "cache_control": MARKER},
        {"role": "developer", "content": [{"type": "text", "text": "Be kind"}]},
        {
            "role": "user",
            "name": "ada",
            "content": [{"type": "text", "text": "Look", "cache_control": MARKER}, IMAGE, PDF],
        },
        {"role": "assistant", "content": "Checking", "tool_calls": [call]},
        {
            "role": "tool",
            "tool_call_id": "c1",
            "is_error": True,
            "content": [{"type": "text", "text": "Broken"}, IMAGE],
        },
        {"role": "user", "content": "Go on"},
    ]
    stop = None if protocol == "openai-responses" else "END"
    response_format = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"title": "Verdict"}}}
    request = request_of(
        messages=messages,
        tools=TOOLS,
        tool_choice=tool_choice,
        temperature=0.25,
        top_p=0.75,
        stop=stop,
        response_format=response_format,
        max_output_tokens=9999,
        user="someone",
        metadata={"private": "note"},
    )
    before = msgspec.json.encode(request)
    body = provider_for(protocol).prepare(request, MODELS[protocol], 777).body.decode()
    validate(protocol, json.loads(body))
    kept = ["Be brief", "Be kind", "ada", "Look", "UERGUERG", "Checking", "Broken", "Go on", "Verdict", "Looks outside"]
    assert [word for word in (*kept, "0.25", "0.75", "777", stop or "") if word not in body] == []
    assert (body.count("SU1BR0U="), "error" in body.lower()) == (2, True)
    assert [word for word in ("9999", "someone", "private") if word in body] == []
    assert body.count('"1h"') == (2 if protocol in ("anthropic-messages", "bedrock-converse") else 0)
    assert msgspec.json.encode(request) == before


@every_protocol
def test_the_check_against_the_sdk_can_fail(protocol):
    body = copy.deepcopy(sent(protocol))
    (body.get("messages") or body.get("input") or body["contents"])[0]["invented"] = 1
    with pytest.raises(Exception, match="invented"):
        validate(protocol, body)


@every_protocol
@pytest.mark.parametrize("begun_by", PROTOCOLS)
def test_a_loop_begun_elsewhere_is_valid_and_carries_no_foreign_state(protocol, begun_by):
    body = continued(protocol, begun_by)
    validate(protocol, body)
    text = json.dumps(body)
    assert MARK not in text
    assert "c2ln" not in text
    assert text.index('"r0"') < text.index('"r1"') < text.index('"r2"')


def test_anthropic_gets_its_thinking_back_in_order():
    body = continued("anthropic-messages")
    validate("anthropic-messages", body)
    said, results = (message["content"] for message in body["messages"][1:])
    assert said[:3] == [
        {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"},
        {"type": "redacted_thinking", "data": "aGlk"},
        {"type": "text", "text": "Looking."},
    ]
    assert [use["id"] for use in said[3:]] == [r["tool_use_id"] for r in results] == ["toolu_0", "toolu_1", "toolu_2"]
    assert body["thinking"]["type"] == "enabled"


def test_bedrock_gets_its_thinking_back():
    body = continued("bedrock-converse")
    validate("bedrock-converse", body)
    assert body["messages"][1]["content"][0] == {
        "reasoningContent": {"reasoningText": {"text": "Hm.", "signature": "c2ln"}}
    }
    assert body["additionalModelRequestFields"]["thinking"]["type"] == "enabled"


def test_responses_gets_its_encrypted_reasoning_back():
    body = continued("openai-responses")
    validate("openai-responses", body)
    assert [entry.get("type") for entry in body["input"][1:4]] == ["reasoning", "message", "function_call"]
    assert (body["input"][1]["encrypted_content"], body["store"]) == ("c2ln", False)


@pytest.mark.parametrize(("begun_by", "first"), [(None, "c2ln"), ("openai-chat", "skip_thought_signature_validator")])
def test_gemini_3_gets_a_signature_on_the_first_call(begun_by, first):
    body = continued("gemini", begun_by)
    validate("gemini", body)
    assert [part.get("thoughtSignature") for part in body["contents"][1]["parts"]] == [None, first, None, None]


def test_gemini_results_follow_the_order_of_the_calls():
    question, message, *results = second_turn("gemini", tool_reply("gemini"))
    parts = sent("gemini", messages=[question, message, *reversed(results)])["contents"][2]["parts"]
    assert [part["functionResponse"]["response"]["output"] for part in parts] == ["r0", "r1", "r2"]


def test_chat_vendors_get_their_own_kind_of_reasoning_back():
    details = continued("openai-chat")["messages"][1]["reasoning_details"]
    assert details == [{"type": "reasoning.text", "index": 0, "text": "Hm.", "signature": "c2ln"}]
    extra = {"google": {"thought_signature": "c2ln"}}
    reply = data(choice(reasoning_content="Hm."), fragment("{}", "f", id="c", extra_content=extra), b"[DONE]")
    message = sent("openai-chat", messages=second_turn("openai-chat", reply))["messages"][1]
    assert (message["reasoning_content"], message["tool_calls"][0]["extra_content"]) == ("Hm.", extra)


def test_claude_with_a_fixed_budget_finishes_a_foreign_loop_without_thinking():
    assert "thinking" not in continued("anthropic-messages", "gemini")
    assert continued("anthropic-messages", "gemini", "claude-opus-4-7")["thinking"] == {"type": "adaptive"}
    ended = [*second_turn("gemini", tool_reply("gemini")), {"role": "assistant", "content": "Sunny"}, QUESTION]
    assert "thinking" in sent("anthropic-messages", messages=ended, reasoning={"effort": "low"})


@every_protocol
@pytest.mark.parametrize("state", [[{"type": "item_reference", "id": "theirs"}], "theirs", None])
def test_forged_or_damaged_state_in_an_id_is_dropped(protocol, state):
    call_id = with_state("c1", "p", state) if state else f"c1{MARK}é{base64.b64encode(b'theirs').decode()}"
    call = {"id": call_id, "type": "function", "function": {"name": "f", "arguments": "{}"}}
    messages = [QUESTION, {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": call_id}]
    assert "theirs" not in json.dumps(sent(protocol, MODELS[protocol], messages=messages, tools=TOOLS))


def test_ids_fit_the_vendor_and_stay_distinct_across_turns():
    call = {"id": "functions.f:0", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    turn = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": call["id"], "content": "r"}]
    messages = sent(provider_for("openai-chat", "mistral"), messages=[QUESTION, *turn, *turn])["messages"]
    ids = [message["tool_calls"][0]["id"] for message in messages[1::2]]
    assert ids == [message["tool_call_id"] for message in messages[2::2]]
    assert [len(call_id) for call_id in set(ids) if call_id.isalnum()] == [9, 9]


def test_strict_vendors_get_messages_in_their_own_form():
    messages = [QUESTION | {"name": "ada"}, {"role": "assistant", "content": "Sunny"}, QUESTION]
    named = sent(provider_for("openai-chat", "mistral"), messages=messages)["messages"][0]
    assert ("name" in named, [part["text"] for part in named["content"]]) == (False, ["ada:", "Weather?"])
    answered = sent(provider_for("openai-chat", "deepseek"), messages=messages, tools=TOOLS)["messages"][1]
    assert answered["reasoning_content"] == ""


def test_bedrock_without_tools_is_told_of_earlier_calls_in_text():
    body = continued("bedrock-converse", tool_choice="none")
    validate("bedrock-converse", body)
    assert "toolConfig" not in body
    assert body["messages"][2]["content"][0] == {"text": "Result of t0: r0"}


@pytest.mark.parametrize(
    ("model", "limit", "reasoning", "expected"),
    [
        ("claude-3-haiku-20240307", None, None, (4096, None)),
        ("claude-3-5-haiku-latest", None, None, (8192, None)),
        ("claude-sonnet-4-20250514", None, {"effort": "high"}, (32_000, {"type": "enabled", "budget_tokens": 16_384})),
        ("claude-haiku-4-5", 4000, {"effort": "max"}, (4000, {"type": "enabled", "budget_tokens": 3000})),
        ("claude-haiku-4-5", 1025, {"budget_tokens": 5000}, (1025, {"type": "enabled", "budget_tokens": 1024})),
        ("claude-sonnet-4-6", 3000, {"budget_tokens": 2999}, (3000, {"type": "enabled", "budget_tokens": 2999})),
        (
            "claude-opus-5",
            100,
            {"effort": "low", "include": True},
            (100, {"type": "adaptive", "display": "summarized"}),
        ),
        ("claude-opus-5", 100, {"effort": "none"}, (100, {"type": "disabled"})),
        ("claude-haiku-4-5", 100, {"include": True}, (100, None)),
    ],
)
def test_claude_gets_a_limit_and_thinking_that_fits_it(model, limit, reasoning, expected):
    body = sent("anthropic-messages", model, limit, reasoning=reasoning)
    validate("anthropic-messages", body)
    assert (body["max_tokens"], body.get("thinking")) == expected


@pytest.mark.parametrize(
    ("protocol", "name", "model", "expected"),
    [
        ("openai-chat", "openai", "o3", '"max_completion_tokens": 50, "reasoning_effort": "high"'),
        ("openai-chat", "groq", "m", '"max_tokens": 50, "reasoning_effort": "high"'),
        ("openai-chat", "openrouter", "m", '"reasoning": {"effort": "high"}'),
        ("openai-chat", "deepseek", "m", '"thinking": {"type": "enabled"}'),
        ("openai-responses", "p", "o3", '"reasoning": {"effort": "high", "summary": "auto"}'),
        ("gemini", "p", "gemini-2.5-pro", '{"includeThoughts": true, "thinkingBudget": 16384}'),
        ("gemini", "p", "gemini-3-pro", '{"includeThoughts": true, "thinkingLevel": "HIGH"}'),
        ("bedrock-converse", "p", "amazon.nova-2-lite-v1:0", '"maxReasoningEffort": "high"'),
    ],
)
def test_effort_is_sent_in_the_form_that_the_vendor_takes(protocol, name, model, expected):
    body = sent(provider_for(protocol, name), model, 50, reasoning={"effort": "high", "include": True})
    assert expected in json.dumps(body)


def image_at(url):
    return {"messages": user({"type": "image_url", "image_url": {"url": url}})}


def call_with(arguments):
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": arguments}}
    return {"messages": [QUESTION, {"role": "assistant", "tool_calls": [call]}], "tools": TOOLS}


@pytest.mark.parametrize(
    ("protocol", "fields", "param"),
    [
        ("openai-responses", {"stop": ["END"]}, "stop"),
        ("anthropic-messages", {"temperature": 1.5}, "temperature"),
        ("anthropic-messages", {"response_format": {"type": "json_object"}}, "response_format"),
        (
            "anthropic-messages",
            {"reasoning": {"effort": "low"}, "tools": TOOLS, "tool_choice": "required"},
            "tool_choice",
        ),
        ("anthropic-messages", {"reasoning": {"effort": "low"}}, "max_output_tokens"),
        ("anthropic-messages", {"messages": [{"role": "system", "content": "Alone"}]}, "messages"),
        ("anthropic-messages", call_with('{},"model":"other"'), "messages"),
        ("gemini", call_with("[1]"), "messages"),
        ("gemini", {"messages": [{"role": "tool", "tool_call_id": "none", "content": "r"}]}, "messages"),
        ("bedrock-converse", image_at("https://example.com/a.png"), "messages"),
        ("bedrock-converse", {"reasoning": {"effort": "low"}}, "reasoning"),
        ("openai-chat", image_at("file:///tmp/a.png"), "messages"),
    ],
)
def test_what_a_protocol_cannot_do_is_refused_by_name(protocol, fields, param):
    with pytest.raises(UnsupportedError) as refused:
        sent(protocol, "m", 500, **fields)
    assert refused.value.param == param


@pytest.mark.parametrize("protocol", ["gemini", "bedrock-converse"])
def test_a_model_name_cannot_leave_its_place_in_the_url(protocol):
    provider = provider_for(protocol)
    assert "/a%2Fb%3Fc%23d%20%0A" in provider.prepare(request_of(), "a/b?c#d \n", None).url
    for model in ("..", "../files"):
        with pytest.raises(UnsupportedError):
            provider.prepare(request_of(), model, None)
