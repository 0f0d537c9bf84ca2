"""Runs locust's streaming users against a gateway, then reconciles the ledger with what was sent."""

import argparse
import asyncio
import csv
import os
import subprocess
import sys
import time
from pathlib import Path

import msgspec
import uvloop

from tests.load import reconcile
from tests.load.bounds import between
from tests.load.client import Client
from tests.load.evidence import Follower, collect
from tests.load.script import Seen
from tests.load.stage import DATABASES, Stage
from tests.support.gateway import REPO, eventually

_FINISH_S = 60
"""How long users may take to end their last streams."""


def _records(path):
    return path.read_bytes().splitlines() if path.exists() else []


def drive(gateway, options):
    """Returns the clients' records, and what was wrong with the run itself."""
    seen_path, problems = gateway.folder / "seen.jsonl", []
    command = [sys.executable, "-m", "locust", "--locustfile", Path(__file__).with_name("locustfile.py"), "--headless"]
    command += ["--host", gateway.url, "--users", options.users, "--spawn-rate", max(10, options.users // 4)]
    command += ["--stop-timeout", _FINISH_S, "--run-time", options.seconds + 300, "--only-summary"]
    command += ["--seen", seen_path, "--csv", gateway.folder / "locust"]
    log_path, env = gateway.folder / "locust.log", os.environ | {"ROADIE_LOAD_KEY": gateway.key}
    with log_path.open("w") as log:
        locust = subprocess.Popen(
            map(str, command), cwd=REPO, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
    try:
        eventually(lambda: seen_path.exists() or locust.poll() is not None, 60)
        time.sleep(options.seconds / 2)
        if options.restart:
            problems += _restart(gateway, seen_path)
        time.sleep(options.seconds / 2)
        locust.terminate()
        if locust.wait(_FINISH_S + 30):
            problems.append(f"locust exited with {locust.returncode}: {log_path.read_text()[-3000:]}")
    finally:
        locust.kill()
    return [msgspec.json.decode(line, type=Seen) for line in _records(seen_path)], problems


def _restart(gateway, seen_path):
    """As systemd does it: the old process ends before the new one starts, and the socket stays open."""
    before, started = len(_records(seen_path)), time.monotonic()
    status = gateway.terminate()
    drained, stopped = len(_records(seen_path)) - before, time.monotonic()
    gateway.start()
    drain_s, start_s = stopped - started, time.monotonic() - stopped
    print(f"Restart:  {drained} streams ended in a drain of {drain_s:.1f} s; ready again {start_s:.1f} s later")
    if status != 0:
        yield f"the gateway exited with {status} on SIGTERM"
    if not drained:
        yield "no stream was open during the restart"


def print_timings(path):
    columns = ("Type", "Name", "Request Count", "Failure Count", "50%", "95%", "99%", "100%")
    print("| Framing | Measure | Count | Failed | p50 ms | p95 ms | p99 ms | Most ms |\n" + "|---" * len(columns) + "|")
    with path.open() as file:
        for row in sorted(csv.DictReader(file), key=lambda row: row["Name"]):
            if row["Type"]:
                print("|", " | ".join(row[column] for column in columns), "|")


async def run(stage, options):
    gateway = stage.gateway(stage.new_database(options.database), workers=options.workers)
    async with Client(gateway.url, gateway.keys) as client:
        follower = Follower(client)
        following = asyncio.create_task(follower.follow())
        seen, problems = await asyncio.to_thread(drive, gateway, options)
        following.cancel()
        evidence = await collect(stage, gateway, follower, seen)
    if seen:
        print_timings(gateway.folder / "locust_stats.csv")
    unexpected = reconcile.endings(evidence).keys() - {"ok", "closed", "cancelled"}
    unserved = [f"request {each.ask.script.id}: {problem}" for each in seen if (problem := each.problem())]
    unserved += [f"a request ended as {reason}" for reason in unexpected]
    return reconcile.report(evidence, {"every_client_served": unserved, "ran_as_planned": problems})


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.load.load", description=__doc__)
    parser.add_argument("--database", choices=DATABASES, default="sqlite")
    parser.add_argument("--users", type=between(1, 2000), default=100)
    parser.add_argument("--seconds", type=between(1, 3600), default=30)
    parser.add_argument("--workers", type=between(1, 16), default=2)
    parser.add_argument("--restart", action="store_true", help="restart the gateway halfway")
    options = parser.parse_args()
    with Stage() as stage:
        return uvloop.run(run(stage, options))


if __name__ == "__main__":
    sys.exit(main())
