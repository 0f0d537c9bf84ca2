"""The processes of a run: the provider, a database, and gateways started as systemd starts them."""

import os
import resource
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import httpx
import msgspec
import psutil
import trustme

from tests.load.script import ProviderLog
from tests.support.gateway import REPO, Gateway, eventually, providers_toml
from tests.support.postgres import Postgres, find_binaries

DATABASES = ("sqlite", "postgresql")
PRICES = {"chat/gpt-4o": (100, 10_000), "claude/gpt-4o": (200, 15_000)}
"""Nano-dollars for an input token and an output token."""

# A shell is the simplest way to put the listener at descriptor 3 and learn the process id before `exec`.
_ACTIVATE = 'exec 3<&0 </dev/null; export LISTEN_FDS=1 LISTEN_PID=$$; exec "$@"'


class Provider:
    def __init__(self, folder, port):
        authority, certificate = trustme.CA(), folder / "provider.pem"
        self.authority_path = folder / "authority.pem"
        authority.cert_pem.write_to_path(self.authority_path)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(certificate)
        command = [sys.executable, "-m", "tests.load.provider", str(port), certificate]
        self._process = subprocess.Popen(command, cwd=REPO, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        if not (ports := self._process.stdout.readline().split()):
            raise SystemExit("The provider did not start.")
        self.url, self.tls_url = f"http://127.0.0.1:{ports[0]}", f"https://127.0.0.1:{ports[1]}"
        self._http = httpx.Client(base_url=self.url, trust_env=False, timeout=60, verify=False)

    def take_log(self):
        """What it has done since the last time that it was asked."""
        return msgspec.json.decode(self._http.get("/log").content, type=ProviderLog)

    def close(self):
        self._http.close()
        self._process.kill()
        self._process.communicate()


class Service(Gateway):
    """A gateway on a listening socket that outlives it, so that connections wait while it restarts."""

    def __init__(self, folder, config, *, workers=1, cores=None, **options):
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
        self.port = self._listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.worker_count, self._cores, self.process = workers, cores, None
        try:
            super().__init__(folder, config, **options)
        except BaseException:
            self.close()
            raise
        self.keys = {"test": self.key}

    def start(self):
        command = [sys.executable, "-m", "gateway", "serve", "--workers", str(self.worker_count)]
        self.http = self.client(self.key)
        started = time.monotonic()
        with (self.folder / "serve.log").open("a") as log:
            self.process = subprocess.Popen(
                ["sh", "-c", _ACTIVATE, "sh", *command],
                cwd=self.folder,
                env=self.env | {"PYTHONPATH": str(REPO)},
                stdin=self._listener,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        if self._cores:
            os.sched_setaffinity(self.process.pid, self._cores)
        eventually(self._is_ready, 60)
        self.ready_s = time.monotonic() - started

    def _is_ready(self):
        assert self.process.poll() is None, self.log[-4000:]
        with suppress(httpx.TransportError):
            return self.http.get("/readyz", timeout=2, headers={"connection": "close"}).status_code == 200

    def add_key(self, name, **limits):
        self.keys[name] = self.create_key(name, **limits)

    def workers(self):
        """The child processes that have a client."""
        found = []
        for child in psutil.Process(self.process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if any(each.laddr.port == self.port and each.raddr for each in child.net_connections("tcp4")):
                    found.append(child)
        return found

    def terminate(self):
        """Signals the main process alone, as the shipped unit does, and returns its exit status."""
        self.http.close()
        self.process.terminate()
        return self.process.wait(90)

    def close(self):
        if self.process is not None and self.process.returncode is None:
            self.stop()
        self._listener.close()


class Stage(ExitStack):
    """Everything that it starts ends with it, and its folder goes too."""

    def __init__(self, provider_port=0):
        super().__init__()
        signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped by SIGTERM."))
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        with suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="roadie-load-")))
        self.provider = self.enter_context(closing(Provider(self._folder, provider_port)))
        self._postgres = None

    def new_database(self, kind):
        if kind == "sqlite":
            return f"sqlite:///{tempfile.mkdtemp(dir=self._folder)}/roadie.db"
        if find_binaries() is None:
            raise SystemExit("This needs PostgreSQL's server (initdb and pg_ctl) and psycopg.")
        self._postgres = self._postgres or self.enter_context(closing(Postgres()))
        return self._postgres.new_database()

    def gateway(self, database, config="", **options):
        prices = "".join(
            f'[prices."{name}"]\ninput = {each[0] / 1000}\noutput = {each[1] / 1000}\n' for name, each in PRICES.items()
        )
        tls = f'[providers.tls]\nvendor = "openai"\nprotocol = "openai-chat"\nbase_url = "{self.provider.tls_url}/v1"\n'
        config = f"{config}\n{prices}{tls}{providers_toml(self.provider)}"
        env = {"SSL_CERT_FILE": str(self.provider.authority_path)}
        service = Service(tempfile.mkdtemp(dir=self._folder), config, database=database, env=env, **options)
        return self.enter_context(closing(service))

    @contextmanager
    def database_away(self, url):
        """Crashes PostgreSQL and starts it again. SQLite has no server, so another program holds its write lock."""
        if url.startswith("sqlite"):
            with closing(sqlite3.connect(url.removeprefix("sqlite:///"), timeout=60, isolation_level=None)) as holder:
                holder.execute("BEGIN EXCLUSIVE")
                yield
        else:
            self._postgres.stop("immediate")
            yield
            self._postgres.start()
