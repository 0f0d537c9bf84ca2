"""Makes a provider's figures safe to price and to store, whatever it sent."""

from adapters.events import Usage

MAX_TOKENS = 1_000_000_000
MAX_SEARCHES = 100_000
MAX_USD = 1_000_000
"""For one attempt. It keeps sums of nano-dollars far inside the ledger's 64 bits."""


def consistent(usage: Usage) -> Usage:
    """A copy in which an impossible count is one that was never sent, and no share exceeds its whole."""
    input_tokens, output_tokens = _possible(usage.input_tokens), _possible(usage.output_tokens)
    clean = Usage(input_tokens, output_tokens, service_tier=usage.service_tier, final=usage.final)
    if usage.cached_input_tokens or usage.cache_write_tokens or usage.input_audio_tokens or usage.input_image_tokens:
        left = MAX_TOKENS if input_tokens is None else input_tokens
        clean.cached_input_tokens, left = _take(usage.cached_input_tokens, left)
        clean.cache_write_tokens, left = _take(usage.cache_write_tokens, left)
        clean.cache_write_1h_tokens, _ = _take(usage.cache_write_1h_tokens, clean.cache_write_tokens)
        clean.input_audio_tokens, left = _take(usage.input_audio_tokens, left)
        clean.input_image_tokens, left = _take(usage.input_image_tokens, left)
    if usage.reasoning_tokens or usage.output_image_tokens:
        left = MAX_TOKENS if output_tokens is None else output_tokens
        clean.output_image_tokens, left = _take(usage.output_image_tokens, left)
        clean.reasoning_tokens, left = _take(usage.reasoning_tokens, left)
    if 0 < usage.web_searches <= MAX_SEARCHES:
        clean.web_searches = usage.web_searches
    if usage.cost_usd is not None and 0 < usage.cost_usd <= MAX_USD:
        clean.cost_usd = usage.cost_usd
    if usage.other_models:
        clean.other_models = {model: consistent(share) for model, share in usage.other_models.items()}
    return clean


def without(whole: Usage, share: Usage) -> Usage | None:
    """The rest of `whole`, or `None` if `share` does not fit in it."""
    rest = Usage(service_tier=whole.service_tier)
    for name in _COUNTS:
        count = (getattr(whole, name) or 0) - (getattr(share, name) or 0)
        if count < 0:
            return None
        setattr(rest, name, count)
    return consistent(rest)


_COUNTS = [name for name in Usage.__struct_fields__ if name.endswith(("_tokens", "_searches"))]


def _possible(count: int | None) -> int | None:
    return count if count is not None and 0 <= count <= MAX_TOKENS else None


def _take(share: int, left: int) -> tuple[int, int]:
    taken = min(_possible(share) or 0, left)
    return taken, left - taken
