"""The shortcut for Chat Completions events that only add text changes no result."""

import pytest

from adapters.events import Answer
from adapters.openai_chat import decoder as chat
from tests.adapters.replies import data

CALL = {"index": 0, "id": "x", "function": {"name": "f", "arguments": "{}"}}
USAGE = {"prompt_tokens": 10, "completion_tokens": 5}


def text(delta=(), choice=(), **chunk):
    return {"choices": [{"index": 0, "delta": {"content": "a", **dict(delta)}, **dict(choice)}], **chunk}


def outcome(reads):
    decoder = chat.OpenAIChatDecoder(Answer(), "p")
    for read in reads:
        if not (decoder.complete or decoder.failure):
            decoder.feed(read)
    return decoder.answer, decoder.complete, decoder.failure and decoder.failure.message, decoder.progress


@pytest.mark.parametrize(
    ("narrow", "wide"), [(chat.TextChunk, chat.Chunk), (chat.TextChoice, chat.Choice), (chat.TextDelta, chat.Delta)]
)
def test_it_looks_at_every_field_that_the_decoder_reads(narrow, wide):
    assert set(narrow.__struct_fields__) == set(wide.__struct_fields__)


@pytest.mark.parametrize(
    "odd",
    [
        *(
            data(event)
            for event in (
                text({"content": ""}),
                text({"content": [{"text": "b"}]}),
                text({"tool_calls": [], "reasoning": "", "reasoning_details": []}, {"finish_reason": ""}),
                text({"tool_calls": [CALL]}),
                text({"reasoning_content": "b"}),
                text({"reasoning": "b"}),
                text({"reasoning_details": [{"type": "reasoning.text", "text": "b"}]}),
                text({"refusal": "b"}),
                text(choice={"index": 1}),
                text(choice={"finish_reason": "length"}),
                text(choice={"error": {"message": "b"}}),
                text(usage=USAGE),
                text(x_groq={"usage": USAGE}),
                text(error={"message": "b"}),
                {"choices": text()["choices"] * 2},
            )
        ),
        b"event: error\n",
        data(text()).replace(b"data:", b"ping:"),
        data(text()).replace(b'"a"', b'"\xff"'),
        data(text()).replace(b"\n", b"\r\n"),
    ],
)
def test_an_event_amid_text_has_the_same_effect_with_and_without_it(odd, monkeypatch):
    reads = [data(text()), data(text()), odd, data(text()), data(b"[DONE]")]
    apart, together = outcome(reads), outcome([b"".join(reads)])
    monkeypatch.setattr(chat.OpenAIChatDecoder, "_take_text", lambda *_: False)
    assert apart == together == outcome(reads)
