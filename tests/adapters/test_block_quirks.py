"""The particulars of Anthropic's, Gemini's and Bedrock's replies."""

import json

import pytest

from tests.adapters.replies import Decoded, block, candidate, claude, converse, converse_delta, data, frame, typed


def anthropic(*blocks, **fields):
    return Decoded("anthropic-messages", claude(*blocks, **fields))


def gemini(*chunks, **options):
    return Decoded("gemini", data(*chunks), **options)


def test_anthropic_input_includes_cache_reads_and_both_write_lifetimes():
    opening = {"input_tokens": 3, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 100}
    opening["cache_creation"] = {"ephemeral_5m_input_tokens": 40, "ephemeral_1h_input_tokens": 60}
    usage = anthropic(
        opening=opening, closing={"output_tokens": 7, "server_tool_use": {"web_search_requests": 2}}
    ).usage
    assert (usage.input_tokens, usage.cached_input_tokens, usage.output_tokens) == (123, 20, 7)
    assert (usage.cache_write_tokens, usage.cache_write_1h_tokens, usage.web_searches) == (100, 60, 2)


@pytest.mark.parametrize(("closing_input", "expected"), [(500, 500), (0, 9), (None, 9)])
def test_anthropic_closing_input_replaces_the_opening_count(closing_input, expected):
    assert anthropic(closing={"input_tokens": closing_input, "output_tokens": 4}).usage.input_tokens == expected


@pytest.mark.parametrize(
    ("first_id", "first_text", "whole"), [("x", "a", False), ("x", "", True), ("msg_1", "a", True)]
)
def test_anthropic_output_of_two_messages_is_never_spliced(first_id, first_text, whole):
    first = typed({"type": "message_start", "message": {"id": first_id}}, *block(0, {}, {"text": first_text}))
    got = Decoded("anthropic-messages", first + claude(block(1, {"type": "text", "text": "b"})))
    assert (got.complete, got.text) == (whole, first_text + "b" * whole)


def test_anthropic_message_start_can_hold_the_finish_and_the_closing_usage():
    message = {"content": [{"type": "text", "text": "a"}], "stop_reason": "max_tokens"}
    start = {"type": "message_start", "message": message | {"usage": {"input_tokens": 9, "output_tokens": 4}}}
    got = Decoded("anthropic-messages", typed(start, {"type": "message_stop"}))
    assert (got.text, got.finish, got.usage.output_tokens, got.usage.final) == ("a", "length", 4, True)
    assert not Decoded("anthropic-messages", typed(start, *block(1, {}, {"text": "b"}))).usage.final


def test_anthropic_iterations_are_summed_and_an_advisor_is_set_apart():
    iterations = [
        {"type": "compaction", "input_tokens": 10, "cache_read_input_tokens": 500, "output_tokens": 8},
        {"type": "advisor_message", "model": "opus", "input_tokens": 30, "output_tokens": 2},
        {"type": "message", "input_tokens": 20, "output_tokens": 4},
    ]
    usage = anthropic(closing={"input_tokens": 20, "output_tokens": 4, "iterations": iterations}).usage
    assert (usage.input_tokens, usage.output_tokens) == (560, 14)
    assert {model: share.input_tokens for model, share in usage.other_models.items()} == {"opus": 30}


def test_anthropic_opening_usage_is_kept_but_not_final():
    body = claude(block(0, {"type": "text"}, {"text": "a"}))
    usage = Decoded("anthropic-messages", body[: body.index(b"event: message_delta")]).usage
    assert (usage.input_tokens, usage.final) == (9, False)


def test_anthropic_server_tools_and_summaries_are_not_output():
    got = anthropic(
        block(0, {"type": "server_tool_use", "id": "s", "name": "web_search"}, {"partial_json": "{}"}),
        block(1, {"type": "compaction", "content": None}, {"type": "compaction_delta", "content": "summary"}),
        block(2, {"type": "tool_use", "id": "t", "name": "f", "input": {}}, {"partial_json": ""}),
    )
    assert (got.text, got.calls) == ("", [{"id": "t", "name": "f", "arguments": "{}"}])


@pytest.mark.parametrize(
    ("stop", "finish"),
    [("stop_sequence", "stop"), ("max_tokens", "length"), ("refusal", "content_filter"), ("brand_new", "stop")],
)
def test_anthropic_stop_reasons_are_mapped(stop, finish):
    assert anthropic(stop=stop).finish == finish


@pytest.mark.parametrize(("kind", "fault"), [("overloaded_error", "transient"), ("invalid_request_error", "request")])
def test_an_anthropic_error_event_has_the_fault_of_its_type(kind, fault):
    body = typed({"type": "error", "error": {"type": kind, "message": "No"}})
    assert Decoded("anthropic-messages", body).failure.fault == fault


