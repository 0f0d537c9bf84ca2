"""Reads providers' errors, as a status or inside a stream, and decides whose fault each is."""

import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any

from adapters import lenient
from adapters.errors import Fault, Kind, ProviderError
from adapters.protocol import MAX_EVENT_BYTES

_MAX_BODY_BYTES = 256 * 1024
_MAX_MESSAGE = 4096
_MAX_RETRY_AFTER_S = 86_400

# An error inside a 200 often has only a name. The first match gives the status that it stands for.
_STATUS_OF_NAME = {
    429: re.compile(r"rate_?limit|throttl|quota|resource_exhausted|too_many_requests"),
    401: re.compile(r"authenticat|api_key"),
    402: re.compile(r"billing"),
    403: re.compile(r"permission|access_?denied"),
    404: re.compile(r"(?<!file_)not_?found"),
    529: re.compile(r"overloaded"),
    400: re.compile(r"invalid|validation|context_|too_large|content_(filter|policy)|bad_?request|image_|_policy"),
}
_CREDENTIALS = re.compile(
    r"api key not valid|api key expired|api_key_invalid|(incorrect|invalid)[ _]api[ _]key|location is not supported"
    r"|organization has been disabled|organization_restricted"
)
_QUOTA = re.compile(
    r"insufficient[_ ](quota|balance|credits)|credit balance is too low|billing_(hard_limit|not_active|error)"
    r"|specified (workspace )?api usage limits"
)
_MODEL = re.compile(
    r"model_(not_found|not_available|not_supported|decommissioned)|deploymentnotfound|(invalid|unknown)[ _]model\b"
    r"|not a valid model|model identifier is invalid|model not (found|exist)|on-demand throughput isn"
    r"|\bmodel \S+ (does not exist|not found)"
)
_CONTEXT = re.compile(
    r"context[ _](length|window|size|limit)|(prompt|input)( is)? too long|too_many_prompt_tokens"
    r"|input token count .{0,20}exceeds|input tokens exceed|maximum prompt length"
)
_FILTERED = re.compile(r"content_filter|content_policy|moderation_blocked")


def from_response(status: int, headers: Mapping[str, str], body: bytes) -> ProviderError:
    if 300 <= status < 400:
        message = f"The provider redirected the request ({status}); check its base_url."
        return ProviderError("refused", "target", message, status=status)
    fields = _fields(body[:_MAX_BODY_BYTES])
    error = _judge("refused", status, fields, headers.get("x-amzn-errortype", ""))
    error.retry_after_s = _retry_after_s(headers) or error.retry_after_s
    if error.fault == "transient" and headers.get("x-should-retry") == "false":
        error.fault = "target"
    return error


def from_event(payload: bytes, name: str = "") -> ProviderError:
    """An error inside a 200. `name` is its type, where the framing gives one."""
    fields = _fields(payload[:_MAX_BODY_BYTES])
    numbers = (str(fields.get(key)) for key in ("status_code", "code", "status"))
    status = next((int(number) for number in numbers if re.fullmatch(r"[45][0-9][0-9]", number)), None)
    if status is None:
        names = _names(fields, name)
        status = next((status for status, pattern in _STATUS_OF_NAME.items() if pattern.search(names)), 500)
    return _judge("provider_error", status, fields, name)


def malformed(what: str) -> ProviderError:
    return ProviderError("malformed", "target", f"The provider sent {what}.")


def oversized() -> ProviderError:
    return malformed(f"an event of more than {MAX_EVENT_BYTES >> 20} MiB")


def dropped() -> ProviderError:
    return ProviderError("dropped", "transient", "The provider's reply ended before it was complete.")


def _fields(body: bytes) -> dict[str, Any]:
    """The innermost error object, whichever envelope it came in."""
    try:
        document = lenient.loads(body)
    except lenient.UNREADABLE:
        text = body.decode(errors="replace").strip()
        return {} if text.startswith(("<", "{")) else {"message": text}
    if isinstance(document, list) and document:
        document = document[0]
    if not isinstance(document, dict):
        return {"message": document}
    for key in ("response", "error"):
        if isinstance(document.get(key), dict):
            document = document[key]
    return dict(document)


def _names(fields: dict[str, Any], name: str) -> str:
    values = (name, fields.get("code"), fields.get("type"), fields.get("status"))
    return " ".join(value[:100] for value in values if isinstance(value, str)).lower()


def _sentence(value: Any, depth: int = 0) -> str:
    """Validation errors nest theirs, as `{"detail": [{"loc": ..., "msg": ...}]}`."""
    if isinstance(value, str):
        return value
    if depth < 4 and isinstance(value, list):
        return "; ".join(filter(None, (_sentence(item, depth + 1) for item in value[:3])))
    if depth < 4 and isinstance(value, dict):
        found = (_sentence(value.get(key), depth + 1) for key in ("message", "Message", "error", "detail", "msg"))
        place = value.get("loc")
        return (f"{'.'.join(map(str, place))}: " if isinstance(place, list) else "") + next(filter(None, found), "")
    return ""


def _judge(kind: Kind, status: int, fields: dict[str, Any], name: str) -> ProviderError:
    message = _sentence(fields)[:_MAX_MESSAGE] or f"The provider gave an error ({status}) and no reason."
    words = f"{_names(fields, name)} {message.lower()}"
    fault: Fault = "target"
    code = None
    if _QUOTA.search(words) or status == 402:
        code = "insufficient_quota"
    elif status in (408, 409, 424, 425, 429, 498, 499) or status >= 500:
        fault = "transient"
    elif status in (401, 403) or _CREDENTIALS.search(words):
        code = "invalid_credentials"
    elif status == 404 or _MODEL.search(words):
        code = "model_not_found"
    elif status >= 400 and status not in (405, 407, 410, 421, 426):
        fault = "request"
        if _CONTEXT.search(words):
            code = "context_length_exceeded"
        elif _FILTERED.search(words):
            code = "content_filter"
    details = fields.get("details")
    delays = [item.get("retryDelay") for item in details if isinstance(item, dict)] if isinstance(details, list) else []
    delay_s = next((_seconds(delay.removesuffix("s")) for delay in delays if isinstance(delay, str)), None)
    return ProviderError(kind, fault, message, status=status, code=code, retry_after_s=delay_s)


def _seconds(text: str, unit_s: float = 1) -> float | None:
    return min(float(text) * unit_s, _MAX_RETRY_AFTER_S) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text.strip()) else None


def _retry_after_s(headers: Mapping[str, str]) -> float | None:
    """A zero says nothing: Azure sends `retry-after-ms: 0` beside `retry-after: 1`."""
    value = headers.get("retry-after", "")
    if seconds := _seconds(headers.get("retry-after-ms", ""), 0.001) or _seconds(value):
        return seconds
    try:
        return min(max(parsedate_to_datetime(value).timestamp() - time.time(), 0), _MAX_RETRY_AFTER_S)
    except (ValueError, OverflowError):
        return None
