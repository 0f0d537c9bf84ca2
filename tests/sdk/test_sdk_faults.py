"""Every client against a scripted server in the gateway's place: retries, and replies that a proxy has damaged."""

import json
import socket
import time
from email.utils import formatdate

import pytest

from tests.sdk.drivers import Job, per_language
from tests.support.provider import DROP, HANG, Head, reply, sse

START, DELTA = sse({"type": "message_start", "model": "a/b"}), sse({"type": "content_delta", "delta": "hi"})
END = sse({"type": "message_end", "finish_reason": "stop"})
ANSWER = [START, DELTA, END + b"data: [DONE]\n\n"]
PROXY_PAGE = b"<html>Bad gateway</html>"


def detail(kind, code):
    return {"type": kind, "code": code, "message": "scripted", "request_id": "req_1"}


def refused(status, kind="provider_error", code="x", **headers):
    return reply({"error": detail(kind, code)}, status, **{"retry_after": "0"} | headers)


@pytest.fixture
def play(run_job, provider):
    """Each answer is the steps of one attempt. Returns what the client saw, and the requests that it sent."""

    def run(*answers, call="chat.stream", **settings):
        model = None
        for answer in answers:
            model = provider.script(answer, model=model)
        params = model if call.startswith("requests") else {"model": model, "messages": []}
        return run_job(Job(call, params, provider.url, "rd_scripted", **settings)), provider.calls(model)

    return run


@pytest.mark.parametrize(
    "failure",
    [refused(429, "rate_limit_error"), refused(503, "internal_error"), refused(502, code="provider_rate_limited")],
    ids=["429", "503", "502"],
)
@per_language
def test_a_refusal_that_cost_nothing_is_retried(play, failure):
    seen, sent = play(failure, ANSWER)
    assert (seen.types, len(sent)) == (["message_start", "content_delta", "message_end"], 2)
    assert "idempotency-key" not in {name.lower() for name in sent[1].headers}


@pytest.mark.parametrize(
    ("failure", "name"),
    [
        (refused(502, code="provider_stream_interrupted"), "ProviderError"),
        (refused(502, code="provider_unavailable", x_should_retry="false"), "ProviderError"),
        (refused(504, code="timeout"), "APIConnectionTimeoutError"),
        (refused(500, "internal_error"), "InternalServerError"),
        ([Head(502), PROXY_PAGE], "APIError"),
        ([Head(503), PROXY_PAGE], "InternalServerError"),
        ([Head(307, {"location": "/v1/chat"}), b"moved"], "APIError"),
        ([DROP], "APIConnectionError"),
    ],
)
def test_a_failure_that_may_have_been_charged_is_not_retried(play, failure, name):
    seen, sent = play(failure, ANSWER)
    assert (seen.error["name"], len(sent)) == (name, 1)


@pytest.mark.parametrize(
    ("status", "kind", "name"),
    [
        (402, "budget_error", "BudgetError"),
        (403, "permission_error", "PermissionDeniedError"),
        (409, "idempotency_error", "IdempotencyError"),
        (418, "new_error", "APIError"),
    ],
)
@per_language
def test_each_error_type_has_its_class(play, status, kind, name):
    error = play(refused(status, kind), call="chat.create")[0].error
    assert (error["name"], error["status"], error["request_id"]) == (name, status, "req_1")


def test_a_call_that_is_free_is_retried_after_a_lost_connection(play):
    seen, sent = play([DROP], refused(404, "not_found_error"), call="requests.get")
    assert (seen.error["name"], len(sent)) == ("NotFoundError", 2)


def test_a_connection_that_was_never_made_is_retried(run_job):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url, began = f"http://127.0.0.1:{closed.getsockname()[1]}", time.monotonic()
        seen = run_job(Job("chat.create", {"model": "m", "messages": []}, url, "rd_x", {"max_retries": 1}))
    assert seen.error["name"] == "APIConnectionError"
    assert url in seen.error["message"]
    assert time.monotonic() - began >= 0.25


def test_retry_after_is_waited_for_and_the_deadline_sent_shrinks(play):
    _, sent = play(refused(429, "rate_limit_error", retry_after="0.6"), ANSWER, options={"timeout_ms": 60_000})
    assert sent[1].started_at - sent[0].started_at >= 0.59
    first, second = (int(one.headers["x-timeout-ms"]) for one in sent)
    assert second + 590 <= first <= 60_000


