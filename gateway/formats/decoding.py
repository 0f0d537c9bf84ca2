"""Turns a client's JSON into a struct, or into a 400 that names the field."""

import codecs
import re
from typing import TypeVar

import msgspec

from finalizer.errors import ApiError

T = TypeVar("T")

MAX_DEPTH = 128
_MAX_QUOTED = 300
_FIELD = re.compile(r"(?:unknown|missing required) field `(.*?)`")


def invalid(message: str, param: str | None = None, code: str = "invalid_request") -> ApiError:
    """The message may quote the client, so it is cut short."""
    if len(message) > 2 * _MAX_QUOTED:
        message = f"{message[:_MAX_QUOTED]}…{message[-_MAX_QUOTED:]}"
    return ApiError(400, code, message, param=param[:_MAX_QUOTED] if param else None)


def too_deep(param: str | None = None) -> ApiError:
    return invalid(f"{param or 'The JSON'} is nested past the limit of {MAX_DEPTH} levels.", param, "too_deep")


def invalid_field(error: msgspec.ValidationError) -> ApiError:
    problem, _, path = str(error).partition(" - at `$")
    field = _FIELD.search(problem)
    return invalid(f"{error}.", ".".join(filter(None, (path.strip(".`"), field and field[1]))))


def decode_json(decoder: msgspec.json.Decoder[T], body: bytes) -> T:
    try:
        return decoder.decode(body.removeprefix(codecs.BOM_UTF8))
    except msgspec.ValidationError as error:
        raise invalid_field(error) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise invalid(f"The body is not valid JSON in UTF-8: {error}.", code="invalid_json") from None
    except RecursionError:
        raise too_deep() from None


def check_depth(value: object, param: str) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [item.values() if isinstance(item, dict) else item for item in level if type(item) in (dict, list)]
        if not containers:
            return
        level = [child for container in containers for child in container]  # type: ignore[attr-defined]
    raise too_deep(param)
