"""Gemini's `usageMetadata`."""

from adapters.events import Usage
from adapters.lenient import Count, Reply

_TIERS = {"ON_DEMAND_PRIORITY": "priority", "ON_DEMAND_FLEX": "flex"}


class Share(Reply):
    modality: str = ""
    tokenCount: Count = 0


class Totals(Reply):
    """The running totals that nearly every chunk has. Vertex's early chunks have none."""

    promptTokenCount: Count | None = None
    toolUsePromptTokenCount: Count = 0
    cachedContentTokenCount: Count = 0
    candidatesTokenCount: Count = 0
    thoughtsTokenCount: Count = 0


class GeminiUsage(Totals):
    promptTokensDetails: list[Share] | None = None
    candidatesTokensDetails: list[Share] | None = None
    serviceTier: str | None = None
    trafficType: str | None = None


def record_totals(totals: Totals, usage: Usage) -> None:
    if totals.promptTokenCount is not None:
        usage.input_tokens = totals.promptTokenCount + totals.toolUsePromptTokenCount
        usage.output_tokens = totals.candidatesTokenCount + totals.thoughtsTokenCount
        usage.cached_input_tokens = totals.cachedContentTokenCount
        usage.reasoning_tokens = totals.thoughtsTokenCount


def record(figures: GeminiUsage, usage: Usage) -> None:
    record_totals(figures, usage)
    usage.input_audio_tokens = _share(figures.promptTokensDetails, "AUDIO")
    usage.input_image_tokens = _share(figures.promptTokensDetails, "IMAGE")
    usage.output_image_tokens = _share(figures.candidatesTokensDetails, "IMAGE")
    usage.service_tier = figures.serviceTier.lower() if figures.serviceTier else _TIERS.get(figures.trafficType or "")


def _share(shares: list[Share] | None, modality: str) -> int:
    return sum(share.tokenCount for share in shares or () if share.modality == modality)
