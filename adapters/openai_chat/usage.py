"""OpenAI's usage object, under both sets of names: Chat Completions', and that of Responses and images."""

from adapters.events import Usage
from adapters.lenient import Count, Dollars, Reply

_TICKS_PER_USD = 1e10


class Details(Reply):
    cached_tokens: Count | None = None
    cache_write_tokens: Count | None = None
    audio_tokens: Count | None = None
    image_tokens: Count | None = None
    reasoning_tokens: Count | None = None


class CostDetails(Reply):
    total_cost: Dollars | None = None


class ToolUse(Reply):
    web_search_requests: Count | None = None


class OpenAIUsage(Reply):
    prompt_tokens: Count | None = None
    input_tokens: Count | None = None
    completion_tokens: Count | None = None
    output_tokens: Count | None = None
    total_tokens: Count | None = None
    prompt_tokens_details: Details | None = None
    input_tokens_details: Details | None = None
    completion_tokens_details: Details | None = None
    output_tokens_details: Details | None = None
    prompt_cache_hit_tokens: Count | None = None
    num_cached_tokens: Count | None = None
    cached_tokens: Count | None = None
    reasoning_tokens: Count | None = None
    server_tool_use: ToolUse | None = None
    cost: Dollars | CostDetails | None = None
    cost_in_usd_ticks: int | None = None


_NO_DETAILS = Details()


def record(figures: OpenAIUsage, usage: Usage) -> None:
    """Overwrite `usage`: every vendor's figures are running totals."""
    cost = figures.cost.total_cost if isinstance(figures.cost, CostDetails) else figures.cost
    if figures.cost_in_usd_ticks and 0 < figures.cost_in_usd_ticks < 1e16:
        cost = figures.cost_in_usd_ticks / _TICKS_PER_USD
    if cost is not None:
        usage.cost_usd = cost
    prompt = figures.input_tokens if figures.prompt_tokens is None else figures.prompt_tokens
    output = figures.output_tokens if figures.completion_tokens is None else figures.completion_tokens
    if not prompt and not output:
        return  # zeros are a placeholder: no request is free of tokens
    inward = figures.prompt_tokens_details or figures.input_tokens_details or _NO_DETAILS
    outward = figures.completion_tokens_details or figures.output_tokens_details or _NO_DETAILS
    reasoning = outward.reasoning_tokens or figures.reasoning_tokens or 0
    audio, written = inward.audio_tokens or 0, inward.cache_write_tokens or 0
    hits = figures.prompt_cache_hit_tokens or figures.num_cached_tokens or figures.cached_tokens
    cached = inward.cached_tokens or hits or 0
    if prompt is not None and output is not None and (uncounted := (figures.total_tokens or 0) - prompt - output) > 0:
        if uncounted == audio:  # Mistral leaves audio out of the prompt
            prompt += audio
        elif uncounted == cached + written != reasoning:  # Claude's own way of counting, behind a proxy
            prompt += uncounted
        elif uncounted == reasoning or not reasoning:  # xAI and Google leave reasoning out of the completion
            output, reasoning = output + uncounted, uncounted
    usage.input_tokens = usage.input_tokens if prompt is None else prompt
    usage.output_tokens = usage.output_tokens if output is None else output
    usage.cached_input_tokens = cached
    usage.cache_write_tokens = written
    usage.reasoning_tokens = reasoning
    usage.input_audio_tokens = audio
    usage.input_image_tokens = inward.image_tokens or 0
    usage.output_image_tokens = outward.image_tokens or 0
    if figures.server_tool_use:
        usage.web_searches = figures.server_tool_use.web_search_requests or 0
