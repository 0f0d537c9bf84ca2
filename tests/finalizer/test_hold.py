from random import Random

import pytest

from adapters.events import ContentDelta, ReasoningDelta, ToolCallDelta, Usage
from finalizer.charge import MeteringSettings, Pricer
from finalizer.prices import PriceSettings
from tests.finalizer.meters import NOON, attempt, meter, target

CHEAP, DEAR, PAINTER = target("local/cheap"), target("local/dear"), target("local/painter")
CLAUDE = target("anthropic/claude-sonnet-4-5")
LISTED = ("openai/gpt-5.4", "openai/gpt-5.6-sol", "google/gemini-2.5-pro", "google/gemini-2.5-flash-image")
CHAT_TARGETS = [CHEAP, DEAR, CLAUDE, *map(target, (*LISTED, "anthropic/claude-opus-5", "perplexity/sonar"))]
HOUR = {"type": "ephemeral", "ttl": "1h"}


@pytest.fixture
def pricer():
    prices = {
        CHEAP.name: PriceSettings(input=1, output=30, cache_write=1),
        DEAR.name: PriceSettings(input=10, output=20, cache_write=10),
        PAINTER.name: PriceSettings(per_image={"hd": 0.08, "512x512": 0.02}),
    }
    return Pricer(prices, MeteringSettings())


def random_text(random):
    alphabet = random.choice(("ab ", "0123456789,", "\x01\x02\x7f", "漢字𓀀🧠", "q!Z7"))
    return "".join(random.choices(alphabet, k=random.choice((1, 40, 3000))))


def random_chat(random):
    """The request's fields, and whether it marks anything for the one-hour cache."""
    hour = random.random() < 0.3
    parts = [{"type": "text", "text": random_text(random), "cache_control": HOUR if hour else None}]
    parts += [{"type": "image_url", "image_url": {"url": "data:,"}}] * random.choice((0, 0, 1, 5))
    for kind in random.sample(("application/pdf", "text/plain"), random.choice((0, 0, 1, 2))):
        parts.append({"type": "file", "file": {"file_data": f"data:{kind};base64,{'A' * random.randrange(99_999)}"}})
    function = {"name": "f", "arguments": random_text(random)}
    turns = [{"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": function}]}]
    tool = {"type": "function", "function": {"name": "f", "parameters": {"title": random_text(random)}}}
    return {
        "messages": [{"role": "user", "content": parts}, *turns * random.choice((0, 1, 9))],
        "tools": [tool] * random.choice((0, 1, 9)),
        "max_output_tokens": random.choice((1, 100, 50_000)),
    }, hour


def random_figures(random, input_tokens, output_tokens, hour, tier):
    total = random.choice((input_tokens, random.randint(0, input_tokens)))
    written = random.choice((0, total, random.randint(0, total)))
    return Usage(
        input_tokens=total,
        output_tokens=output_tokens,
        cached_input_tokens=random.choice((0, total - written)),
        cache_write_tokens=written,
        cache_write_1h_tokens=written if hour else 0,
        reasoning_tokens=random.randint(0, output_tokens),
        output_image_tokens=random.choice((0, output_tokens)),
        service_tier=random.choice((None, "default", tier)),
        final=random.random() < 0.5,
    )


async def assert_within_hold(pricer, request):
    most = pricer.hold(request).nanousd(request.max_output_tokens or 0)
    assert 0 <= (await pricer.charge(request, "closed")).spent_nanousd <= most
    assert 0 <= pricer.progress(request, None).charge.spent_nanousd <= most


@pytest.mark.parametrize("seed", range(4))
async def test_a_chat_never_costs_more_than_its_hold(pricer, seed):
    random = Random(seed)
    for _ in range(150):
        fields, hour = random_chat(random)
        tier = random.choice((None, "flex", "priority", "fast"))
        route = random.sample(CHAT_TARGETS, random.choice((1, 1, 3)))
        request = meter(targets=route, provider_options=tier and {"*": {"service_tier": tier}}, **fields)
        hold = pricer.hold(request)
        assert hold.unpriced is None
        figures = random_figures(random, hold.input_tokens, request.max_output_tokens, hour, tier)
        text = random_text(random)
        deltas = [ReasoningDelta(text), ContentDelta(text), ToolCallDelta(index=0, name="f", delta=text)]
        usage = random.choice((Usage(), figures))
        ended_at = NOON + random.choice((0, 3000))
        request.attempts.append(attempt(random.choice(route), usage=usage, deltas=deltas, ended_at=ended_at))
        await assert_within_hold(pricer, request)


