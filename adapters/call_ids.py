"""Tool call ids, and the reasoning state that travels inside them.

The gateway stores no content, and an id is the one field that every client sends back. So what a provider wants
replayed follows its own id: `ID__sig_BASE64`. It is not compressed, so a request's size still bounds its tokens.
A client can write anything there, so it is decoded into a strict type and never passed on as it is.
"""

import base64
import hashlib
import re
from typing import Any, Generic, TypeVar

import msgspec

T = TypeVar("T")

MARK = "__sig_"


def with_state(call_id: str, provider: str, state: Any) -> str:
    packed = msgspec.msgpack.encode((provider, state))
    return call_id + MARK + base64.urlsafe_b64encode(packed).decode().rstrip("=")


class StateReader(Generic[T]):
    def __init__(self, shape: type[T]) -> None:
        self._decode = msgspec.msgpack.Decoder(tuple[str, shape]).decode  # type: ignore[valid-type]

    def read(self, call_id: str, provider: str) -> T | None:
        """`None` if there is no state, or it is damaged or another provider's."""
        packed = call_id.partition(MARK)[2]
        if not packed:
            return None
        try:
            issuer, state = self._decode(base64.urlsafe_b64decode(packed + "=="))
        except (msgspec.DecodeError, ValueError, RecursionError):
            return None
        return state if issuer == provider else None


class CallIds:
    """Gives each call in one conversation a distinct id that the provider accepts, the same on every turn."""

    def __init__(self, allowed: re.Pattern[str], length: int = 24) -> None:
        self._allowed = allowed
        self._length = length
        self._latest: dict[str, str] = {}
        self._used: set[str] = set()

    def of_call(self, call_id: str) -> str:
        own = fitted = call_id.partition(MARK)[0]
        if own in self._used or not self._allowed.fullmatch(own):
            fitted = hashlib.sha256(f"{len(self._used)}:{own}".encode()).hexdigest()[: self._length]
        self._used.add(fitted)
        self._latest[own] = fitted
        return fitted

    def of_result(self, call_id: str | None) -> str:
        own = (call_id or "").partition(MARK)[0]
        return self._latest.get(own, own)
