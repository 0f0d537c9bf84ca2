"""How a call to a provider fails. No other exception leaves this package."""

from typing import Literal

Fault = Literal["request", "target", "transient"]
"""Whose fault a failure is, which decides what happens next.

request:    the client's. It goes back to the client, with no fallback.
target:     this target refuses our credentials, quota or model, or speaks nonsense. Another target may be tried.
transient:  another target may be tried, and so may this one again.
"""

Kind = Literal["unreachable", "refused", "dropped", "provider_error", "malformed"]
"""What happened.

unreachable:     the request was never sent.
refused:         the provider answered with an error status.
dropped:         the connection or the body ended before the protocol said that the answer was complete.
provider_error:  the provider sent an error inside a 200.
malformed:       the provider sent something that is not its protocol.
"""


class ProviderError(Exception):
    def __init__(
        self,
        kind: Kind,
        fault: Fault,
        message: str,
        *,
        status: int | None = None,
        code: str | None = None,
        retry_after_s: float | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.fault = fault
        self.message = message
        """May quote the provider: pass it through `Provider.redact` before anyone sees it."""
        self.status = status
        """The provider's HTTP status, or the one that its in-stream error stands for."""
        self.code = code
        """Our name for a cause that clients act on, such as `context_length_exceeded` or `model_not_found`."""
        self.retry_after_s = retry_after_s


class UnsupportedError(Exception):
    """A target cannot do what the request asks. It is skipped; if all are, the client gets a 400."""

    def __init__(self, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.param = param
