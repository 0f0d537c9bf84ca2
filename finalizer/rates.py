"""What one model costs, and the arithmetic that prices each token once.

Rates are whole femto-dollars, because a token may cost a fraction of a nano-dollar. A total is rounded once.
"""

from decimal import Decimal

from msgspec import Struct

from adapters.events import Usage
from adapters.request import Operation

FEMTO_PER_NANO = 10**6
MILLION = 10**6


def femtousd(usd: Decimal | float, per: int = 1) -> int:
    """The price of one unit, given that of `per` units."""
    return round(Decimal(str(usd)) * 10**15 / per)


class Rates(Struct, frozen=True, kw_only=True, gc=False):
    """Femto-dollars for one token of each kind, one search and one request."""

    above_tokens: int = -1
    """These rates price the whole of a request whose input is longer than this."""
    input: int
    cache_read: int
    cache_write: int
    cache_write_1h: int
    input_audio: int
    input_image: int
    output: int
    reasoning: int
    output_image: int
    search: int = 0
    request: int = 0

    def total(self, usage: Usage) -> int:
        """`usage` must have passed through `finalizer.figures.consistent`, so that no share exceeds its whole."""
        cached, written, written_1h = usage.cached_input_tokens, usage.cache_write_tokens, usage.cache_write_1h_tokens
        audio, image = usage.input_audio_tokens, usage.input_image_tokens
        reasoned, drawn = usage.reasoning_tokens, usage.output_image_tokens
        return (
            ((usage.input_tokens or 0) - cached - written - audio - image) * self.input
            + cached * self.cache_read
            + (written - written_1h) * self.cache_write
            + written_1h * self.cache_write_1h
            + audio * self.input_audio
            + image * self.input_image
            + ((usage.output_tokens or 0) - reasoned - drawn) * self.output
            + reasoned * self.reasoning
            + drawn * self.output_image
            + usage.web_searches * self.search
            + self.request
        )


Steps = tuple[Rates, ...]
"""Rates by input length, shortest first."""


class Price(Struct, frozen=True, kw_only=True):
    operations: frozenset[Operation]
    """What it can price: a price with no output rate says nothing about a chat."""
    standard: Steps
    tiers: dict[str, Steps] = {}
    per_image: dict[str, int] = {}
    """Femto-dollars by `QUALITY SIZE`, `QUALITY`, `SIZE` or `default`."""

    def steps(self, tier: str | None) -> Steps:
        return self.standard if tier is None else self.tiers.get(tier, self.standard)

    def tokens(self, usage: Usage) -> int:
        """Femto-dollars for everything in `usage`."""
        steps = self.steps(usage.service_tier)
        rates = steps[0]
        for longer in steps[1:]:
            if (usage.input_tokens or 0) > longer.above_tokens:
                rates = longer
        return rates.total(usage)

    def bills_images_by_token(self) -> bool:
        return not self.per_image and self.standard[0].output_image > 0

    def image(self, quality: str | None, size: str | None) -> int:
        """Femto-dollars for one image. A kind that is not listed costs as much as the dearest."""
        for kind in (f"{quality} {size}", quality, size, "default"):
            if kind and (price := self.per_image.get(kind.lower())) is not None:
                return price
        return max(self.per_image.values(), default=0)
