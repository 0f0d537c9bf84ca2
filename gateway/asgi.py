"""The app for Hypercorn's own command: `hypercorn --config deploy/hypercorn.toml gateway.asgi:app`.

The configuration is the file that $ROADIE_CONFIG names, or `roadie.toml`.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import trio

from finalizer.errors import SetupError
from gateway.app import create_app
from gateway.lifecycle import Lifecycle, receive_signals
from gateway.logs import open_log
from gateway.setup import Setup
from gateway.worker import Worker, open_worker


async def _has_successor() -> bool:
    """Hypercorn's parent keeps the sockets, and stops its workers listening when it is told to stop."""
    return True


@asynccontextmanager
async def _serving() -> AsyncIterator[Worker]:
    if not trio.lowlevel.in_trio_run():
        raise SetupError("Roadie runs on trio. Give Hypercorn --worker-class trio.")
    path = os.environ.get("ROADIE_CONFIG")
    with open_log() as log_writer, receive_signals() as signals:
        setup = Setup.read(Path(path) if path else None)
        async with open_worker(setup, log_writer) as worker, trio.open_nursery() as nursery:
            nursery.start_soon(Lifecycle(worker, _has_successor).run, signals)
            yield worker
            nursery.cancel_scope.cancel()


app = create_app(_serving)
