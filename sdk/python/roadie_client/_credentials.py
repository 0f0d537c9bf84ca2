"""A fixed key, or a client token and the time to replace it."""

import base64
import math
import re
import time

import msgspec

from roadie_client.replies import ClientToken

REFRESH_MARGIN_S = 30


class _Claims(msgspec.Struct):
    exp: float


class Credentials:
    def __init__(self, api_key: str | None) -> None:
        """Without a key, the owner must `store` a token whenever this is `stale`."""
        self._refreshable = api_key is None
        self.current = "" if api_key is None else _checked(api_key)
        self._refresh_at = 0 if api_key is None else math.inf

    @property
    def stale(self) -> bool:
        return time.time() >= self._refresh_at

    def store(self, token: str | ClientToken) -> None:
        self.current = _checked(token.token if isinstance(token, ClientToken) else token)
        self._refresh_at = _refresh_time(self.current)

    def discard(self, refused: str) -> bool:
        """Forget a token that the gateway refused, and say whether another can be had."""
        if self._refreshable and refused == self.current:
            self._refresh_at = 0
        return self._refreshable


def _checked(credential: object) -> str:
    # httpx would refuse these too, but would quote the secret in its message.
    if not isinstance(credential, str) or not re.fullmatch(r"[!-~]+", credential.strip()):
        raise ValueError("The key or token must be printable ASCII, without spaces.")
    return credential.strip()


def _refresh_time(token: str) -> float:
    """Shortly before the token expires. One with no readable expiry is kept until the gateway refuses it."""
    try:
        expiry = msgspec.json.decode(base64.urlsafe_b64decode(token.split(".")[1] + "=="), type=_Claims).exp
    except (IndexError, ValueError, msgspec.DecodeError):
        return math.inf
    return expiry - min(REFRESH_MARGIN_S, (expiry - time.time()) / 2)
