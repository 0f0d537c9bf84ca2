"""Turns attempts into a charge: the provider's figures where it sent them, estimates for the rest, and the price."""

import re
import time

from msgspec import Struct

from adapters.events import Usage
from finalizer import estimate
from finalizer.estimate import Family, Output
from finalizer.figures import MAX_TOKENS, MAX_USD, consistent
from finalizer.hold import MeteringSettings
from finalizer.meter import Attempt, Meter
from finalizer.outcome import Reason
from finalizer.prices import Prices
from finalizer.prompt_parts import PromptShape
from finalizer.rates import FEMTO_PER_NANO, Price
from finalizer.receipt import AttemptRecord, BilledUsage, Charge, cost_of

_NO_USAGE = BilledUsage(input_tokens=0, output_tokens=0, total_tokens=0, source="provider")
_REASONS_ONLY_IF_ASKED = re.compile(r"gpt-[34]|claude-(?:[a-z]+-)?[34]")


class Counts(Struct, gc=False):
    """The gateway's own count of one attempt, in o200k tokens."""

    shape: PromptShape
    prompt_tokens: int
    output: Output


class Item(Struct, gc=False):
    """One attempt's part of a charge."""

    attempt: Attempt
    usage: BilledUsage
    cost_nanousd: int | None
    spent_nanousd: int


