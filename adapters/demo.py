"""`demo/echo`: repeats the last message, a word at a time, so that the gateway can be tried without an account.

It is an OpenAI-compatible provider inside the process, so its answers pass through the same adapter, relay and
finalizer as any other. It counts a word as a token.
"""

import re
from collections import deque
from typing import Any, Self

import httpx
import msgspec
import trio

DEMO_HOST = "demo.invalid"
DEMO_PROVIDER = "demo"
DEMO_MODEL = "echo"
_LABEL = "[demo/echo is not a language model. It repeats your message.] "
_GAP_S = 0.03
_MAX_CHARACTERS = 20_000


def _text(message: dict[str, Any]) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else " ".join(part.get("text", "") for part in content)


def _event(**fields: object) -> bytes:
    return b"data: %b\n\n" % msgspec.json.encode(fields)


class _Echo(httpx.AsyncByteStream):
    def __init__(self, request: dict[str, Any]) -> None:
        texts = [_text(message) for message in request["messages"]]
        words = re.findall(r"\S+\s*", _LABEL + texts[-1][:_MAX_CHARACTERS])
        said = words[: request.get("max_tokens") or request.get("max_completion_tokens")]
        usage = {"prompt_tokens": sum(text.count(" ") + 1 for text in texts), "completion_tokens": len(said)}
        finish: dict[str, object] = {"delta": {}, "finish_reason": "stop" if said == words else "length"}
        self._events = deque(_event(choices=[{"delta": {"content": word}}]) for word in said)
        self._events.append(_event(choices=[finish], usage=usage) + b"data: [DONE]\n\n")

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        if not self._events:
            raise StopAsyncIteration
        await trio.sleep(_GAP_S)
        return self._events.popleft()


class DemoTransport(httpx.AsyncBaseTransport):
    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        body = msgspec.json.decode(await request.aread())
        if body["model"] != DEMO_MODEL or "messages" not in body:
            error = {"message": "the only demo model is demo/echo, for chat", "code": "model_not_found"}
            return httpx.Response(404, json={"error": error})
        return httpx.Response(200, headers={"content-type": "text/event-stream"}, stream=_Echo(body))
