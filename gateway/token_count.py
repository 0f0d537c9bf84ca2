"""Estimates a request's input tokens without calling a provider."""

import trio

from adapters.request import ChatRequest
from adapters.target import Target
from finalizer import estimate
from finalizer.prompt_parts import PromptParts

_thread = trio.CapacityLimiter(1)
"""Counting is free to callers, so it gets one thread, and none of those that settle requests."""


async def count_input(request: ChatRequest, target: Target) -> int:
    return await trio.to_thread.run_sync(_count, request, target, limiter=_thread)


def _count(request: ChatRequest, target: Target) -> int:
    parts, family = PromptParts(request), estimate.family_of(target.model[:256])
    shape = parts.shape
    text = estimate.text_tokens(family, shape, estimate.count_prompt(parts)) + estimate.framing_tokens(family, shape)
    return text + shape.images * family.image + estimate.document_tokens(family, shape)
