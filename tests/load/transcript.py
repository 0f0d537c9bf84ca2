"""Reads a reply in any client format, without I/O, so that asyncio's clients and locust's share it."""

import time

from msgspec.json import decode

from tests.load.script import STREAMED, VECTOR, Seen


def _native(event):
    """The event's text, and `True` if it completes the answer."""
    return (event["delta"] if event["type"] == "content_delta" else None), event["type"] == "message_end"


def _openai(event):
    choice = (event.get("choices") or [{}])[0]
    return (choice.get("delta") or {}).get("content"), choice.get("finish_reason") == "stop"


def _anthropic(event):
    return (event["delta"]["text"] if event["type"] == "content_block_delta" else None), event["type"] == "message_stop"


_READERS = {"sse": _native, "ndjson": _native, "openai": _openai, "anthropic": _anthropic}


class Transcript:
    """Times are epoch seconds, as in the provider's log."""

    def __init__(self, ask):
        self.ask, self.sent_at = ask, time.time()
        self.status = self.request_id = self.failure = self.cancel_receipt = None
        self.arrived_at, self.heartbeats_at = [], []
        self._texts, self._unread = [], []
        self._characters = 0
        self._last, self._complete, self._ended = None, False, False

    def begin(self, status, headers):
        self.status, self.request_id = status, headers.get("x-request-id")

    @property
    def _streamed(self):
        return self.status == 200 and self.ask.interface in STREAMED

    def feed(self, data):
        self._unread.append(data)
        if not (self._streamed and b"\n" in data):
            return
        now, ndjson, read = time.time(), self.ask.interface == "ndjson", _READERS[self.ask.interface]
        *lines, rest = b"".join(self._unread).split(b"\n")
        self._unread = [rest]
        for line in lines:
            if not line if ndjson else line.startswith(b":"):
                self.heartbeats_at.append(now)
            elif ndjson or line.startswith(b"data: {"):
                event = decode(line if ndjson else line[6:])
                text, complete = read(event)
                if text:
                    self._texts.append(text)
                    self._characters += len(text)
                if complete or event.get("error"):
                    self._last, self._complete = event, complete
        # By length, since a gateway may join or split deltas.
        self.arrived_at += [now] * (self._characters // (4 * self.ask.script.words) - len(self.arrived_at))

    def end(self):
        self._ended = True

    def has_read(self, deltas):
        return deltas is not None and len(self.arrived_at) >= deltas

    def seen(self):
        """Decodes a whole reply only now, so that a large one does not delay the timing of other streams."""
        script, last, complete, intact = self.ask.script, self._last, self._complete, True
        if self._streamed:
            text = "".join(self._texts)
            intact = text == script.text() if complete else script.text().startswith(text)
        elif self._ended:
            last, complete = decode(b"".join(self._unread)), self.status == 200
            intact = not complete or self._holds_all_output(last)
        facts = self.status, self.request_id, len(self.arrived_at), intact, complete, last
        return Seen(self.ask, *facts, self.failure, self.cancel_receipt)

    def _holds_all_output(self, reply):
        script = self.ask.script
        match self.ask.interface:
            case "embeddings":
                return [item["embedding"] for item in reply["data"]] == [VECTOR] * script.deltas
            case "images":
                return [item["b64_json"] for item in reply["data"]] == [script.image()] * script.deltas
            case "openai-whole":
                return reply["choices"][0]["message"]["content"] == script.text()
        return "".join(part["text"] for part in reply["message"]["content"]) == script.text()
