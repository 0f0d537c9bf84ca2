"""A provider that plays each request's script from prebuilt bytes, and keeps its own log of what it sent.

It runs as a process of its own: it prints its plain and TLS ports, and exits when its input closes.
`GET /log` returns the log and starts a new one.
"""

import asyncio
import gc
import re
import ssl
import sys
import time
from collections import Counter
from functools import lru_cache

import httptools
import uvloop
from msgspec.json import encode
from msgspec.structs import replace

from tests.load.provider_wires import WHOLE, WIRES
from tests.load.script import Call, ProviderLog, Script

_ASKS_FOR_STREAM = re.compile(rb'"stream": ?true')
_STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: %b\r\ntransfer-encoding: chunked\r\n\r\n"
_LAST_CHUNK = b"0\r\n\r\n"


def _chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data) if data else b""


def _json(status, document):
    body = encode(document)
    return b"HTTP/1.1 %d X\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b" % (
        status,
        len(body),
        body,
    )


def _refusal(status):
    kind = "invalid_request_error" if status < 500 else "server_error"
    return _json(status, {"error": {"type": kind, "message": "Refused by the script"}})


@lru_cache(maxsize=16)
def _whole(path, script):
    return _json(200, WHOLE[path](script))


@lru_cache(maxsize=256)
def _delta(path, text):
    return _chunk(WIRES[path].delta(text))


@lru_cache(maxsize=64)
def _stream(path, script):
    """What comes before the paced deltas, and after them. With no pace, the deltas are in the first part."""
    wire = WIRES[path]
    head = _STREAM_HEAD % wire.content_type + _chunk(wire.opening(script))
    if not script.pace_ms:
        head += b"".join(_delta(path, script.delta(index)) for index in range(script.deltas))
    if script.ending in ("drop", "stall"):
        return head, b""
    last = {"finish": wire.closing(script), "cut": b"", "error": wire.error, "garbage": b"data: {not json\n\n"}
    return head, _chunk(last[script.ending]) + _LAST_CHUNK


class Connection(asyncio.Protocol):
    log = ProviderLog()
    refused = Counter()  # noqa: RUF012

    def connection_made(self, transport):
        self._transport, self._parser = transport, httptools.HttpRequestParser(self)
        self._loop = asyncio.get_running_loop()
        self._call = self._timer = None
        self._used = False

    def data_received(self, data):
        self._parser.feed_data(data)

    def connection_lost(self, _error):
        if self._timer:
            self._timer.cancel()
        if self._call:
            self._call.closed_at = time.time()

    def on_message_begin(self):
        self._url, self._body = b"", []

    def on_url(self, url):
        self._url += url

    def on_body(self, body):
        self._body.append(body)

    def on_message_complete(self):
        body, self._body = b"".join(self._body), []
        if self._url == b"/log":
            self._transport.write(_json(200, Connection.log))
            Connection.log = ProviderLog()
            return
        self.log.connections += not self._used
        self._used = True
        try:
            path = next(path for path in (*WIRES, *WHOLE) if self._url.endswith(path))
            script = Script.found_in(body)
        except (StopIteration, ValueError):
            self._transport.write(_refusal(400))
        else:
            self._play(path, script, path not in WHOLE or (path in WIRES and _ASKS_FOR_STREAM.search(body)))

    def _play(self, path, script, streamed):
        call = Call(script.id, time.time())
        if script.id:
            self.log.calls.append(call)
        if self.refused[script.id] < script.refusals:
            self.refused[script.id] += 1
            call.refused = True
            self._transport.write(_refusal(script.status))
        elif not streamed:
            self._transport.write(_whole(path, replace(script, id=0)))
        else:
            self._call = call
            if script.wait_ms:
                self._timer = self._loop.call_later(script.wait_ms / 1000, self._begin, path, script)
            else:
                self._begin(path, script)

    def _begin(self, path, script):
        head, tail = _stream(path, replace(script, id=0))
        if script.pace_ms:
            self._transport.write(head)
            self._pace(path, script, tail, self._loop.time())
        else:
            self._call.sent_at = [time.time()] * script.deltas
            self._end(script, head, tail)

    def _pace(self, path, script, tail, due):
        sent_at = self._call.sent_at
        if self._transport.is_closing():
            return
        if len(sent_at) == script.deltas:
            self._end(script, tail)
            return
        delta = _delta(path, script.delta(len(sent_at)))
        sent_at.append(time.time())
        self._transport.write(delta)
        due += script.pace_ms / 1000
        self._timer = self._loop.call_at(due, self._pace, path, script, tail, due)

    def _end(self, script, *parts):
        if self._transport.is_closing():
            return
        self._transport.writelines(parts)
        self._call.finished = script.ending == "finish"
        if script.ending != "stall":
            self._call = None
        if script.ending == "drop":
            self._transport.close()


async def serve(port, certificate):
    loop, context = asyncio.get_running_loop(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate)
    plain = await loop.create_server(Connection, "127.0.0.1", port, backlog=4096)
    secure = await loop.create_server(Connection, "127.0.0.1", 0, backlog=4096, ssl=context)
    gc.freeze()
    print(*(server.sockets[0].getsockname()[1] for server in (plain, secure)), flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1]), sys.argv[2]))
