"""One model at one provider."""

from msgspec import Struct


class Target(Struct, frozen=True, cache_hash=True):
    name: str
    """`provider/model`, as clients, routes and prices write it."""
    provider: str
    model: str
    vendor: str | None = None
    """The known vendor behind the provider's name, whose list prices apply."""
    free: bool = False
    """It runs on the operator's own hardware, so it costs nothing unless a price is configured."""
