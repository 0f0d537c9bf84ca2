"""Who is calling: an API key, or a client token that a key minted."""

from msgspec import Struct

from adapters.request import EndUser, Operation, Permission


class Caller(Struct, frozen=True, kw_only=True):
    key_id: str
    key_name: str
    project: str
    permissions: frozenset[Permission] = frozenset()
    """Always empty for a client token."""
    operations: frozenset[Operation] = frozenset({"chat", "embeddings", "images"})
    token_user: EndUser | None = None
    """The one end user that a client token acts as. `None` for a key."""
