"""The scripted provider that all tests share. It runs on its own thread and listens on loopback.

A test gives a model's name a list of steps, and then asks the gateway for that model:

    model = provider.script(text("Hello"), 0.5, text(" there"), done())

A step is bytes of the body, seconds to wait, a `Head`, `DROP`, `HANG`, `Raw` or a `threading.Event` to wait for.
A 200 head is sent before the first bytes unless a `Head` came first. When the steps run out, the body ends cleanly.
A model with no script takes one from its last message, as JSON: see `from_prompt`.
"""

import itertools
import json
import socket
import struct
import threading
import time
from dataclasses import dataclass, field
from urllib.parse import unquote

import h11
import trio

DROP = "drop"
HANG = "hang"


@dataclass
class Head:
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Raw:
    """Bytes written to the socket as they are, outside HTTP's framing."""

    data: bytes


@dataclass
class Seen:
    """One request that the provider received. Times are `time.monotonic()`."""

    model: str
    path: str
    headers: dict
    body: dict
    connection: int
    started_at: float
    steps_done: int = 0
    ended_at: float | None = None
    finished: bool = False


def sse(data, event=None):
    name = f"event: {event}\n" if event else ""
    return f"{name}data: {json.dumps(data, ensure_ascii=False)}\n\n".encode()


def chunk(delta, finish=None):
    return sse({"id": "chatcmpl-1", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})


def role():
    return chunk({"role": "assistant", "content": ""})


def text(*pieces):
    return b"".join(chunk({"content": piece}) for piece in pieces)


def tool_call(index, name, arguments, id=None):
    function = {"name": name, "arguments": arguments}
    return chunk({"tool_calls": [{"index": index, "id": id or f"call_{index}", "function": function}]})


def done(input_tokens=11, output_tokens=7, finish="stop"):
    usage = {"prompt_tokens": input_tokens, "completion_tokens": output_tokens}
    return chunk({}, finish) + sse({"id": "chatcmpl-1", "choices": [], "usage": usage}) + b"data: [DONE]\n\n"


def paced(count, gap_s, word="word "):
    return [step for _ in range(count) for step in (text(word), gap_s)]


def reply(body, status=200, **headers):
    """The steps of a JSON response."""
    names = {name.replace("_", "-"): value for name, value in headers.items()}
    return [Head(status, {"content-type": "application/json", **names}), json.dumps(body).encode()]


def refusal(status, message="scripted", **headers):
    return reply({"error": {"message": message}}, status, **headers)


def anthropic(kind, **fields):
    return sse({"type": kind, **fields}, kind)


def from_prompt(body):
    """Steps for `{"deltas": 20, "gap_s": 0, "wait_s": 0, "then": "done" | "drop" | "hang" | "eof", "status": 200}`."""
    try:
        asked = dict(json.loads(body["messages"][-1]["content"]))
    except (ValueError, LookupError, TypeError):
        asked = {}
    if "status" in asked:
        return refusal(asked["status"])
    count, gap_s = asked.get("deltas", 3), asked.get("gap_s", 0)
    words = paced(count, gap_s) if gap_s else [text(*["word "] * count)]
    ending = {"done": [done(output_tokens=count)], "drop": [0.02, DROP], "hang": [HANG], "eof": []}
    return [asked.get("wait_s", 0), role(), *words, *ending[asked.get("then", "done")]]


class ScriptedProvider:
    def __init__(self, tls=None):
        self.seen = []
        self._scripts = {}
        self._tls = tls
        self._numbers, self._connections = itertools.count(1), itertools.count(1)
        ready = threading.Event()
        self._thread = threading.Thread(target=trio.run, args=(self._serve, ready), daemon=True)
        self._thread.start()
        assert ready.wait(30)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"

    def script(self, *steps, model=None):
        """Returns the model's name. Scripting a model again adds its next answer; the last one repeats."""
        model = model or f"m{next(self._numbers)}"
        flat = [one for step in steps for one in (step if isinstance(step, list) else [step])]
        self._scripts.setdefault(model, []).append(flat)
        return model

    def forget(self):
        self.seen = []
        self._scripts.clear()

    def calls(self, model):
        return [seen for seen in self.seen if seen.model == model]

    @property
    def generating(self):
        return sum(seen.ended_at is None for seen in self.seen)

    def close(self):
        self._token.run_sync_soon(self._scope.cancel)
        self._thread.join()

    async def _serve(self, ready):
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        self.port, self._token = listeners[0].socket.getsockname()[1], trio.lowlevel.current_trio_token()
        with trio.CancelScope() as self._scope:
            ready.set()
            await trio.serve_listeners(self._connection, listeners)

    async def _connection(self, tcp):
        stream = trio.SSLStream(tcp, self._tls, server_side=True, https_compatible=True) if self._tls else tcp
        number = next(self._connections)
        try:
            while (seen := await self._receive(stream, number)) and await self._answer(stream, seen):
                pass
            tcp.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        except* (trio.BrokenResourceError, h11.RemoteProtocolError, OSError):
            pass

    async def _receive(self, stream, number):
        http, pieces = h11.Connection(h11.SERVER), []
        while not isinstance(event := http.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                http.receive_data(await stream.receive_some(1 << 20))
            elif isinstance(event, h11.Request):
                path, headers = event.target.decode(), {}
                for name, value in event.headers:  # as in HTTP, a repeated header is one list
                    earlier = headers.get(name.decode())
                    headers[name.decode()] = value.decode() if earlier is None else f"{earlier}, {value.decode()}"
            elif isinstance(event, h11.Data):
                pieces.append(event.data)
            else:
                return None
        body = json.loads(b"".join(pieces) or b"{}")
        in_path = [part for part in unquote(path).replace(":", "/").split("/") if part in self._scripts]
        seen = Seen(in_path[0] if in_path else body.get("model", ""), path, headers, body, number, time.monotonic())
        self.seen.append(seen)
        return seen

    async def _answer(self, stream, seen):
        answers = self._scripts.get(seen.model) or [from_prompt(seen.body)]
        steps = answers.pop(0) if len(answers) > 1 else answers[0]

        async def notice_leaving(scope):
            await stream.receive_some()
            scope.cancel()

        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(notice_leaving, nursery.cancel_scope)
                seen.finished = await self._play(stream, steps, seen)
                nursery.cancel_scope.cancel()
        finally:
            seen.ended_at = time.monotonic()
        if seen.finished:
            await stream.send_all(b"0\r\n\r\n")
        return seen.finished

    async def _play(self, stream, steps, seen):
        headed = False
        for step in steps:
            if isinstance(step, Head) or (isinstance(step, bytes) and not headed):
                head, headed = step if isinstance(step, Head) else Head(), True
                headers = {"content-type": "text/event-stream", "transfer-encoding": "chunked", **head.headers}
                lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
                await stream.send_all(f"HTTP/1.1 {head.status} Scripted\r\n{lines}\r\n".encode())
            if isinstance(step, bytes) and step:
                await stream.send_all(b"%x\r\n%b\r\n" % (len(step), step))
            elif isinstance(step, Raw):
                await stream.send_all(step.data)
            elif isinstance(step, int | float):
                await trio.sleep(step)
            elif isinstance(step, threading.Event):
                while not step.is_set():
                    await trio.sleep(0.005)
            elif step == HANG:
                await trio.sleep_forever()
            elif step == DROP:
                return False
            seen.steps_done += 1
        return True
