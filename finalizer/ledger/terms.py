"""Judges a request against budgets and limits. No I/O: the ledger calls it inside the transaction that opens a row."""

from math import ceil
from typing import Literal

from msgspec import Struct

from finalizer.charge import Hold
from finalizer.errors import ApiError
from finalizer.ledger.accounts import WINDOW_S, Account, Accounts
from finalizer.ledger.entries import Held
from finalizer.limits import Limits, Period

_BUDGET_NAMES = {"day": "daily budget", "month": "monthly budget", "total": "budget"}


class Party(Struct, gc=False):
    """A key or an end user, with the limits that bind it on this request."""

    name: Literal["key", "end user"]
    account_id: str
    limits: Limits
    budgets: list[tuple[Period, int]]


class Terms(Struct, kw_only=True, gc=False):
    parties: list[Party]
    input_tokens: int
    """An estimate. It counts towards tokens a minute until the request's real figures replace it."""
    hold: Hold | None
    """`None` unless there is a budget."""
    output_tokens: int
    may_lower: bool
    """The client named no output limit."""


class Grant(Struct, gc=False):
    held: Held
    max_output_tokens: int | None = None
    headers: dict[str, str] | None = None


def grant(terms: Terms, accounts: Accounts) -> Grant:
    """Takes the request's hold and counts from every party, or raises and takes nothing."""
    output_tokens, nanousd = None, 0
    if terms.hold is not None:
        output_tokens = _output_limit(terms, terms.hold, accounts)
        nanousd = terms.hold.nanousd(output_tokens)
        check_budgets(terms.parties, accounts, nanousd)
    for party in terms.parties:
        _check_rates(party, accounts[party.account_id], terms.input_tokens, accounts.now)
    tightest = None
    for party in terms.parties:
        account = accounts[party.account_id]
        account.held_nanousd += nanousd
        account.held_tokens += terms.input_tokens
        account.open_requests += 1
        account.use(accounts.now, requests=1)
        if rpm := party.limits.rpm:
            state = (rpm - account.recent_requests, rpm, account.recent[0].at + WINDOW_S)
            tightest = min(tightest or state, state)
    held = Held([party.account_id for party in terms.parties], nanousd, terms.input_tokens, accounts.today)
    return Grant(held, output_tokens, _headers(*tightest) if tightest else None)


def check_budgets(parties: list[Party], accounts: Accounts, nanousd: int, own_nanousd: int = 0) -> None:
    """Raises unless `nanousd` can be held. The request already holds `own_nanousd` of it."""
    busy = None
    for party in parties:
        account = accounts[party.account_id]
        for period, budget in party.budgets:
            left = budget - account.spent[period]
            if nanousd > left:
                raise ApiError(
                    402,
                    "budget_exceeded",
                    f"This {party.name}'s {_BUDGET_NAMES[period]} of {_dollars(budget)} has {_dollars(max(left, 0))} "
                    f"left, and the request may cost up to {_dollars(nanousd)}. Send less, lower the output limit, "
                    "or raise the budget.",
                )
            if nanousd > left - (account.held_nanousd - own_nanousd):
                busy = f"Open requests hold the rest of this {party.name}'s {_BUDGET_NAMES[period]}."
    if busy:
        raise ApiError(429, "budget_held", f"{busy} Try again when one ends.", headers={"Retry-After": "1"})


def _output_limit(terms: Terms, hold: Hold, accounts: Accounts) -> int:
    """Lowered for money spent, never for money held: an answer is not cut short because another is running."""
    if not terms.may_lower:
        return terms.output_tokens
    left = min(
        budget - accounts[party.account_id].spent[period] for party in terms.parties for period, budget in party.budgets
    )
    if hold.nanousd(terms.output_tokens) <= left:
        return terms.output_tokens
    return max(1, min(terms.output_tokens, hold.affordable_output(max(left, 0))))


def _check_rates(party: Party, account: Account, tokens: int, now: float) -> None:
    limits = party.limits
    if limits.rpm and (excess := account.recent_requests + 1 - limits.rpm) > 0:
        message = f"This {party.name} may make {limits.rpm} requests a minute."
        raise _too_fast(message, 0, limits.rpm, _room_at(account, "requests", excess, now), now)
    if limits.tpm and (excess := account.recent_tokens + account.held_tokens + tokens - limits.tpm) > 0:
        message = f"This {party.name} may use {limits.tpm} tokens a minute, and the input is about {tokens}."
        if tokens > limits.tpm:
            raise ApiError(400, "input_over_token_limit", f"{message} Send less, or raise the limit.")
        raise _too_fast(message, max(0, tokens - excess), limits.tpm, _room_at(account, "tokens", excess, now), now)
    if limits.max_streams and account.open_requests >= limits.max_streams:
        message = f"This {party.name} may have {limits.max_streams} open requests. Try again when one ends."
        raise ApiError(429, "too_many_streams", message, headers={"Retry-After": "1"})


def _room_at(account: Account, measure: Literal["requests", "tokens"], excess: int, now: float) -> float:
    """When `excess` will have left the window."""
    for use in account.recent:
        excess -= getattr(use, measure)
        if excess <= 0:
            return use.at + WINDOW_S
    return now + WINDOW_S


def _too_fast(message: str, remaining: int, limit: int, reset_at: float, now: float) -> ApiError:
    wait_s = max(1, ceil(reset_at - now))
    headers = _headers(remaining, limit, reset_at) | {"Retry-After": str(wait_s)}
    return ApiError(429, "rate_limit_exceeded", f"{message} Try again in {wait_s} s.", headers=headers)


def _headers(remaining: int, limit: int, reset_at: float) -> dict[str, str]:
    return {
        "X-RateLimit-Limit": str(limit),
        "X-RateLimit-Remaining": str(remaining),
        "X-RateLimit-Reset": str(ceil(reset_at)),
    }


def _dollars(nanousd: int) -> str:
    return "$" + f"{nanousd / 1e9:.9f}".rstrip("0").rstrip(".")
