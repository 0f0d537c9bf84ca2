"""Which price applies to a target: the operator's, zero on the operator's own hardware, or the list price."""

from functools import cache, lru_cache
from importlib import import_module
from typing import Annotated

from msgspec import Meta, Struct

from adapters.events import Usage
from adapters.request import Operation
from adapters.target import Target
from finalizer.figures import without
from finalizer.rates import MILLION, Price, Rates, Steps, femtousd

Usd = Annotated[float, Meta(ge=0, le=1_000_000)]
"""The bounds also refuse `nan` and `inf`, which TOML can spell."""

_NAMED_BY_THE_ANSWER = ("azure", "openrouter")
"""A deployment or a router has a name that need not be a model's."""
_STATE_THEIR_COST = ("openrouter", "perplexity", "xai")
"""Their `Usage.cost_usd` is known to be in dollars, and includes fees that no table shows."""


class TokenPrices(Struct, forbid_unknown_fields=True, kw_only=True):
    """USD per million tokens."""

    input: Usd
    output: Usd
    cache_read: Usd | None = None
    cache_write: Usd | None = None
    cache_write_1h: Usd | None = None


class LongContextPrices(TokenPrices, kw_only=True):
    above_tokens: Annotated[int, Meta(ge=1)]


class TierPrices(TokenPrices, kw_only=True):
    long_context: LongContextPrices | None = None


class PriceSettings(Struct, forbid_unknown_fields=True, kw_only=True):
    """`[prices."provider/model"]`: USD per million tokens, per search and per image. It replaces the list price."""

    input: Usd | None = None
    output: Usd | None = None
    cache_read: Usd | None = None
    cache_write: Usd | None = None
    cache_write_1h: Usd | None = None
    long_context: LongContextPrices | None = None
    tiers: dict[str, TierPrices] = {}
    per_search: Usd = 0.01
    per_image: Usd | Annotated[dict[str, Usd], Meta(min_length=1)] | None = None

    def __post_init__(self) -> None:
        if self.input is None and (self.per_image is None or self.output is not None):
            raise ValueError("a price needs `input`, or `per_image` alone")


class Prices:
    def __init__(self, overrides: dict[str, PriceSettings]) -> None:
        by_name = {price_key(name): _configured(settings) for name, settings in overrides.items()}
        self._override = lru_cache(maxsize=1024)(lambda name: by_name.get(price_key(name)))

    def of(self, target: Target, operation: Operation, at: float, answered_by: str | None = None) -> Price | None:
        """The price in force at `at`, in epoch seconds, or `None` if it is not known."""
        price = self._override(target.name)
        if price is None and target.free:
            return _FREE
        if price is None and target.vendor is not None:
            price = _listed(target.vendor, target.model, at // 60)
            if price is None and answered_by and target.vendor in _NAMED_BY_THE_ANSWER:
                return self.of(_sibling(target, answered_by), operation, at)
        return price if price is not None and operation in price.operations else None

    def stated(self, target: Target, usage: Usage) -> int | None:
        """Femto-dollars that the provider says it charged, unless the operator has set a price."""
        if usage.cost_usd is None or self._override(target.name) is not None:
            return None
        return femtousd(usage.cost_usd) if target.vendor in _STATE_THEIR_COST else None

    def tokens(self, target: Target, price: Price, usage: Usage, at: float) -> int:
        """Femto-dollars for `usage`. Another model's share is at that model's price, where it has one."""
        total = 0
        for model, share in (usage.other_models or {}).items():
            other, rest = self.of(_sibling(target, model), "chat", at), without(usage, share)
            if other is not None and rest is not None:
                total += other.tokens(share)
                usage = rest
        return total + price.tokens(usage)


def price_key(name: str) -> str:
    """Many servers answer to a model's name in any case, so another spelling must not escape its price."""
    provider, _, model = name.lower().partition("/")
    return f"{provider.strip()}/{model.strip()}"


def load_price_table() -> None:
    """Blocks while the table loads. Otherwise the first look-up of a list price does."""
    import_module("finalizer.price_table")


@cache
def listed_chat_models(vendor: str) -> tuple[str, ...]:
    """Blocks the first time, while the table loads and is searched."""
    from finalizer import price_table

    return price_table.chat_models(vendor)


@lru_cache(maxsize=1024)
def _listed(vendor: str, model: str, minute: float) -> Price | None:
    """List prices change by date and by time of day, always on a whole minute."""
    from finalizer import price_table

    return price_table.find(vendor, model, minute * 60)


def _sibling(target: Target, model: str) -> Target:
    return Target(f"{target.provider}/{model}", target.provider, model, target.vendor, target.free)


def _configured(settings: PriceSettings) -> Price:
    operations: set[Operation] = set()
    if settings.input is not None:
        operations |= {"embeddings"} if settings.output is None else {"embeddings", "chat", "images"}
    per_image = settings.per_image
    if per_image is not None:
        operations.add("images")
        per_image = per_image if isinstance(per_image, dict) else {"default": per_image}
    search = femtousd(settings.per_search)
    return Price(
        operations=frozenset(operations),
        standard=_steps(settings, search),
        tiers={name.strip().lower(): _steps(tier, search) for name, tier in settings.tiers.items()},
        per_image={" ".join(kind.lower().split()): femtousd(usd) for kind, usd in (per_image or {}).items()},
    )


def _steps(prices: PriceSettings | TierPrices, search: int) -> Steps:
    short, long = _rates(prices, search, -1), prices.long_context
    return (short,) if long is None else (short, _rates(long, search, long.above_tokens))


def _rates(prices: PriceSettings | TokenPrices, search: int, above_tokens: int) -> Rates:
    """A cache price that is left out errs high: no discount on reads, and Anthropic's premiums on writes."""

    def rate(usd: float | None, otherwise: int = 0) -> int:
        return otherwise if usd is None else femtousd(usd, MILLION)

    plain_input, output = rate(prices.input), rate(prices.output)
    cache_write = rate(prices.cache_write, plain_input * 5 // 4)
    return Rates(
        above_tokens=above_tokens,
        input=plain_input,
        cache_read=rate(prices.cache_read, plain_input),
        cache_write=cache_write,
        cache_write_1h=rate(prices.cache_write_1h, max(cache_write, plain_input * 2)),
        input_audio=plain_input,
        input_image=plain_input,
        output=output,
        reasoning=output,
        output_image=output,
        search=search,
    )


_FREE = _configured(PriceSettings(input=0, output=0, per_search=0))
