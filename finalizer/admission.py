"""Checks what needs no database, and prepares a request for the transaction that opens its row."""

import hashlib

import trio

from adapters.request import EndUser
from finalizer.charge import Hold, Pricer
from finalizer.errors import ApiError
from finalizer.ledger.accounts import account_ids
from finalizer.ledger.entries import Claim, timestamp
from finalizer.ledger.terms import Party, Terms
from finalizer.limits import NO_LIMITS, Limits
from finalizer.meter import Meter
from finalizer.receipt import KeyRecord, Receipt, Timings

_HASH_INLINE_BYTES = 256 * 1024


def check(meter: Meter, plans: dict[str, Limits]) -> Limits:
    """Returns the end user's limits."""
    caller = meter.caller
    plan = plan_of(meter.user, plans)
    if not (caller.limits.allows(meter.requested_model) and plan.allows(meter.requested_model)):
        raise model_not_allowed()
    return plan


def model_not_allowed(status: int = 403, code: str = "model_not_allowed") -> ApiError:
    message = "This key or plan may not use that model. GET /v1/models lists what it may."
    return ApiError(status, code, message, param="model")


def plan_of(user: EndUser | None, plans: dict[str, Limits], param: str = "user") -> Limits:
    """With no plans configured, a plan is only a label. With some, a misspelt one must not mean no limits."""
    if user is None:
        return NO_LIMITS
    if not 0 < len(user.id) <= 256 or "\0" in user.id:
        raise ApiError(400, "invalid_user", "A user's id is 1 to 256 characters, none of them NUL.", param=param)
    if user.plan is None or not plans:
        return plans.get("default", NO_LIMITS)
    if user.plan not in plans:
        message = f"There is no plan {user.plan!r}. Add it under [plans] in the gateway's configuration."
        raise ApiError(400, "unknown_plan", message, param=f"{param}.plan")
    return plans[user.plan]


def terms_of(meter: Meter, plan: Limits, pricer: Pricer, input_tokens: int, default_output: int) -> Terms | None:
    caller = meter.caller
    if caller.limits is NO_LIMITS and plan is NO_LIMITS:
        return None
    ids = account_ids(caller.project, caller.key_id, meter.user.id if meter.user else "")
    parties = [Party("key", ids[0], caller.limits, caller.limits.budgets())]
    if meter.user:
        parties.append(Party("end user", ids[1], plan, plan.budgets()))
    return Terms(
        parties=parties,
        input_tokens=input_tokens,
        hold=_priced(pricer.hold(meter)) if parties[0].budgets or parties[-1].budgets else None,
        output_tokens=meter.max_output_tokens or default_output,
        may_lower=meter.max_output_tokens is None and meter.operation == "chat",
    )


async def claim_of(meter: Meter, idempotency_key: str) -> Claim:
    scope = (meter.caller.key_id, meter.user.id if meter.user else "", meter.path, idempotency_key)
    body = meter.prompt.body
    body_hash = _hash(body) if len(body) <= _HASH_INLINE_BYTES else await trio.to_thread.run_sync(_hash, body)
    return Claim(_hash(ascii(scope).encode()), body_hash)


def open_receipt(meter: Meter) -> Receipt:
    caller = meter.caller
    return Receipt(
        id=meter.id,
        status="open",
        operation=meter.operation,
        requested_model=meter.requested_model,
        attempts=[],
        key=KeyRecord(id=caller.key_id, name=caller.key_name, project=caller.project),
        user=meter.user,
        metadata=meter.metadata,
        timings=Timings(started_at=timestamp(meter.started_at)),
    )


def _priced(hold: Hold) -> Hold:
    if hold.unpriced is not None:
        name = hold.unpriced.name
        raise ApiError(
            400,
            "model_not_priced",
            f"A budget applies to this request, and no price is known for {name}. Set one in the gateway's "
            f'configuration: [prices."{name}"] with `input` and `output` in USD per million tokens.',
            param="model",
        )
    return hold


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
