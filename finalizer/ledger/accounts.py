"""The running balance of each key and end user: money spent and held, open requests, and the last minute's use."""

from collections.abc import Collection
from functools import cached_property

import msgspec
from msgspec import Struct
from sqlalchemy import select

from finalizer.ledger.database import Session
from finalizer.ledger.entries import timestamp
from finalizer.ledger.sql import Upsert, as_json, gathered, given
from finalizer.ledger.tables import accounts
from finalizer.limits import Period

WINDOW_S = 60

_LOAD = gathered(select(accounts).where(accounts.c.id.in_(given(accounts, "id"))))
_SAVE = Upsert(accounts, given(accounts, "id", "balance"))


class Use(Struct, array_like=True, gc=False):
    """The requests and tokens of one second. They leave the window a minute after the last of them."""

    at: float
    requests: int = 0
    tokens: int = 0


class Account(Struct, array_like=True, gc=False):
    day: str = ""
    spent: dict[Period, int] = msgspec.field(default_factory=lambda: {"day": 0, "month": 0, "total": 0})
    held_nanousd: int = 0
    held_tokens: int = 0
    open_requests: int = 0
    recent: list[Use] = []
    recent_requests: int = 0
    recent_tokens: int = 0

    def advance(self, now: float, today: str) -> None:
        """Starts a new day or month if one is due. Holds carry over, so they count in both."""
        if today > self.day:
            if today[:7] != self.day[:7]:
                self.spent["month"] = 0
            self.day, self.spent["day"] = today, 0
        while self.recent and self.recent[0].at <= now - WINDOW_S:
            old = self.recent.pop(0)
            self.recent_requests -= old.requests
            self.recent_tokens -= old.tokens

    def spend(self, nanousd: int, day: str) -> None:
        """Counts money towards the periods of `day` that are still running. A refund is negative."""
        self.spent["total"] += nanousd
        if day[:7] >= self.day[:7]:
            self.spent["month"] += nanousd
        if day >= self.day:
            self.spent["day"] += nanousd

    def use(self, now: float, *, requests: int = 0, tokens: int = 0) -> None:
        if not self.recent or int(now) > self.recent[-1].at:
            self.recent.append(Use(now))
        last = self.recent[-1]
        last.at, last.requests, last.tokens = max(now, last.at), last.requests + requests, last.tokens + tokens
        self.recent_requests += requests
        self.recent_tokens += tokens


_decode = msgspec.json.Decoder(Account).decode


def account_ids(project: str, key_id: str, user_id: str) -> list[str]:
    """An end user has one account in a project, whichever key or plan a request names."""
    return [key_id, f"user:{project}:{user_id}"] if user_id else [key_id]


class Accounts:
    """The accounts that one transaction touches: read together, changed in memory, and saved together."""

    def __init__(self, session: Session, ids: Collection[str], now: float) -> None:
        self._session = session
        self.now = now
        self._loaded: dict[str, Account] = {}
        if ids:
            stored = dict(session.rows(_LOAD, rows=as_json([(id_,) for id_ in ids])))
            for id_ in ids:
                account = self._loaded[id_] = _decode(stored[id_]) if id_ in stored else Account()
                account.advance(now, self.today)

    @cached_property
    def today(self) -> str:
        return timestamp(self.now)[:10]

    def __getitem__(self, id_: str) -> Account:
        return self._loaded[id_]

    def save(self) -> None:
        if self._loaded:
            self._session.run(_SAVE, rows=as_json([(id_, as_json(each)) for id_, each in self._loaded.items()]))
