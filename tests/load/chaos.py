"""Sends seeded requests with every kind of ending while workers and the database fail, then reconciles the ledger."""

import argparse
import asyncio
import random
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import msgspec
import uvloop

from tests.load import reconcile
from tests.load.bounds import between
from tests.load.client import Client
from tests.load.evidence import Follower, collect
from tests.load.script import Ask, Script
from tests.load.stage import DATABASES, Stage
from tests.support.gateway import eventually

_MOST_OPEN = 500
_OUTAGE_S = 3.0
"""Longer than a settlement waits, so some go to the spool."""
_USD_PER_REQUEST = 0.0005
"""Roughly. Budgets are sized from it to run out partway."""
_KEYS = {"test": 55, "roomy": 15, "budget": 15, "streams": 15}
_USERS = ("ada", "bo", "cy")
_ENDINGS = {"ok", "closed", "cancelled", "dropped", "provider_error", "malformed", "deadline", "idle"}
_ENDINGS |= {"rejected", "unavailable", "gateway_crashed", "shutdown"}

# A weight, the provider's part, and the client's part.
_KINDS = (
    (24, {}, {}),
    (6, {"pace_ms": 0}, {}),
    (6, {}, {"interface": "whole"}),
    (14, {"deltas": 120, "pace_ms": 50}, {}),
    (5, {"refusals": 1}, {}),
    (6, {"deltas": 80}, {"leave_after_deltas": 5}),
    (2, {"wait_ms": 1000}, {"leave_after_s": 0.3}),
    (2, {"deltas": 80}, {"interface": "whole", "leave_after_s": 0.5}),
    (2, {}, {"leave_after_s": 0.005}),
    (6, {"deltas": 80}, {"cancel_after_deltas": 3}),
    (3, {"ending": "drop"}, {}),
    (2, {"ending": "drop"}, {"interface": "whole"}),
    (2, {"ending": "cut"}, {}),
    (4, {"ending": "error"}, {}),
    (4, {"ending": "garbage"}, {}),
    (4, {"deltas": 80}, {"timeout_ms": 500}),
    (6, {"deltas": 2, "ending": "stall"}, {}),
    (4, {"refusals": 99, "status": 400}, {}),
    (4, {"refusals": 99}, {}),
)


def plan(rng, id_):
    [(_, provider, client)] = rng.choices(_KINDS, [kind[0] for kind in _KINDS])
    script = {"deltas": rng.randint(1, 25), "pace_ms": 20, "input_tokens": rng.randint(10, 60)} | provider
    [key] = rng.choices(list(_KEYS), list(_KEYS.values()))
    user = rng.choice(_USERS) if rng.random() < 0.15 else None
    client = {"interface": rng.choice(("sse", "ndjson"))} | client
    return Ask(Script(id_, **script), model="route", key=key, user=user, **client)


class Faults:
    """Each blocks until the gateway can serve again."""

    def __init__(self, stage, gateway, lease_s, rng):
        self._stage, self._gateway, self._lease_s, self._rng = stage, gateway, lease_s, rng
        self.outages = []

    def schedule(self, count):
        """Each kind once, and then mostly kills."""
        each = [self.freeze_worker, self.lose_database, self.kill_all_in_outage, self.terminate, self.kill_all]
        more = [self.kill_worker, self.kill_all, self.kill_worker, self.lose_database, self.kill_worker, each[0]]
        faults = [*each, *more * count][:count]
        self._rng.shuffle(faults)
        return faults

    def _a_worker(self):

        return self._rng.choice(eventually(self._gateway.workers))

    @contextmanager
    def _outage(self):
        start = time.time()
        yield
        self.outages.append((start, time.time()))

    def kill_worker(self):
        self._a_worker().kill()

    def kill_all(self):
        self._gateway.stop()
        self._gateway.start()

    def terminate(self):
        self._gateway.terminate()
        self._gateway.start()

    def freeze_worker(self):
        """Past its lease, so that its rows are settled as crashed and it corrects them."""
        worker = self._a_worker()
        with self._outage():
            worker.suspend()
            time.sleep(self._lease_s * 1.3 + 0.5)
            worker.resume()

    def lose_database(self):
        with self._outage(), self._stage.database_away(self._gateway.database):
            time.sleep(_OUTAGE_S)

    def kill_all_in_outage(self):
        with self._outage(), self._stage.database_away(self._gateway.database):
            time.sleep(_OUTAGE_S)
            self._gateway.stop()
        self._gateway.start()


