"""What a key, or an end user on a plan, may use."""

from fnmatch import fnmatchcase
from typing import Annotated, Literal

from msgspec import Meta, Struct

Period = Literal["day", "month", "total"]
Dollars = Annotated[float, Meta(ge=0, le=1e9)]
Count = Annotated[int, Meta(ge=1, le=10**12)]


class Limits(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    budget_usd: Dollars | None = None
    """In total. Days and months are UTC's."""
    daily_budget_usd: Dollars | None = None
    monthly_budget_usd: Dollars | None = None
    rpm: Count | None = None
    tpm: Count | None = None
    max_streams: Count | None = None
    """Requests open at once, streamed or not."""
    models: tuple[str, ...] | None = None
    """Shell patterns for the `model` that a request may name."""

    def budgets(self) -> list[tuple[Period, int]]:
        """Each budget, in nano-dollars."""
        dollars: tuple[tuple[Period, float | None], ...] = (
            ("total", self.budget_usd),
            ("month", self.monthly_budget_usd),
            ("day", self.daily_budget_usd),
        )
        return [(period, round(usd * 1e9)) for period, usd in dollars if usd is not None]

    def allows(self, model: str) -> bool:
        return self.models is None or any(fnmatchcase(model, pattern) for pattern in self.models)


NO_LIMITS = Limits()
