"""Before the commit point a failure may fall back or be retried. After it, never."""

import itertools
import socket

import pytest
import trio

from adapters.errors import ProviderError
from gateway.config import Config, build_router
from gateway.routing import Plan
from gateway.settings import RouteSettings
from tests.support.gateway import PROVIDER_KEY
from tests.support.provider import DROP, HANG, Head, Raw, done, refusal, role, sse, text

ROUTES = 40


@pytest.fixture(scope="module")
def routed(launch_for_module):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        routes = "".join(f'routes.route{n}.targets = ["chat/first{n}", "openai/second{n}"]\n' for n in range(ROUTES))
        prices = "".join(f'prices."openai/second{n}" = {{input = 1000, output = 0}}\n' for n in range(ROUTES))
        prices += "".join(f'prices."chat/first{n}" = {{input = 7, output = 7}}\n' for n in range(ROUTES))
        gateway = launch_for_module(
            f'{routes}{prices}routes.route-dead.targets = ["dead/x", "chat/alive"]\n'
            "[streams]\nheartbeat_s = 1\nanswer_timeout_s = 2\n"
            f'[providers.dead]\nprotocol = "openai-chat"\nbase_url = "http://127.0.0.1:{unused.getsockname()[1]}"'
        )
        gateway.numbers = itertools.count()
        yield gateway


@pytest.fixture
def route(routed, provider):
    def make(first, second=None):
        n = next(routed.numbers)
        provider.script(first, model=f"first{n}")
        provider.script(second or [text("second"), done()], model=f"second{n}")
        return f"route{n}", f"first{n}", f"second{n}"

    return make


@pytest.mark.parametrize(
    "failure",
    [
        *(pytest.param(refusal(status), id=str(status)) for status in (401, 403, 404, 408, 409, 429, 500, 503, 529)),
        pytest.param([Head(302, {"location": "/elsewhere"})], id="redirect"),
        pytest.param([DROP], id="reset"),
        pytest.param([role()], id="end before output"),
        pytest.param([role(), sse({"error": {"message": "overloaded"}})], id="error in a 200"),
        pytest.param([b"data: <html>\n\n", HANG], id="garbage"),
        pytest.param([Raw(b"SSH-2.0-OpenSSH\r\n"), HANG], id="not HTTP"),
        pytest.param([Raw(b"HTTP/1.1 200 OK\r\nx: " + b"x" * 2**20), HANG], id="endless header"),
    ],
)
def test_a_failure_before_any_output_falls_back(routed, route, provider, failure):
    name, first, second = route(failure)
    streamed = routed.stream(name)
    assert streamed.types == ["message_start", "content_delta", "message_end"]
    assert (streamed.events[0]["model"], streamed.text) == (f"openai/{second}", "second")
    assert [attempt["model"] for attempt in routed.receipt(streamed.id)["attempts"]] == [
        f"chat/{first}",
        f"openai/{second}",
    ]


def test_a_target_that_cannot_be_reached_is_not_charged(routed, provider):
    provider.script(text("alive"), done(), model="alive")
    reply = routed.chat("route-dead").json()
    assert reply["gateway"]["fallback_used"]
    first = routed.receipt(reply["id"])["attempts"][0]
    assert (first["result"], first.get("usage", {}).get("total_tokens", 0)) == ("unreachable", 0)


def test_after_one_delta_there_is_no_fallback(routed, route, provider, framing):
    name, _, second = route([text("one"), 0.1, DROP])
    assert routed.stream(name, framing=framing).types == ["message_start", "content_delta", "error"]
    assert not provider.calls(second)


def test_without_streaming_a_cut_answer_falls_back_whole_and_both_attempts_are_priced(routed, route):
    reply = routed.chat(route([text("half an answer"), 0.1, DROP])[0]).json()
    assert reply["message"]["content"] == [{"type": "text", "text": "second"}]
    cut, whole = routed.receipt(reply["id"])["attempts"]
    assert (cut["result"], cut["usage"]["source"], whole["cost"]) == ("dropped", "estimated", reply["cost"])
    assert cut["cost"]["estimated_usd"] > 0


def test_a_fallback_that_is_cut_is_priced_at_the_model_that_answered(routed, route):
    last = routed.stream(route(refusal(500), [text("one"), 0.1, DROP])[0]).last
    assert last["cost"]["estimated_usd"] == pytest.approx(last["usage"]["input_tokens"] / 1000)


@pytest.mark.parametrize(
    "fault",
    [refusal(400, "bad tool"), [sse({"error": {"message": "bad tool", "type": "invalid_request_error", "code": 400}})]],
    ids=["status", "in the stream"],
)
def test_a_fault_in_the_request_goes_back_to_the_client(routed, route, provider, fault):
    name, first, second = route(fault)
    streamed = routed.stream(name)
    assert (streamed.status, streamed.error["type"]) == (400, "invalid_request_error")
    assert "bad tool" in streamed.error["message"]
    assert (len(provider.calls(first)), provider.calls(second)) == (1, [])
    receipt = routed.receipt(streamed.id)
    assert (receipt["outcome"], receipt["reason"], receipt["usage"]["total_tokens"]) == ("failed", "rejected", 0)


