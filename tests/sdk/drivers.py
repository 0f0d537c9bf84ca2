"""Runs one job on each client, and reports what it saw in one shape, so that every test covers them all."""

import json
import subprocess
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

import anyio
import httpx
import msgspec
import pytest
from roadie_client import AsyncRoadie, Roadie, RoadieError, UnknownEvent

from tests.support.node import built_sdk, program


@dataclass
class Job:
    call: str
    params: dict | str
    url: str
    key: str
    options: dict = field(default_factory=dict)
    tokens: list | None = None
    """What the token callback returns, in turn. It replaces the key."""
    piece_bytes: int | None = None
    after: int | None = None
    then: str | None = None
    """`break`, `abort` or `cancel`, after that many events."""
    times: int = 1


@dataclass
class Seen:
    events: list = field(default_factory=list)
    result: dict | None = None
    error: dict | None = None
    request_id: str | None = None
    receipt: dict | None = None
    loop_ended: bool = False
    tokens_used: int = 0

    @property
    def types(self):
        return [event["type"] for event in self.events]


class _Pieces(httpx.SyncByteStream, httpx.AsyncByteStream):
    def __init__(self, response, size):
        self._stream, self._size = response.stream, size
        response.stream = self

    def _split(self, data):
        return (data[at : at + self._size] for at in range(0, len(data), self._size))

    def __iter__(self):
        for data in self._stream:
            yield from self._split(data)

    async def __aiter__(self):
        async for data in self._stream:
            for piece in self._split(data):
                yield piece

    def close(self):
        self._stream.close()

    async def aclose(self):
        await self._stream.aclose()


class _Run:
    """What the blocking and asynchronous drivers share."""

    def __init__(self, job):
        self.job, self.seen = job, Seen()

    def token(self):
        self.seen.tokens_used += 1
        return self.job.tokens[self.seen.tokens_used - 1]

    def split(self, response):
        if self.job.piece_bytes:
            _Pieces(response, self.job.piece_bytes)

    def settings(self, get_token):
        return {"base_url": self.job.url} | ({"get_token": get_token} if self.job.tokens else {"api_key": self.job.key})

    def call(self, roadie):
        resource, name = self.job.call.split(".")
        method, params = getattr(getattr(roadie, resource), name), self.job.params
        return method(params, **self.job.options) if isinstance(params, str) else method(**params, **self.job.options)

    def note(self, stream, event):
        """Returns what to do now."""
        self.seen.request_id = stream.request_id
        self.seen.events.append(event.data if isinstance(event, UnknownEvent) else msgspec.to_builtins(event))
        return self.job.then if len(self.seen.events) == self.job.after else None

    @contextmanager
    def catching(self):
        try:
            yield
        except RoadieError as error:
            facts = {name: value for name, value in vars(error).items() if value is not None}
            self.seen.error = msgspec.to_builtins(facts) | {"name": type(error).__name__}
        except (ValueError, TypeError) as error:
            self.seen.error = {"name": "misuse", "message": str(error)}


def run_blocking(job):
    run = _Run(job)

    def read(roadie, stream):
        for event in stream:
            action = run.note(stream, event)
            if action == "break":
                break
            if action == "abort":
                stream.abort()
            if action == "cancel":
                run.seen.receipt = msgspec.to_builtins(roadie.requests.cancel(stream.request_id))
        run.seen.loop_ended = True
        return stream.final_message()

    with httpx.Client(event_hooks={"response": [run.split]}, trust_env=False, verify=False) as http, run.catching():
        roadie = Roadie(**run.settings(run.token), http_client=http)
        for _ in range(job.times):
            result = run.call(roadie)
            run.seen.result = msgspec.to_builtins(read(roadie, result) if job.call == "chat.stream" else result)
    return run.seen


async def _run_async(job):
    run = _Run(job)

    async def token():
        return run.token()

    async def split(response):
        run.split(response)

    async def read(roadie, stream):
        with anyio.CancelScope() as scope:
            async with stream:
                async for event in stream:
                    action = run.note(stream, event)
                    if action == "break":
                        break
                    if action == "abort":
                        scope.cancel()
                    if action == "cancel":
                        run.seen.receipt = msgspec.to_builtins(await roadie.requests.cancel(stream.request_id))
        run.seen.loop_ended = True
        return await stream.final_message()

    async with httpx.AsyncClient(event_hooks={"response": [split]}, trust_env=False, verify=False) as http:
        with run.catching():
            roadie = AsyncRoadie(**run.settings(token), http_client=http)
            for _ in range(job.times):
                result = run.call(roadie)
                result = await (read(roadie, result) if job.call == "chat.stream" else result)
                run.seen.result = msgspec.to_builtins(result)
    return run.seen


@contextmanager
def node_driver():
    command = [program("node"), Path(__file__).with_name("driver.mjs"), (built_sdk() / "index.js").as_uri()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as node:

        def run(job):
            print(json.dumps(asdict(job)), file=node.stdin, flush=True)
            return Seen(**json.loads(node.stdout.readline()))

        yield run
        node.stdin.close()
        assert node.wait(30) == 0, "no timer, socket or unhandled rejection may outlive the calls"


per_language = pytest.mark.parametrize("run_job", ["typescript", "blocking"], indirect=True)
"""For a test of logic that the Python clients share."""

PYTHON_DRIVERS = {
    "blocking": run_blocking,
    "asyncio": lambda job: anyio.run(_run_async, job, backend="asyncio"),
    "trio": lambda job: anyio.run(_run_async, job, backend="trio"),
}
