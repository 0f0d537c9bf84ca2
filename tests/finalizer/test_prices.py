import re
import subprocess
import sys
import tomllib
from datetime import UTC, datetime
from pathlib import Path
from random import Random

import genai_prices
import msgspec
import pytest
from genai_prices.data import providers

from adapters.events import Usage
from adapters.target import Target
from finalizer.charge import MeteringSettings, Pricer
from finalizer.prices import Prices, PriceSettings
from tests.finalizer.meters import NOON, completed, meter, target

REPO = Path(__file__).parents[2]
VENDORS = {
    "bedrock": "aws",
    "xai": "x-ai",
    "vertex": "google",
    **{name: name for name in ("openai", "azure", "anthropic", "google", "groq", "mistral", "deepseek")},
    **{name: name for name in ("together", "fireworks", "cerebras", "perplexity", "openrouter")},
}


def configured(text):
    return msgspec.convert(tomllib.loads(text), PriceSettings)


async def nanousd(attempt, price=None, **fields):
    pricer = Pricer({attempt.target.name: configured(price)} if price else {}, MeteringSettings())
    return (await pricer.charge(meter(attempt, **fields), None)).cost_nanousd


def listed(name, operation="chat"):
    return Prices({}).of(target(name), operation, NOON)


def exact_names(model):
    clauses = getattr(model.match, "or_", [model.match])
    return sorted({model.id, *(clause.equals for clause in clauses if hasattr(clause, "equals"))})


def random_usage(random, tiers):
    cached, short, hour, audio, image, plain = (random.choice((0, random.randrange(120_000))) for _ in range(6))
    reasoned, drawn, said = (random.choice((0, random.randrange(9000))) for _ in range(3))
    return Usage(
        input_tokens=cached + short + hour + audio + image + plain,
        output_tokens=reasoned + drawn + said,
        cached_input_tokens=cached,
        cache_write_tokens=short + hour,
        cache_write_1h_tokens=hour,
        reasoning_tokens=reasoned,
        input_audio_tokens=audio,
        input_image_tokens=image,
        output_image_tokens=drawn,
        web_searches=random.randrange(3),
        service_tier=random.choice((None, "standard", *tiers)),
    )


def library_usd(usage, model, provider_id, at):
    counts = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cached_input_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        cache_write_1h_tokens=usage.cache_write_1h_tokens,
        output_reasoning_tokens=usage.reasoning_tokens,
        input_audio_tokens=usage.input_audio_tokens,
        input_image_tokens=usage.input_image_tokens,
        output_image_tokens=usage.output_image_tokens,
        web_searches=usage.web_searches,
        cache_audio_read_tokens=0,
        cache_image_read_tokens=0,
        output_audio_tokens=0,
        output_video_tokens=0,
        output_citation_tokens=0,
        input_video_tokens=0,
    )
    tier = usage.service_tier
    return genai_prices.calc_price(
        counts,
        model,
        provider_id=provider_id,
        genai_request_timestamp=datetime.fromtimestamp(at, UTC),
        price_context=tier and {"service_tier": tier, "speed": tier},
    ).total_price


@pytest.mark.parametrize("vendor", VENDORS)
def test_every_listed_model_costs_what_the_library_says(vendor):
    random, prices, compared = Random(vendor), Prices({}), 0
    provider = next(each for each in providers if each.id == VENDORS[vendor])
    names = [name for model in provider.models for name in exact_names(model) if provider.find_model(name)]
    for name in names:
        for _ in range(2):
            at = NOON - random.uniform(0, 700 * 86_400)
            price = prices.of(target(f"{vendor}/{name}"), "embeddings", at)
            if price is None:
                assert provider.find_model(name).get_prices(datetime.fromtimestamp(at, UTC)).input_mtok is None, name
                continue
            usage = random_usage(random, ("default", "flex", "priority", "fast"))
            expected = float(library_usd(usage, name, provider.id, at))
            assert price.tokens(usage) / 1e15 == pytest.approx(expected, abs=1e-9), (name, usage)
            compared += 1
    assert compared > len(names)


