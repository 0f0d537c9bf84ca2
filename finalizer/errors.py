"""The one error that clients see."""

TYPES = {
    401: "authentication_error",
    402: "budget_error",
    403: "permission_error",
    404: "not_found_error",
    409: "idempotency_error",
    429: "rate_limit_error",
    500: "internal_error",
    502: "provider_error",
    503: "internal_error",
    504: "provider_error",
}


class ApiError(Exception):
    """The message says what to change, and never holds a secret."""

    def __init__(
        self, status: int, code: str, message: str, *, param: str | None = None, headers: dict[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message
        self.param = param
        self.headers = headers or {}

    @property
    def type(self) -> str:
        return TYPES.get(self.status, "invalid_request_error")


class SetupError(Exception):
    """Something that the operator must fix before a command can run. The message names it."""
