"""A real model behind `llama-server`. `.ci/run` installs both, and sets the two variables."""

import os
import socket
import subprocess
from contextlib import suppress
from itertools import islice

import httpx
import pytest

from tests.support.gateway import eventually, frames

ADAPTERS = {"llama-chat": "openai-chat", "llama-messages": "anthropic-messages", "llama-responses": "openai-responses"}
QUESTION = "What is the capital of France?"


@pytest.fixture(scope="module")
def llama():
    program, model = os.environ.get("ROADIE_LLAMA_SERVER"), os.environ.get("ROADIE_TEST_MODEL")
    if not program or not model:
        pytest.skip("set ROADIE_LLAMA_SERVER and ROADIE_TEST_MODEL")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--alias smol --host 127.0.0.1 --port {port} --embeddings --pooling mean --slots --threads 1"
    server = subprocess.Popen([program, "-m", model, *options.split()], stderr=subprocess.DEVNULL)
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as http:

            def ready():
                assert server.poll() is None
                with suppress(httpx.TransportError):
                    return http.get("/health").status_code == 200

            eventually(ready, 120)
            yield http
    finally:
        server.kill()
        server.wait()


@pytest.fixture(scope="module")
def served(llama, launch_for_module):
    return launch_for_module(
        "".join(
            f'[providers.{name}]\nprotocol = "{protocol}"\nbase_url = "{llama.base_url.join("/v1")}"\n'
            for name, protocol in ADAPTERS.items()
        )
    )


@pytest.mark.parametrize("name", ADAPTERS)
def test_the_receipt_equals_the_servers_own_usage(llama, served, name):
    body = {"messages": [{"role": "user", "content": QUESTION}], "temperature": 0, "max_tokens": 20}
    direct = llama.post("/v1/chat/completions", json=body).json()
    streamed = served.stream(f"{name}/smol", QUESTION, temperature=0, max_output_tokens=20)
    assert "Paris" in streamed.text
    assert streamed.text == direct["choices"][0]["message"]["content"]
    usage = served.receipt(streamed.id)["usage"]
    assert usage == streamed.last["usage"]
    assert (usage["input_tokens"], usage["output_tokens"], usage["source"]) == (
        direct["usage"]["prompt_tokens"],
        direct["usage"]["completion_tokens"],
        "provider",
    )


@pytest.mark.parametrize("name", ADAPTERS)
def test_leaving_stops_generation_and_leaves_an_estimated_row(llama, served, name):
    def generating():
        return {slot["id"]: slot for slot in llama.get("/slots").json() if slot["is_processing"]}

    prompt = "Write a long story about a dragon, in ten chapters."
    with served.open(f"{name}/smol", prompt, temperature=0, max_output_tokens=4000) as response:
        events = frames(response)
        assert len(list(islice((event for event in events if "delta" in event), 10))) == 10
        [slot] = generating()
    eventually(lambda: not generating())
    assert llama.get("/slots").json()[slot]["next_token"][0]["n_decoded"] < 150
    receipt = served.receipt(response.headers["x-request-id"])
    assert (receipt["outcome"], receipt["usage"]["source"]) == ("client_disconnected", "estimated")
    assert receipt["usage"]["output_tokens"] >= 8


def test_embeddings_equal_the_servers_own(llama, served):
    body = {"model": "llama-chat/smol", "input": ["one text", "and another"]}
    direct, reply = llama.post("/v1/embeddings", json=body).json(), served.http.post("/v1/embeddings", json=body).json()
    assert reply["usage"]["input_tokens"] == direct["usage"]["prompt_tokens"]
    assert [item["embedding"] for item in reply["data"]] == [
        pytest.approx(item["embedding"], abs=1e-3) for item in direct["data"]
    ]
