"""The most that one attempt at a request can cost, worked out from sizes before any provider is called."""

from math import ceil
from typing import Annotated

from msgspec import Meta, Struct

from adapters.target import Target
from finalizer.estimate import image_area
from finalizer.figures import MAX_TOKENS
from finalizer.meter import Meter
from finalizer.prices import Prices
from finalizer.prompt_parts import PromptParts, PromptShape
from finalizer.rates import FEMTO_PER_NANO, Price

Tokens = Annotated[int, Meta(ge=1, le=10_000_000)]

# What providers add to the client's own bytes: a chat template, a system prompt, instructions for tools and schemas.
_REQUEST_TOKENS = 256
_TOOL_PROMPT_TOKENS = 1024
_MESSAGE_TOKENS = 8
_TOOL_TOKENS = 64
_ANY_OUTPUT = 100_000_000
"""The largest output limit that a request can name."""


class MeteringSettings(Struct, forbid_unknown_fields=True, kw_only=True):
    """`[metering]`."""

    unseen_reasoning_tokens_per_s: Annotated[int, Meta(ge=0, le=100_000)] = 100
    max_image_tokens: Tokens = 50_000
    max_pdf_tokens: Tokens = 300_000
    max_generated_image_tokens: Tokens = 10_000
    """For each 1,024 by 1,024 pixels."""


class Hold(Struct, gc=False):
    input_tokens: int
    unpriced: Target | None
    """The first target with no known price. The amounts below leave such targets out."""
    lines: list[tuple[int, int]]
    """For each way the request may be billed, femto-dollars before any output and for each output token."""

    def nanousd(self, output_tokens: int) -> int:
        most = 0
        for fixed, per_token in self.lines:
            most = max(most, fixed + per_token * output_tokens)
        return -(-most // FEMTO_PER_NANO)

    def affordable_output(self, nanousd: int) -> int:
        """The largest output limit whose hold is within `nanousd`; 0 if the input alone is beyond it."""
        tokens = _ANY_OUTPUT
        for fixed, per_token in self.lines:
            left = nanousd * FEMTO_PER_NANO - fixed
            if left < 0:
                return 0
            if per_token:
                tokens = min(tokens, left // per_token)
        return tokens


def hold_for(meter: Meter, prices: Prices, settings: MeteringSettings) -> Hold:
    shape = PromptParts(meter.prompt.request()).shape
    hold = Hold(_most_input_tokens(shape, meter.operation == "chat", settings), None, [])
    for target in meter.targets:
        price = prices.of(target, meter.operation, meter.started_at)
        if price is None:
            hold.unpriced = hold.unpriced or target
            continue
        for fixed, per_token in _lines(target, price, shape, hold.input_tokens):
            if meter.operation == "images":
                tokens = ceil(settings.max_generated_image_tokens * image_area(shape.image_size))
                fixed += shape.images_asked * (tokens * per_token + price.image(shape.image_quality, shape.image_size))
            hold.lines.append((fixed, per_token if meter.operation == "chat" else 0))
    return hold


def _most_input_tokens(shape: PromptShape, chat: bool, settings: MeteringSettings) -> int:
    tokens = shape.text_bytes + shape.token_ids + shape.messages * _MESSAGE_TOKENS
    if chat:
        tokens += _REQUEST_TOKENS + shape.attached_text_bytes + shape.opaque_bytes + shape.option_bytes
        tokens += (shape.tools + shape.tool_calls) * _TOOL_TOKENS
        tokens += _TOOL_PROMPT_TOKENS if shape.tools or shape.has_schema else 0
        tokens += shape.images * settings.max_image_tokens + shape.documents * settings.max_pdf_tokens
    return min(tokens, MAX_TOKENS)


def _lines(target: Target, price: Price, shape: PromptShape, input_tokens: int) -> list[tuple[int, int]]:
    """A provider may serve a request below the tier it asks for, and may write to its cache unasked."""
    steps = price.standard
    for tier in shape.tiers_asked_of(target.provider):
        steps += price.tiers.get(tier, ())
    lines = []
    for rates in steps:
        if rates.above_tokens < input_tokens:
            dearest = max(rates.input, rates.cache_read, rates.cache_write)
            if shape.caches_for_an_hour:
                dearest = max(dearest, rates.cache_write_1h)
            if shape.images or shape.documents:
                dearest = max(dearest, rates.input_image, rates.input_audio)
            fixed = input_tokens * dearest + rates.request
            lines.append((fixed, max(rates.output, rates.reasoning, rates.output_image)))
    return lines
