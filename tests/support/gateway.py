"""A real `roadie serve` process, and a client for it."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from finalizer.keys import create_key

REPO = Path(__file__).parents[2]
SHARED = REPO.parent / "shared"
SERVER_PYTHON = os.environ.get("ROADIE_SERVER_PYTHON", sys.executable)
PROVIDER_KEY = "sk-scripted-0123456789abcdefghij"
ACCEPT = {"sse": "text/event-stream", "ndjson": "application/x-ndjson"}
PROTOCOLS = {
    "chat": "openai-chat",
    "claude": "anthropic-messages",
    "responses": "openai-responses",
    "gemini": "gemini",
    "converse": "bedrock-converse",
}
_KEPT_VARIABLES = ("PATH", "HOME", "LANG", "TMPDIR", "LD_LIBRARY_PATH", "PYTHONPATH")


def eventually(check, timeout_s=30):
    """The first true value of `check()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := check()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


def clean_env(**extra):
    """Without the developer's own provider keys and proxies."""
    return {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ} | extra


def providers_toml(provider):
    """The scripted provider under one name for each protocol, and as `openai`, which has list prices."""
    return "".join(
        f'[providers.{name}]\nprotocol = "{protocol}"\nbase_url = "{provider.url}/v1"\napi_key_env = "PROVIDER_KEY"\n'
        for name, protocol in (PROTOCOLS | {"openai": "openai-chat"}).items()
    )


def chat_body(model, content="Hello", **fields):
    """A model's name without a slash is one of the scripted provider's, unless it starts with `route`."""
    name = model if "/" in model or model.startswith("route") else f"chat/{model}"
    return {"model": name, "messages": [{"role": "user", "content": content}], **fields}


def frames(response):
    """Each event as it arrives, `"heartbeat"` or `"[DONE]"`. Fails on anything that is not a whole frame."""
    ndjson, rest = response.headers["content-type"] == ACCEPT["ndjson"], b""
    for data in response.iter_bytes():
        *whole, rest = (rest + data).split(b"\n" if ndjson else b"\n\n")
        for frame in whole:
            if frame == b"" if ndjson else frame.startswith(b":"):
                yield "heartbeat"
            elif frame == b"data: [DONE]":
                yield "[DONE]"
            else:
                assert ndjson or frame.startswith(b"data: ")
                yield json.loads(frame.removeprefix(b"data: "))
    assert rest == b""


class Streamed:
    """A stream that has been read to its end, or the HTTP error in its place."""

    def __init__(self, response):
        self.status, self.headers, self.id = response.status_code, response.headers, response.headers["x-request-id"]
        self.frames = list(frames(response)) if self.status == 200 else []
        self.events = [frame for frame in self.frames if isinstance(frame, dict)]
        self.types = [event["type"] for event in self.events]
        self.text = "".join(event["delta"] for event in self.events if event["type"] == "content_delta")
        self.last = self.events[-1] if self.status == 200 else json.loads(response.read())
        self.error = self.last.get("error")


class Gateway:
    """`config` is TOML. `key` is an API key of the project `default`, which `http` sends."""

    def __init__(self, folder, config="", *, database=None, args=(), env=None):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.database = database or f"sqlite:///{self.folder / 'roadie.db'}"
        self.config_path, self._log_path = self.folder / "roadie.toml", self.folder / "serve.log"
        self.write_config(config)
        self.env = clean_env(PROVIDER_KEY=PROVIDER_KEY, TMPDIR=str(self.folder)) | (env or {})
        self.key = self.create_key("test")
        self._args = args
        self.start()

    def write_config(self, config):
        self.config_path.write_text(f"database = {json.dumps(self.database)}\n{config}")

    def start(self):
        command = [SERVER_PYTHON, "-m", "gateway", "serve", "--bind", "127.0.0.1:0", *self._args]
        with self._log_path.open("w") as log:
            self.process = subprocess.Popen(
                command, cwd=self.folder, env=self.env, stdout=log, stderr=log, start_new_session=True
            )

        def listening():
            assert self.process.poll() is None, self.log
            return re.search(r"listening on (http://\S+:(\d+))\n", self.log)

        found = eventually(listening, 60)
        self.url, self.port = found[1], int(found[2])
        self.http = self.client(self.key)

    def stop(self, how=signal.SIGKILL):
        """Signals the whole process group, and returns the exit status."""
        self.http.close()
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, how)
        return self.process.wait(60)

    @property
    def log(self):
        return self._log_path.read_text()

    def create_key(self, name="key", project="default", **limits):
        return create_key(self.database, name, project, **limits)

    def command(self, *args):
        """Run `roadie ARGS` with this gateway's configuration."""
        command = [sys.executable, "-m", "gateway", *args]
        return subprocess.run(command, cwd=self.folder, env=self.env, capture_output=True, text=True, timeout=120)

    def client(self, key):
        headers, limits = {"authorization": f"Bearer {key}"}, httpx.Limits(max_connections=None)
        return httpx.Client(
            base_url=self.url, headers=headers, timeout=60, limits=limits, trust_env=False, verify=False
        )

    def chat(self, model, content="Hello", headers=None, **fields):
        """A call without streaming."""
        return self.http.post("/v1/chat", json=chat_body(model, content, **fields), headers=headers)

    def open(self, model, content="Hello", framing="sse", headers=None, **fields):
        """A context manager for a stream's response. Leaving it early closes the connection."""
        body, headers = chat_body(model, content, stream=True, **fields), {"accept": ACCEPT[framing], **(headers or {})}
        return self.http.stream("POST", "/v1/chat", json=body, headers=headers)

    def stream(self, *args, **options):
        with self.open(*args, **options) as response:
            return Streamed(response)

    @contextmanager
    def socket(self, body=None, path="/v1/chat", headers=""):
        """A bare connection, on which `body` has been posted if there is one."""
        with socket.create_connection(("127.0.0.1", self.port), timeout=30) as sock:
            if body is not None:
                sock.sendall(self.raw_request(body, path, headers))
            yield sock

    def raw_request(self, body, path="/v1/chat", headers=""):
        data = json.dumps(body).encode()
        head = f"POST {path} HTTP/1.1\r\nhost: test\r\nauthorization: Bearer {self.key}\r\n{headers}"
        return f"{head}content-length: {len(data)}\r\n\r\n".encode() + data

    def receipt(self, request_id):
        """Waits until it is final."""

        def final():
            receipt = self.http.get(f"/v1/requests/{request_id}").json()
            return receipt.get("status") == "final" and receipt

        return eventually(final)

    def receipts(self):
        """Every final receipt, as a billing job would collect them."""
        collected, params = [], {"limit": 200}
        while (page := self.http.get("/v1/requests", params=params).json())["data"]:
            collected += page["data"]
            params["cursor"] = page["next_cursor"]
        return collected
