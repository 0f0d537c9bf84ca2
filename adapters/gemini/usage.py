"""Gemini's `usageMetadata`."""

from adapters.events import Usage
from adapters.lenient import Count, Reply

_TIERS = {"ON_DEMAND_PRIORITY": "priority", "ON_DEMAND_FLEX": "flex"}


class Share(Reply):
    modality: str = ""
    tokenCount: Count = 0


class GeminiUsage(Reply):
    promptTokenCount: Count | None = None
    toolUsePromptTokenCount: Count = 0
    cachedContentTokenCount: Count = 0
    candidatesTokenCount: Count = 0
    thoughtsTokenCount: Count = 0
    promptTokensDetails: list[Share] | None = None
    candidatesTokensDetails: list[Share] | None = None
    serviceTier: str | None = None
    trafficType: str | None = None


def record(figures: GeminiUsage, usage: Usage) -> bool:
    """Overwrite `usage`: the figures are running totals. Returns whether there are any: Vertex's come late."""
    if figures.promptTokenCount is None:
        return False
    usage.input_tokens = figures.promptTokenCount + figures.toolUsePromptTokenCount
    usage.output_tokens = figures.candidatesTokenCount + figures.thoughtsTokenCount
    usage.cached_input_tokens = figures.cachedContentTokenCount
    usage.reasoning_tokens = figures.thoughtsTokenCount
    usage.input_audio_tokens = _share(figures.promptTokensDetails, "AUDIO")
    usage.input_image_tokens = _share(figures.promptTokensDetails, "IMAGE")
    usage.output_image_tokens = _share(figures.candidatesTokensDetails, "IMAGE")
    usage.service_tier = figures.serviceTier.lower() if figures.serviceTier else _TIERS.get(figures.trafficType or "")
    return True


def _share(shares: list[Share] | None, modality: str) -> int:
    return sum(share.tokenCount for share in shares or () if share.modality == modality)