async def test_each_token_is_priced_once():
    used = completed(target("anthropic/claude-sonnet-4-5"), 12_307, 550, cache_write_tokens=12_304)
    assert await nanousd(used) == 54_399_000
    assert await nanousd(used, "input = 3\noutput = 15\ncache_write = 3.75") == 54_399_000


@pytest.mark.parametrize("price", [None, "input = 3\noutput = 15"])
async def test_both_cache_lifetimes_have_their_own_price(price):
    used = completed(
        target("anthropic/claude-sonnet-4-5"), 3000, 0, cache_write_tokens=3000, cache_write_1h_tokens=2000
    )
    assert await nanousd(used, price) == 1000 * 3750 + 2000 * 6000


async def test_reasoning_is_part_of_the_output_and_is_not_priced_again():
    used = completed(target("local/m"), 0, 1050, reasoning_tokens=50)
    assert await nanousd(used, "input = 1\noutput = 2") == 1050 * 2000


@pytest.mark.parametrize(
    ("tokens", "tier", "usd_per_million"),
    [(1000, None, 1), (1001, None, 2), (1000, "priority", 3), (1001, "priority", 4), (1000, "unheard-of", 1)],
)
async def test_long_context_and_service_tiers_reprice_the_whole_request(tokens, tier, usd_per_million):
    price = """
        input = 1
        output = 1
        long_context = {above_tokens = 1000, input = 2, output = 2}
        tiers.priority = {input = 3, output = 3, long_context = {above_tokens = 1000, input = 4, output = 4}}
    """
    used = completed(target("local/m"), tokens, 10, service_tier=tier)
    assert await nanousd(used, price) == (tokens + 10) * usd_per_million * 1000


async def test_searches_are_charged_each():
    used = completed(target("local/m"), 0, 0, web_searches=3)
    assert await nanousd(used, "input = 1\noutput = 1\nper_search = 0.02") == 60_000_000


async def test_a_time_of_day_price_changes_on_the_minute():
    used = completed(target("deepseek/deepseek-chat"), 1_000_000, 0)
    cheap_from = datetime(2025, 6, 1, 16, 30, tzinfo=UTC).timestamp()
    assert await nanousd(used, at=cheap_from - 0.001) == 2 * await nanousd(used, at=cheap_from)


@pytest.mark.parametrize(
    "name",
    [
        "anthropic/claude-sonnet-4-5-turbo",
        "anthropic/claude-opus-4-10",
        "google/gemini-2.5-pro-max",
        "openai/gpt-5-nano-xl",
        "azure/my-o4-mini-pool",
        "bedrock/us.amazon.nova-pro-max-v1:0",
        "deepseek/deepseek-r1-distill-tiny",
        "openrouter/openrouter/auto",
        "openai/text-embedding-3-small",
        "huggingface/openai/gpt-oss-120b",
        "nobody/gpt-4o",
        "openai/" + "-latest" * 290,
    ],
)
def test_a_name_that_is_not_listed_for_chat_has_no_price(name):
    assert listed(name) is None


@pytest.mark.parametrize(
    ("name", "same_as"),
    [
        ("anthropic/claude-sonnet-4-5-20250929", "anthropic/claude-sonnet-4-5"),
        ("anthropic/claude-3-5-haiku-latest", "anthropic/claude-3-5-haiku-20241022"),
        ("openai/gpt-4o-2027-01-01", "openai/gpt-4o"),
        ("openai/GPT-4o", "openai/gpt-4o"),
        ("openai/ft:gpt-4o-mini-2024-07-18:acme::a1", "openai/ft:gpt-4o-mini-2024-07-18:other:x:b2"),
        ("google/models/gemini-2.0-flash-001", "vertex/gemini-2.0-flash"),
        ("vertex/claude-sonnet-4-5@20250929", "vertex/claude-sonnet-4-5"),
        ("bedrock/us.amazon.nova-micro-v1:0", "bedrock/amazon.nova-micro-v1:0"),
        (
            "bedrock/arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-sonnet-4-5-20250929-v1:0",
            "bedrock/eu.anthropic.claude-sonnet-4-5-20250929-v1:0",
        ),
        ("huggingface/openai/gpt-oss-120b:together", "together/openai/gpt-oss-120b"),
    ],
)
def test_snapshots_regions_and_versions_keep_their_price(name, same_as):
    assert listed(name).standard == listed(same_as).standard


