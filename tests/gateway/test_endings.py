"""However a request ends, it leaves one final row and no provider generating."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest
import trio

from tests.support.gateway import ACCEPT, chat_body, eventually, frames
from tests.support.provider import DROP, HANG, Head, anthropic, done, paced, role, sse, text

PRICED = '[prices."chat/priced"]\ninput = 1\noutput = 2\n'


@pytest.fixture(scope="module")
def impatient(launch_for_module):
    return launch_for_module("[streams]\nidle_timeout_s = 1\ntotal_timeout_s = 3")


def ending(receipt):
    return receipt["outcome"], receipt.get("reason"), receipt["usage"]["source"]


def leave_after(gateway, model, events, **options):
    with gateway.open(model, **options) as response:
        assert len(list(islice(frames(response), events))) == events
    return gateway.receipt(response.headers["x-request-id"])


def only_receipt(gateway, user):
    [listed] = eventually(lambda: gateway.http.get("/v1/requests", params={"user": user}).json()["data"])
    return gateway.receipt(listed["id"])


def test_a_client_that_leaves_pays_for_the_output_so_far(launch, provider, framing):
    gateway = launch(PRICED)
    provider.script(text(*["word "] * 5), HANG, model="priced")
    receipt = leave_after(gateway, "priced", 6, framing=framing)
    usage = receipt["usage"]
    assert ending(receipt) == ("client_disconnected", "closed", "estimated")
    assert usage["input_tokens"] > 0
    assert 5 <= usage["output_tokens"] <= 8
    assert receipt["cost"]["estimated_usd"] == pytest.approx((usage["input_tokens"] + 2 * usage["output_tokens"]) / 1e6)


def test_leaving_keeps_the_input_count_and_estimates_all_kinds_of_output(gateway, provider):
    def block(index, start, delta, count):
        opening = anthropic("content_block_start", index=index, content_block=start)
        return opening + anthropic("content_block_delta", index=index, delta=delta) * count

    model = provider.script(
        anthropic("message_start", message={"usage": {"input_tokens": 4321, "output_tokens": 1}}),
        block(0, {"type": "thinking", "thinking": ""}, {"type": "thinking_delta", "thinking": " think"}, 300),
        block(1, {"type": "text", "text": ""}, {"type": "text_delta", "text": " word"}, 300),
        block(2, {"type": "tool_use", "id": "t", "name": "f"}, {"type": "input_json_delta", "partial_json": " a"}, 200),
        HANG,
    )
    usage = leave_after(gateway, f"claude/{model}", 500)["usage"]
    assert (usage["input_tokens"], usage["source"]) == (4321, "estimated")
    assert 780 <= usage["output_tokens"] <= 1200


@pytest.mark.parametrize("steps", [[HANG], [role(), HANG]], ids=["before its status", "after its status"])
@pytest.mark.parametrize("stream", [True, False])
def test_leaving_closes_a_silent_provider_and_tries_no_other(launch, provider, steps, stream):
    silent, spare = provider.script(steps), provider.script(text("x"), done())
    gateway = launch(f'[routes.route]\ntargets = ["chat/{silent}", "chat/{spare}"]')
    with gateway.socket(chat_body("route", stream=stream, user="leaver")):
        [call] = eventually(lambda: provider.calls(silent))
    eventually(lambda: call.ended_at, timeout_s=5)
    receipt = only_receipt(gateway, "leaver")
    assert ending(receipt) == ("client_disconnected", "closed", "estimated")
    assert receipt["usage"]["input_tokens"] > 0
    assert not provider.calls(spare)


def test_a_call_without_streaming_is_metered_like_a_stream(gateway, provider):
    model = provider.script(text(*["word "] * 40), 0.3, HANG)
    with gateway.socket(chat_body(model, user=model)):
        eventually(lambda: provider.calls(model) and provider.calls(model)[0].steps_done == 2)
    receipt = only_receipt(gateway, model)
    assert ending(receipt) == ("client_disconnected", "closed", "estimated")
    assert receipt["usage"]["output_tokens"] >= 40


def test_leaving_after_the_providers_figures_uses_them(gateway, provider):
    model = provider.script(text("all") + done(11, 7).removesuffix(b"data: [DONE]\n\n"), HANG)
    receipt = leave_after(gateway, model, 2)
    assert ending(receipt) == ("client_disconnected", "closed", "provider")
    assert receipt["usage"]["total_tokens"] == 18


@pytest.mark.parametrize(
    ("tail", "reason"),
    [
        ([0.1, DROP], "dropped"),
        ([], "dropped"),
        ([sse({"error": {"message": "overloaded"}})], "provider_error"),
        ([b"data: {not json\n\n", HANG], "malformed"),
        ([b"data: ", *[b"x" * 2**20] * 40, HANG], "malformed"),
    ],
    ids=["reset", "clean end", "error event", "garbage", "endless line"],
)
def test_a_provider_that_breaks_off_ends_in_an_error_frame(gateway, provider, framing, tail, reason):
    model = provider.script(text(*["word "] * 40), tail)
    streamed = gateway.stream(model, framing=framing)
    assert streamed.frames[-1] == streamed.last
    assert streamed.types == ["message_start", *["content_delta"] * 40, "error"]
    assert (streamed.error["code"], streamed.error["request_id"]) == ("provider_stream_interrupted", streamed.id)
    receipt = gateway.receipt(streamed.id)
    assert ending(receipt) == ("provider_stream_interrupted", reason, "estimated")
    assert receipt["usage"] == streamed.last["usage"]
    assert len(provider.calls(model)) == 1


@pytest.mark.parametrize(
    ("tail", "reason"),
    [([HANG], "idle"), ([b": ping\n\n", 0.1] * 100, "idle"), (paced(200, 0.1), "deadline")],
    ids=["silence", "only pings", "endless"],
)
def test_a_stream_times_out(impatient, provider, framing, tail, reason):
    model = provider.script(text("one"), tail)
    streamed = impatient.stream(model, framing=framing)
    assert (streamed.frames[-1]["type"], streamed.error["code"]) == ("error", "timeout")
    assert ending(impatient.receipt(streamed.id)) == ("timeout", reason, "estimated")
    assert eventually(lambda: provider.calls(model)[0].ended_at, timeout_s=5)


def test_a_deadline_before_any_output_is_a_504(gateway, provider):
    streamed = gateway.stream(provider.script(Head(), HANG), headers={"x-timeout-ms": "700"})
    assert (streamed.status, streamed.error["type"], streamed.error["code"]) == (504, "provider_error", "timeout")
    assert ending(gateway.receipt(streamed.id))[:2] == ("timeout", "deadline")


def test_a_client_cannot_extend_the_configured_deadline(impatient, provider):
    streamed = impatient.stream(provider.script(paced(200, 0.1), done()), headers={"x-timeout-ms": "600000"})
    assert streamed.error["code"] == "timeout"


def test_leaving_at_the_deadline_is_a_timeout(gateway, provider):
    with gateway.open(provider.script(text("one"), HANG), headers={"x-timeout-ms": "1000"}) as response:
        time.sleep(0.85)
    assert ending(gateway.receipt(response.headers["x-request-id"]))[:2] == ("timeout", "deadline")


def test_cancel_by_id_ends_the_stream_and_returns_the_receipt(gateway, provider, framing):
    model = provider.script(text("one"), HANG)
    with gateway.open(model, framing=framing) as response:
        url = f"/v1/requests/{response.headers['x-request-id']}/cancel"
        receipt = gateway.http.post(url).json()
        last = list(frames(response))[-1]
    assert ending(receipt) == ("client_disconnected", "cancelled", "estimated")
    assert (last["error"]["code"], last["usage"]) == ("request_cancelled", receipt["usage"])
    assert gateway.http.post(url).json() == receipt
    assert eventually(lambda: provider.calls(model)[0].ended_at, timeout_s=5)


def flood(provider):
    return provider.script([text("word " * 20_000)] * 400, HANG)


def test_a_reader_that_stalls_is_dropped(launch, provider):
    gateway, model = launch("[server]\nstall_timeout_s = 1"), flood(provider)
    with gateway.socket(chat_body(model, stream=True, user=model)):
        assert ending(only_receipt(gateway, model))[:2] == ("client_disconnected", "closed")
        [call] = provider.calls(model)
        assert eventually(lambda: call.ended_at)
    assert call.steps_done < 400


def test_a_deadline_settles_while_a_write_is_stuck_and_cuts_no_frame(gateway, provider):
    model = flood(provider)
    with gateway.open(model, headers={"x-timeout-ms": "1500"}) as response:
        assert ending(gateway.receipt(response.headers["x-request-id"]))[:2] == ("timeout", "deadline")
        assert eventually(lambda: provider.calls(model)[0].ended_at, timeout_s=5)
        assert list(frames(response))[-1]["error"]["code"] == "timeout"


def test_a_stream_outlives_the_servers_own_timeouts(launch, provider):
    gateway = launch(
        "[server]\nheader_timeout_s = 0.5\nbody_timeout_s = 0.5\nkeep_alive_s = 0.5\nstall_timeout_s = 0.5"
    )
    assert gateway.stream(provider.script(text("a"), 1.5, text("b"), done())).types[-1] == "message_end"


def test_past_its_capacity_a_worker_refuses_at_once(launch, provider):
    gateway, go = launch("[server]\nmax_streams = 1"), threading.Event()
    model = provider.script(text("a"), go, done())
    with gateway.open(model) as response, ThreadPoolExecutor() as pool:
        refused = pool.submit(gateway.stream, model).result()
        go.set()
        assert list(frames(response))[-1] == "[DONE]"
    assert (refused.status, refused.error["code"], refused.headers["retry-after"]) == (503, "overloaded", "1")
    assert gateway.stream(model).status == 200


def test_500_clients_that_leave_at_random_moments(launch, provider):
    gateway, chance, seen_ids = launch(), random.Random(500), set()
    model = provider.script(0.05, role(), 0.05, paced(20, 0.03), done())

    async def client(number, start_s, stay_s, accept):
        body = chat_body(model, str(number), stream=number % 5 > 0, metadata={"number": number})
        await trio.sleep(start_s)
        async with await trio.open_tcp_stream("127.0.0.1", gateway.port) as stream:
            await stream.send_all(gateway.raw_request(body, headers=f"accept: {accept}\r\n"))
            with trio.move_on_after(stay_s):
                async for data in stream:
                    if data.startswith(b"HTTP"):
                        seen_ids.add(data.split(b"x-request-id: ")[1].split()[0].decode())

    async def everyone():
        async with trio.open_nursery() as nursery:
            for number in range(500):
                stay_s = chance.choice([0, 0.002, 0.02, 0.2, 2]) * chance.random()
                nursery.start_soon(client, number, chance.uniform(0, 2), stay_s, chance.choice([*ACCEPT.values()]))

    trio.run(everyone)
    eventually(lambda: gateway.log.count('"outcome"') == 500)
    assert eventually(lambda: all(call.ended_at for call in provider.calls(model)), timeout_s=5)
    receipts = gateway.receipts()
    assert sorted(receipt["metadata"]["number"] for receipt in receipts) == list(range(500))
    assert {receipt["outcome"] for receipt in receipts} == {"ok", "client_disconnected"}
    assert seen_ids <= {receipt["id"] for receipt in receipts}
    charged = {receipt["metadata"]["number"] for receipt in receipts if receipt["usage"]["input_tokens"]}
    assert charged >= {int(call.body["messages"][0]["content"]) for call in provider.calls(model)}
