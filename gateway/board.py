"""Where the workers of one parent share their metrics: a private folder, with one snapshot file for each.

A worker holds a lock on its slot for as long as it lives. Its replacement takes the slot over and counts on from the
last snapshot. Scrapes read only snapshots, never a worker's memory, so no counter is ever seen to go backwards.
"""

import fcntl
import hashlib
import itertools
import logging
import multiprocessing
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import trio
from msgspec import Struct

from finalizer.errors import SetupError
from gateway.metrics import Samples

_POLL_S = 0.1
_POLLS_A_SAVE = 10
_ANSWER_S = 1.0

log = logging.getLogger("roadie")


class _Snapshot(Struct):
    taken_at: float = 0.0
    """By `time.monotonic`, which all processes share."""
    counters: Samples = {}
    gauges: Samples = {}


_decode = msgspec.msgpack.Decoder(_Snapshot).decode


@contextmanager
def shared_folder() -> Iterator[Path]:
    """The same for a parent and its children, and named after their secret. The last to leave removes it."""
    name = hashlib.sha256(multiprocessing.current_process().authkey).hexdigest()[:32]
    try:
        folder = Path(tempfile.gettempdir(), f"roadie-metrics-{name}")
        folder.mkdir(mode=0o700, exist_ok=True)
        held = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise SetupError(f"workers need a temporary folder to share metrics: {error}. Set TMPDIR.") from None
    fcntl.flock(held, fcntl.LOCK_SH)  # which also keeps systemd-tmpfiles from cleaning it
    try:
        yield folder
    finally:
        with suppress(OSError):
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder)
        os.close(held)


class Board:
    """The worker counts on from `inherited`. It holds the slot until its process ends."""

    def __init__(self, folder: Path, counters: Callable[[], Samples], gauges: Callable[[], Samples]) -> None:
        self._folder, self._counters, self._gauges = folder, counters, gauges
        self._asked = os.open(folder / "asked", os.O_RDWR | os.O_CREAT, 0o600)
        for number in itertools.count():
            self._slot = folder / f"{number}.lock"
            lock = os.open(self._slot, os.O_RDWR | os.O_CREAT, 0o600)
            if _try_lock(lock, fcntl.LOCK_EX):
                break
            os.close(lock)
        self._saved = _load(self._slot)
        self.inherited = self._saved.counters
        self._saving = trio.Lock()
        self._failing = False

    async def run(self) -> None:
        """Saves when a scrape asks, and once a second if anything was counted, which bounds what a crash loses."""
        for tick in itertools.count():
            await trio.sleep(_POLL_S)
            asked = int.from_bytes(os.pread(self._asked, 8, 0)) / 1e9 > self._saved.taken_at
            if asked or (tick % _POLLS_A_SAVE == 0 and self._counters() != self._saved.counters):
                await self.save()

    async def save(self) -> None:
        async with self._saving:
            self._saved = _Snapshot(time.monotonic(), self._counters(), self._gauges())
            try:
                await trio.to_thread.run_sync(self._write, self._saved)
                self._failing = False
            except OSError as error:
                if not self._failing:
                    log.warning("cannot share this worker's metrics: %s", error)
                self._failing = True

    def _write(self, snapshot: _Snapshot) -> None:
        part = self._slot.with_suffix(".part")
        part.write_bytes(msgspec.msgpack.encode(snapshot))
        part.replace(self._slot.with_suffix(".snapshot"))

    async def gather(self) -> list[Samples]:
        """Every worker's counters, and the gauges of those that live. One too busy to answer gives its last."""
        asked_ns = time.monotonic_ns()
        os.pwrite(self._asked, asked_ns.to_bytes(8), 0)
        await self.save()
        while True:
            slots = await trio.to_thread.run_sync(self._read)
            living = [snapshot for alive, snapshot in slots if alive]
            if all(one.taken_at >= asked_ns / 1e9 for one in living) or time.monotonic() > asked_ns / 1e9 + _ANSWER_S:
                return [snapshot.counters for _, snapshot in slots] + [snapshot.gauges for snapshot in living]
            await trio.sleep(_POLL_S / 2)

    def _read(self) -> list[tuple[bool, _Snapshot]]:
        slots = []
        for slot in self._folder.iterdir():
            if slot.suffix == ".lock":
                with slot.open("rb") as lock:
                    alive = not _try_lock(lock.fileno(), fcntl.LOCK_SH)
                slots.append((alive, _load(slot)))
        return slots


def _try_lock(descriptor: int, how: int) -> bool:
    try:
        fcntl.flock(descriptor, how | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _load(slot: Path) -> _Snapshot:
    try:
        return _decode(slot.with_suffix(".snapshot").read_bytes())
    except FileNotFoundError:
        return _Snapshot()
