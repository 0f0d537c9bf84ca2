"""A throw-away PostgreSQL server, and fixtures that run a test on both databases."""

import glob
import importlib.util
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest


def find_binaries():
    """The folder of the newest server on this machine, or `None`."""
    debian = sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"), key=lambda path: float(Path(path).parts[-3]))
    initdb = debian[-1] if debian else shutil.which("initdb")
    return Path(initdb).parent if initdb and importlib.util.find_spec("psycopg") else None


class Postgres:
    """A server on a free loopback port, with its files in a temporary folder that `close` removes."""

    def __init__(self, *, fsync=True):
        """Without `fsync` it is much quicker, and still survives its own crash, though not the machine's."""
        self._fsync = fsync
        self._binaries = find_binaries()
        self._folder = Path(tempfile.mkdtemp(prefix="roadie-postgres-"))
        self._user = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
        if self._user:
            shutil.chown(self._folder, self._user)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self._numbers = itertools.count(1)
        self.running = False
        self._run("initdb", "--username=roadie", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync")
        self.start()

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k '' -c max_connections=200 -c fsync={self._fsync}"
        self._run("pg_ctl", "start", "--wait", "--log", "server.log", "--options", options)
        self.running = True

    def stop(self, mode="immediate"):
        """`immediate` is a crash: the next start replays the log. `fast` is a clean stop."""
        self._run("pg_ctl", "stop", "--wait", "--mode", mode)
        self.running = False

    def restart(self, mode="immediate"):
        self.stop(mode)
        self.start()

    def new_database(self):
        """The URL of an empty database."""
        import psycopg

        name = f"ledger_{next(self._numbers)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def url(self, name):
        return f"postgresql://roadie@127.0.0.1:{self.port}/{name}"

    def close(self):
        if self.running:
            self.stop()
        shutil.rmtree(self._folder)

    def _run(self, program, *arguments):
        command = [self._binaries / program, "--pgdata", "data", *arguments]
        result = subprocess.run(command, cwd=self._folder, user=self._user, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture(scope="session")
def postgres():
    """A test that stops it must start it again."""
    if find_binaries() is None:
        pytest.skip("needs PostgreSQL's server (initdb and pg_ctl) and psycopg")
    server = Postgres(fsync=False)
    yield server
    server.close()


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def new_database(request, tmp_path_factory):
    """Makes empty databases, of each kind in turn, and returns their URLs."""
    if request.param == "postgresql":
        return request.getfixturevalue("postgres").new_database
    return lambda: f"sqlite:///{tmp_path_factory.mktemp('ledger') / 'roadie.db'}"


@pytest.fixture
def database_url(new_database):
    return new_database()
