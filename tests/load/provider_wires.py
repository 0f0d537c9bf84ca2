"""The bytes of an answer in each of the five protocols, with events about as large as the vendors' own."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.json import encode

from tests.adapters.replies import frame
from tests.load.script import VECTOR

MODEL = "gpt-4o"


class Wire(NamedTuple):
    opening: Callable
    """Takes the script."""
    delta: Callable
    """Takes the text."""
    closing: Callable
    error: bytes
    content_type: bytes = b"text/event-stream"


def _data(**event):
    return b"data: %b\n\n" % encode(event)


def _event(name, **fields):
    return b"event: %b\n%b" % (name.encode(), _data(type=name, **fields))


def _tokens(script, input_name, output_name, total_name=None):
    used = {input_name: script.input_tokens, output_name: script.deltas * script.words}
    return used | ({total_name: sum(used.values())} if total_name else {})


_CHAT = {"id": "chatcmpl-" + "0" * 29, "created": 1_700_000_000, "model": MODEL, "system_fingerprint": "fp_0000000000"}


def _chat_chunk(choices, usage=None):
    return _data(**_CHAT, object="chat.completion.chunk", choices=choices, usage=usage)


def _chat_delta(finish=None, **delta):
    return _chat_chunk([{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}])


def _chat_usage(script):
    return _tokens(script, "prompt_tokens", "completion_tokens", "total_tokens")


def _claude_opening(script):
    usage = {"input_tokens": script.input_tokens, "output_tokens": 1}
    message = {"id": "msg_0", "type": "message", "role": "assistant", "model": MODEL, "content": [], "usage": usage}
    block = _event("content_block_start", index=0, content_block={"type": "text", "text": ""})
    return _event("message_start", message=message) + block


def _claude_closing(script):
    usage = _tokens(script, "input_tokens", "output_tokens")
    stop = _event("message_delta", delta={"stop_reason": "end_turn"}, usage=usage)
    return _event("content_block_stop", index=0) + stop + _event("message_stop")


_RESPONSE = {"id": "resp_0", "object": "response", "model": MODEL}
_ITEM = {"id": "msg_" + "0" * 50, "type": "message", "role": "assistant", "content": []}
_PART = {"item_id": _ITEM["id"], "output_index": 0, "content_index": 0}


def _responses_opening(_script):
    created = _event("response.created", response=_RESPONSE | {"status": "in_progress"})
    return created + _event("response.output_item.added", output_index=0, item=_ITEM)


def _responses_closing(script):
    """This protocol repeats the whole text."""
    item = _ITEM | {"content": [{"type": "output_text", "text": script.text()}]}
    usage = _tokens(script, "input_tokens", "output_tokens", "total_tokens")
    return (
        _event("response.output_text.done", **_PART, text=script.text())
        + _event("response.output_item.done", output_index=0, item=item)
        + _event("response.completed", response=_RESPONSE | {"status": "completed", "output": [item], "usage": usage})
    )


def _gemini_chunk(text, usage, **candidate):
    candidates = [{"content": {"parts": [{"text": text}], "role": "model"}, "index": 0, **candidate}]
    return _data(candidates=candidates, usageMetadata=usage, modelVersion=MODEL, responseId="0" * 23)


def _converse_closing(script):
    usage = _tokens(script, "inputTokens", "outputTokens", "totalTokens")
    stop = frame("contentBlockStop", contentBlockIndex=0) + frame("messageStop", stopReason="end_turn")
    return stop + frame("metadata", usage=usage)


WIRES = {
    b"/chat/completions": Wire(
        lambda _: _chat_delta(role="assistant", content=""),
        lambda text: _chat_delta(content=text),
        lambda script: _chat_delta("stop") + _chat_chunk([], _chat_usage(script)) + b"data: [DONE]\n\n",
        _data(error={"type": "server_error", "message": "Scripted"}),
    ),
    b"/messages": Wire(
        _claude_opening,
        lambda text: _event("content_block_delta", index=0, delta={"type": "text_delta", "text": text}),
        _claude_closing,
        _event("error", error={"type": "overloaded_error", "message": "Scripted"}),
    ),
    b"/responses": Wire(
        _responses_opening,
        lambda text: _event("response.output_text.delta", **_PART, delta=text, logprobs=[], sequence_number=9),
        _responses_closing,
        _event("error", code="server_error", message="Scripted"),
    ),
    b":streamGenerateContent?alt=sse": Wire(
        lambda _: b"",
        lambda text: _gemini_chunk(text, {"promptTokenCount": 25, "totalTokenCount": 25}),
        lambda script: _gemini_chunk(
            "", _tokens(script, "promptTokenCount", "candidatesTokenCount", "totalTokenCount"), finishReason="STOP"
        ),
        _data(error={"code": 503, "status": "UNAVAILABLE", "message": "Scripted"}),
    ),
    b"/converse-stream": Wire(
        lambda _: frame("messageStart", role="assistant"),
        lambda text: frame("contentBlockDelta", contentBlockIndex=0, delta={"text": text}, p="a" * 30),
        _converse_closing,
        frame("internalServerException", "exception", message="Scripted"),
        b"application/vnd.amazon.eventstream",
    ),
}
"""By the end of the request's path."""


def _whole_chat(script):
    choice = {"index": 0, "message": {"role": "assistant", "content": script.text()}, "finish_reason": "stop"}
    return _CHAT | {"object": "chat.completion", "choices": [choice], "usage": _chat_usage(script)}


def _embeddings(script):
    data = [{"object": "embedding", "index": index, "embedding": VECTOR} for index in range(script.deltas)]
    usage = {"prompt_tokens": script.input_tokens, "total_tokens": script.input_tokens}
    return {"object": "list", "data": data, "model": "text-embedding-3-small", "usage": usage}


def _images(script):
    usage = {"input_tokens": script.input_tokens, "output_tokens": 272, "total_tokens": script.input_tokens + 272}
    return {"created": _CHAT["created"], "data": [{"b64_json": script.image()}] * script.deltas, "usage": usage}


WHOLE = {b"/chat/completions": _whole_chat, b"/embeddings": _embeddings, b"/images/generations": _images}
