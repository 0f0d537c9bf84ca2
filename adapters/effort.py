"""Reasoning effort and token budgets, each in terms of the other."""

import re

from adapters.request import Reasoning

_BUDGETS = {"none": 0, "minimal": 1024, "low": 2048, "medium": 8192, "high": 16_384, "xhigh": 24_576, "max": 32_768}
_NEVER_REASONS = re.compile(r"gpt-[34]|gemini-(?:1|2\.0)|llama-?[234]|titan|jamba|command-r|mixtral|mistral-large")


def goes_without_saying(reasoning: Reasoning, model: str) -> bool:
    """A model that cannot reason refuses every setting for it, even the one that turns it off."""
    return reasoning.effort == "none" and _NEVER_REASONS.search(model) is not None


def effort_of(reasoning: Reasoning | None) -> str | None:
    if reasoning is None:
        return None
    if reasoning.effort or not reasoning.budget_tokens:
        return reasoning.effort
    return next((effort for effort in ("low", "medium") if reasoning.budget_tokens <= _BUDGETS[effort]), "high")


def budget_of(reasoning: Reasoning | None) -> int | None:
    """0 turns reasoning off, and `None` leaves it to the model."""
    if reasoning is None:
        return None
    if reasoning.effort == "none":
        return 0
    return reasoning.budget_tokens or (_BUDGETS[reasoning.effort] if reasoning.effort else None)