@pytest.mark.parametrize(
    ("wait", "options"),
    [(lambda: "30", {"timeout_ms": 20_000}), (lambda: formatdate(time.time() + 600, usegmt=True), {})],
    ids=["past the deadline", "a distant date"],
)
@per_language
def test_a_wait_that_is_too_long_is_left_to_the_caller(play, wait, options):
    seen, sent = play(refused(429, "rate_limit_error", retry_after=wait()), ANSWER, options=options)
    assert (seen.error["name"], len(sent)) == ("RateLimitError", 1)
    assert seen.error["retry_after_s"] >= 30


@per_language
def test_retries_stop_at_the_limit(play):
    seen, sent = play(refused(429, "rate_limit_error"), options={"max_retries": 1})
    assert (seen.error["name"], len(sent)) == ("RateLimitError", 2)


@pytest.mark.parametrize(
    "ending",
    [[], [0.02, DROP], [b"data: [DONE]\n\n"], [END[:-4]], [b"data: {oops\n\n", END], [b"data: 5\n\n", END]],
    ids=["clean end", "reset", "only DONE", "half a frame", "not JSON", "not an event"],
)
def test_a_stream_without_a_sound_ending_raises(play, ending):
    seen, sent = play([START, DELTA, *ending], ANSWER)
    assert (seen.error["name"], seen.loop_ended, len(sent)) == ("APIConnectionError", False, 1)


@per_language
def test_a_long_frame_is_read_and_an_endless_one_is_refused(play):
    long = "é" * 2_000_000
    seen, _ = play([START, sse({"type": "content_delta", "delta": long}), END])
    assert seen.events[1]["delta"] == long
    seen, _ = play([START, b"data: ", *[b"x" * 2**20] * 65, HANG])
    assert "64 MiB" in seen.error["message"]


def test_a_page_in_place_of_a_stream_names_its_type(play):
    seen, _ = play([Head(200, {"content-type": "text/html"}), PROXY_PAGE])
    assert "text/html" in seen.error["message"]


@per_language
def test_unknown_events_and_fields_are_tolerated(play):
    citation, newer = {"type": "citation", "at": [1]}, sse({"type": "content_delta", "delta": "!", "logprob": 0})
    seen, _ = play([START, b"event: x\r\nid: 1\r\n", sse(citation).replace(b"\n", b"\r\n"), newer, END])
    assert seen.events[1] == citation
    assert seen.result["message"]["content"][0]["text"] == "!"


@pytest.mark.parametrize("after", [[0.02, DROP], [HANG]], ids=["reset", "held open"])
def test_trouble_after_message_end_does_not_spoil_the_answer(play, after):
    seen, _ = play([START, DELTA, END, *after], options={"timeout_ms": 30_000})
    assert (seen.error, seen.result["finish_reason"]) == (None, "stop")


@pytest.mark.parametrize("call", ["chat.stream", "chat.create"])
def test_the_deadline_holds_against_a_server_that_trickles(play, call):
    seen, sent = play([step for _ in range(600) for step in (b": \n\n", 0.05)], call=call, options={"timeout_ms": 300})
    assert seen.error["name"] == "APIConnectionTimeoutError"
    assert not any(one.finished for one in sent)


def test_a_timeout_frame_that_beats_the_callers_deadline_is_raised(play):
    frame = sse({"type": "error", "error": detail("provider_error", "timeout")})
    seen, _ = play([START, frame], options={"timeout_ms": 240})
    assert (seen.error["name"], seen.loop_ended) == ("APIConnectionTimeoutError", False)


def test_a_finished_stream_leaves_its_connection_for_later_calls(play):
    _, sent = play([*ANSWER, 0.01], times=4)
    assert len({one.connection for one in sent}) < len(sent) == 4


def test_ndjson_is_asked_for_by_accept_and_not_in_the_body(play):
    lines = json.dumps({"type": "message_end"}).encode() + b"\n"
    seen, sent = play([Head(200, {"content-type": "application/x-ndjson"}), lines], options={"framing": "ndjson"})
    assert (seen.types, sent[0].headers["accept"]) == (["message_end"], "application/x-ndjson")
    assert set(sent[0].body) == {"model", "messages", "stream"}