class Biller:
    def __init__(self, prices: Prices, settings: MeteringSettings) -> None:
        self._prices = prices
        self._settings = settings

    def exact(self, meter: Meter, attempt: Attempt) -> Item | None:
        """The item, if it needs nothing from the prompt and no estimate."""
        if not attempt.billable:
            return Item(attempt, _NO_USAGE, None if self._price(meter, attempt) is None else 0, 0)
        if not attempt.answer.usage.final or meter.operation == "images":
            return None
        usage = consistent(attempt.answer.usage)
        if not _whole(meter, usage):
            return None
        cost = self._cost(meter, attempt, usage, None)
        return Item(attempt, _billed(usage, True), cost, cost or 0)

    def estimated(self, meter: Meter, attempt: Attempt, counts: Counts, *, ended: bool) -> Item:
        """Keeps every figure that the provider sent, and takes the others from `counts`."""
        usage = consistent(attempt.answer.usage)
        exact = _whole(meter, usage)
        if not exact:
            self._fill(meter, attempt, usage, counts)
        cost = spent = self._cost(meter, attempt, usage, counts.shape)
        billed = _billed(usage, exact)
        if ended and (unseen := self._unseen_tokens(meter, attempt, usage, counts.shape)):
            usage.output_tokens = billed.output_tokens + unseen
            usage.reasoning_tokens += unseen
            spent = self._cost(meter, attempt, usage, counts.shape)
        return Item(attempt, billed, cost, spent or 0)

    def input_tokens(self, family: Family, shape: PromptShape, counted: int, *, chat: bool) -> int:
        """A prompt's estimate, given the count of its words in o200k."""
        tokens = estimate.text_tokens(family, shape, counted)
        if chat:
            tokens += estimate.framing_tokens(family, shape)
            tokens += shape.images * min(family.image, self._settings.max_image_tokens)
            tokens += min(estimate.document_tokens(family, shape), shape.documents * self._settings.max_pdf_tokens)
        return tokens

    def _fill(self, meter: Meter, attempt: Attempt, usage: Usage, counts: Counts) -> None:
        shape = counts.shape
        family = estimate.family_of(attempt.answer.model or attempt.target.model)
        if usage.input_tokens is None or not (usage.input_tokens or usage.final):  # some servers open with zeros
            tokens = self.input_tokens(family, shape, counts.prompt_tokens, chat=meter.operation == "chat")
            cached = usage.cached_input_tokens + usage.cache_write_tokens
            shares = cached + usage.input_audio_tokens + usage.input_image_tokens
            usage.input_tokens = min(max(tokens, shares), MAX_TOKENS)
        if usage.service_tier is None:
            usage.service_tier = next(iter(shape.tiers_asked_of(attempt.target.provider)), None)
        if usage.final and usage.output_tokens is not None:
            return
        tokens = 0
        if meter.operation == "chat":
            visible, reasoning = estimate.output_tokens(family, counts.output)
            limit = meter.max_output_tokens or MAX_TOKENS
            drawn = usage.output_image_tokens
            usage.reasoning_tokens = usage.reasoning_tokens or max(0, min(reasoning, limit - drawn))
            tokens = min(visible + drawn + usage.reasoning_tokens, limit)
        elif meter.operation == "images" and (price := self._price(meter, attempt)) and price.bills_images_by_token():
            each = min(estimate.generated_image_tokens(family, shape), self._settings.max_generated_image_tokens)
            tokens = usage.output_image_tokens = _images(attempt, shape) * each
        usage.output_tokens = max(tokens, usage.output_tokens or 0, usage.reasoning_tokens + usage.output_image_tokens)

    def _unseen_tokens(self, meter: Meter, attempt: Attempt, usage: Usage, shape: PromptShape) -> int:
        """What the model may have spent on reasoning, in the whole seconds before it showed any output."""
        if meter.operation != "chat" or attempt.complete or usage.final:
            return 0
        if not shape.may_ask_for_reasoning and _REASONS_ONLY_IF_ASKED.search(attempt.target.model):
            return 0
        silent_s = int((attempt.first_output_at or attempt.ended_at or time.time()) - attempt.started_at)
        tokens = silent_s * self._settings.unseen_reasoning_tokens_per_s - usage.reasoning_tokens
        return max(0, min(tokens, (meter.max_output_tokens or MAX_TOKENS) - (usage.output_tokens or 0)))

    def _price(self, meter: Meter, attempt: Attempt) -> Price | None:
        """Every attempt has the price in force at admission, which is the one that its hold assumed."""
        return self._prices.of(attempt.target, meter.operation, meter.started_at, attempt.answer.model)

    def _cost(self, meter: Meter, attempt: Attempt, usage: Usage, shape: PromptShape | None) -> int | None:
        total = self._prices.stated(attempt.target, usage) if usage.final or attempt.complete else None
        if total is None:
            price = self._price(meter, attempt)
            if price is None:
                return None
            total = self._prices.tokens(attempt.target, price, usage, meter.started_at)
            if shape is not None and shape.images_asked:
                total += _images(attempt, shape) * price.image(shape.image_quality, shape.image_size)
        return min((total + FEMTO_PER_NANO // 2) // FEMTO_PER_NANO, MAX_USD * 10**9)


def total(items: list[Item], reason: Reason | None) -> Charge:
    answered = spent_nanousd = spent_tokens = 0
    records = []
    for index, item in enumerate(items):
        if item.attempt.failure != "unsupported":
            answered = index
        spent_nanousd += item.spent_nanousd
        spent_tokens += item.usage.total_tokens
        records.append(_record(item, reason))
    return Charge(
        usage=items[answered].usage,
        cost_nanousd=items[answered].cost_nanousd,
        spent_nanousd=spent_nanousd,
        spent_tokens=spent_tokens,
        attempts=records,
        answered=answered,
    )


def nothing(priced: bool) -> Charge:
    """For a request that made no attempt."""
    return Charge(usage=_NO_USAGE, cost_nanousd=0 if priced else None, spent_nanousd=0, spent_tokens=0, attempts=[])


def _record(item: Item, reason: Reason | None) -> AttemptRecord:
    attempt, used = item.attempt, item.usage is not _NO_USAGE
    return AttemptRecord(
        model=attempt.target.name,
        provider=attempt.target.provider,
        result=attempt.failure or ("ok" if attempt.complete or reason is None else reason),
        status=attempt.status,
        provider_request_id=attempt.answer.request_id,
        usage=item.usage if used else None,
        cost=cost_of(item.cost_nanousd) if used else None,
        duration_ms=None if attempt.ended_at is None else max(0, round((attempt.ended_at - attempt.started_at) * 1000)),
    )


def _whole(meter: Meter, usage: Usage) -> bool:
    has_output = usage.output_tokens is not None or meter.operation == "embeddings"
    return usage.final and usage.input_tokens is not None and has_output


def _images(attempt: Attempt, shape: PromptShape) -> int:
    """A provider goes on drawing after the client has left."""
    return len(attempt.answer.items) if attempt.complete else shape.images_asked


def _billed(usage: Usage, exact: bool) -> BilledUsage:
    input_tokens, output_tokens = usage.input_tokens or 0, usage.output_tokens or 0
    return BilledUsage(
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        total_tokens=input_tokens + output_tokens,
        source="provider" if exact else "estimated",
        cached_input_tokens=usage.cached_input_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        reasoning_tokens=usage.reasoning_tokens,
    )
