"""One call across its attempts, without I/O: what to send, and whether to send it again.

A call that is charged is sent again only when the failed attempt cannot have been charged.
"""

import math
import os
import random
import time
from email.utils import parsedate_to_datetime
from typing import Generic, TypeVar

import httpx
import msgspec

from roadie_client._calls import Call
from roadie_client._credentials import Credentials
from roadie_client._deadline import Deadline
from roadie_client.errors import RoadieError, error_class
from roadie_client.replies import ErrorDetail

T = TypeVar("T")

CONNECT_TIMEOUT_S = 10
MAX_WAIT_S = 60
LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=4)
"""Streams never queue for a connection, and an idle one is dropped before a server's usual 5 s."""
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)


class _Envelope(msgspec.Struct):
    error: ErrorDetail


class Settings:
    def __init__(
        self, api_key: str | None, has_get_token: bool, base_url: str | None, timeout_ms: float | None, max_retries: int
    ) -> None:
        if has_get_token and api_key is not None:
            raise ValueError("Pass api_key or get_token, not both.")
        if not has_get_token:
            api_key = os.environ.get("ROADIE_API_KEY") if api_key is None else api_key
            if not api_key:
                raise ValueError("Set ROADIE_API_KEY, or pass api_key or get_token.")
        self.credentials = Credentials(api_key)
        self.root = _api_root(base_url or os.environ.get("ROADIE_BASE_URL") or "http://127.0.0.1:8080")
        self.timeout_ms = timeout_ms
        self.max_retries = max_retries


def _api_root(base_url: str) -> str:
    try:
        url = httpx.URL(base_url)
    except httpx.InvalidURL as error:
        raise ValueError(f"The base URL is not valid: {error}") from None
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError("The base URL must start with http:// or https:// and name a host.")
    return f"{url.scheme}://{url.netloc.decode()}{url.path.rstrip('/').removesuffix('/v1')}/v1"


class Exchange(Generic[T]):
    def __init__(self, settings: Settings, call: Call[T]) -> None:
        self.deadline = Deadline(call.params.get("timeout_ms", settings.timeout_ms))
        self._settings = settings
        self._call = call
        self._max_retries: int = call.params.get("max_retries", settings.max_retries)
        self._retries = 0
        self._refreshed = False
        self._credential = ""

    def request(self, http: httpx.Client | httpx.AsyncClient) -> httpx.Request:
        call, fields = self._call, self._call.fields
        self.deadline.request_id = None
        self._credential = self._settings.credentials.current
        headers = {"Authorization": f"Bearer {self._credential}", "Accept": call.accept}
        body = msgspec.json.encode(fields) if call.method == "POST" and fields else None
        if body:
            headers["Content-Type"] = "application/json"
        if (key := call.params.get("idempotency_key")) is not None:
            headers["Idempotency-Key"] = key
        if (remaining_s := self.deadline.check()) is not None:
            headers["X-Timeout-Ms"] = str(math.ceil(remaining_s * 1000))
        return http.build_request(
            call.method,
            self._settings.root + call.path,
            params=fields if call.method == "GET" else None,
            content=body,
            headers=headers,
            # A model may be quiet for minutes, so only the deadline limits a read.
            timeout=httpx.Timeout(remaining_s, connect=min(CONNECT_TIMEOUT_S, remaining_s or math.inf)),
        )

    def accepts(self, response: httpx.Response) -> bool:
        self.deadline.request_id = response.headers.get("x-request-id")
        return response.is_success

    def decode(self, body: bytes) -> T:
        try:
            return msgspec.json.decode(body, type=self._call.reply)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise self.deadline.lost(f"The reply is not what the gateway sends: {error}") from error

    def after_failure(self, cause: httpx.RequestError) -> float:
        """How long to wait after a network failure. Raises if the call must not be sent again."""
        error = self.deadline.lost(f"No answer from the gateway at {self._settings.root} ({type(cause).__name__}).")
        error.__cause__ = cause
        return self._delay_s(error, not self._call.charged or isinstance(cause, _NEVER_SENT))

    def after_refusal(self, response: httpx.Response) -> float:
        """The same after an error status, whose body has been read."""
        status = response.status_code
        if status == 401 and not self._refreshed and self._settings.credentials.discard(self._credential):
            self._refreshed = True
            return 0
        try:
            detail = msgspec.json.decode(response.content, type=_Envelope).error
        except (msgspec.DecodeError, UnicodeDecodeError):
            detail = None
        error = error_class(detail, status)(
            detail.message if detail else f"HTTP {status}, without the gateway's error body.",
            detail=detail,
            status=status,
            request_id=self.deadline.request_id,
            retry_after_s=_retry_after_s(response.headers.get("retry-after", "")),
        )
        # The gateway marks a failure that used tokens, such as a refusal after an earlier target had begun.
        unmarked = response.headers.get("x-should-retry") != "false"
        return self._delay_s(error, unmarked and _may_repeat(status, detail, self._call.charged))

    def _delay_s(self, error: RoadieError, may_repeat: bool) -> float:
        if not may_repeat or self._retries >= self._max_retries or (error.retry_after_s or 0) > MAX_WAIT_S:
            raise error
        half_backoff_s = 0.25 * (1 << min(self._retries, 4))
        floor_s = half_backoff_s if error.retry_after_s is None else error.retry_after_s
        delay_s = floor_s + random.uniform(0, half_backoff_s)
        if delay_s >= self.deadline.remaining_s:
            raise error
        self._retries += 1
        return delay_s


def _may_repeat(status: int, detail: ErrorDetail | None, charged: bool) -> bool:
    if not charged:
        return status in (408, 429) or status >= 500
    if detail is None:  # a proxy's 5xx may come after the request went through
        return status == 429
    return status in (429, 503) or (status == 502 and detail.code in ("provider_unavailable", "provider_rate_limited"))


def _retry_after_s(header: str) -> float | None:
    """The header holds seconds or an HTTP date."""
    try:
        return max(0.0, float(header))
    except ValueError:
        try:
            return max(0.0, parsedate_to_datetime(header).timestamp() - time.time())
        except ValueError:
            return None
