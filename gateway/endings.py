"""What a client is told when its request does not end well."""

import math

from msgspec import Struct

from adapters.errors import ProviderError, UnsupportedError
from finalizer.errors import ApiError
from finalizer.meter import Attempt
from finalizer.outcome import Reason
from gateway.formats.decoding import invalid

_INTERRUPTED = "provider_stream_interrupted"
_STOPPED: dict[Reason, tuple[int, str, str]] = {
    "closed": (400, "request_cancelled", "The client closed the connection."),
    "cancelled": (400, "request_cancelled", "The request was cancelled."),
    "deadline": (504, "timeout", "The request passed its deadline."),
    "idle": (504, "timeout", "The provider was silent for longer than `idle_timeout_s`."),
    "shutdown": (504, "timeout", "The gateway shut down before the answer was complete. Send the request again."),
    "gateway_error": (500, _INTERRUPTED, "The gateway failed. Its log has the cause, under this request's id."),
}
_BROKEN: dict[str | None, Reason] = {"malformed": "malformed", "provider_error": "provider_error"}


class Ending(Struct):
    reason: Reason | None = None
    error: ApiError | None = None


OK = Ending()


def stopped(reason: Reason) -> Ending:
    return Ending(reason, ApiError(*_STOPPED[reason]))


def unsupported(error: UnsupportedError, target: str) -> ApiError:
    return invalid(f"{target}: {error.message}", error.param, "unsupported")


def failed(error: ProviderError, attempts: list[Attempt], committed: bool) -> Ending:
    """The ending if no other target answers. `error` is the last attempt's, already redacted."""
    used = [attempt for attempt in attempts if attempt.billable or (committed and attempt.failure == "provider_error")]
    last = attempts[-1]
    message = f"{last.target.name}: {error.message}"
    reason: Reason = "rejected" if error.fault == "request" else "unavailable"
    if used:
        reason = _BROKEN.get(used[-1].failure, "dropped")
    if used and used[-1] is last:
        return Ending(reason, ApiError(502, _INTERRUPTED, message))
    if error.fault == "request":
        return Ending(reason, ApiError(413 if error.status == 413 else 400, error.code or "provider_rejected", message))
    code = error.code or ("provider_rate_limited" if error.status == 429 else "provider_unavailable")
    headers = {"retry-after": str(math.ceil(error.retry_after_s))} if error.retry_after_s else None
    return Ending(reason, ApiError(502, code, message, headers=headers))
