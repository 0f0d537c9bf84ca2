"""How a call fails. No exception of httpx leaves this package."""

from roadie_client.replies import ErrorDetail, Metered


class RoadieError(Exception):
    """The base of every failure of a call. Attributes are `None` unless the gateway supplied them."""

    def __init__(
        self,
        message: str,
        *,
        detail: ErrorDetail | None = None,
        status: int | None = None,
        request_id: str | None = None,
        retry_after_s: float | None = None,
        metered: Metered | None = None,
    ) -> None:
        super().__init__(message)
        detail = detail or ErrorDetail(message)
        self.message = message
        self.status = status
        self.type = detail.type
        self.code = detail.code
        self.param = detail.param
        self.request_id = detail.request_id or request_id
        self.retry_after_s = retry_after_s
        self.usage = metered.usage if metered else None
        self.cost = metered.cost if metered else None


class APIUserAbortError(RoadieError):
    """The stream was closed before its end, so there is no final message."""


class APIConnectionError(RoadieError):
    """The gateway was not reached, or its reply was cut or unreadable."""


class APIConnectionTimeoutError(APIConnectionError):
    """A deadline passed, here or in the gateway."""


class APIError(RoadieError):
    """The gateway answered with an error status or an `error` frame."""


class InvalidRequestError(APIError):
    """The request must change. `param` may name the field."""


class AuthenticationError(APIError):
    """The key or token is unknown, expired or revoked."""


class BudgetError(APIError):
    """The budget of the key or end user is spent."""


class PermissionDeniedError(APIError):
    """The key or token may not do this."""


class NotFoundError(APIError):
    """No such model, route or request."""


class IdempotencyError(APIError):
    """The idempotency key is in use, or was used with another body."""


class RateLimitError(APIError):
    """A limit was reached. See `retry_after_s`."""


class ProviderError(APIError):
    """The provider failed. The request may have been charged."""


class InternalServerError(APIError):
    """The gateway failed, or is not taking requests."""


class RequestCancelledError(APIError):
    """The request was stopped with `requests.cancel`."""


_BY_CODE: dict[str | None, type[RoadieError]] = {
    "timeout": APIConnectionTimeoutError,
    "request_cancelled": RequestCancelledError,
}
_CLASSES: list[tuple[str, set[int], type[RoadieError]]] = [
    ("invalid_request_error", {400, 413}, InvalidRequestError),
    ("authentication_error", {401}, AuthenticationError),
    ("budget_error", {402}, BudgetError),
    ("permission_error", {403}, PermissionDeniedError),
    ("not_found_error", {404}, NotFoundError),
    ("idempotency_error", {409}, IdempotencyError),
    ("rate_limit_error", {429}, RateLimitError),
    ("provider_error", set(), ProviderError),
    ("internal_error", {500, 503}, InternalServerError),
]


def error_class(detail: ErrorDetail | None, status: int | None = None) -> type[RoadieError]:
    """A proxy's own error page has only a status to go by."""
    if detail is None:
        return next((cls for _, statuses, cls in _CLASSES if status in statuses), APIError)
    return _BY_CODE.get(detail.code) or next((cls for name, _, cls in _CLASSES if name == detail.type), APIError)
