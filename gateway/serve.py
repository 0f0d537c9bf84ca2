"""`roadie serve`: the listening sockets, and one worker under Hypercorn or a supervisor of several."""

import logging
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import hypercorn.config
import hypercorn.trio
import trio

from finalizer.errors import SetupError
from gateway import systemd
from gateway.app import create_app
from gateway.board import shared_folder
from gateway.lifecycle import SIGNALS, Lifecycle, receive_signals
from gateway.logs import LogWriter, open_log
from gateway.setup import Setup
from gateway.supervisor import Supervision, Supervisor
from gateway.welcome import welcome
from gateway.worker import Worker, open_worker

_BACKLOG = 4096
_LAST_WRITES_S = 2


def run(config_path: Path | None, bind: str, workers: int) -> None:
    with open_log() as log_writer:
        setup = Setup.read(config_path)
        passed = systemd.passed_sockets()
        service = _Service(passed or [_listen(bind)], inherited=bool(passed))
        announce = partial(_announce, _url(service.listeners[0]), setup)
        if workers == 1:
            trio.run(service.serve, setup, log_writer, announce, None)
        else:
            with shared_folder():
                Supervisor(setup, service.listeners, service.serve_supervised, announce).run(workers)
        signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)  # Python restores their fatal defaults as it exits


def _listen(bind: str) -> socket.socket:
    config = hypercorn.config.Config()
    config.bind = [bind]
    try:
        [listener] = config.create_sockets().insecure_sockets
        listener.listen(_BACKLOG)
    except (OSError, OverflowError, ValueError) as error:
        raise SetupError(f"cannot listen on {bind}: {error}. Choose another address with --bind.") from None
    return listener


def _url(listener: socket.socket) -> str:
    if listener.family == socket.AF_UNIX:
        return f"unix:{listener.getsockname()}"
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _announce(url: str, setup: Setup, first_key: str | None) -> None:
    with suppress(OSError):  # if nobody is reading, `print` would keep the text and fail again at exit
        os.write(1, os.fsencode(welcome(url, setup.router, first_key) + "\n"))
    systemd.notify("READY=1")


class _Service:
    """Sockets that were `inherited` stay open after this process, and queue connections for the next one."""

    def __init__(self, listeners: list[socket.socket], *, inherited: bool) -> None:
        self.listeners, self._inherited = listeners, inherited

    def serve_supervised(self, setup: Setup, supervision: Supervision) -> None:
        with open_log() as log_writer:
            try:
                trio.run(self.serve, setup, log_writer, supervision.ready, supervision.will_be_replaced)
            except Exception as error:
                if isinstance(error, SetupError):
                    supervision.failed(error)
                else:
                    logging.getLogger("roadie").exception("the worker failed")
                sys.exit(1)

    async def serve(
        self,
        setup: Setup,
        log_writer: LogWriter,
        ready: Callable[[str | None], None],
        will_be_replaced: Callable[[], Awaitable[bool]] | None,
    ) -> None:
        async def has_successor() -> bool:
            return self._inherited or (will_be_replaced is not None and await will_be_replaced())

        with receive_signals() as signals:
            async with open_worker(setup, log_writer) as worker, trio.open_nursery() as nursery:
                first_key = None if systemd.keeps_output() else await worker.finalizer.ensure_first_key()

                @asynccontextmanager
                async def lifespan() -> AsyncIterator[Worker]:
                    nursery.start_soon(Lifecycle(worker, has_successor).run, signals)
                    ready(first_key)
                    yield worker

                await hypercorn.trio.serve(create_app(lifespan), self._hypercorn_config())
                nursery.cancel_scope.cancel()

    def _hypercorn_config(self) -> hypercorn.config.Config:
        config = hypercorn.config.Config()
        config.bind, config.backlog = [f"fd://{listener.detach()}" for listener in self.listeners], _BACKLOG
        config.errorlog = logging.getLogger("hypercorn.error")
        config.graceful_timeout = _LAST_WRITES_S
        return config
