"""Measures CPU, latency and memory on every interface, beside any other gateway that is running on loopback."""

import argparse
import asyncio
import gc
import os
import sys
from collections import defaultdict
from contextlib import ExitStack, closing
from fnmatch import fnmatchcase
from statistics import median

import psutil
import uvloop
from msgspec.structs import replace

from tests.load.bench_cases import CASES, RATIOS
from tests.load.bench_measures import Trial, WrongReplyError, cancel_elsewhere
from tests.load.bench_subject import Subject
from tests.load.bounds import between, loopback
from tests.load.stage import Stage
from tests.support.postgres import find_binaries

ROADIE = "Roadie"
_TRIAL_LIMIT_S = 180
_LIMITS = {"budget_usd": 10**6, "daily_budget_usd": 10**6, "rpm": 10**8, "tpm": 10**11, "max_streams": 10**6}


class Bench:
    def __init__(self, stage, options, core):
        self._stage, self._options, self._core = stage, options, core
        self._heartbeat_s = 0.3 if options.smoke else 15
        self._running = {}
        self.figures = defaultdict(lambda: defaultdict(list))
        """By case and figure, and then by gateway: one value a round."""
        self.failures = {}

    def _start(self, database_url):
        plan = "".join(f"{name} = {value}\n" for name, value in _LIMITS.items())
        config = f"[streams]\nheartbeat_s = {self._heartbeat_s}\n[plans.default]\n{plan}"
        gateway = self._stage.gateway(database_url, config, cores={self._core})
        gateway.add_key("limited", **_LIMITS)
        gateway.add_key("leavers")
        return Subject(ROADIE, gateway.url, gateway.process.pid, gateway=gateway)

    def _roadie(self, case, stack):
        if case.fresh and not self._options.smoke:
            subject = self._start(self._stage.new_database(case.database))
            stack.enter_context(closing(subject.gateway))
            return subject
        if case.database not in self._running:
            self._running[case.database] = self._start(self._stage.new_database(case.database))
        return self._running[case.database]

    async def _try(self, case, subject, stack):
        extra = []
        if case.measure is cancel_elsewhere:
            extra.append(other := self._start(subject.gateway.database))
            other.gateway.keys = subject.gateway.keys
            stack.enter_context(closing(other.gateway))
        seconds, scale = (0.02, 0.01) if self._options.smoke else (self._options.seconds, 1)
        async with asyncio.timeout(_TRIAL_LIMIT_S), subject.client() as client:
            ask = subject.adapt(_tiny(case.ask) if self._options.smoke else case.ask)
            trial = Trial(subject, client, self._stage.provider, ask, seconds, scale, self._heartbeat_s)
            return await case.measure(trial, *extra)

    async def measure(self, name, round_):
        """Each round starts with another gateway."""
        case = CASES[name]
        peers = self._options.peers if case.peers and not (case.peers_once and round_) else ()
        with ExitStack() as stack:
            subjects = [self._roadie(case, stack), *peers]
            turn = round_ % len(subjects)
            for subject in subjects[turn:] + subjects[:turn]:
                if (name, subject.name) in self.failures:
                    continue
                gc.collect()
                gc.disable()  # a collection on this side would count as the gateway's lag
                try:
                    for figure, value in (await self._try(case, subject, stack)).items():
                        self.figures[name, figure][subject.name].append(value)
                except* (WrongReplyError, TimeoutError, ValueError, LookupError, psutil.Error) as group:
                    self.failures[name, subject.name] = _cause(group)
                finally:
                    gc.enable()

    async def run(self, names):
        for round_ in range(1 if self._options.smoke else self._options.rounds):
            for name in names:
                print(f"round {round_ + 1}: {name}", file=sys.stderr, flush=True)
                await self.measure(name, round_)


def _cause(error):
    return _cause(error.exceptions[0]) if isinstance(error, ExceptionGroup) else f"{error} ({type(error).__name__})"


def _tiny(ask):
    script = replace(ask.script, deltas=min(ask.script.deltas, 20), words=min(ask.script.words, 1000))
    return replace(ask, script=script, prompt_bytes=min(ask.prompt_bytes, 20_000))


def _number(value):
    return "" if value is None else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _ratio(value, base):
    return f"{value / base:.2f}" if value is not None and base else ""


def _print_table(heads, rows):
    if rows:
        print()
        for cells in (heads, ["---"] * len(heads), *rows):
            print("|", " | ".join(cells), "|")


