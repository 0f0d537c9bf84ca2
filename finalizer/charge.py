"""What a request may cost (`hold`), has cost so far (`progress`) and did cost (`charge`).

Only `charge` uses the tokenizer, and only for figures that the provider did not send.
"""

import logging

import trio
from msgspec import Struct

from adapters.request import ChatRequest
from adapters.target import Target
from finalizer import bill, estimate
from finalizer.bill import Biller, Counts, Item
from finalizer.estimate import Output
from finalizer.hold import Hold, MeteringSettings, hold_for
from finalizer.meter import Attempt, Meter
from finalizer.outcome import Reason
from finalizer.prices import Prices, PriceSettings, load_price_table
from finalizer.prompt_parts import PromptParts, PromptShape
from finalizer.receipt import Charge

__all__ = ["Hold", "MeteringSettings", "Pricer", "Progress"]

logger = logging.getLogger(__name__)

_THREADS = 2


class Progress(Struct, gc=False):
    charge: Charge
    """What is settled if the worker crashes now."""
    shape: PromptShape
    sizes: list[tuple[int, Output]]
    """For each attempt, how many deltas have been measured, and their bytes."""
    state: tuple[object, ...]


class Pricer:
    def __init__(self, prices_overrides: dict[str, PriceSettings], metering_settings: MeteringSettings) -> None:
        self._prices = Prices(prices_overrides)
        self._settings = metering_settings
        self._biller = Biller(self._prices, metering_settings)
        self._threads = trio.CapacityLimiter(_THREADS)
        self._asking_thread = trio.CapacityLimiter(1)

    async def warm_up(self) -> None:
        """Load the list prices on a thread, so that the first request to need them does not stall the worker."""
        try:
            await trio.to_thread.run_sync(load_price_table, limiter=self._threads)
        except (OSError, ImportError) as error:  # out of file descriptors
            logger.warning("The list prices will be loaded when a request needs them: %s", error)

    def hold(self, meter: Meter) -> Hold:
        return hold_for(meter, self._prices, self._settings)

    def progress(self, meter: Meter, previous: Progress | None) -> Progress:
        """An attempt that is still connecting, or yet to start, counts as sent: it may be, before the next call."""
        attempts = meter.attempts or [Attempt(meter.targets[0], meter.started_at)]
        state = _state(attempts)
        if previous is None:
            shape, before = PromptParts(meter.prompt.request()).shape, []
        elif previous.state == state:
            return previous
        else:
            shape, before = previous.shape, previous.sizes
        items, sizes = [], []
        for index, attempt in enumerate(attempts):
            seen, size = before[index] if index < len(before) else (0, Output())
            deltas = attempt.answer.deltas
            if len(deltas) > seen:
                size = size.plus_bytes_of(deltas[seen:])
            sizes.append((len(deltas), size))
            item = None if _unsent(attempt) else self._biller.exact(meter, attempt)
            items.append(item or self._biller.estimated(meter, attempt, _by_size(shape, size), ended=False))
        return Progress(bill.total(items, "gateway_crashed"), shape, sizes, state)

    async def charge(self, meter: Meter, reason: Reason | None) -> Charge:
        """Call this shielded. It has no checkpoint when the provider's figures are final."""
        if not meter.attempts:
            return bill.nothing(any(self._prices.of(each, meter.operation, meter.started_at) for each in meter.targets))
        exact = [self._biller.exact(meter, attempt) for attempt in meter.attempts]
        items = [item for item in exact if item is not None]
        if len(items) < len(exact):
            try:
                items = await self._count(meter, exact)
            except Exception:
                logger.exception("Could not count the tokens of request %s, so it is charged by size", meter.id)
                items = self._measure(meter, exact)
        return bill.total(items, reason)

    async def count_input(self, request: ChatRequest, target: Target) -> int:
        """What a request's input would be estimated at. That is free to ask, so it uses no thread that settles."""

        def count() -> int:
            parts, family = PromptParts(request), estimate.family_of(target.model)
            return self._biller.input_tokens(family, parts.shape, estimate.count_prompt(parts), chat=True)

        return await trio.to_thread.run_sync(count, limiter=self._asking_thread)

    async def _count(self, meter: Meter, exact: list[Item | None]) -> list[Item]:
        if meter.operation == "images" and _all_final(meter):
            return self._items(meter, exact, tokenize=False)
        return await trio.to_thread.run_sync(self._items, meter, exact, limiter=self._threads)

    def _items(self, meter: Meter, exact: list[Item | None], *, tokenize: bool = True) -> list[Item]:
        parts = PromptParts(meter.prompt.request())
        prompt_tokens = estimate.count_prompt(parts) if tokenize else estimate.rough_tokens(parts.shape.text_bytes)
        items = []
        for attempt, item in zip(meter.attempts, exact, strict=True):
            if item is None:
                output = estimate.count_output(attempt.answer.deltas) if tokenize else Output()
                item = self._biller.estimated(meter, attempt, Counts(parts.shape, prompt_tokens, output), ended=True)
            items.append(item)
        return items

    def _measure(self, meter: Meter, exact: list[Item | None]) -> list[Item]:
        """The last resort, which neither decodes the prompt nor needs a thread."""
        shape = PromptShape(text_bytes=len(meter.prompt.body), images_asked=int(meter.operation == "images"))
        items = []
        for attempt, item in zip(meter.attempts, exact, strict=True):
            counts = _by_size(shape, Output().plus_bytes_of(attempt.answer.deltas))
            items.append(item or self._biller.estimated(meter, attempt, counts, ended=True))
        return items


def _by_size(shape: PromptShape, size: Output) -> Counts:
    return Counts(shape, estimate.rough_tokens(shape.text_bytes), size.roughly_in_tokens())


def _unsent(attempt: Attempt) -> bool:
    return not attempt.billable and attempt.failure is None and attempt.ended_at is None


def _all_final(meter: Meter) -> bool:
    return all(attempt.answer.usage.final or not attempt.billable for attempt in meter.attempts)


def _state(attempts: list[Attempt]) -> tuple[object, ...]:
    """Changes whenever the charge would. Only the last attempt can still move."""
    last = attempts[-1]
    answer, usage = last.answer, last.answer.usage
    sent = last.billable or _unsent(last)
    figures = usage.input_tokens, usage.output_tokens, usage.final
    return len(attempts), last.target, sent, last.failure, last.complete, len(answer.deltas), answer.model, figures
