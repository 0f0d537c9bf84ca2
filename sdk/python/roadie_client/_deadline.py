"""One call's deadline, and the errors that depend on whether it has passed."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

import httpx

from roadie_client.errors import APIConnectionError, APIConnectionTimeoutError

MAX_TIMEOUT_MS = 2**31 - 1


class Deadline:
    def __init__(self, timeout_ms: float | None) -> None:
        if timeout_ms is not None and not 0 < timeout_ms <= MAX_TIMEOUT_MS:
            raise ValueError(f"timeout_ms must be above 0 and at most {MAX_TIMEOUT_MS}.")
        self._timeout_ms = timeout_ms
        self._at = math.inf if timeout_ms is None else time.monotonic() + timeout_ms / 1000
        self.request_id: str | None = None

    @property
    def remaining_s(self) -> float:
        return self._at - time.monotonic()

    def check(self) -> float | None:
        """The time left as a timeout argument. Raises when there is none."""
        remaining_s = self.remaining_s
        if remaining_s <= 0:
            raise self.passed()
        return None if remaining_s == math.inf else remaining_s

    def lost(self, message: str) -> APIConnectionError:
        """A connection that ends after the deadline was ended by it."""
        return self.passed() if self.remaining_s <= 0 else APIConnectionError(message, request_id=self.request_id)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Translate the failures of reading a body."""
        try:
            yield
        except httpx.RequestError as error:
            raise self.lost("The connection was lost before the reply ended.") from error

    def passed(self) -> APIConnectionTimeoutError:
        message = f"The request did not finish within {self._timeout_ms} ms."
        return APIConnectionTimeoutError(message, request_id=self.request_id)
