"""systemd's side of a service: passed sockets, notifications and credentials. Each is a few environment variables."""

import logging
import os
import re
import socket
import time
from pathlib import Path

from finalizer.errors import SetupError

_FIRST_PASSED_FD = 3
_CREDENTIAL = re.compile(r"(?:roadie_)?([A-Za-z_]\w*)", re.ASCII)
"""`LoadCredential=roadie:FOLDER` puts `roadie_` before the name of each file in the folder."""

log = logging.getLogger("roadie")


def passed_sockets() -> list[socket.socket]:
    """The listening sockets of sd_listen_fds(3). They outlive this process."""
    if os.environ.get("LISTEN_PID") != str(os.getpid()):
        return []
    try:
        count = int(os.environ.get("LISTEN_FDS", "0"))
        sockets = [socket.socket(fileno=_FIRST_PASSED_FD + index) for index in range(count)]
    except (ValueError, OSError) as error:
        raise SetupError(f"LISTEN_FDS does not count sockets that were passed: {error}") from None
    if not all(sock.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN) for sock in sockets):
        raise SetupError("a passed socket is not listening. The socket unit needs ListenStream= and Accept=no.")
    return sockets


def notify(state: str) -> None:
    """sd_notify(3)."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
                sock.settimeout(1)
                sock.sendto(state.encode(), re.sub("^@", "\0", address))
        except OSError as error:
            log.warning("could not notify systemd: %s", error)


def notify_reloading() -> None:
    notify(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")


def keeps_output() -> bool:
    """Whether what is printed may be stored in the journal. Terminals inherit the variable, but not the stream."""
    output = os.fstat(1)
    return "NOTIFY_SOCKET" in os.environ or os.environ.get("JOURNAL_STREAM") == f"{output.st_dev}:{output.st_ino}"


def variables() -> dict[str, str]:
    """The environment, and over it each file in $CREDENTIALS_DIRECTORY as the variable of the same name."""
    found = dict(os.environ)
    if folder := found.get("CREDENTIALS_DIRECTORY"):
        try:
            for path in sorted(Path(folder).iterdir()):
                if (name := _CREDENTIAL.fullmatch(path.name)) and path.is_file():
                    found[name[1]] = os.fsdecode(path.read_bytes()).strip()
        except OSError as error:
            raise SetupError(f"cannot read the credentials: {error.filename}: {error.strerror}") from None
    return found
