"""Measures the token estimator against providers' own counts, and prints the table in docs/metering.md.

    python -m tests.load.estimator_error FOLDER

FOLDER holds recorded streams as PROTOCOL/CASE/, each with `response.*`, `source.json` (its tags and model),
`expected.json` (the reply and the provider's usage) and perhaps `request.json`.
Each is charged as a stream whose usage never arrived.
"""

import argparse
import json
import re
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import NamedTuple

import trio

from adapters.events import ContentDelta, ReasoningDelta, ToolCallDelta
from finalizer.charge import MeteringSettings, Pricer
from finalizer.estimate import FAMILIES, family_of
from tests.finalizer.meters import attempt, meter, target

LONG_TEXT = "Output: text only, over 100 tokens"
MEASURES = (LONG_TEXT, "Output: every reply", "Input")
# Billed, but not in the recording: work on the provider's side, stored prompts, withheld reasoning, further choices.
UNSEEN_TAGS = {"server-tool", "redacted"}
UNSEEN_FIELDS = {"cachedContent", "previous_response_id", "conversation"}
UNSEEN_OUTPUT = re.compile(rb'"type": ?"compaction"|"choices":\[\{"index":1')

PROMPT_FIELDS = ("system", "systemInstruction", "instructions", "messages", "contents", "input")
TEXT_FIELDS = ("text", "content", "parts", "output", "toolResult", "document", "source", "data")
SCHEMA_FIELDS = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema", "parameters_json_schema")


class Sample(NamedTuple):
    measure: str
    family: str
    case: str
    estimated: int
    reported: int

    @property
    def error(self):
        return self.estimated / self.reported - 1


def compact(value):
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def objects(node):
    """Every JSON object in `node`, outermost first."""
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from objects(child)


def text_of(node):
    if isinstance(node, list):
        return "".join(map(text_of, node))
    if isinstance(node, dict):
        result = compact(node["functionResponse"]["response"]) if "functionResponse" in node else ""
        return result + "".join(text_of(node.get(field)) for field in TEXT_FIELDS)
    return node if isinstance(node, str) else ""


def calls_of(turn):
    return [
        {"id": "call", "type": "function", "function": {"name": found["name"], "arguments": compact(found[field])}}
        for found in objects(turn)
        for field in ("arguments", "input", "args")
        if "name" in found and field in found
    ]


def unified(request):
    """The words, calls and tools of a request in any of the five protocols, as a chat request. Roles are not kept."""
    turns = []
    for field in PROMPT_FIELDS:
        if value := request.get(field):
            turns += value if isinstance(value, list) else [value]
    messages = [{"role": "user", "content": text_of(turn), "tool_calls": calls_of(turn)} for turn in turns]
    tools = [
        {
            "type": "function",
            "function": {"name": found["name"], "description": found.get("description"), "parameters": schema},
        }
        for found in objects([request.get("tools"), request.get("toolConfig")])
        if isinstance(found.get("name"), str)
        for schema in [next((found[field] for field in SCHEMA_FIELDS if field in found), {})]
    ]
    messages = [each for each in messages if each["content"] or each["tool_calls"]]
    return {"messages": messages, "tools": tools} if messages else {}


def deltas_of(expected):
    """Where the provider counts reasoning apart, it is left out of both sides: most show only a summary of it."""
    deltas = [ContentDelta(expected["text"])]
    if not expected["usage"]["reasoning_tokens"]:
        deltas.append(ReasoningDelta(expected["reasoning"] or ""))
    for index, call in enumerate(expected["tool_calls"]):
        deltas.append(ToolCallDelta(index=index, name=call["name"], delta=compact(call.get("arguments") or {})))
    return deltas


async def measure(pricer, case):
    expected, source = (json.loads((case / name).read_bytes()) for name in ("expected.json", "source.json"))
    request = json.loads((case / "request.json").read_bytes()) if (case / "request.json").exists() else {}
    response = next(case.glob("response.*")).read_bytes()
    usage = expected.get("usage")
    if not usage or UNSEEN_TAGS & set(source["tags"]) or UNSEEN_OUTPUT.search(response):
        return []
    named = re.search(rb'"(?:model|modelVersion)": ?"([^"]+)', response)
    model = named[1].decode() if named else source.get("model_in_url", "unknown")
    cut = attempt(target(f"recorded/{model}"), deltas=deltas_of(expected))
    fields = unified(request)
    estimate = (await pricer.charge(meter(cut, **fields), "dropped")).usage
    family, output = family_of(model).name, usage["output_tokens"] - usage["reasoning_tokens"]
    samples = []
    if output > 0:
        samples.append(Sample(MEASURES[1], family, case.name, estimate.output_tokens, output))
    if output > 100 and not expected["tool_calls"]:
        samples.append(Sample(LONG_TEXT, family, case.name, estimate.output_tokens, output))
    if fields and not UNSEEN_FIELDS & set(request):
        samples.append(Sample("Input", family, case.name, estimate.input_tokens, usage["input_tokens"]))
    return samples


async def measure_all(folder):
    pricer = Pricer({}, MeteringSettings())
    return [
        sample for path in sorted(folder.glob("*/*/expected.json")) for sample in await measure(pricer, path.parent)
    ]


def median_error(samples):
    return median(abs(sample.error) for sample in samples)


def table(samples):
    groups = defaultdict(list)
    for sample in samples:
        groups[sample.measure, sample.family].append(sample)
        groups[sample.measure, "All"].append(sample)
    lines = ["| Count | Family | Samples | Median error | Range |", "|---|---|---|---|---|"]
    for name in MEASURES:
        for family in [*(family.name for family in FAMILIES), "All"]:
            if group := groups[name, family]:
                errors = [sample.error for sample in group]
                spread = f"{min(errors):+.0%} to {max(errors):+.0%}"
                lines.append(f"| {name} | {family} | {len(group)} | {median_error(group):.1%} | {spread} |")
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cases", action="store_true", help="also list every sample")
    arguments = parser.parse_args()
    samples = trio.run(measure_all, arguments.folder)
    if not samples:
        parser.error(f"no PROTOCOL/CASE/expected.json with usage in {arguments.folder}")
    if arguments.cases:
        for sample in sorted(samples):
            print(*sample, f"{sample.error:+.0%}", sep="\t")
    print(table(samples))


if __name__ == "__main__":
    main()