async def test_embeddings_and_images_never_cost_more_than_their_hold(pricer):
    random = Random(0)
    for _ in range(100):
        texts = [random_text(random) for _ in range(3)]
        await assert_within_hold(pricer, meter(attempt(CHEAP), input=random.choice((texts, [[1] * 500], [1] * 500))))
        to = random.choice((PAINTER, target("openai/gpt-image-1"), target("google/gemini-2.5-flash-image")))
        size, quality = random.choice((None, "512x512", "3840x2160")), random.choice((None, "hd", "low"))
        request = meter(attempt(to), prompt=texts[0], n=random.randint(1, 10), size=size, quality=quality)
        await assert_within_hold(pricer, request)


def test_the_hold_is_the_dearest_targets_for_that_output(pricer):
    hold = pricer.hold(meter(targets=[CHEAP, DEAR]))
    assert hold.nanousd(1) == hold.input_tokens * 10_000 + 20_000
    assert hold.nanousd(10_000) == hold.input_tokens * 1000 + 300_000_000


def test_affordable_output_is_the_largest_limit_that_fits(pricer):
    random = Random(0)
    for _ in range(200):
        hold = pricer.hold(meter(targets=random.sample(CHAT_TARGETS, 2)))
        money = hold.nanousd(0) + random.randrange(10**9)
        tokens = hold.affordable_output(money)
        assert hold.nanousd(tokens) <= money < hold.nanousd(tokens + 1)
        assert hold.affordable_output(hold.nanousd(0) - 1) == 0


def test_dearer_ways_to_bill_are_held_only_when_the_request_allows_them(pricer):
    def per_input_token(to, text="hi", marker=None, **fields):
        messages = [{"role": "user", "content": text, "cache_control": marker}]
        hold = pricer.hold(meter(targets=[to], messages=messages, **fields))
        return hold.nanousd(0) / hold.input_tokens

    assert (per_input_token(CLAUDE), per_input_token(CLAUDE, marker=HOUR)) == (3750, 6000)
    gpt = target("openai/gpt-5.4")
    assert (per_input_token(gpt), per_input_token(gpt, "a" * 300_000)) == (2500, 5000)
    assert per_input_token(gpt, provider_options={"openai": {"service_tier": "priority"}}) == 5000


def test_text_is_held_by_the_byte_and_media_by_the_item(pricer):
    def tokens(*parts):
        return pricer.hold(meter(targets=[CHEAP], messages=[{"role": "user", "content": parts}])).input_tokens

    assert tokens({"type": "text", "text": "漢" * 100_000}) - tokens() == 300_000
    assert tokens({"type": "image_url", "image_url": {"url": "A" * 999_999}}) - tokens() == 50_000
    assert tokens({"type": "file", "file": {"file_id": "f"}}) - tokens() == 300_000


def test_a_target_with_no_price_is_named(pricer):
    unlisted = target("openai/unlisted")
    assert pricer.hold(meter(targets=[CHEAP, unlisted])).unpriced == unlisted


def test_a_free_target_holds_nothing_and_affords_any_output(pricer):
    hold = pricer.hold(meter(targets=[target("ollama/qwen3", free=True)]))
    assert (hold.unpriced, hold.nanousd(1000), hold.affordable_output(0)) == (None, 0, 100_000_000)


def test_embeddings_and_images_ignore_the_output_limit(pricer):
    images = pricer.hold(meter(targets=[PAINTER], prompt="a fox", n=2, size="512x512"))
    assert images.nanousd(0) == images.nanousd(9999) == 40_000_000
    embeddings = pricer.hold(meter(targets=[CHEAP], input=[1, 2, 3]))
    assert embeddings.nanousd(0) == embeddings.nanousd(9999) == 3000
