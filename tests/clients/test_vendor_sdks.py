"""The official `openai` and `anthropic` packages, in Python and JavaScript, against a real gateway."""

import base64
import json
import struct
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest

from tests.adapters.replies import text_reply, tool_reply
from tests.clients.vendors import HERE, anthropic_client, converse, environment, node, openai_client
from tests.gateway.client_formats import claude_name
from tests.support.gateway import PROTOCOLS, eventually
from tests.support.node import run
from tests.support.provider import DROP, HANG, Head, chunk, done, refusal, reply, text, tool_call

CITIES = [{"city": city} for city in ("Oslo", "Lima", "Baku")]
QUIET_S = 0.12


@pytest.fixture(scope="module")
def gateway(launch_for_module):
    """Its heartbeats come several times in `QUIET_S`."""
    return launch_for_module("[streams]\nheartbeat_s = 0.03\nretries = 0")


@pytest.fixture(params=["openai-python", "anthropic-python", "openai-js", "anthropic-js"])
def sdk(request):
    return request.param


@pytest.mark.parametrize("stream", [True, False])
def test_a_tool_loop_finishes_with_heartbeats_and_interleaved_calls(gateway, provider, sdk, stream):
    def rest(index, city):
        return chunk({"tool_calls": [{"index": index, "function": {"arguments": f'"{city}"}}'}}]})

    openings = [tool_call(index, "weather", '{"city":') for index in range(3)]
    rests = [rest(1, "Lima"), QUIET_S, rest(0, "Oslo"), rest(2, "Baku")]
    model = provider.script(Head(), QUIET_S, text("Looking", "."), QUIET_S, openings, rests, done(finish="tool_calls"))
    provider.script(text("雨\u2028"), QUIET_S, text("all\nday"), done(30, 4), model=model)
    first, second = converse(sdk, gateway, f"chat/{model}", stream=stream)["turns"]
    assert (first["text"], first["inputs"], first["usage"]) == ("Looking.", CITIES, [11, 7])
    assert (second["text"], second["usage"]) == ("雨\u2028all\nday", [30, 4])
    assert gateway.receipt(second["id"])["usage"]["input_tokens"] == 30
    _, assistant, *results = provider.calls(model)[1].body["messages"]
    assert assistant.keys() == {"role", "content", "tool_calls"}
    assert [json.loads(call["function"]["arguments"]) for call in assistant["tool_calls"]] == CITIES
    assert results == [{"role": "tool", "tool_call_id": f"call_{index}", "content": "Rain"} for index in range(3)]


@pytest.mark.parametrize("name", PROTOCOLS)
@pytest.mark.parametrize("python_sdk", ["openai-python", "anthropic-python"])
def test_a_tool_loop_returns_each_protocols_reasoning_signature(gateway, provider, python_sdk, name):
    model = provider.script(tool_reply(PROTOCOLS[name]), model=claude_name())
    provider.script(text_reply(PROTOCOLS[name], "Rain."), model=model)
    first, second = converse(python_sdk, gateway, f"{name}/{model}")["turns"]
    assert (first["inputs"], second["text"]) == (CITIES, "Rain.")
    assert '"c2ln"' in json.dumps(provider.calls(model)[1].body)


@pytest.mark.parametrize("before", [text("Half"), Head()], ids=["after text", "after only heartbeats"])
def test_an_interrupted_stream_raises(gateway, provider, sdk, before):
    result = converse(sdk, gateway, f"chat/{provider.script(before, QUIET_S, DROP)}")
    assert (result["turns"], result["error"]["code"]) == ([], "provider_stream_interrupted")


def test_a_cancelled_stream_raises(gateway, provider, sdk):
    model = provider.script(text("Half"), HANG)
    with ThreadPoolExecutor() as pool:
        result = pool.submit(converse, sdk, gateway, f"chat/{model}")
        eventually(lambda: result.done() or any(call.steps_done for call in provider.calls(model)))
        for receipt in gateway.http.get("/v1/requests?status=open").json()["data"]:
            gateway.http.post(f"/v1/requests/{receipt['id']}/cancel")
    assert (result.result()["turns"], result.result()["error"]["code"]) == ([], "request_cancelled")


