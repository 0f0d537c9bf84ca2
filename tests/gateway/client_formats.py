"""Reads a reply in any client format into one shape, and checks it against the vendor's types on the way."""

import json
import secrets
from dataclasses import dataclass, field

from anthropic.types import Message, RawMessageStreamEvent
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from pydantic import TypeAdapter

PATHS = {"native": "/v1/chat", "openai": "/v1/chat/completions", "anthropic": "/v1/messages"}
_REASONING = {"reasoning": {"include": True}}
_ASKS = {
    "native": _REASONING,
    "openai": _REASONING | {"stream_options": {"include_usage": True}},
    "anthropic": {"thinking": {"type": "adaptive"}},
}
_FINISH = {"end_turn": "stop", "stop_sequence": "stop", "max_tokens": "length", "tool_use": "tool_calls"}
_FINISH["refusal"] = "content_filter"
_EVENT = TypeAdapter(RawMessageStreamEvent)


@dataclass
class Read:
    text: str = ""
    reasoning: str = ""
    calls: list = field(default_factory=list)
    finish: str | None = None
    usage: tuple | None = None
    """Input, output and cached tokens."""
    error: str | None = None

    def add_call(self, index, id, name, arguments):
        if index == len(self.calls):
            self.calls.append({"id": id, "name": name, "arguments": ""})
        self.calls[index]["arguments"] += arguments


def claude_name():
    """A new name for a scripted model. On Bedrock, the name decides whether a model can reason."""
    return f"claude-opus-4-7-{secrets.token_hex(6)}"


def ask(gateway, format, model, stream):
    """The request's id, and what the client got."""
    body = {"model": model, "messages": [{"role": "user", "content": "Hello"}], "stream": stream, **_ASKS[format]}
    response = gateway.http.post(PATHS[format], json=body)
    if response.status_code != 200:
        read = Read(error=response.json()["error"]["code"])
    else:
        read = read_stream(format, response.content) if stream else _WHOLE[format](response.json())
    return response.headers["x-request-id"], read


def read_stream(format, body):
    assert body.endswith(b"\n\n")
    events = []
    for frame in body[:-2].split(b"\n\n"):
        *name, data = frame.split(b"\n")
        if data.startswith(b"data: {"):
            events.append(json.loads(data[6:]))
            assert name == ([b"event: " + events[-1]["type"].encode()] if format == "anthropic" else [])
    read = Read()
    if "error" in events[-1]:
        read.error = events.pop()["error"]["code"]
    _STREAMED[format](events, read)
    assert body.endswith((b"[DONE]\n\n", b'"message_stop"}\n\n')) == (read.error is None)
    return read


def _native_usage(usage):
    return usage["input_tokens"], usage["output_tokens"], usage.get("cached_input_tokens", 0)


def _openai_usage(usage):
    return usage.prompt_tokens, usage.completion_tokens, usage.prompt_tokens_details.cached_tokens


def _anthropic_usage(usage):
    cached = usage.cache_read_input_tokens
    return usage.input_tokens + usage.cache_creation_input_tokens + cached, usage.output_tokens, cached


def _native_stream(events, read):
    for event in events:
        if event["type"] == "content_delta":
            read.text += event["delta"]
        elif event["type"] == "reasoning_delta":
            read.reasoning += event["delta"]
        elif event["type"] == "tool_call_delta":
            read.add_call(event["index"], event.get("id"), event.get("name"), event["argumentsDelta"])
        elif event["type"] == "message_end":
            read.finish, read.usage = event["finish_reason"], _native_usage(event["usage"])


def _openai_stream(events, read):
    for chunk in map(ChatCompletionChunk.model_validate, events):
        read.usage = chunk.usage and _openai_usage(chunk.usage)
        for choice in chunk.choices:
            read.text += choice.delta.content or ""
            read.reasoning += getattr(choice.delta, "reasoning_content", "")
            read.finish = choice.finish_reason
            for call in choice.delta.tool_calls or ():
                read.add_call(call.index, call.id, call.function.name, call.function.arguments)


def _anthropic_stream(events, read):
    """Fails unless the blocks come one after another, each with deltas of its own kind."""
    count, kind = 0, None
    for event in (_EVENT.validate_python(event) for event in events if event["type"] != "ping"):
        assert getattr(event, "index", count) == count
        if event.type == "content_block_start":
            assert kind is None
            if (kind := event.content_block.type) == "tool_use":
                read.add_call(len(read.calls), event.content_block.id, event.content_block.name, "")
        elif event.type == "content_block_stop":
            count, kind = count + 1, None
        elif event.type == "message_delta":
            assert kind is None
            read.finish, read.usage = _FINISH[event.delta.stop_reason], _anthropic_usage(event.usage)
        elif kind == "text":
            read.text += event.delta.text
        elif kind == "tool_use":
            read.calls[-1]["arguments"] += event.delta.partial_json
        elif event.type == "content_block_delta":
            assert kind == "thinking"
            read.reasoning += "" if event.delta.type == "signature_delta" else event.delta.thinking


def _calls(message):
    return [{"id": call["id"], **call["function"]} for call in message.get("tool_calls", ())]


def _native_whole(reply):
    text, calls = "".join(part["text"] for part in reply["message"]["content"]), _calls(reply["message"])
    return Read(text, reply.get("reasoning", ""), calls, reply["finish_reason"], _native_usage(reply["usage"]))


def _openai_whole(reply):
    (choice,), usage = reply["choices"], _openai_usage(ChatCompletion.model_validate(reply).usage)
    message = choice["message"]
    reasoning = message.get("reasoning_content", "")
    return Read(message["content"] or "", reasoning, _calls(message), choice["finish_reason"], usage)


def _anthropic_whole(reply):
    message = Message.model_validate(reply)
    read = Read(finish=_FINISH[message.stop_reason], usage=_anthropic_usage(message.usage))
    for block in message.content:
        read.text += getattr(block, "text", "")
        read.reasoning += getattr(block, "thinking", "")
        if block.type == "tool_use":
            read.add_call(
                len(read.calls), block.id, block.name, block.input.get("INVALID_JSON", json.dumps(block.input))
            )
    return read


_STREAMED = {"native": _native_stream, "openai": _openai_stream, "anthropic": _anthropic_stream}
_WHOLE = {"native": _native_whole, "openai": _openai_whole, "anthropic": _anthropic_whole}
