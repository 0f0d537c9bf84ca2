"""`roadie serve`: one worker under Hypercorn, with its own signals and shutdown."""

import logging
import signal
import socket
from contextlib import nullcontext
from pathlib import Path

import hypercorn.config
import hypercorn.trio
import trio

from finalizer.errors import SetupError
from gateway.app import create_app
from gateway.welcome import welcome
from gateway.worker import Worker, open_worker

_BACKLOG = 4096


def run(config_path: Path | None, bind: str) -> None:
    logging.basicConfig(format="%(levelname)s %(message)s")
    logging.getLogger("roadie").setLevel(logging.INFO)
    trio.run(_serve, config_path, _listen(bind))


def _listen(bind: str) -> socket.socket:
    config = hypercorn.config.Config()
    config.bind = [bind]
    try:
        [listener] = config.create_sockets().insecure_sockets
    except (OSError, OverflowError) as error:
        raise SetupError(f"cannot listen on {bind}: {error}. Choose another address with --bind.") from None
    listener.listen(_BACKLOG)
    return listener


def _url(listener: socket.socket) -> str:
    if listener.family == socket.AF_UNIX:
        return f"unix:{listener.getsockname()}"
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


async def _serve(config_path: Path | None, listener: socket.socket) -> None:
    url, config = _url(listener), hypercorn.config.Config()
    config.bind, config.backlog, config.loglevel = [f"fd://{listener.detach()}"], _BACKLOG, "WARNING"
    config.include_server_header, config.graceful_timeout = False, 2
    async with open_worker(config_path) as worker, trio.open_nursery() as nursery:
        stopping = trio.Event()
        await nursery.start(_obey_signals, worker, config_path, stopping)

        async def drained() -> None:
            await stopping.wait()
            await worker.drain(refuse=True)

        print(welcome(url, worker.router, await worker.finalizer.ensure_first_key()), flush=True)
        await hypercorn.trio.serve(create_app(lambda: nullcontext(worker)), config, shutdown_trigger=drained)
        nursery.cancel_scope.cancel()


async def _obey_signals(
    worker: Worker, config_path: Path | None, stopping: trio.Event, task_status: trio.TaskStatus[None]
) -> None:
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        task_status.started()
        async for number in signals:
            if number == signal.SIGHUP:
                worker.reload(config_path)
            elif stopping.is_set() and number == signal.SIGINT:
                await worker.stop_all()
            else:
                stopping.set()
