import shutil
import threading
from pathlib import Path

import psutil
import pytest
import trio
import trio.testing

from adapters.events import ContentDelta, Image, ReasoningDelta, ToolCallDelta, Usage
from finalizer import estimate
from finalizer.charge import MeteringSettings, Pricer
from finalizer.prices import PriceSettings
from finalizer.tokenizer import Tokenizer
from finalizer.tokenizer import _start as start_tokenizer
from tests.finalizer.meters import NOON, attempt, completed, meter, target
from tests.load import estimator_error

CAPTURES = Path(__file__).parents[3] / "shared" / "captures"
GPT, CLAUDE, LOCAL = target("openai/gpt-4o"), target("anthropic/claude-sonnet-4-5"), target("local/m")
PAINTER = target("local/painter")
WORD = ContentDelta(" word")


@pytest.fixture
def pricer():
    per_image = {"hd 1792x1024": 0.12, "hd": 0.08, "default": 0.04}
    prices = {LOCAL.name: PriceSettings(input=1, output=2), PAINTER.name: PriceSettings(per_image=per_image)}
    return Pricer(prices, MeteringSettings())


def user(content):
    return [{"role": "user", "content": content}]


async def input_tokens(pricer, **fields):
    return (await pricer.charge(meter(attempt(GPT), **fields), "closed")).usage.input_tokens


async def test_final_figures_are_charged_without_a_checkpoint_even_if_the_client_left(pricer):
    with trio.testing.assert_no_checkpoints():
        charge = await pricer.charge(meter(completed(GPT, 100, 10, cached_input_tokens=40)), "closed")
    assert (charge.usage.source, charge.usage.total_tokens, charge.usage.cached_input_tokens) == ("provider", 110, 40)
    assert charge.cost_nanousd == charge.spent_nanousd == 60 * 2500 + 40 * 1250 + 10 * 10_000


async def test_leaving_before_any_usage_is_estimated_and_priced(pricer):
    charge = await pricer.charge(meter(attempt(GPT, deltas=[WORD] * 5)), "closed")
    assert (charge.usage.source, charge.usage.input_tokens, charge.usage.output_tokens) == ("estimated", 11, 6)
    assert charge.cost_nanousd == 11 * 2500 + 6 * 10_000
    assert [record.result for record in charge.attempts] == ["closed"]


async def test_the_opening_input_count_is_kept_and_every_kind_of_output_is_counted(pricer):
    call = [ToolCallDelta(index=0, id="a" * 9000, name="f", delta=""), *[ToolCallDelta(index=0, delta=" word")] * 200]
    deltas = [ReasoningDelta(" word")] * 200 + [WORD] * 400 + call
    cut = attempt(CLAUDE, usage=Usage(5000, 1, cached_input_tokens=4000), deltas=deltas)
    usage = (await pricer.charge(meter(cut), "closed")).usage
    assert (usage.source, usage.input_tokens, usage.cached_input_tokens) == ("estimated", 5000, 4000)
    assert 200 <= usage.reasoning_tokens <= 250
    assert 800 <= usage.output_tokens <= 1000


async def test_running_totals_are_a_floor_and_hidden_reasoning_is_added_to(pricer):
    ahead = attempt(LOCAL, usage=Usage(10, 500), deltas=[WORD] * 5)
    assert (await pricer.charge(meter(ahead), "dropped")).usage.output_tokens == 500
    behind = attempt(GPT, usage=Usage(10, 900, reasoning_tokens=900), deltas=[WORD] * 50)
    assert (await pricer.charge(meter(behind), "dropped")).usage.output_tokens == 951


async def test_a_fallback_is_priced_at_the_model_that_answered(pricer):
    refused = attempt(CLAUDE, billable=False, failure="refused", status=529)
    failed = attempt(GPT, usage=Usage(100, 0), failure="provider_error")
    skipped = attempt(CLAUDE, billable=False, failure="unsupported")
    cut = attempt(LOCAL, usage=Usage(100, 20))
    charge = await pricer.charge(meter(refused, failed, cut, skipped), "deadline")
    assert charge.cost_nanousd == 140_000
    assert (charge.spent_nanousd, charge.spent_tokens) == (140_000 + 250_000, 220)
    assert [record.result for record in charge.attempts] == ["refused", "provider_error", "deadline", "unsupported"]
    assert [record.cost and record.cost.estimated_usd for record in charge.attempts] == [None, 0.00025, 0.00014, None]


@pytest.mark.parametrize(("to", "cost"), [(GPT, 0), (target("openai/unlisted"), None)])
async def test_a_request_that_no_provider_took_costs_nothing(pricer, to, cost):
    for untaken in (meter(attempt(to, billable=False, failure="refused")), meter(targets=[to])):
        charge = await pricer.charge(untaken, "rejected")
        assert (charge.usage.total_tokens, charge.usage.source, charge.cost_nanousd) == (0, "provider", cost)


