"""Builds providers' replies, reads recorded ones, and runs either through a decoder."""

import json
import re
import struct
from zlib import crc32

import msgspec
import pytest

from adapters.events import Answer, ContentDelta, ReasoningDelta, ToolCallDelta
from adapters.providers import ProviderSettings, load_providers
from adapters.request import ChatRequest
from tests.support.gateway import SHARED

CAPTURES = SHARED / "captures"
PROTOCOLS = ["openai-chat", "openai-responses", "anthropic-messages", "gemini", "bedrock-converse"]
COUNTS = ["input_tokens", "cached_input_tokens", "cache_write_tokens", "output_tokens", "reasoning_tokens"]


def provider_for(protocol, name="p", **settings):
    entry = ProviderSettings(protocol=protocol, base_url="http://127.0.0.1:1/v1", **settings)
    return load_providers({name: entry}, {})[name]


def request_of(shape=ChatRequest, **fields):
    if shape is ChatRequest:
        fields.setdefault("messages", [{"role": "user", "content": "Hi"}])
    return msgspec.json.decode(json.dumps({"model": "p/m", **fields}), type=shape)


def sent(provider, model="m", limit=None, shape=ChatRequest, **fields):
    """The body that goes to a provider, given as one or by its protocol."""
    provider = provider_for(provider) if isinstance(provider, str) else provider
    return json.loads(provider.prepare(request_of(shape, **fields), model, limit).body)


def pieces(body, size):
    return [body[start : start + size] for start in range(0, len(body), size)] if size else [body]


class Decoded:
    """Feeds a body as the relay does. `clean=False` is a reset."""

    def __init__(self, provider, body, size=None, *, clean=True, request=None, headers=None):
        provider = provider_for(provider) if isinstance(provider, str) else provider
        self.answer = Answer()
        decoder = provider.decoder(request or request_of(), self.answer, headers or {})
        for piece in pieces(body, size):
            if not (decoder.complete or decoder.failure):
                decoder.feed(piece)
        if clean and not (decoder.complete or decoder.failure):
            decoder.end()
            assert decoder.complete != bool(decoder.failure)
        self.complete, self.failure, self.progress = decoder.complete, decoder.failure, decoder.progress
        self.usage, self.finish = self.answer.usage, self.answer.finish_reason
        deltas = self.answer.deltas
        assert all(delta.delta or delta.name for delta in deltas)
        events = json.loads(msgspec.json.encode(deltas))
        self.text = "".join(delta.delta for delta in deltas if isinstance(delta, ContentDelta))
        self.reasoning = "".join(delta.delta for delta in deltas if isinstance(delta, ReasoningDelta))
        self.calls = calls_in(
            event for event, delta in zip(events, deltas, strict=True) if isinstance(delta, ToolCallDelta)
        )
        self.arguments = [call["arguments"] for call in self.calls]

    def message(self):
        """What a client sends back on the next turn."""
        calls = [
            {"id": call["id"], "type": "function", "function": {"name": call["name"], "arguments": call["arguments"]}}
            for call in self.calls
        ]
        return {"role": "assistant", "content": self.text or None, "tool_calls": calls}


def calls_in(fragments):
    calls = []
    for fragment in fragments:
        if fragment["index"] == len(calls):
            calls.append({"id": fragment["id"], "name": fragment["name"], "arguments": ""})
        else:
            assert not fragment.keys() & {"id", "name"}
        calls[fragment["index"]]["arguments"] += fragment["argumentsDelta"]
    assert len({call["id"] for call in calls}) == len(calls)
    return calls


def assert_calls(calls, expected):
    assert [call["name"] for call in calls] == [call["name"] for call in expected]
    for call, wanted in zip(calls, expected, strict=True):
        assert call["id"].startswith(wanted["id"] or "call_")
        if "arguments_raw" in wanted:
            assert call["arguments"] == wanted["arguments_raw"]
        else:
            assert json.loads(call["arguments"]) == wanted["arguments"]


def recorded(pattern):
    """One test parameter for each recording's folder."""
    folders = sorted(path.parent for path in CAPTURES.glob(pattern))
    absent = pytest.param(None, marks=pytest.mark.skip(reason="the recordings are not on this machine"))
    return [pytest.param(folder, id=f"{folder.parent.name}/{folder.name}") for folder in folders] or [absent]


def body_of(folder):
    return next(folder.glob("response.*")).read_bytes()


def json_in(folder, name):
    return json.loads((folder / f"{name}.json").read_text())


def events_in(folder):
    body = body_of(folder)
    if folder.parent.name != "bedrock-converse":
        return [event for event in re.split(rb"(?<=\n\n)|(?<=\r\n\r\n)", body) if event.strip()]
    found = []
    while body:
        found.append(body[: int.from_bytes(body[:4])])
        body = body[len(found[-1]) :]
    return found


_FINISH = rb'"finish_reason": ?"\w|\[DONE\]|finishReason|message_stop|messageStop|response\.(completed|incomplete)'
_LAST = rb"\[DONE\]|message_stop|\x08metadata|response\.(completed|incomplete)"


def cuts_of(folder):
    """Each `(body, clean)` that must not look complete."""
    events = events_in(folder)

    def first(pattern):
        return next((number for number, event in enumerate(events) if re.search(pattern, event)), len(events))

    for clean, pattern in ((False, _LAST), (True, _FINISH)):
        for count in range(first(pattern) + 1):
            yield b"".join(events[:count]), clean


