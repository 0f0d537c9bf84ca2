"""The log: lines on standard error, written in batches by a thread.

Whoever logs only appends to a bounded queue. So a pipe that is full or closed costs lines, and never a request.
"""

import logging
import os
import select
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

import msgspec

_STDERR = 2
_MAX_WAITING_LINES = 20_000
_BATCH_S = 0.1
_LAST_LINES_S = 2.0
_ACCEPT_WARNING_S = 10.0


class LogWriter(logging.Handler):
    """Takes whole lines, and the records of `logging`: as JSON, or as text on a terminal."""

    def __init__(self) -> None:
        super().__init__()
        self.dropped = 0
        self._lines: deque[bytes] = deque()
        self._waiting, self._closing = threading.Event(), threading.Event()
        self._terminal = os.isatty(_STDERR)
        self._thread = threading.Thread(target=self._run, name="log", daemon=True)
        self._thread.start()

    def write(self, line: bytes) -> None:
        if len(self._lines) >= _MAX_WAITING_LINES:
            self.dropped += 1
            return
        self._lines.append(line)
        if not self._waiting.is_set():
            self._waiting.set()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            text = self.format(record).encode(errors="backslashreplace").decode()
        except Exception:  # a handler must not raise into the code that logs
            text = repr(record.msg)
        if self._terminal:
            self.write(f"{record.levelname} {text}\n".encode())
        else:
            fields = {"time": datetime.now(UTC), "level": record.levelname.lower(), "pid": record.process}
            self.write(msgspec.json.encode(fields | {"logger": record.name, "message": text}) + b"\n")

    def finish(self) -> None:
        self._closing.set()
        self._waiting.set()
        self._thread.join(_LAST_LINES_S)

    def _run(self) -> None:
        while self._lines or not self._closing.is_set():
            self._waiting.wait()
            self._closing.wait(_BATCH_S)
            self._waiting.clear()
            while self._lines:
                self._write_batch()
            if self._closing.is_set():
                self._waiting.set()

    def _write_batch(self) -> None:
        """A pipe keeps a write of up to PIPE_BUF bytes whole, so the lines of several workers do not mix."""
        lines = self._lines
        batch = bytearray(lines.popleft())
        while lines and len(batch) + len(lines[0]) <= select.PIPE_BUF:
            batch += lines.popleft()
        while batch:
            try:
                del batch[: os.write(_STDERR, batch)]
            except BlockingIOError:
                time.sleep(_BATCH_S)
            except OSError:
                self.dropped += batch.count(b"\n")
                return


class _Seldom(logging.Filter):
    """Out of file descriptors, trio retries `accept` ten times a second, and logs a traceback for each."""

    _next_at = 0.0

    def filter(self, record: logging.LogRecord) -> bool:
        if time.monotonic() < self._next_at:
            return False
        self._next_at, record.exc_info = time.monotonic() + _ACCEPT_WARNING_S, None
        return True


@contextmanager
def open_log() -> Iterator[LogWriter]:
    """Sends this process's records and warnings to a new writer. A forked process opens its own."""
    writer = LogWriter()
    logging.basicConfig(handlers=[writer], format="%(message)s", force=True)
    logging.captureWarnings(True)
    logging.getLogger("roadie").setLevel(logging.INFO)
    logging.getLogger("trio.serve_listeners").filters = [_Seldom()]
    try:
        yield writer
    finally:
        writer.finish()
