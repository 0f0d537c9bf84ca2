"""How a request ended: the reason is the first cause, and the outcome follows from it."""

from typing import Literal

Outcome = Literal["ok", "client_disconnected", "provider_stream_interrupted", "timeout", "failed"]
Reason = Literal[
    "closed",
    "cancelled",
    "dropped",
    "provider_error",
    "malformed",
    "gateway_error",
    "gateway_crashed",
    "deadline",
    "idle",
    "shutdown",
    "rejected",
    "unavailable",
]

_OUTCOMES: dict[Reason | None, Outcome] = {
    None: "ok",
    "closed": "client_disconnected",
    "cancelled": "client_disconnected",
    "dropped": "provider_stream_interrupted",
    "provider_error": "provider_stream_interrupted",
    "malformed": "provider_stream_interrupted",
    "gateway_error": "provider_stream_interrupted",
    "gateway_crashed": "provider_stream_interrupted",
    "deadline": "timeout",
    "idle": "timeout",
    "shutdown": "timeout",
    "rejected": "failed",
    "unavailable": "failed",
}


def outcome_of(reason: Reason | None) -> Outcome:
    """A request that nothing stopped has no reason."""
    return _OUTCOMES[reason]
