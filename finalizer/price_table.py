"""List prices from genai-prices, as `Price`s. Importing this loads the whole table, so `finalizer.prices` defers it.

The library matches names by prefix and substring, which gives an unknown model its neighbour's price. Here a match
counts only if the name is a listed one, give or take a region, a date or a version.
"""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache

from genai_prices import types
from genai_prices.data import providers

from adapters.request import Operation
from finalizer.rates import MILLION, Price, Rates, Steps, femtousd

_PROVIDERS = {provider.id: provider for provider in providers}
_PROVIDER_IDS = {"vertex": "google", "bedrock": "aws", "xai": "x-ai"}
_LONGEST_NAME = 256

_MONTH, _DAY = r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_DATE = rf"20\d\d-?{_MONTH}-?{_DAY}"
_RELEASE = rf"{_DATE}|{_MONTH}-?{_DAY}|{_MONTH}-20\d\d|2\d{_MONTH}|00\d|latest|default|preview|exp|customtools"
_SNAPSHOT = re.compile(rf"[-@]{_DATE}$")
_DECORATION = re.compile(
    r"^(?:.*/)?(?:(?:global|regional|us|us-gov|eu|apac|jp|au|ca|in)\.)?(?:anthropic\.)?"  # a path, a region
    rf"|(?:[-@](?:{_RELEASE})|-v\d(?=[:@]|$)|-\d(?=:)|:\d+k?)+$"  # a release, Bedrock's version
)
_FINE_TUNE = re.compile(r"^(ft:[^:]+):.*|\.ft-.*")

# How the names that a vendor's API takes begin. For other vendors, the table's labels are often not such names.
_CHAT_NAMES = {
    "openai": r"gpt-[4-9]|o\d",
    "anthropic": r"claude-[a-z]+-\d",
    "google": r"gemini-[2-9]",
    "xai": r"grok-",
    "cerebras": r"",
    "perplexity": r"sonar",
}
_NOT_CHAT = re.compile(r"audio|embed|image|live|realtime|transcribe|tts|voice|:|-$")


def chat_models(vendor: str) -> tuple[str, ...]:
    """The vendor's chat models that have a list price. The table does not mark every one that has been retired."""
    if vendor not in _CHAT_NAMES:
        return ()
    now = datetime.now(UTC).timestamp()
    names = [model.id for model in _PROVIDERS[_PROVIDER_IDS.get(vendor, vendor)].models if not model.deprecated]
    names = [name for name in names if re.match(_CHAT_NAMES[vendor], name) and not _NOT_CHAT.search(name)]
    return tuple(name for name in names if (price := find(vendor, name, now)) and "chat" in price.operations)


def find(vendor: str, name: str, at: float) -> Price | None:
    """The list price in force at `at`, in epoch seconds."""
    found = _listing(vendor, name.lower()) if len(name) <= _LONGEST_NAME else None
    if found is None:
        return None
    model, own = found
    when = datetime.fromtimestamp(at, UTC)
    standard = model.get_prices(when)
    # The table lists no rates both for free models and for those whose price varies.
    if standard.input_mtok is None and not name.endswith(":free"):
        return None
    operations: set[Operation] = {"embeddings"}
    if standard.output_mtok is not None or standard.input_mtok is None:
        operations |= {"chat", "images"}
    tiers = {
        tier: _steps(model.get_prices(when, {key: tier}))
        for variant in (model.price_variants or () if own else ())
        for key, tier in variant.when.items()
        if key in ("service_tier", "speed")
    }
    steps = _steps(standard)
    tiers = {tier: other for tier, other in tiers.items() if other != steps}
    return Price(operations=frozenset(operations), standard=steps, tiers=tiers)


@lru_cache(maxsize=4096)
def _listing(vendor: str, name: str) -> tuple[types.ModelInfo, bool] | None:
    """The model, and whether the vendor lists it itself. A reseller does not have the maker's tiers."""
    if vendor == "huggingface":
        name, _, host = name.rpartition(":")
        vendor = f"huggingface_{host}"
    elif vendor in ("google", "vertex"):
        name = name.rpartition("models/")[2]
    provider = _PROVIDERS.get(_PROVIDER_IDS.get(vendor, vendor))
    if provider is None:
        return None
    for candidate in dict.fromkeys((name, _SNAPSHOT.sub("", name))):
        model = provider.find_model(candidate, all_providers=providers)
        if model is not None and _stem(candidate) in {_stem(known) for known in (model.id, *_names(model.match))}:
            return model, any(model is listed for listed in provider.models)
    return None


def _names(clause: types.MatchLogic) -> Iterator[str]:
    match clause:
        case types.ClauseOr(clauses) | types.ClauseAnd(clauses):
            for inner in clauses:
                yield from _names(inner)
        case types.ClauseEquals(name) | types.ClauseStartsWith(name):
            yield name
        case types.ClauseContains(name) | types.ClauseEndsWith(name):
            yield name


def _stem(name: str) -> str:
    return _DECORATION.sub("", _FINE_TUNE.sub(r"\1", name.lower()).rstrip("-@:."))


def _steps(price: types.ModelPrice) -> Steps:
    listed = vars(price).values()
    starts = {tier.start for rate in listed if isinstance(rate, types.TieredPrices) for tier in rate.tiers}
    return tuple(_rates(price, start) for start in (-1, *sorted(starts)))


def _rates(price: types.ModelPrice, above_tokens: int) -> Rates:
    def rate(key: str, otherwise: int = 0, per: int = MILLION) -> int:
        usd = getattr(price, key)
        if isinstance(usd, types.TieredPrices):
            usd = next((tier.price for tier in reversed(usd.tiers) if tier.start <= above_tokens), usd.base)
        return otherwise if usd is None else femtousd(usd, per)

    plain_input, output = rate("input_mtok"), rate("output_mtok")
    cache_write = rate("cache_write_mtok", plain_input)
    return Rates(
        above_tokens=above_tokens,
        input=plain_input,
        cache_read=rate("cache_read_mtok", plain_input),
        cache_write=cache_write,
        cache_write_1h=rate("cache_write_1h_mtok", cache_write),
        input_audio=rate("input_audio_mtok", plain_input),
        input_image=rate("input_image_mtok", plain_input),
        output=output,
        reasoning=rate("output_reasoning_mtok", output),
        output_image=rate("output_image_mtok", output),
        search=rate("web_searches_kcount", per=1000),
        request=rate("requests_kcount", per=1000),
    )
