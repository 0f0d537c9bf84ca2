"""Who is calling: an API key, or a client token that a key minted."""

from msgspec import Struct

from adapters.request import EndUser, Operation, Permission
from finalizer.errors import ApiError
from finalizer.limits import NO_LIMITS, Limits


class Caller(Struct, frozen=True, kw_only=True):
    key_id: str
    key_name: str
    project: str
    permissions: frozenset[Permission] = frozenset()
    """Always empty for a client token."""
    operations: frozenset[Operation] = frozenset({"chat", "embeddings", "images"})
    token_user: EndUser | None = None
    """The one end user that a client token acts as. `None` for a key."""
    limits: Limits = NO_LIMITS
    """The key's. They bind its client tokens too."""

    def require(self, operation: Operation) -> None:
        if operation not in self.operations:
            raise ApiError(403, "scope_missing", f"This client token's scopes do not cover {operation}.")
