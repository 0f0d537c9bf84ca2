"""A non-blocking socket, with or without TLS, that costs one system call per read and per write.

Bytes given to `queue` are never lost or reordered: a cancelled `drain` leaves the rest for the next one, so a frame
is never cut in half. Every failure is an `OSError`.
"""

import socket
import ssl
from collections import deque
from collections.abc import Callable

import trio

READ_BYTES = 120_000  # below malloc's threshold for a fresh memory mapping
_RECORD_BYTES = 16_384
_JOIN_BYTES = 65_536


class _Tls:
    __slots__ = ("_socket", "incoming", "outgoing", "session")

    def __init__(self, connected: socket.socket, context: ssl.SSLContext, server_name: str | None) -> None:
        self._socket = connected
        self.incoming, self.outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.session = context.wrap_bio(self.incoming, self.outgoing, server_name is None, server_name)

    def encrypt(self, data: bytes | memoryview) -> list[bytes]:
        """A record at a time, because OpenSSL's buffer never shrinks."""
        view, records = memoryview(data), []
        for start in range(0, len(view), _RECORD_BYTES):
            self.session.write(view[start : start + _RECORD_BYTES])
            records.append(self.outgoing.read())
        return records

    def recv(self, most_bytes: int) -> bytes:
        """Raises `BlockingIOError` until a whole record has arrived."""
        incoming, pieces = self.incoming, []
        if not incoming.pending:  # or data came with the end of the handshake
            if not (data := self._socket.recv(most_bytes)):
                return data
            incoming.write(data)
        try:
            while piece := self.session.read(_RECORD_BYTES):
                pieces.append(piece)
                if not incoming.pending:
                    break
        except ssl.SSLWantReadError:
            if not pieces:
                raise BlockingIOError from None
        return b"".join(pieces)


class Wire:
    __slots__ = ("_tls", "fd", "recv", "socket", "unsent")

    def __init__(self, connected: trio.socket.SocketType) -> None:
        self.socket = socket.socket(connected.family, connected.type, connected.proto, connected.detach())
        self.socket.setblocking(False)
        self.fd = self.socket.fileno()
        self.recv: Callable[[int], bytes] = self.socket.recv
        """As a socket's: it raises `BlockingIOError` if nothing has arrived, and is empty at the end."""
        self._tls: _Tls | None = None
        self.unsent: deque[bytes | memoryview] = deque()

    async def start_tls(self, context: ssl.SSLContext, server_name: str | None) -> None:
        """Shake hands as a client of `server_name`, or as the server if there is none."""
        tls = _Tls(self.socket, context, server_name)
        while self._tls is None:
            try:
                tls.session.do_handshake()
                self._tls, self.recv = tls, tls.recv
            except ssl.SSLWantReadError:
                pass
            self.unsent.append(tls.outgoing.read())
            await self.drain()
            if self._tls is None:
                if not (data := await self.receive()):
                    raise ConnectionResetError("the peer closed the connection during the TLS handshake")
                tls.incoming.write(data)

    def poll(self) -> bytes | None:
        """`recv`, with `None` if nothing has arrived."""
        try:
            return self.recv(READ_BYTES)
        except BlockingIOError:
            return None

    async def receive(self) -> bytes:
        data = self.poll() if self._tls is not None and self._tls.incoming.pending else None
        while data is None:
            await trio.lowlevel.wait_readable(self.fd)
            data = self.poll()
        return data

    def queue(self, data: bytes) -> None:
        unsent = self.unsent
        for piece in (data,) if self._tls is None else self._tls.encrypt(data):
            if unsent and len(unsent[-1]) + len(piece) <= _JOIN_BYTES:
                unsent[-1] = b"".join((unsent[-1], piece))
            else:
                unsent.append(piece)

    def flush(self) -> None:
        """Send as much as the kernel will take now."""
        unsent = self.unsent
        try:
            while unsent:
                sent = self.socket.send(unsent[0])
                if sent < len(unsent[0]):
                    unsent[0] = memoryview(unsent[0])[sent:]
                    return
                unsent.popleft()
        except BlockingIOError:
            pass

    def send(self, data: bytes) -> bool:
        """`queue` and `flush`. True if some of it must wait for `drain`."""
        if self.unsent or self._tls is not None:
            self.queue(data)
            self.flush()
            return bool(self.unsent)
        try:
            sent = self.socket.send(data)
        except BlockingIOError:
            sent = 0
        if sent == len(data):
            return False
        self.unsent.append(memoryview(data)[sent:])
        return True

    async def drain(self, patience_s: float = float("inf")) -> None:
        """Send everything. Raises `TimeoutError` if the peer takes nothing for `patience_s`."""
        self.flush()
        while self.unsent:
            with trio.move_on_after(patience_s) as waiting:
                await trio.lowlevel.wait_writable(self.fd)
            if waiting.cancelled_caught:
                raise TimeoutError("the peer has stopped reading")
            self.flush()

    def close(self) -> None:
        """Only once no task waits on it."""
        self.unsent.clear()
        self.socket.close()
