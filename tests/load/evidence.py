"""Collects what the clients, the provider and the ledger each say about a run."""

import asyncio
import time
from contextlib import suppress

from msgspec import Struct

from finalizer.keys import list_keys
from finalizer.ledger.accounts import Accounts, account_ids
from finalizer.ledger.schema import open_database
from tests.load.script import Call, Seen
from tests.support.gateway import eventually

GROUPINGS = ("key,model,outcome", "user", "day")


class Payer(Struct):
    """A key or an end user: its limits, and its account after the run."""

    kind: str
    name: str
    budget_usd: float | None
    max_streams: int | None
    spent_nanousd: int
    held: list[int]
    """Money, tokens and open requests."""


class Evidence(Struct, kw_only=True):
    seen: list[Seen]
    calls: list[Call]
    rows: list[dict]
    open_rows: list[dict]
    followed: list[dict]
    """What a cursor gave while the run went on."""
    totals: dict[str, list[dict]]
    payers: list[Payer]
    outages: list[tuple[float, float]]
    """When progress could not be saved."""
    log: str


class Follower:
    """A billing job: it keeps its cursor through every fault."""

    def __init__(self, client):
        self._client, self._cursor, self.rows = client, {}, []

    async def catch_up(self):
        while page := await self._client.call("GET", "/v1/requests", limit=200, **self._cursor):
            self.rows += page["data"]
            self._cursor = {"cursor": page["next_cursor"]}
            if not page["has_more"]:
                return

    async def follow(self):
        while True:
            await self.catch_up()
            await asyncio.sleep(0.2)


def _open_rows(gateway):
    return gateway.http.get("/v1/requests", params={"status": "open", "limit": 1000}).raise_for_status().json()["data"]


def wait_until_settled(gateway, timeout_s=60):
    """Rows that stay open are for the reconciliation to report."""
    with suppress(AssertionError):
        eventually(lambda: not _open_rows(gateway) or time.sleep(0.1), timeout_s)


async def collect(stage, gateway, follower, seen, outages=(), user_budget_usd=None):
    """Stops the gateway, which brings every account up to date."""
    await asyncio.to_thread(wait_until_settled, gateway)
    await follower.catch_up()
    rows, open_rows = gateway.receipts(), _open_rows(gateway)
    totals = {by: gateway.http.get("/v1/usage", params={"group_by": by}).json()["data"] for by in GROUPINGS}
    await asyncio.to_thread(gateway.terminate)
    return Evidence(
        seen=seen,
        calls=stage.provider.take_log().calls,
        rows=rows,
        open_rows=open_rows,
        followed=follower.rows,
        totals=totals,
        payers=_payers(gateway.database, {each.ask.user for each in seen} - {None}, user_budget_usd),
        outages=list(outages),
        log=gateway.log,
    )


def _payers(url, users, user_budget_usd):
    def payer(kind, name, budget_usd, max_streams, account):
        held = [account.held_nanousd, account.held_tokens, account.open_requests]
        return Payer(kind, name, budget_usd, max_streams, account.spent["total"], held)

    ids = {user: account_ids("default", "", user)[1] for user in sorted(users)}
    with open_database(url) as database:
        accounts = database.read(lambda session: Accounts(session, list(ids.values()), time.time()))
    keys = [payer("key", key.name, key.limits.budget_usd, key.limits.max_streams, each) for key, each in list_keys(url)]
    return keys + [payer("user", user, user_budget_usd, None, accounts[id_]) for user, id_ in ids.items()]
