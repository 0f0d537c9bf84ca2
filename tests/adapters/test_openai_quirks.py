"""Vendors' departures from OpenAI's two protocols."""

import json

import pytest

from tests.adapters.replies import Decoded, choice, data, fragment, item, response, typed

DONE = b"[DONE]"
USAGE = {"prompt_tokens": 10, "completion_tokens": 5}


def chat(*events, **options):
    return Decoded("openai-chat", data(*events), **options)


@pytest.mark.parametrize(
    ("fragments", "arguments"),
    [
        ([fragment('{"a"', "f", index=1, id="x"), fragment(":1}", index=1)], ['{"a":1}']),
        ([fragment('{"a"', "f", index=0, id="x"), fragment(":1}", index=0, id="")], ['{"a":1}']),
        ([fragment("", "f", index=0, id="x"), fragment("{}", "f", index=0, id="x")], ["{}"]),
        ([fragment('{"a"', "f", id="x"), fragment(":1}"), fragment("{}", "g", id="y")], ['{"a":1}', "{}"]),
        ([fragment("{}", "f", index=0, id="x"), fragment('{"b":2}', "g", index=0, id="y")], ["{}", '{"b":2}']),
        ([fragment("{}", "f", index=0, id="x"), fragment("{}", "f", index=1, id="x")], ["{}", "{}"]),
        ([fragment("{}", "f"), fragment("{}", "f")], ["{}", "{}"]),
        ([fragment('{"a":1}', "f", index=0, id=""), fragment("{}", "f", index=0, id="")], ['{"a":1}', "{}"]),
        ([fragment('{"a":', "f", index=0), fragment("{}}", "f", index=0)], ['{"a":{}}']),
        ([fragment('{"a"', index=0, id="x"), fragment(":1}", "f", index=0)], ['{"a":1}']),
        ([fragment(None, "f", index=0), fragment(None, "g", index=1), fragment('{"a":1}', index=0)], ['{"a":1}', "{}"]),
        ([fragment("nu", "f", index=0), fragment("ll", index=0)], ["{}"]),
        (
            [
                fragment("{}", "f", index=0, id="x"),
                fragment('{"a":', index=0),
                fragment("{}", index=0),
                fragment("}", index=0),
            ],
            ['{"a":{}}'],
        ),
        ([fragment("", "f", index=0), fragment("{}", index=0), fragment('{"a":1}', index=0)], ['{"a":1}']),
        ([fragment({"a": 1}, "f", index=0)], ['{"a":1}']),
        ([choice(function_call={"name": "f", "arguments": "{}"})], ["{}"]),
    ],
    ids=[
        "first index is 1",
        "later id is empty",
        "id and name repeat",
        "no index",
        "index is always 0",
        "ids collide",
        "no index or id",
        "index 0 and no id",
        "name repeats with no id",
        "name comes late",
        "interleaved",
        "null",
        "a placeholder with the name",
        "a placeholder after the name",
        "an object",
        "function_call",
    ],
)
def test_tool_fragments_join_however_a_vendor_marks_them(fragments, arguments):
    got = chat(*fragments, choice("stop"), DONE)
    assert (got.arguments, got.finish) == (arguments, "tool_calls")


def test_the_done_marker_alone_does_not_finish_half_written_arguments():
    start = fragment('{"a":', "f", index=0, id="x")
    assert chat(start, DONE).failure.kind == "dropped"
    assert chat(start, fragment("1}", index=0), fragment("", "g", index=1), DONE).arguments == ['{"a":1}', "{}"]


def test_a_reasoning_detail_with_an_absurd_index_keeps_its_call():
    thought = choice(reasoning_details=[{"type": "reasoning.text", "index": 2**70, "text": "Hm."}])
    got = chat(thought, fragment("{}", "f", index=0, id="x"), choice("tool_calls"), DONE)
    assert (got.reasoning, got.arguments) == ("Hm.", ["{}"])


def test_a_call_that_never_gets_a_name_is_malformed():
    assert chat(fragment("{}", index=0), choice("tool_calls"), DONE).failure.kind == "malformed"


def test_a_call_cut_by_the_limit_is_not_given_empty_arguments():
    got = chat(fragment("", "f", index=0), fragment("", "g", index=1), choice("length"), DONE)
    assert (got.arguments, got.finish) == (["{}", ""], "length")


@pytest.mark.parametrize(
    ("delta", "reasoning", "text"),
    [
        ({"reasoning_content": "r", "content": "t"}, "r", "t"),
        ({"reasoning": "r", "reasoning_content": "r"}, "r", ""),
        ({"reasoning": "r", "reasoning_details": [{"text": "r"}]}, "r", ""),
        ({"content": [{"thinking": [{"text": "r"}]}, {"type": "text", "text": "t"}]}, "r", "t"),
        ({"refusal": "t"}, "", "t"),
        ({"content": "t", "reasoning": 7, "tool_calls": "none"}, "", "t"),
    ],
)
def test_text_and_reasoning_are_found_under_every_name(delta, reasoning, text):
    got = chat(choice(content="."), choice(**delta), DONE)
    assert (got.reasoning, got.text, got.finish) == (reasoning, "." + text, "stop")


def test_only_the_first_choice_is_the_answer():
    other = {"choices": [{"index": 1, "delta": {"content": "no"}, "finish_reason": "length"}]}
    got = chat(choice(content="yes"), other, choice("stop"))
    assert (got.text, got.finish) == ("yes", "stop")