def start_gateway(stage, options, user_budget_usd):
    config = (
        f"[ledger]\nlease_s = {options.lease_s}\n"
        "[streams]\nidle_timeout_s = 1.5\nheartbeat_s = 0.7\ndrain_s = 0.5\nretries = 1\n"
        '[routes.route]\ntargets = ["chat/gpt-4o", "claude/gpt-4o"]\n'
        f"[plans.default]\nbudget_usd = {user_budget_usd}\n"
    )
    gateway = stage.gateway(stage.new_database(options.database), config, workers=options.workers)
    gateway.add_key("roomy", budget_usd=1000, rpm=10**6, tpm=10**9)
    gateway.add_key("budget", budget_usd=round(options.requests * 0.025 * _USD_PER_REQUEST, 6))
    gateway.add_key("streams", max_streams=max(2, options.rate // 10))
    return gateway


async def send_all(client, asks, faults, options):
    """One fault strikes in each equal share of the requests, and the next share waits until it is over."""
    room, share, started = asyncio.Semaphore(_MOST_OPEN), len(asks) / len(faults), time.monotonic()

    async def send(ask):
        try:
            return (await client.ask(ask)).seen()
        finally:
            room.release()

    async with asyncio.TaskGroup() as group:
        sent = []
        for number, fault in enumerate(faults):
            part = asks[round(number * share) : round((number + 1) * share)]
            for index, ask in enumerate(part):
                if index == len(part) * 3 // 4:
                    print(f"{time.monotonic() - started:5.0f} s  {fault.__name__.replace('_', ' ')}", flush=True)
                    striking = group.create_task(asyncio.to_thread(fault))
                await room.acquire()
                sent.append(group.create_task(send(ask)))
                await asyncio.sleep(1 / options.rate)
            await striking
    return [task.result() for task in sent]


async def run(stage, options):
    rng = random.Random(options.seed)
    asks = [plan(rng, id_) for id_ in range(1, options.requests + 1)]
    user_budget_usd = round(options.requests * 0.008 * _USD_PER_REQUEST, 6)
    gateway = start_gateway(stage, options, user_budget_usd)
    faults = Faults(stage, gateway, options.lease_s, rng)
    limit_s = 2 * options.requests / options.rate + 30 * options.faults + 180
    async with asyncio.timeout(limit_s), Client(gateway.url, gateway.keys) as client:
        follower = Follower(client)
        following = asyncio.create_task(follower.follow())
        seen = await send_all(client, asks, faults.schedule(options.faults), options)
        following.cancel()
        return await collect(stage, gateway, follower, seen, faults.outages, user_budget_usd)


def gaps_in(evidence):
    """A run that never met a case proves nothing about it."""
    codes = {(seen.last or {}).get("error", {}).get("code") for seen in evidence.seen}
    missing = _ENDINGS - reconcile.endings(evidence).keys() | {"too_many_streams"} - codes
    if not codes & {"budget_exceeded", "budget_held"}:
        missing.add("a budget's refusal")
    return [f"no request met {name}" for name in sorted(missing)]


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.load.chaos", description=__doc__)
    parser.add_argument("--database", choices=DATABASES, default="sqlite")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--requests", type=between(200, 100_000), default=10_000)
    parser.add_argument("--rate", type=between(10, 1000), default=100, help="requests a second")
    parser.add_argument("--workers", type=between(2, 16), default=2)
    parser.add_argument("--faults", type=between(5, 100), default=17)
    parser.add_argument("--lease-s", type=between(1.0, 10.0), default=10.0)
    parser.add_argument("--evidence", type=Path, metavar="FILE", help="save every record here, as JSON")
    options = parser.parse_args()
    print(f"{options.requests} requests, {options.workers} workers, {options.database}, seed {options.seed}")
    with Stage() as stage:
        evidence = uvloop.run(run(stage, options))
    if options.evidence:
        options.evidence.write_bytes(msgspec.json.encode(evidence))
    return reconcile.report(evidence, {"every_case_was_met": gaps_in(evidence)})


if __name__ == "__main__":
    sys.exit(main())
