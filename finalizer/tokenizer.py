"""Counts tokens in a child process, started on demand.

Loading the vocabulary holds the GIL for a third of a second and takes 63 MB. In a worker, that would freeze every
open stream, and the memory would never come back.
"""

import json
import socket
import subprocess
import sys
import threading
from pathlib import Path

_PROGRAM = Path(__file__).with_name("tokenizer_process.py")
_ANSWER_S = 20


class Tokenizer:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._child: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def count(self, texts: list[str]) -> int:
        """Blocks, so call it on a thread. Raises `OSError` if a new process cannot answer either."""
        line = json.dumps(texts).encode() + b"\n"
        with self._lock:
            try:
                return self._ask(line)
            except ConnectionError:  # it had ended, most likely for being idle
                return self._ask(line)

    def _ask(self, line: bytes) -> int:
        process, link = self._child = self._child or _start()
        try:
            link.sendall(line)
            answer = b""
            while not answer.endswith(b"\n"):
                if not (data := link.recv(32)):
                    raise ConnectionResetError("the tokenizer's process ended")
                answer += data
        except OSError:
            self._child = None
            link.close()
            process.kill()
            process.wait()
            raise
        return int(answer)


def _start() -> tuple["subprocess.Popen[bytes]", socket.socket]:
    """In a session of its own, so that it outlasts the signal that makes a worker settle its open requests."""
    ours, theirs = socket.socketpair()
    with theirs:
        fd, command = theirs.fileno(), [sys.executable, "-P", str(_PROGRAM)]
        process = subprocess.Popen(command, stdin=fd, stdout=fd, start_new_session=True)
    ours.settimeout(_ANSWER_S)
    return process, ours


tokenizer = Tokenizer()