@pytest.mark.parametrize(
    ("closing", "expected"),
    [
        ({"x_groq": {"usage": USAGE}}, (10, 0, 5, 0)),
        ({"usage": USAGE | {"prompt_cache_hit_tokens": 8}}, (10, 8, 5, 0)),
        ({"usage": USAGE | {"total_tokens": 15, "completion_tokens_details": {"reasoning_tokens": 3}}}, (10, 0, 5, 3)),
        ({"usage": USAGE | {"total_tokens": 18, "completion_tokens_details": {"reasoning_tokens": 3}}}, (10, 0, 8, 3)),
        ({"usage": USAGE | {"total_tokens": 22, "prompt_tokens_details": {"audio_tokens": 7}}}, (17, 0, 5, 0)),
        ({"usage": USAGE | {"total_tokens": 45, "prompt_tokens_details": {"cached_tokens": 30}}}, (40, 30, 5, 0)),
        ({"usage": {"prompt_tokens": "10", "completion_tokens": 5.0, "prompt_tokens_details": []}}, (10, 0, 5, 0)),
    ],
    ids=[
        "x_groq",
        "cache hits",
        "reasoning inside",
        "reasoning outside",
        "audio outside",
        "cache outside",
        "odd types",
    ],
)
def test_usage_is_counted_once_wherever_it_is(closing, expected):
    usage = chat(choice(content="a"), choice("stop") | closing, closing, DONE).usage
    assert (usage.input_tokens, usage.cached_input_tokens, usage.output_tokens, usage.reasoning_tokens) == expected
    assert usage.final


def test_running_totals_are_final_only_at_the_end():
    running = choice(content="a") | {"usage": USAGE}
    assert not chat(running, running, clean=False).usage.final
    assert not chat(running, choice(content="b"), choice("stop"), DONE).usage.final
    assert chat(running, choice("stop") | {"usage": USAGE}).usage.final


@pytest.mark.parametrize("closing", [{}, {"usage": {"prompt_tokens": 0, "completion_tokens": 0}}])
def test_an_answer_without_usage_is_complete_and_has_no_counts(closing):
    got = chat(choice(content="a"), choice("stop") | closing)
    assert (got.complete, got.usage.input_tokens, got.usage.final) == (True, None, False)


def test_the_tier_and_stated_cost_are_kept():
    usage = chat(choice("stop") | {"service_tier": "flex", "usage": USAGE | {"cost": {"total_cost": 0.5}}}).usage
    assert (usage.service_tier, usage.cost_usd) == ("flex", 0.5)


def test_an_error_after_the_finish_reason_wins_and_keeps_its_usage():
    got = chat(choice("length", content="a"), {"error": {"code": 400, "message": "No"}, "usage": USAGE}, DONE)
    assert (got.failure.fault, got.finish, got.usage.output_tokens) == ("request", None, 5)


@pytest.mark.parametrize(
    "ending", [choice("error"), choice("insufficient_system_resource"), {"object": "error", "message": "Broken"}]
)
def test_a_failure_dressed_as_an_ending_is_not_complete(ending):
    assert chat(choice(content="a"), ending, DONE).failure.kind == "provider_error"


def test_done_with_nothing_before_it_is_not_an_answer():
    assert chat(choice(role="assistant"), DONE).failure.kind == "dropped"


def test_one_json_document_is_decoded_like_a_stream():
    calls = [{"id": name, "function": {"name": name, "arguments": "{}"}} for name in "fg"]
    whole = {"id": "c1", "choices": [{"message": {"content": "a", "tool_calls": calls}}], "usage": USAGE}
    got = Decoded("openai-chat", json.dumps(whole, indent=2).encode(), 9)
    assert (got.text, got.arguments, got.usage.final, got.answer.request_id) == ("a", ["{}", "{}"], True, "c1")


CALL = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "f", "arguments": '{"a":1}'}


def test_a_responses_call_is_not_repeated_by_its_closing_events():
    deltas = [{"type": "response.function_call_arguments.delta", "delta": text} for text in ('{"a"', ":1}")]
    closing = {"type": "response.function_call_arguments.done", "arguments": '{"a":1}'}
    got = Decoded("openai-responses", response(item(4, CALL, *deltas, closing), output=[CALL]))
    assert got.calls == [{"id": "call_1", "name": "f", "arguments": '{"a":1}'}]


def test_a_responses_server_may_send_output_only_at_the_end():
    output = [{"type": "message", "content": [{"text": "a"}]}, CALL, {"type": "web_search_call"}]
    for body in (response(output=output), json.dumps({"status": "completed", "output": output}).encode()):
        got = Decoded("openai-responses", body)
        assert (got.text, got.arguments, got.usage.web_searches) == ("a", ['{"a":1}'], 1)


@pytest.mark.parametrize(("reason", "finish"), [("max_output_tokens", "length"), ("content_filter", "content_filter")])
def test_an_incomplete_response_says_why(reason, finish):
    body = response(status="incomplete", incomplete_details={"reason": reason})
    assert Decoded("openai-responses", body).finish == finish


QUOTA = {"code": "insufficient_quota", "message": "Pay"}


@pytest.mark.parametrize(
    "body",
    [
        typed({"type": "error", **QUOTA}),
        typed({"type": "error", "error": QUOTA}),
        response(status="failed", error=QUOTA),
    ],
)
def test_a_responses_error_is_read_flat_or_nested(body):
    failure = Decoded("openai-responses", body).failure
    assert (failure.fault, failure.code, failure.message) == ("target", "insufficient_quota", "Pay")


def test_done_does_not_complete_a_response():
    body = typed({"type": "response.output_text.delta", "delta": "a"}) + data(DONE)
    assert Decoded("openai-responses", body).failure.kind == "dropped"
