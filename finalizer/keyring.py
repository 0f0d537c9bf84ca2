"""Turns a key or a client token into a caller, from a cache that is dropped whenever any key changes."""

from collections.abc import Callable

import trio
from msgspec.structs import replace

from adapters.request import EndUser
from finalizer import keys, tokens
from finalizer.caller import Caller
from finalizer.errors import ApiError
from finalizer.keys import StoredKey
from finalizer.ledger.database import Session
from finalizer.ledger.lane import Lane, unavailable
from finalizer.limits import NO_LIMITS

_LONGEST_TOKEN = 8192


class Keyring:
    def __init__(self, lane: Lane) -> None:
        self._lane = lane
        self._known: dict[str, tuple[StoredKey, Caller]] = {}
        """By hash, and by id. Only real keys enter it, so callers cannot make it grow."""
        self._version = -1
        self._trusted_until = float("-inf")
        self._checked: trio.Event | None = None
        self._reachable = True

    async def authenticate(self, secret: str) -> Caller:
        if secret.count(".") == 2 and len(secret) <= _LONGEST_TOKEN:
            return await self._token_caller(secret)
        found = await self._find(keys.hash_of(secret), keys.by_hash) if secret.startswith(keys.PREFIX) else None
        if found is None:
            raise ApiError(401, "invalid_api_key", "This API key is not valid. `roadie keys create NAME` makes one.")
        return _unless_revoked(*found)

    async def mint(self, caller: Caller, request: tokens.TokenRequest) -> tokens.TokenReply:
        found = await self._find(caller.key_id, keys.by_id)
        if found is None or caller.token_user is not None:
            raise ApiError(403, "key_required", "A client token cannot mint tokens. Use an API key, on your server.")
        return tokens.sign(found[0], request)

    async def _token_caller(self, token: str) -> Caller:
        if (found := await self._find(tokens.signer_id(token), keys.by_id)) is None:
            raise tokens.invalid_token()
        claims = tokens.verify(found[0], token)
        return replace(
            _unless_revoked(*found),
            permissions=frozenset(),
            operations=frozenset(tokens.OPERATIONS[scope] for scope in claims.scopes),
            token_user=EndUser(claims.sub, claims.plan),
        )

    async def _find(
        self, wanted: str, look_up: Callable[[Session, str], StoredKey | None]
    ) -> tuple[StoredKey, Caller] | None:
        arrived_at = trio.current_time()
        while arrived_at > self._trusted_until:
            await self._check_version()
        known = self._known  # if the cache is dropped during the read, the answer goes with it
        if wanted not in known:
            if (stored := await self._lane.read(lambda session: look_up(session, wanted))) is None:
                return None
            known[wanted] = (stored, _caller_of(stored.key))
        return known[wanted]

    async def _check_version(self) -> None:
        """One caller reads, and the others share its answer or its failure."""
        if self._checked is not None:
            await self._checked.wait()
            if not self._reachable:
                raise unavailable()
            return
        self._checked, self._reachable = trio.Event(), True
        started_at = trio.current_time()
        try:
            version = await self._lane.read(keys.version)
            if version != self._version:
                self._version, self._known = version, {}
            self._trusted_until = started_at + keys.CACHE_S
        except ApiError:
            self._reachable = False
            raise
        finally:
            self._checked.set()
            self._checked = None


def _caller_of(key: keys.Key) -> Caller:
    limits = NO_LIMITS if key.limits == NO_LIMITS else key.limits
    return Caller(key_id=key.id, key_name=key.name, project=key.project, permissions=key.permissions, limits=limits)


def _unless_revoked(stored: StoredKey, caller: Caller) -> Caller:
    if stored.key.revoked_at is not None:
        raise ApiError(401, "key_revoked", "This API key has been revoked, and its client tokens with it.")
    return caller
