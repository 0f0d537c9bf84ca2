"""The error envelope."""

import msgspec

from finalizer.errors import ApiError
from finalizer.receipt import Record


class ErrorDetail(Record, kw_only=True):
    type: str
    code: str
    message: str
    request_id: str
    param: str | None = None


class ErrorEnvelope(Record):
    error: ErrorDetail


def error_detail(error: ApiError, request_id: str) -> ErrorDetail:
    return ErrorDetail(
        type=error.type, code=error.code, message=error.message, request_id=request_id, param=error.param
    )


def error_body(error: ApiError, request_id: str) -> bytes:
    return msgspec.json.encode(ErrorEnvelope(error_detail(error, request_id)))