@pytest.mark.parametrize(
    ("to", "fields", "unseen"),
    [
        (LOCAL, {}, 1000),
        (LOCAL, {"max_output_tokens": 300}, 300),
        (GPT, {}, 0),
        (CLAUDE, {}, 0),
        (CLAUDE, {"reasoning": {"effort": "high"}}, 1000),
    ],
)
async def test_silence_counts_against_a_budget_as_reasoning_but_is_not_on_the_receipt(pricer, to, fields, unseen):
    cut = meter(attempt(to, ended_at=NOON + 10.9), **fields)
    charge = await pricer.charge(cut, "closed")
    assert charge.usage.output_tokens == 0
    assert charge.spent_nanousd - charge.cost_nanousd == unseen * (15_000 if to is CLAUDE else 2000)


async def test_a_cut_stream_is_priced_at_the_tier_asked_of_its_provider(pricer):
    async def cost(**options):
        cut = meter(attempt(target("openai/gpt-5"), usage=Usage(1000, 0)), provider_options=options)
        return (await pricer.charge(cut, "closed")).cost_nanousd

    assert await cost(openai={"service_tier": "priority"}) == 2_500_000
    assert await cost(google={"service_tier": "priority"}) == 1_250_000


@pytest.mark.parametrize(
    ("given", "tokens"), [("one two three", 3), (["one", "two three"], 3), ([[1, 2], [3]], 3), ([7], 1)]
)
async def test_abandoned_embeddings_are_charged_whole(pricer, given, tokens):
    charge = await pricer.charge(meter(attempt(target("openai/text-embedding-3-small")), input=given), "closed")
    assert (charge.usage.input_tokens, charge.usage.output_tokens, charge.cost_nanousd) == (tokens, 0, tokens * 20)


@pytest.mark.parametrize(
    ("fields", "usd"),
    [({}, 0.04), ({"n": 3}, 0.12), ({"quality": "hd"}, 0.08), ({"quality": "hd", "size": "1792x1024"}, 0.12)],
)
async def test_abandoned_images_are_charged_whole(pricer, fields, usd):
    charge = await pricer.charge(meter(attempt(PAINTER), prompt="a fox", **fields), "closed")
    assert charge.cost.estimated_usd == usd


async def test_only_the_images_that_came_back_are_charged(pricer):
    answered = attempt(PAINTER, items=[Image(url="u")], complete=True)
    assert (await pricer.charge(meter(answered, prompt="a fox", n=4), None)).cost.estimated_usd == 0.04


async def test_a_stated_cost_needs_a_whole_answer_but_no_token_counts(pricer):
    async def cost(complete):
        drawn = attempt(target("xai/painter"), usage=Usage(cost_usd=0.02), items=[Image(url="u")], complete=complete)
        return (await pricer.charge(meter(drawn, prompt="a fox"), None if complete else "dropped")).cost_nanousd

    assert (await cost(True), await cost(False)) == (20_000_000, None)


async def test_images_billed_by_the_token_use_the_providers_count_or_an_estimate(pricer):
    to = target("openai/gpt-image-1")
    whole = await pricer.charge(meter(completed(to, 2, 272, output_image_tokens=272), prompt="a fox"), None)
    left = await pricer.charge(meter(attempt(to), prompt="a fox", quality="low"), "closed")
    assert (whole.usage.source, left.usage.source) == ("provider", "estimated")
    assert whole.cost_nanousd == left.cost_nanousd == 2 * 5000 + 272 * 40_000