def test_gemini_thoughts_and_tool_prompts_are_counted():
    counts = {"promptTokenCount": 40, "toolUsePromptTokenCount": 2, "candidatesTokenCount": 1000}
    usage = gemini(candidate({"text": "a"}, finish="STOP", thoughtsTokenCount=50, **counts)).usage
    assert (usage.input_tokens, usage.output_tokens, usage.reasoning_tokens, usage.final) == (42, 1050, 50, True)


def test_output_after_a_gemini_finish_withdraws_it():
    early, more = candidate({"text": "a"}, finish="STOP", promptTokenCount=1), candidate({"text": "b"})
    assert not gemini(early, clean=False).complete
    cut = gemini(early, more)
    assert (cut.failure.kind, cut.usage.final) == ("dropped", False)
    whole = gemini(early, more, candidate(finish="STOP"), {"usageMetadata": {"promptTokenCount": 5}})
    assert (whole.text, whole.usage.input_tokens, whole.usage.final) == ("ab", 5, True)


def test_a_blocked_gemini_prompt_is_filtered():
    assert gemini({"promptFeedback": {"blockReason": "OTHER"}}).finish == "content_filter"


def test_a_malformed_gemini_call_is_a_failure_with_its_usage():
    got = gemini(candidate(finish="MALFORMED_FUNCTION_CALL", promptTokenCount=7))
    assert (got.failure.kind, got.usage.input_tokens) == ("provider_error", 7)


@pytest.mark.parametrize(("model", "searches"), [("gemini-2.5-pro", 1), ("gemini-3-pro", 2)])
def test_gemini_searches_are_counted_as_they_are_charged(model, searches):
    grounded = {"finishReason": "STOP", "groundingMetadata": {"webSearchQueries": ["a", "b"]}}
    assert gemini({"modelVersion": model, "candidates": [grounded]}).usage.web_searches == searches


def partial_call(*values):
    pieces = [{"functionCall": {"partialArgs": [value], "willContinue": True}} for value in values]
    opening = {"functionCall": {"name": "f", "willContinue": True}}
    return gemini(*map(candidate, [opening, *pieces]), candidate({"functionCall": {}}, finish="STOP"))


def test_vertex_partial_arguments_are_assembled_by_path():
    got = partial_call(
        {"jsonPath": "$.a.b", "stringValue": "Os"},
        {"jsonPath": "$.list[0].n", "numberValue": 2},
        {"jsonPath": "$.a.b", "stringValue": "lo"},
        {"jsonPath": "$.list[1]", "boolValue": False},
        {"jsonPath": "$['x.y']", "nullValue": None},
    )
    assert json.loads(got.arguments[0]) == {"a": {"b": "Oslo"}, "list": [{"n": 2}, False], "x.y": None}


def test_a_vertex_path_that_skips_ahead_is_malformed():
    assert partial_call({"jsonPath": "$.a[999999999]", "numberValue": 1}).failure.kind == "malformed"


def test_a_gemini_reply_may_be_one_json_list():
    body = json.dumps([candidate({"text": "a"}), candidate({"text": "b"}, finish="STOP")], indent=1).encode()
    got = Decoded("gemini", body)
    assert (got.text, got.complete) == ("ab", True)


def test_bedrock_input_includes_the_cache():
    details = [{"ttl": "1h", "inputTokens": 30}, {"ttl": "5m", "inputTokens": 70}]
    body = converse(cacheReadInputTokens=5, cacheWriteInputTokens=100, cacheDetails=details)
    usage = Decoded("bedrock-converse", body).usage
    assert (usage.input_tokens, usage.cache_write_tokens, usage.cache_write_1h_tokens) == (114, 100, 30)


def test_bedrock_waits_for_its_usage_but_can_end_without_it():
    body = converse_delta(0, text="a") + frame("messageStop", stopReason="guardrail_intervened")
    assert not Decoded("bedrock-converse", body, clean=False).complete
    got = Decoded("bedrock-converse", body)
    assert (got.finish, got.usage.input_tokens) == ("content_filter", None)


def test_bedrock_server_tools_and_new_events_are_skipped():
    start = frame("contentBlockStart", start={"toolUse": {"name": "ground", "type": "server_tool_use"}})
    body = converse(start, converse_delta(0, toolUse={"input": "{}"}), frame("brandNew", delta={"text": "no"}))
    got = Decoded("bedrock-converse", body)
    assert (got.text, got.calls, got.finish) == ("", [], "stop")


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("throttlingException", "transient"),
        ("modelStreamErrorException", "transient"),
        ("validationException", "request"),
    ],
)
def test_a_bedrock_exception_has_the_fault_of_its_name(name, fault):
    got = Decoded("bedrock-converse", converse(converse_delta(0, text="a"), frame(name, "exception", message="No")))
    assert (got.text, got.failure.fault, got.failure.message) == ("a", fault, "No")
