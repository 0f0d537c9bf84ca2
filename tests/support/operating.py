"""Helpers for the tests that start, signal and watch gateways."""

import json
import socket
import threading
from collections import Counter
from contextlib import contextmanager

import httpx
import msgspec
import psutil
from prometheus_client.parser import text_string_to_metric_families

from finalizer.ledger.history import Filters, Scope, export
from finalizer.ledger.schema import open_database
from tests.support.gateway import Gateway, eventually


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def accepts(port):
    with socket.socket() as sock:
        return sock.connect_ex(("127.0.0.1", port)) == 0


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def workers(gateway):
    return [child for child in psutil.Process(gateway.process.pid).children() if is_running(child)]


def log_lines(gateway, **wanted):
    """The whole JSON lines of the log that have these fields."""
    lines = [json.loads(line) for line in gateway.log.split("\n")[:-1] if line.startswith("{")]
    return [line for line in lines if wanted.items() <= line.items()]


def recorded(gateway):
    """Every receipt by its id, read from the database, so also once the gateway has stopped."""
    with open_database(gateway.database) as database:
        return {receipt.id: msgspec.to_builtins(receipt) for receipt in export(database, Scope(), Filters())}


class Scrape:
    def __init__(self, client):
        response = client.get("/metrics", headers={"connection": "close"})
        assert response.status_code == 200, response.text
        self.text = response.text
        self.samples = [sample for family in text_string_to_metric_families(self.text) for sample in family.samples]

    def __call__(self, name, **labels):
        """The sum of the series with these labels."""
        return sum(s.value for s in self.samples if s.name == f"roadie_{name}" and labels.items() <= s.labels.items())


class Commanded(Gateway):
    """A gateway on a known port, which the test starts with `spawn`."""

    def start(self):
        self.process, self.port = None, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = self.client(self.key)
        self._spawned = []

    def spawn(self, command, env=None, **options):
        with self._log_path.open("a") as log:
            options = {"stdout": log, "stderr": log, "start_new_session": True} | options
            self.process = psutil.Popen(command, cwd=self.folder, env=self.env | (env or {}), **options)
        self._spawned.append(self.process)
        return self.process

    def wait_until_ready(self):
        def ready():
            assert self.process.poll() is None, self.log
            return accepts(self.port) and self.http.get("/readyz").status_code == 200

        eventually(ready, 60)

    def stop_all(self):
        while self._spawned:
            self.process = self._spawned.pop()
            self.stop()


@contextmanager
def steady_load(gateway, clients=4):
    """Streams without a pause, on kept and on new connections. Yields the ids that ended well, and the failures."""
    ids, failures, over = [], Counter(), threading.Event()

    def stream(headers):
        while not over.is_set():
            try:
                answer = gateway.stream("load", '{"deltas": 3, "gap_s": 0.02}', headers=headers)
            except httpx.HTTPError as error:
                failures[repr(error)] += 1
            else:
                failures.update([answer.error["code"]]) if answer.error else ids.append(answer.id)

    threads = [
        threading.Thread(target=stream, args=({"connection": "close"} if n % 2 else {},)) for n in range(clients)
    ]
    for thread in threads:
        thread.start()
    try:
        yield ids, failures
    finally:
        over.set()
        for thread in threads:
            thread.join()