@pytest.fixture(scope="module")
def impatient(launch_for_module):
    return launch_for_module("[streams]\nidle_timeout_s = 0.3")


def test_a_timed_out_stream_raises(impatient, provider, sdk):
    result = converse(sdk, impatient, f"chat/{provider.script(text('Half'), HANG)}")
    assert (result["turns"], result["error"]["code"]) == ([], "timeout")


def test_errors_raise_their_own_classes(gateway, provider, sdk):
    def raised(model, key=None):
        error = converse(sdk, gateway, model, key=key, stream=False)["error"]
        assert error["id"].startswith("req_")
        return error["class"]

    limited = gateway.create_key(rpm=1)
    assert raised(f"chat/{provider.script(refusal(400))}", limited) == "BadRequestError"
    assert raised("demo/echo", limited) == "RateLimitError"
    assert raised("demo/echo", "wrong") == "AuthenticationError"
    assert raised("demo/echo", gateway.create_key(models=["chat/*"])) == "PermissionDeniedError"
    assert raised("nobody/model") == "NotFoundError"
    assert raised(f"chat/{provider.script(refusal(500))}") == "InternalServerError"


@pytest.fixture
def embedder(provider):
    vector = base64.b64encode(struct.pack("<2f", 0.5, -1)).decode()
    return (
        f"openai/{provider.script(reply({'data': [{'index': 0, 'embedding': vector}], 'usage': {'prompt_tokens': 2}}))}"
    )


def test_openai_python_embeds_and_lists_models(gateway, embedder):
    with openai_client(gateway) as client:
        embedded = client.embeddings.create(model=embedder, input=["a"], user="ann", encoding_format="float")
        assert (embedded.data[0].embedding, embedded.usage.prompt_tokens) == ([0.5, -1], 2)
        assert {"demo/echo", "openai/gpt-4o"} <= {model.id for model in client.models.list()}
        assert client.models.retrieve("demo/echo").owned_by == "demo"
        with pytest.raises(openai.NotFoundError):
            client.models.retrieve("nothing")


def test_openai_js_embeds_and_lists_models(gateway, embedder):
    script = f"""
        import OpenAI from "openai";
        const client = new OpenAI();
        const {{ data }} = await client.embeddings.create({{ model: "{embedder}", input: "a" }});
        const listed = await client.models.list();
        const one = await client.models.retrieve(listed.data.find((model) => model.provider === "demo").id);
        console.log(JSON.stringify([data[0].embedding, one.id]));
    """
    env = environment(gateway)
    assert json.loads(run(node(), "--input-type=module", "-e", script, cwd=HERE, env=env)) == [[0.5, -1], "demo/echo"]


def test_openai_generates_an_image_with_its_own_fields(gateway, provider):
    model = provider.script(reply({"data": [{"b64_json": "aGk="}], "usage": {"input_tokens": 3, "output_tokens": 9}}))
    with openai_client(gateway) as client:
        made = client.images.generate(
            model=f"openai/{model}", prompt="A van", background="opaque", moderation="auto", style=None, stream=None
        )
    assert (made.data[0].b64_json, made.usage.input_tokens_details.text_tokens) == ("aGk=", 3)
    assert provider.calls(model)[0].body == {"model": model, "prompt": "A van", "background": "opaque"}


def test_anthropic_lists_models_and_counts_tokens(gateway):
    with anthropic_client(gateway) as client:
        assert "demo/echo" in [model.id for model in client.models.list()]
        assert client.models.retrieve("demo/echo").display_name == "demo/echo"
        with pytest.raises(anthropic.NotFoundError, match="Unknown model"):
            client.models.retrieve("nothing")
        asked = {"model": "claude/claude-sonnet-4-5", "messages": [{"role": "user", "content": "word " * 1000}]}
        counted = client.messages.count_tokens(**asked)
        assert 1000 < counted.input_tokens < 1300
        assert counted._request_id.startswith("req_")
        assert client.beta.messages.count_tokens(**asked).input_tokens == counted.input_tokens
