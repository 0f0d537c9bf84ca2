"""Streaming users for locust. `python -m tests.load.load` starts it, in a process of its own: gevent breaks trio."""

import random
import socket
import time
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from itertools import count, pairwise
from urllib.parse import urlsplit

import msgspec
from locust import User, between, events, task
from locust.exception import StopUser

from tests.load.bounds import loopback
from tests.load.script import PATHS, Ask, Script, body_of
from tests.load.transcript import Transcript

MOST_REQUESTS = 200_000
_ids = count(1)


@events.init_command_line_parser.add_listener
def add_options(parser):
    parser.add_argument("--key", env_var="ROADIE_LOAD_KEY", is_secret=True, help="an API key")
    parser.add_argument("--seen", help="the file that gets each client's record, as a line of JSON")


class StreamingUser(User):
    """Each request opens a connection, so each one tests the listener."""

    wait_time = between(0.1, 0.5)

    def on_start(self):
        self._address = urlsplit(loopback(self.host))
        self._options = self.environment.parsed_options
        self._authorization = {"authorization": f"Bearer {self._options.key}"}

    @task(14)
    def read_to_the_end(self):
        self._stream("reads")

    @task(2)
    def leave(self):
        self._stream("leaves", leave_after_deltas=random.randint(1, 10))

    @task(2)
    def cancel(self):
        self._stream("cancels", cancel_after_deltas=random.randint(1, 10))

    @task(2)
    def read_slowly(self):
        """About 100 kB at once, taken through a small window."""
        self._stream("reads slowly", {"deltas": 2500, "pace_ms": 0}, pause_s=0.05)

    def _stream(self, name, script=None, pause_s=0, **behaviour):
        if (id_ := next(_ids)) > MOST_REQUESTS:
            raise StopUser
        script = Script(id_, **(script or {"deltas": random.randint(30, 100), "pace_ms": 20}))
        ask = Ask(script, random.choice(("sse", "ndjson")), "chat/gpt-4o", **behaviour)
        transcript = Transcript(ask)
        try:
            self._read(transcript, pause_s)
        except (OSError, HTTPException) as error:
            transcript.failure = type(error).__name__
        seen = transcript.seen()
        with open(self._options.seen, "ab") as file:
            file.write(msgspec.json.encode(seen) + b"\n")
        self._count(ask.interface, name, time.time() - transcript.sent_at, seen.problem())
        if transcript.arrived_at and not pause_s:
            self._count(ask.interface, "first event", transcript.arrived_at[0] - transcript.sent_at)
            for earlier, later in pairwise(transcript.arrived_at[: ask.cancel_after_deltas]):
                self._count(ask.interface, "gap between deltas", later - earlier)

    def _count(self, framing, name, seconds, problem=None):
        self.environment.events.request.fire(
            request_type=framing, name=name, response_time=seconds * 1000, response_length=0, exception=problem
        )

    def _connection(self):
        return closing(HTTPConnection(self._address.hostname, self._address.port, timeout=60))

    def _read(self, transcript, pause_s):
        ask = transcript.ask
        with self._connection() as connection:
            connection.connect()
            if pause_s:
                connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32_768)
            connection.request("POST", PATHS[ask.interface], body_of(ask), ask.headers() | self._authorization)
            with connection.getresponse() as response:
                transcript.begin(response.status, response.headers)
                while data := response.read1(4096):
                    transcript.feed(data)
                    if transcript.has_read(ask.leave_after_deltas):
                        return
                    if transcript.cancel_receipt is None and transcript.has_read(ask.cancel_after_deltas):
                        self._cancel(transcript)
                    if pause_s:
                        time.sleep(pause_s)
                transcript.end()

    def _cancel(self, transcript):
        with self._connection() as connection:
            connection.request("POST", f"/v1/requests/{transcript.request_id}/cancel", headers=self._authorization)
            transcript.cancel_receipt = msgspec.json.decode(connection.getresponse().read())
