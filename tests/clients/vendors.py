"""The vendors' own SDKs behind one interface, so that each test runs on all four.

`converse` asks, answers every tool call by sending the SDK's own reply object back, and returns each turn.
"""

import json
from pathlib import Path

import anthropic
import openai
import pytest

from tests.support.gateway import clean_env
from tests.support.node import program, run

HERE = Path(__file__).parent
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
QUESTION = {"role": "user", "content": "Weather?"}


def openai_client(gateway, key=None):
    http = openai.DefaultHttpxClient(trust_env=False)
    options = {"max_retries": 0, "http_client": http, "_strict_response_validation": True}
    return openai.OpenAI(base_url=f"{gateway.url}/v1", api_key=key or gateway.key, **options)


def anthropic_client(gateway, key=None):
    http = anthropic.DefaultHttpxClient(trust_env=False)
    options = {"max_retries": 0, "http_client": http, "_strict_response_validation": True}
    return anthropic.Anthropic(base_url=gateway.url, api_key=key or gateway.key, **options)


def environment(gateway):
    """The variables that point both vendors' SDKs at the gateway."""
    urls = {"OPENAI_BASE_URL": f"{gateway.url}/v1", "ANTHROPIC_BASE_URL": gateway.url}
    return clean_env(**urls, OPENAI_API_KEY=gateway.key, ANTHROPIC_API_KEY=gateway.key)


def node():
    return program("node") if (HERE / "node_modules").exists() else pytest.skip("run `npm ci` in tests/clients")


def _openai_turn(client, model, messages, stream):
    tools = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
    asked = {"model": model, "messages": messages, "tools": tools}
    if stream:
        with client.chat.completions.stream(**asked, stream_options={"include_usage": True}) as events:
            reply = events.get_final_completion()
    else:
        reply = client.chat.completions.create(**asked)
    message, usage = reply.choices[0].message, reply.usage
    calls = message.tool_calls or []
    messages += [message.model_dump(), *({"role": "tool", "tool_call_id": c.id, "content": "Rain"} for c in calls)]
    return {
        "id": reply.id,
        "text": message.content,
        "inputs": [json.loads(call.function.arguments) for call in calls],
        "usage": [usage.prompt_tokens, usage.completion_tokens],
    }


def _anthropic_turn(client, model, messages, stream):
    asked = {"model": model, "messages": messages, "tools": [{"name": "weather", "input_schema": SCHEMA}]}
    if stream:
        with client.messages.stream(**asked, max_tokens=100) as events:
            reply = events.get_final_message()
    else:
        reply = client.messages.create(**asked, max_tokens=100)
    calls = [block for block in reply.content if block.type == "tool_use"]
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "Rain"} for call in calls]
    echoed = [block.model_dump() for block in reply.content]
    messages += [{"role": "assistant", "content": echoed}, {"role": "user", "content": results}]
    return {
        "id": reply.id,
        "text": "".join(block.text for block in reply.content if block.type == "text"),
        "inputs": [call.input for call in calls],
        "usage": [reply.usage.input_tokens, reply.usage.output_tokens],
    }


def converse(sdk, gateway, model, *, stream=True, key=None):
    """`{"turns": [...]}`, with `"error"` if the SDK raised one of its own."""
    vendor, language = sdk.split("-")
    if language == "js":
        job = {"vendor": vendor, "url": gateway.url, "key": key or gateway.key, "model": model, "stream": stream}
        return json.loads(run(node(), "converse.mjs", json.dumps(job), cwd=HERE, env=clean_env()))
    connect, turn = (openai_client, _openai_turn) if vendor == "openai" else (anthropic_client, _anthropic_turn)
    messages, turns = [QUESTION], []
    with connect(gateway, key) as client:
        try:
            while not turns or turns[-1]["inputs"]:
                turns.append(turn(client, model, messages, stream))
        except (openai.APIError, anthropic.APIError) as error:
            detail = error.body.get("error", error.body)
            raised = {"class": type(error).__name__, "code": detail["code"], "id": getattr(error, "request_id", None)}
            return {"turns": turns, "error": raised}
    return {"turns": turns}
