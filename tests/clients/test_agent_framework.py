"""pydantic-ai, unchanged: only the base URL and the key in its environment point it at the gateway."""

import sys

from tests.adapters.replies import text_reply, tool_reply
from tests.clients.vendors import environment
from tests.support.node import run

AGENT = """
import asyncio, sys
from pydantic_ai import Agent

agent = Agent(instructions="Be brief.")

@agent.tool_plain
def weather(city: str) -> str:
    return f"Rain in {city}"

async def ignore(context, events):
    async for _ in events:
        pass

async def main():
    for model, handler in zip(sys.argv[1:], [None, ignore] * 2, strict=True):
        settings = {"anthropic_thinking": {"type": "enabled", "budget_tokens": 1024}}
        settings["anthropic_cache_instructions"] = True
        result = await agent.run("Weather?", model=model, model_settings=settings, event_stream_handler=handler)
        print(result.output, result.usage.input_tokens, result.usage.output_tokens)

asyncio.run(main())
"""


def test_an_agent_finishes_a_tool_loop_in_both_formats_streamed_and_not(gateway, provider, tmp_path):
    models = [provider.script(tool_reply("anthropic-messages")) for _ in range(4)]
    for model in models:
        provider.script(text_reply("anthropic-messages", "Rain", "."), model=model)
    formats = ["openai-chat", "openai-chat", "anthropic", "anthropic"]
    names = [f"{format}:claude/{model}" for format, model in zip(formats, models, strict=True)]
    env = environment(gateway)
    assert run(sys.executable, "-c", AGENT, *names, cwd=tmp_path, env=env).splitlines() == ["Rain. 18 8"] * 4
    for model in models:
        _, assistant, results = provider.calls(model)[1].body["messages"]
        assert [block["type"] for block in assistant["content"]][:3] == ["thinking", "redacted_thinking", "text"]
        assert assistant["content"][0]["signature"] == "c2ln"
        assert [block["content"][0]["text"] for block in results["content"]][-1] == "Rain in Baku"
