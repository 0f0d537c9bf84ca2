"""Vertex can stream a call's arguments as values at JSON paths, in any order. This puts them together."""

import re
from typing import Any

import msgspec

from adapters import refusals
from adapters.lenient import Reply

_STEP = re.compile(r"""\.([^.\[]+)|\[(\d{1,9})\]|\[['"](.*?)['"]\]""")
_MAX_PATH = 512


class PartialArg(Reply):
    jsonPath: str = ""
    stringValue: str | None = None
    numberValue: int | float | None = None
    boolValue: bool | None = None


def joined(pieces: list[PartialArg]) -> str:
    by_path: dict[str, list[PartialArg]] = {}
    for piece in pieces:
        by_path.setdefault(piece.jsonPath, []).append(piece)
    arguments: dict[str, Any] = {}
    for path, group in by_path.items():
        last = group[-1]
        value: Any = last.boolValue if last.numberValue is None else last.numberValue
        if any(piece.stringValue is not None for piece in group):
            value = "".join(piece.stringValue or "" for piece in group)
        try:
            _put(arguments, path, value)
        except (LookupError, TypeError, ValueError):
            raise refusals.malformed("tool arguments at a path that does not fit") from None
    return msgspec.json.encode(arguments).decode()


def _put(holder: Any, path: str, value: Any) -> None:
    if len(path) > _MAX_PATH:
        raise ValueError(path)
    steps = [int(index) if index else name or quoted for name, index, quoted in _STEP.findall(path)]
    if not steps:
        raise ValueError(path)
    for position, step in enumerate(steps, 1):
        fresh = value if position == len(steps) else [] if isinstance(steps[position], int) else {}
        if isinstance(holder, list) and step == len(holder):
            holder.append(fresh)
        elif isinstance(holder, dict) and isinstance(step, str):
            holder.setdefault(step, fresh)
        holder = holder[step]