def test_a_target_that_gives_no_status_is_left_in_silence(routed, route, provider):
    name, first, _ = route([HANG])
    streamed = routed.stream(name)
    assert streamed.text == "second"
    assert routed.receipt(streamed.id)["attempts"][0]["result"] == "no_answer"
    assert provider.calls(first)[0].ended_at


def test_a_heartbeat_after_a_200_commits(routed, route, provider):
    name, _, second = route([role(), 2.5, DROP])
    streamed = routed.stream(name)
    assert (streamed.frames[0], streamed.types) == ("heartbeat", ["error"])
    assert streamed.error["code"] == "provider_stream_interrupted"
    assert not provider.calls(second)


def test_the_last_target_may_take_longer_than_the_answer_timeout(routed, route):
    streamed = routed.stream(route(refusal(401), [2.5, text("slow"), done()])[0])
    assert (streamed.frames[0], streamed.text) == ("heartbeat", "slow")


def test_a_refusal_after_a_heartbeat_is_an_error_frame_and_is_not_retried(routed, provider):
    model = provider.script(2, refusal(503))
    streamed = routed.stream(model)
    assert (streamed.status, streamed.types, len(provider.calls(model))) == (200, ["error"], 1)
    assert routed.receipt(streamed.id)["outcome"] == "failed"


def test_a_retry_obeys_retry_after(gateway, provider):
    model = provider.script(refusal(429, retry_after="1"))
    provider.script(text("now"), done(), model=model)
    assert gateway.chat(model).json()["gateway"]["retries"] == 1
    first, second = provider.calls(model)
    assert second.started_at - first.started_at >= 1


def test_a_long_retry_after_is_passed_to_the_client(gateway, provider):
    model = provider.script(refusal(429, retry_after="120"))
    response = gateway.chat(model)
    assert (response.status_code, response.headers["retry-after"], len(provider.calls(model))) == (502, "120", 1)


@pytest.mark.parametrize(("status", "calls"), [(503, 3), (401, 1)])
def test_when_every_attempt_is_refused_nothing_is_charged(gateway, provider, status, calls):
    model = provider.script(refusal(status))
    streamed = gateway.stream(model)
    assert (streamed.status, streamed.error["type"], len(provider.calls(model))) == (502, "provider_error", calls)
    receipt = gateway.receipt(streamed.id)
    assert (receipt["outcome"], receipt["reason"], receipt["usage"]["total_tokens"]) == ("failed", "unavailable", 0)


def test_a_target_that_keeps_failing_is_tried_last(routed, route, provider):
    name, first, _ = route(refusal(500))
    assert [routed.stream(name).text for _ in range(6)] == ["second"] * 6
    assert len(provider.calls(first)) == 3


def test_a_providers_key_is_in_no_reply_log_or_row(launch, provider):
    gateway = launch(env={"PROVIDER_KEY": f"{PROVIDER_KEY}\n"})
    model = provider.script(refusal(400, f"Key {PROVIDER_KEY} may not use tools."))
    response = gateway.chat(model)
    assert "may not use tools" in response.text
    assert provider.calls(model)[0].headers["authorization"] == f"Bearer {PROVIDER_KEY}"
    gateway.receipt(response.headers["x-request-id"])
    stored = b"".join(path.read_bytes() for path in gateway.folder.rglob("*") if path.is_file())
    assert PROVIDER_KEY.encode() not in response.content + stored
    assert gateway.key.encode() not in stored


def demo_router(*targets):
    return build_router(Config(routes={"route": RouteSettings(targets=list(targets))}))


async def test_a_demoted_target_is_probed_by_one_request_and_restored_by_success(autojump_clock):
    router = demo_router("demo/a", "demo/b")
    a, b = targets = router.resolve("route", "chat")
    for _ in range(3):
        router.note_failure(a)
    assert router.in_order(targets) == [b, a]
    await trio.sleep(31)
    assert [router.in_order(targets), router.in_order(targets)] == [[a, b], [b, a]]
    router.note_success(a)
    assert router.in_order(targets) == [a, b]


async def test_retries_wait_only_once_every_target_has_been_tried(autojump_clock):
    plan, start, times = (
        Plan(list(demo_router("demo/a", "demo/b").resolve("route", "chat")), 2),
        trio.current_time(),
        [],
    )
    while target := await plan.next(deadline=start + 60):
        times.append(trio.current_time() - start)
        plan.note_failure(target, ProviderError("refused", "transient", "busy", retry_after_s=2))
    assert times[:2] == [0, 0]
    assert len(times) == 4
    assert all(2 < time < 2.5 for time in times[2:])


def test_embeddings_fall_back_only_to_the_same_model():
    targets = demo_router("demo/small", "demo/large", "demo/hosted/small").resolve("route", "embeddings")
    assert [target.name for target in targets] == ["demo/small", "demo/hosted/small"]


def test_a_silent_target_is_not_left_for_one_that_cannot_take_the_request(launch, provider):
    slow = provider.script(1.5, text("slow"), done())
    gateway = launch(f'routes.route.targets = ["chat/{slow}", "claude/x"]\n[streams]\nanswer_timeout_s = 0.5')
    assert gateway.stream("route", temperature=1.5).text == "slow"
