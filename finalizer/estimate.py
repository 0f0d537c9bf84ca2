"""Estimates the counts that a provider did not send.

Text is counted in OpenAI's o200k vocabulary, by the tokenizer or roughly from its size, and scaled to the model's
family. tests/load/estimator_error.py measures the result against providers' own counts.
"""

import re
from collections.abc import Iterable
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from adapters.events import ContentDelta, Delta, ReasoningDelta
from finalizer.prompt_parts import PIECE_CHARS, PromptParts, PromptShape, pieces, utf8_size
from finalizer.tokenizer import tokenizer

BYTES_PER_TOKEN = 4
_PAGE_BYTES = 50_000


class Family(Struct, frozen=True):
    """How a line of models counts. All but `factor` are in its own tokens."""

    name: str
    pattern: str
    factor: float
    """Its tokens for one of o200k's."""
    request: int = 3
    message: int = 4
    reply: int = 0
    tools: int = 20
    """The instructions that the provider adds when there are tools."""
    tool_call: int = 8
    image: int = 1000
    page: int = 1000


_CLAUDE = Family("Claude", r"claude", 1.15, reply=3, tools=500, tool_call=32, image=1500, page=2000)
FAMILIES = (
    # Anthropic says that its newer vocabulary takes about 30% more tokens.
    replace(_CLAUDE, name="Claude 4.7 and later", pattern=r"claude-(?:[a-z]+-)?(?:4[-.][7-9]|[5-9])(?!\d)", factor=1.5),
    _CLAUDE,
    Family("Gemini", r"gemini|gemma", 1.04, request=0, message=1, tools=0, tool_call=4, image=1100, page=560),
    Family("OpenAI", r"gpt|(?:^|/)o\d|text-embedding", 1.0, reply=1, tools=0),
    Family("Other", r"", 1.03, reply=1, tools=150, tool_call=12),
)


def family_of(model: str) -> Family:
    return _family_of(model[:256])


@lru_cache(maxsize=1024)
def _family_of(model: str) -> Family:
    return next(family for family in FAMILIES if re.search(family.pattern, model, re.IGNORECASE))


class Output(Struct, frozen=True, gc=False):
    """An amount of output, in bytes or in o200k tokens."""

    visible: int = 0
    """Text, and the names and arguments of tool calls."""
    reasoning: int = 0
    tool_calls: int = 0

    def plus_bytes_of(self, deltas: list[Delta]) -> "Output":
        visible, reasoning, calls = _sort(deltas)
        return Output(self.visible + utf8_size(visible), self.reasoning + utf8_size(reasoning), self.tool_calls + calls)

    def roughly_in_tokens(self) -> "Output":
        return Output(rough_tokens(self.visible), rough_tokens(self.reasoning), self.tool_calls)


def rough_tokens(size_bytes: int) -> int:
    return -(-size_bytes // BYTES_PER_TOKEN)


def count_output(deltas: list[Delta]) -> Output:
    visible, reasoning, calls = _sort(deltas)
    return Output(count_tokens(["".join(visible)]), count_tokens(["".join(reasoning)]), calls)


def count_prompt(parts: PromptParts) -> int:
    return count_tokens([*parts.texts, *(str(schema, errors="replace") for schema in parts.schemas)])


def count_tokens(texts: Iterable[str]) -> int:
    total = size = 0
    batch: list[str] = []
    for piece in pieces(texts):
        batch.append(piece)
        size += len(piece)
        if size >= PIECE_CHARS:
            total += tokenizer.count(batch)
            batch, size = [], 0
    return total + tokenizer.count(batch) if size else total


def text_tokens(family: Family, shape: PromptShape, counted: int) -> int:
    """A prompt's own words, given their count in o200k. No vocabulary spends more than a token on a byte."""
    scaled = round((counted + rough_tokens(shape.attached_text_bytes)) * family.factor)
    return min(scaled, shape.text_bytes + shape.attached_text_bytes) + shape.token_ids


def framing_tokens(family: Family, shape: PromptShape) -> int:
    """What a chat template puts around the words."""
    tokens = family.request + shape.messages * family.message + shape.tool_calls * family.tool_call
    return tokens + (family.tools if shape.tools else 0)


def document_tokens(family: Family, shape: PromptShape) -> int:
    return max(shape.documents, shape.document_bytes // _PAGE_BYTES) * family.page


def output_tokens(family: Family, output: Output) -> tuple[int, int]:
    """Visible tokens and reasoning tokens."""
    visible = round(output.visible * family.factor) + output.tool_calls * family.tool_call
    return visible and visible + family.reply, round(output.reasoning * family.factor)


def generated_image_tokens(family: Family, shape: PromptShape) -> int:
    """One image, from a model that bills by the token: OpenAI's count for a square, scaled by area, or Gemini's."""
    if family.name == "Gemini":
        return 1290
    square = {"low": 272, "medium": 1056}.get(shape.image_quality or "", 4160)
    return round(square * image_area(shape.image_size))


def image_area(size: str | None) -> float:
    """In squares of 1,024 pixels a side, and at least one."""
    sides = re.fullmatch(r"(\d{1,4})x(\d{1,4})", size or "")
    return max(1.0, int(sides[1]) * int(sides[2]) / 1024**2) if sides else 1.0


def _sort(deltas: list[Delta]) -> tuple[list[str], list[str], int]:
    visible, reasoning, calls = [], [], 0
    for delta in deltas:
        if isinstance(delta, ContentDelta):
            visible.append(delta.delta)
        elif isinstance(delta, ReasoningDelta):
            reasoning.append(delta.delta)
        else:
            if delta.name is not None:
                calls += 1
                visible.append(delta.name)
            visible.append(delta.delta)
    return visible, reasoning, calls