def data(*events):
    return b"".join(b"data: %b\n\n" % (e if isinstance(e, bytes) else json.dumps(e).encode()) for e in events)


def typed(*events):
    return b"".join(b"event: %b\n%b" % (event["type"].encode(), data(event)) for event in events)


def choice(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def fragment(arguments=None, name=None, **fields):
    return choice(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


def block(index, start, *deltas):
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def claude(*blocks, stop="end_turn", opening=None, closing=None):
    usage = opening or {"input_tokens": 9, "output_tokens": 1}
    return typed(
        {"type": "message_start", "message": {"id": "msg_1", "model": "claude", "usage": usage}},
        *(event for events in blocks for event in events),
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": closing or {"output_tokens": 4}},
        {"type": "message_stop"},
    )


def candidate(*parts, finish=None, **usage):
    return {"candidates": [{"content": {"parts": list(parts)}, "finishReason": finish}], "usageMetadata": usage}


def item(index, done, *between):
    return [
        {"type": "response.output_item.added", "output_index": index, "item": done | {"arguments": ""}},
        *({"output_index": index, **event} for event in between),
        {"type": "response.output_item.done", "output_index": index, "item": done},
    ]


def response(*items, status="completed", **fields):
    whole = {"status": status, "usage": {"input_tokens": 9, "output_tokens": 4}, **fields}
    return typed(*(event for events in items for event in events), {"type": f"response.{status}", "response": whole})


def frame(name, kind="event", **payload):
    fields = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
    headers = b"".join(b"%c%b\x07\x00%c%b" % (len(k), k.encode(), len(v), v.encode()) for k, v in fields.items())
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    message = prelude + struct.pack(">I", crc32(prelude)) + headers + body
    return message + struct.pack(">I", crc32(message))


def converse(*frames, stop="end_turn", **usage):
    closing = frame("metadata", usage={"inputTokens": 9, "outputTokens": 4, **usage})
    return frame("messageStart", role="assistant") + b"".join(frames) + frame("messageStop", stopReason=stop) + closing


def converse_delta(index, **delta):
    return frame("contentBlockDelta", contentBlockIndex=index, delta=delta)


def text_reply(protocol, *texts):
    """A whole answer that used 9 input and 4 output tokens."""
    if protocol == "openai-chat":
        usage = {"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 4}}
        return data(*(choice(content=text) for text in texts), choice("stop"), usage, b"[DONE]")
    if protocol == "anthropic-messages":
        return claude(block(0, {"type": "text", "text": ""}, *({"type": "text_delta", "text": text} for text in texts)))
    if protocol == "gemini":
        closing = candidate({"text": ""}, finish="STOP", promptTokenCount=9, candidatesTokenCount=4)
        return data(*(candidate({"text": text}) for text in texts), closing)
    if protocol == "openai-responses":
        return response(
            item(0, {"type": "message"}, *({"type": "response.output_text.delta", "delta": t} for t in texts))
        )
    return converse(*(converse_delta(0, text=text) for text in texts))


def tool_reply(protocol):
    """Signed reasoning, text, and three calls to `weather`."""
    arguments = [json.dumps({"city": city}) for city in ("Oslo", "Lima", "Baku")]
    if protocol == "openai-chat":
        details = [{"type": "reasoning.text", "index": 0, **part} for part in ({"text": "Hm."}, {"signature": "c2ln"})]
        calls = [fragment(text, "weather", index=n, id=f"call:{n}") for n, text in enumerate(arguments)]
        thinking = [choice(reasoning_details=[detail]) for detail in details]
        return data(*thinking, choice(content="Looking."), *calls, choice("tool_calls"), b"[DONE]")
    if protocol == "anthropic-messages":
        uses = [
            block(
                3 + n, {"type": "tool_use", "id": f"toolu_{n}", "name": "weather", "input": {}}, {"partial_json": text}
            )
            for n, text in enumerate(arguments)
        ]
        return claude(
            block(0, {"type": "thinking"}, {"thinking": "H"}, {"thinking": "m."}, {"signature": "c2ln"}),
            block(1, {"type": "redacted_thinking", "data": "aGlk"}),
            block(2, {"type": "text"}, {"text": "Looking."}),
            *uses,
            stop="tool_use",
        )
    if protocol == "gemini":
        parts = [{"functionCall": {"name": "weather", "args": json.loads(text)}} for text in arguments]
        parts[0]["thoughtSignature"] = "c2ln"
        return data(candidate({"text": "Hm.", "thought": True}, {"text": "Looking."}), candidate(*parts, finish="STOP"))
    if protocol == "openai-responses":
        thought = {"type": "reasoning", "id": "rs_1", "summary": [{"text": "Hm."}], "encrypted_content": "c2ln"}
        calls = [
            item(2 + n, {"type": "function_call", "call_id": f"call_{n}", "name": "weather", "arguments": text})
            for n, text in enumerate(arguments)
        ]
        return response(item(0, thought), item(1, {"type": "message", "content": [{"text": "Looking."}]}), *calls)
    uses = [
        frame(
            "contentBlockStart", contentBlockIndex=2 + n, start={"toolUse": {"toolUseId": f"t{n}", "name": "weather"}}
        )
        + converse_delta(2 + n, toolUse={"input": text})
        for n, text in enumerate(arguments)
    ]
    thinking = [converse_delta(0, reasoningContent=part) for part in ({"text": "Hm."}, {"signature": "c2ln"})]
    return converse(*thinking, converse_delta(1, text="Looking."), *uses, stop="tool_use")
