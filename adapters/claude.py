"""What Claude models demand of a request, at Anthropic and on Bedrock alike."""

import re
from typing import Any

import msgspec
from msgspec import Struct

from adapters.call_ids import StateReader
from adapters.chat_decoder import ChatDecoder, OpenCall
from adapters.effort import budget_of, effort_of
from adapters.errors import UnsupportedError
from adapters.events import Answer
from adapters.options import NOTHING, PRICED, Option
from adapters.request import ChatRequest, Message, Permission, ToolCall

MIN_BUDGET = 1024

_VERSION = re.compile(r"claude-(?:[a-z]+-)?(\d)(?:[-.](\d)(?!\d))?")


class Thinking(Struct, tag="thinking", gc=False):
    thinking: str
    signature: str


class RedactedThinking(Struct, tag="redacted_thinking", gc=False):
    data: str


Thought = Thinking | RedactedThinking

_thoughts = StateReader(list[Thought])


def thoughts_before(call: ToolCall, provider: str) -> list[Thought]:
    return _thoughts.read(call.id, provider) or []


class ThinkingDecoder(ChatDecoder):
    """For replies made of blocks, one after another. Each tool call carries the signed thinking that led to it."""

    def __init__(self, answer: Answer, provider: str) -> None:
        super().__init__(answer, provider)
        self._thoughts: list[Thought] = []
        self._signature: list[str] = []

    def _end_block(self) -> None:
        self._settle_calls()
        thinking = self._take_reasoning()
        if self._signature:
            self._thoughts.append(Thinking(thinking, "".join(self._signature)))
            self._signature.clear()

    def _open_use(self, call_id: str | None, name: str, arguments: Any) -> OpenCall:
        thoughts, self._thoughts = self._thoughts, []
        return self._open_call(call_id, name, msgspec.json.encode(arguments).decode() if arguments else "", thoughts)


def temperature_of(request: ChatRequest) -> float | None:
    if request.temperature is not None and request.temperature > 1:
        raise UnsupportedError("This provider takes a `temperature` from 0 to 1.", "temperature")
    return request.temperature


def version_of(model: str) -> tuple[int, int] | None:
    match = _VERSION.search(model)
    return (int(match[1]), int(match[2] or 0)) if match else None


def default_limit(model: str) -> int:
    """An output limit that every model of the generation accepts."""
    version = version_of(model)
    if version is None or version < (3, 5):
        return 4096
    return 8192 if version < (3, 7) else 32_000


def thinking_fields(request: ChatRequest, model: str, limit: int, provider: str) -> dict[str, Any]:
    """`thinking` and, for models that choose their own budget, `output_config`."""
    reasoning, budget = request.reasoning, budget_of(request.reasoning)
    if reasoning is None or budget is None:
        return {}
    if budget == 0:
        return {"thinking": {"type": "disabled"}}
    if request.temperature not in (None, 1):
        raise UnsupportedError("Claude takes no `temperature` together with reasoning.", "temperature")
    version = version_of(model) or ((5, 0) if "claude-" in model else (0, 0))
    if version > (4, 6) or (version == (4, 6) and not reasoning.budget_tokens):
        effort = effort_of(reasoning)
        effort = "low" if effort == "minimal" else "max" if effort == "xhigh" and version == (4, 6) else effort
        shown = {"display": "summarized"} if reasoning.include else {}
        return {"thinking": {"type": "adaptive", **shown}, "output_config": {"effort": effort}}
    if _loop_began_without_thinking(request.messages, provider):
        return {}
    if request.tool_choice not in (None, "auto", "none"):
        raise UnsupportedError("This model cannot be made to call a tool while it reasons.", "tool_choice")
    if limit <= MIN_BUDGET:
        raise UnsupportedError(f"Reasoning needs an output limit above {MIN_BUDGET} tokens here.", "max_output_tokens")
    if budget >= limit or not reasoning.budget_tokens:
        budget = min(budget, limit * 3 // 4)  # the rest is for the answer
    return {"thinking": {"type": "enabled", "budget_tokens": max(budget, MIN_BUDGET)}}


def _loop_began_without_thinking(messages: list[Message], provider: str) -> bool:
    """With a fixed budget, Claude refuses to go on with a tool loop that does not open with its own signed thinking."""
    opening = None
    later_role = ""
    for message in reversed(messages):
        if message.role == "assistant" and message.tool_calls:
            opening = message.tool_calls[0]
        elif message.role == "assistant" and later_role == "user":
            break
        later_role = message.role if message.role in ("user", "tool", "assistant") else later_role
    return opening is not None and not thoughts_before(opening, provider)


def _betas(value: str | list[str]) -> list[str] | None:
    names = [name.strip() for name in (value.split(",") if isinstance(value, str) else value) if name.strip()]
    if len(names) > 64 or not all(re.fullmatch(r"[A-Za-z0-9._-]{1,100}", name) for name in names):
        raise ValueError("give up to 64 names, of letters, digits and . _ -")
    return names or None


def _beta_permissions(names: list[str]) -> frozenset[Permission]:
    return PRICED if any(name.lower().startswith("context-1m") for name in names) else NOTHING


def betas_option(path: str) -> Option:
    return Option(str | list[str], path, _beta_permissions, _betas)