async def test_tools_and_media_count_as_input_but_base64_and_call_ids_do_not(pricer):
    def looped(call_id):
        call = {"id": call_id, "type": "function", "function": {"name": "f", "arguments": "{}"}}
        return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": call_id, "content": "1"}]

    def picture(size):
        return user([{"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * size}}])

    tool = {"type": "function", "function": {"name": "f", "parameters": {"description": " word" * 100}}}
    assert await input_tokens(pricer, tools=[tool]) > await input_tokens(pricer) + 100
    assert await input_tokens(pricer, messages=looped("a")) == await input_tokens(pricer, messages=looped("a1" * 9000))
    assert await input_tokens(pricer, messages=picture(1)) == await input_tokens(pricer, messages=picture(99_999)) > 500


@pytest.mark.parametrize(
    "usage",
    [
        Usage(-5, -1, final=True),
        Usage(2**70, 2**64, final=True),
        Usage(10, 5, cached_input_tokens=999, cache_write_tokens=999, cache_write_1h_tokens=2**65, final=True),
        Usage(10, 5, cached_input_tokens=-9, reasoning_tokens=99, web_searches=2**63, final=True),
        Usage(10, 5, cost_usd=float("nan"), final=True),
        Usage(10, 5, cost_usd=1e300, final=True),
        Usage(10, 5, other_models={"openai/o1": Usage(10**8, -3)}, final=True),
        Usage(None, None, cached_input_tokens=2**80, reasoning_tokens=-1),
    ],
)
async def test_absurd_figures_give_a_sane_charge(pricer, usage):
    request = meter(attempt(target("openrouter/openai/gpt-4o"), usage=usage, deltas=[WORD]))
    for charge in (await pricer.charge(request, None), pricer.progress(request, None).charge):
        billed = charge.usage
        assert 0 < charge.cost_nanousd < 200_000
        assert 0 <= billed.cached_input_tokens + billed.cache_write_tokens <= billed.input_tokens < 20
        assert 0 <= billed.reasoning_tokens <= billed.output_tokens < 20


async def test_a_request_is_still_charged_if_the_tokenizer_fails(pricer, monkeypatch, caplog):
    monkeypatch.setattr(estimate, "tokenizer", Tokenizer())
    monkeypatch.setattr("sys.executable", shutil.which("false"))
    charge = await pricer.charge(meter(attempt(GPT, deltas=[WORD] * 80)), "closed")
    assert (charge.usage.source, charge.usage.output_tokens) == ("estimated", 101)
    assert "charged by size" in caplog.text


@pytest.mark.parametrize("sent", [b'["a whole question"]\n', b'["half a ques'])
def test_the_tokenizer_ends_quietly_when_its_worker_dies(sent, capfd):
    process, link = start_tokenizer()
    with link:
        link.sendall(sent)
    assert (process.wait(20), capfd.readouterr().err) == (0, "")


def test_the_tokenizer_starts_again_once_its_process_has_ended():
    tokenizer, others = Tokenizer(), set(psutil.Process().children())
    assert tokenizer.count(["hello world"]) == 2
    [process] = set(psutil.Process().children()) - others
    process.kill()
    assert tokenizer.count(["hello", "world", "again"]) == 3


async def test_one_huge_word_is_counted_in_bounded_pieces_off_the_event_loop(pricer, monkeypatch):
    calls, count = [], estimate.tokenizer.count

    def watched(texts, *args, **kwargs):
        calls.append((threading.current_thread(), sum(map(len, texts))))
        return count(texts, *args, **kwargs)

    monkeypatch.setattr(estimate.tokenizer, "count", watched)
    assert await input_tokens(pricer, messages=user("a" * 10_000_000)) == pytest.approx(1_250_000, rel=0.001)
    assert threading.current_thread() not in {thread for thread, _ in calls}
    assert max(size for _, size in calls) <= 131_072


async def test_many_leaving_at_once_need_none_of_trios_shared_threads(pricer):
    totals = []

    async def leave(words):
        charge = await pricer.charge(meter(attempt(GPT, deltas=[WORD] * words)), "closed")
        totals.append(charge.usage.output_tokens - words)

    trio.to_thread.current_default_thread_limiter().total_tokens = 1
    with trio.fail_after(60):
        async with trio.to_thread.current_default_thread_limiter(), trio.open_nursery() as nursery:
            for words in range(1, 2001):
                nursery.start_soon(leave, words)
    assert totals == [1] * 2000


def test_progress_at_admission_assumes_that_the_first_target_has_the_request(pricer):
    charge = pricer.progress(meter(targets=[LOCAL, GPT], messages=user("word " * 800)), None).charge
    assert charge.usage.source == "estimated"
    assert 1000 <= charge.usage.input_tokens <= 1100
    assert charge.cost_nanousd == charge.usage.input_tokens * 1000
    assert [(record.model, record.result) for record in charge.attempts] == [("local/m", "gateway_crashed")]


def test_progress_follows_a_stream_without_the_prompt_or_the_tokenizer(pricer, monkeypatch):
    monkeypatch.delattr(estimate, "tokenizer")
    request = meter(targets=[GPT, LOCAL])
    admitted = pricer.progress(request, None)
    request.prompt = None
    first = attempt(GPT, billable=False, ended_at=None)
    request.attempts.append(first)
    assert pricer.progress(request, admitted) is admitted

    first.failure = "unreachable"
    between = pricer.progress(request, admitted)
    assert between.charge.spent_nanousd == 0

    second = attempt(LOCAL, ended_at=None, deltas=[ContentDelta("漢字漢字")] * 100)
    request.attempts.append(second)
    early = pricer.progress(request, between)
    assert pricer.progress(request, early) is early
    second.answer.deltas += [ContentDelta("abcd")] * 700
    later = pricer.progress(request, early)
    assert (early.charge.usage.output_tokens, later.charge.usage.output_tokens) == (310, 1031)

    second.answer.usage = Usage(9, 950, final=True)
    usage = pricer.progress(request, later).charge.usage
    assert (usage.total_tokens, usage.source) == (959, "provider")


@pytest.mark.skipif(not CAPTURES.is_dir(), reason="needs the recorded provider responses")
async def test_long_text_replies_are_estimated_within_a_tenth():
    samples = await estimator_error.measure_all(CAPTURES)
    assert estimator_error.median_error([each for each in samples if each.measure == estimator_error.LONG_TEXT]) < 0.1