def test_a_snapshot_with_its_own_price_keeps_it():
    assert listed("openai/gpt-4o-2024-05-13").standard[0].input == 2 * listed("openai/gpt-4o").standard[0].input


async def test_the_answer_names_the_model_only_where_the_target_cannot():
    assert await nanousd(completed(target("azure/team-a"), 1000, 0, model="gpt-4o-2024-08-06")) == 2_500_000
    assert await nanousd(completed(target("openai/gpt-4o"), 1000, 0, model="gpt-4o-mini")) == 2_500_000
    assert await nanousd(completed(target("openai/unlisted"), 1000, 0, model="gpt-4o")) is None


async def test_a_stated_cost_beats_the_table_but_not_the_operator():
    routed = target("openrouter/openai/gpt-4o")
    assert await nanousd(completed(routed, 1000, 0, cost_usd=0.0042)) == 4_200_000
    assert await nanousd(completed(routed, 1000, 0, cost_usd=0.0042), "input = 1\noutput = 1") == 1_000_000
    assert await nanousd(completed(routed, 1000, 0, cost_usd=0.0)) == 2_500_000
    assert await nanousd(completed(Target("proxy/m", "proxy", "m"), 1000, 0, cost_usd=7.0)) is None


async def test_another_models_share_has_that_models_price():
    advisor = {"claude-opus-4-5": Usage(1000, 100)}
    used = completed(target("anthropic/claude-haiku-4-5"), 3000, 300, other_models=advisor)
    assert await nanousd(used) == (2000 * 1 + 200 * 5 + 1000 * 5 + 100 * 25) * 1000


async def test_own_hardware_is_free_unless_priced():
    used = completed(target("ollama/qwen3", free=True), 1000, 1000)
    assert await nanousd(used) == 0
    assert await nanousd(used, "input = 0.1\noutput = 0.4") == 500_000


async def test_a_price_without_output_covers_embeddings_but_not_chat():
    assert await nanousd(completed(target("local/m"), 1000, None), "input = 1", input="text") == 1_000_000
    assert await nanousd(completed(target("local/m"), 1000, 5), "input = 1") is None


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("input = -1", "input"),
        ("input = nan", "input"),
        ("input = 1\noutput = inf", "output"),
        ("input = 1\nouput = 1", "ouput"),
        ("output = 1", "input"),
        ("", "input"),
        ("per_image = {hd = -1}", "per_image"),
        ("input = 1\nlong_context = {input = 2, output = 2}", "above_tokens"),
    ],
)
def test_a_bad_price_is_refused_by_name(text, named):
    with pytest.raises(msgspec.ValidationError, match=named):
        configured(text)


def test_starting_does_not_load_the_table():
    code = "import sys, finalizer.charge as c; c.Pricer({}, c.MeteringSettings()); print('genai_prices' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=REPO, text=True).strip() == "False"


def test_the_manuals_examples_load_and_its_defaults_are_the_real_ones():
    blocks = re.findall(r"```toml\n(.*?)```", (REPO / "docs" / "metering.md").read_text(encoding="utf-8"), re.DOTALL)
    example = tomllib.loads("".join(blocks))
    prices = Prices(msgspec.convert(example["prices"], dict[str, PriceSettings]))
    assert prices.of(target("local/painter"), "images", NOON).image("hd", "1024x1024") == 8 * 10**13
    assert example["metering"] == msgspec.to_builtins(MeteringSettings())


@pytest.mark.parametrize(("priced", "asked"), [("Local/Smol", "local/smol"), ("local/smol", "local/SMOL ")])
def test_a_configured_price_applies_in_any_letter_case(priced, asked):
    written = "input = 1\noutput = 1\ntiers.Flex = {input = 2, output = 2}\nper_image = {HD = 3, 2k = 4, default = 5}"
    price = Prices({priced: configured(written)}).of(target(asked, free=True), "chat", NOON)
    assert [price.tokens(Usage(1, 0, service_tier=tier)) for tier in (None, "flex")] == [10**9, 2 * 10**9]
    assert [price.image("hd", None), price.image(None, "2K")] == [3 * 10**15, 4 * 10**15]
