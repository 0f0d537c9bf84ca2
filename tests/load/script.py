"""What one request asks of the provider and does as a client, and what each side saw of it.

A script travels inside the prompt, so it reaches the provider through any gateway, under any model's name.
"""

from functools import lru_cache
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

WORDS = (" the", " and", " for", " you", " are", " not", " but")
"""Each is four bytes and one token, so estimates by size and by tokenizer both count deltas."""
CJK_WORDS = ("今日天气", "ありがと", "안녕하세", "春夏秋冬", "東西南北")
VECTOR = [round((n * 7919 % 2001 - 1000) / 1024.1, 9) for n in range(1536)]
PATHS = {
    "sse": "/v1/chat",
    "ndjson": "/v1/chat",
    "whole": "/v1/chat",
    "openai": "/v1/chat/completions",
    "openai-whole": "/v1/chat/completions",
    "anthropic": "/v1/messages",
    "embeddings": "/v1/embeddings",
    "images": "/v1/images/generations",
}
STREAMED = ("sse", "ndjson", "openai", "anthropic")
_MESSAGE_BYTES = 4000


class Script(Struct, frozen=True, array_like=True):
    id: int = 0
    """The provider logs a call only if this is not 0."""
    deltas: Annotated[int, Meta(ge=0, le=100_000)] = 20
    """Or vectors, or images."""
    words: Annotated[int, Meta(ge=1, le=5_000_000)] = 1
    """In each delta. An image has four characters for each."""
    pace_ms: Annotated[int, Meta(ge=0, le=10_000)] = 0
    wait_ms: Annotated[int, Meta(ge=0, le=60_000)] = 0
    ending: Literal["finish", "drop", "cut", "error", "garbage", "stall"] = "finish"
    refusals: int = 0
    """This many calls get `status` before one is answered."""
    status: int = 503
    input_tokens: int = 25
    cjk: bool = False

    def marker(self):
        return f"script({' '.join(str(value).lower() for value in msgspec.structs.astuple(self))})"

    @classmethod
    def found_in(cls, body):
        start = body.index(b"script(") + len(b"script(")
        return msgspec.convert(body[start : body.index(b")", start)].decode().split(), cls, strict=False)

    def delta(self, index):
        words = CJK_WORDS if self.cjk else WORDS
        return words[index % len(words)] * self.words

    def text(self):
        return _text(Script(deltas=self.deltas, words=self.words, cjk=self.cjk))

    def image(self):
        return "QUJD" * self.words


@lru_cache(maxsize=256)
def _text(script):
    return "".join(map(script.delta, range(script.deltas)))


class Ask(Struct, frozen=True, omit_defaults=True):
    script: Script = Script()
    interface: str = "sse"
    model: str = "openai/gpt-4o"
    key: str = "test"
    user: str | None = None
    prompt_bytes: int = 0
    tools: int = 0
    timeout_ms: int | None = None
    leave_after_s: float | None = None
    leave_after_deltas: int | None = None
    cancel_after_deltas: int | None = None

    def headers(self):
        headers = {"content-type": "application/json"}
        if self.interface == "ndjson":
            headers["accept"] = "application/x-ndjson"
        if self.timeout_ms:
            headers["x-timeout-ms"] = str(self.timeout_ms)
        return headers


@lru_cache(maxsize=8)
def body_of(ask):
    script, body = ask.script, {"model": ask.model}
    if ask.interface == "embeddings":
        body["input"] = [script.marker(), *["some text"] * (script.deltas - 1)]
    elif ask.interface == "images":
        body |= {"prompt": script.marker(), "n": script.deltas}
    else:
        native = PATHS[ask.interface] == "/v1/chat"
        body |= {"messages": _messages(ask), "stream": ask.interface in STREAMED}
        body["max_output_tokens" if native else "max_tokens"] = script.deltas * script.words + 2
        if ask.interface == "openai":
            body["stream_options"] = {"include_usage": True}
        if ask.tools:
            body["tools"] = [_tool(number) for number in range(ask.tools)]
        if native and script.id:
            body["metadata"] = {"script": script.id}
    if ask.user:
        body["user"] = ask.user
    return msgspec.json.encode(body)


def _messages(ask):
    """A conversation of about `prompt_bytes` that ends with the script."""
    turns = 2 * -(-ask.prompt_bytes // (2 * _MESSAGE_BYTES))
    line = "".join(CJK_WORDS if ask.script.cjk else WORDS) + "\n"
    content = line * (ask.prompt_bytes // max(turns, 1) // len(line.encode()))
    earlier = [{"role": ("user", "assistant")[turn % 2], "content": content} for turn in range(turns)]
    return [*earlier, {"role": "user", "content": ask.script.marker()}]


def _tool(number):
    properties = {f"field_{n}": {"type": "string", "description": "".join(WORDS)} for n in range(6)}
    schema = {"type": "object", "properties": properties, "required": ["field_0"]}
    function = {"name": f"tool_{number}", "description": "".join(WORDS) * 4, "parameters": schema}
    return {"type": "function", "function": function}


class Call(Struct):
    """The provider's own record. Times are epoch seconds."""

    script_id: int
    started_at: float
    refused: bool = False
    finished: bool = False
    sent_at: list[float] = []
    """One for each delta."""
    closed_at: float | None = None
    """When the gateway hung up on an unfinished answer."""


class ProviderLog(Struct):
    calls: list[Call] = []
    connections: int = 0


class Seen(Struct):
    """The client's own record."""

    ask: Ask
    status: int | None
    request_id: str | None
    deltas: int
    intact: bool
    """The output is the script's: all of it if the answer is complete, and otherwise its beginning."""
    complete: bool
    last: dict | None
    """The terminal frame, the whole reply or the HTTP error."""
    failure: str | None
    """What went wrong with the connection."""
    cancel_receipt: dict | None

    def problem(self):
        """Why this is not what the client of a healthy gateway and provider would see, or `None`."""
        if self.failure or self.status != 200:
            return self.failure or f"status {self.status}: {self.last}"
        if not self.intact:
            return "the output is not what the provider sent"
        stopped = self.ask.leave_after_deltas or self.ask.cancel_after_deltas or self.ask.script.ending == "stall"
        return None if self.complete or stopped else f"the answer is not complete: {self.last}"