def print_tables(bench, peers):
    medians = {
        (case, figure): {name: median(values) for name, values in by.items() if (case, name) not in bench.failures}
        for (case, figure), by in bench.figures.items()
    }
    rows = []
    for (case, figure), by in medians.items():
        own, values = by.get(ROADIE), bench.figures[case, figure][ROADIE]
        spread = f"{_number(min(values))} to {_number(max(values))}" if len(values) > 1 else ""
        beside = [cell for peer in peers for cell in (_number(by.get(peer)), _ratio(own, by.get(peer)))]
        rows.append([f"`{case}`", figure, _number(own), spread, *beside])
    beside = [head for peer in peers for head in (peer, f"{ROADIE} / {peer}")]
    _print_table(["Case", "Figure", ROADIE, "Range", *beside], rows)
    rows = []
    for case, base, figure, times in RATIOS:
        value, other = (medians.get((name, figure), {}).get(ROADIE) for name in (case, base))
        if value is not None and other is not None:
            name = figure if times == 1 else f"{figure}, times the streams"
            rows.append([f"`{case}` / `{base}`", name, _ratio(value * times, other)])
    _print_table(["Cases", "Figure", "Ratio"], rows)
    for (case, name), problem in bench.failures.items():
        print(f"\n{name} failed `{case}`: {problem}")


def _named(text):
    name, equals, value = text.partition("=")
    if not (name and equals and value):
        raise argparse.ArgumentTypeError(f"{text} is not NAME=VALUE")
    return name, value


def _peer(text):
    name, value = _named(text)
    url, _, pid = value.rpartition(",")
    if name == ROADIE or not (url and pid.isdecimal() and int(pid) and psutil.pid_exists(int(pid))):
        raise argparse.ArgumentTypeError(f"write NAME=URL,PID, with a running process and a name other than {ROADIE}")
    return name, loopback(url), int(pid)


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m tests.load.bench", description=__doc__)
    add = parser.add_argument
    add("--only", action="append", metavar="CASES", help=f"names or patterns, with commas: {', '.join(CASES)}")
    add("--rounds", type=between(1, 15), default=3)
    add("--seconds", type=between(0.1, 10.0), default=1.0, help="of each timing")
    add("--smoke", action="store_true", help="one tiny round, whose figures mean nothing")
    add("--provider-port", type=between(0, 65_535), default=0, help="where the peers look for the provider")
    add("--peer", action="append", default=[], type=_peer, metavar="NAME=URL,PID", help="its chat completions URL")
    add("--peer-model", action="append", default=[], type=_named, metavar="NAME=MODEL")
    add("--peer-header", action="append", default=[], type=_named, metavar="NAME=HEADER:VALUE")
    options = parser.parse_args()
    patterns = ",".join(options.only or "*").split(",")
    if unknown := [each for each in patterns if not any(fnmatchcase(name, each) for name in CASES)]:
        parser.error(f"no case matches {', '.join(unknown)}")
    if strays := dict(options.peer_model + options.peer_header).keys() - {name for name, _, _ in options.peer}:
        parser.error(f"no --peer is named {', '.join(strays)}")
    if options.peer and not options.provider_port:
        parser.error("--peer needs --provider-port, the port to which the peer sends its requests")
    options.cases = [name for name in CASES if any(fnmatchcase(name, each) for each in patterns)]
    options.peers = []
    for name, url, pid in options.peer:
        lines = (line.partition(":") for owner, line in options.peer_header if owner == name)
        headers = {header.strip(): value.strip() for header, _, value in lines}
        options.peers.append(Subject(name, url, pid, model=dict(options.peer_model).get(name), headers=headers))
    return options


def main():
    options, cores = parse_options(), sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cores[-1]})
    print(f"Gateway on core {cores[0]}; provider, clients and PostgreSQL on core {cores[-1]}.")
    for peer in options.peers:
        if any(process.cpu_affinity() != cores[:1] for process in peer.processes()):
            print(f"{peer.name} is not pinned like {ROADIE}: start it with `taskset -c {cores[0]}`.")
    if "short-postgresql" in options.cases and find_binaries() is None:
        print("`short-postgresql` is left out: PostgreSQL's server or psycopg is missing.")
        options.cases.remove("short-postgresql")
    with Stage(options.provider_port) as stage:
        bench = Bench(stage, options, cores[0])
        uvloop.run(bench.run(options.cases))
    print_tables(bench, [peer.name for peer in options.peers])
    return int(any(name == ROADIE for _, name in bench.failures))


if __name__ == "__main__":
    sys.exit(main())
