"""Client CPU for reading the same answers from one gateway: `roadie_client` beside `openai`.

    python -m tests.load.sdk_speed

Only the reading thread's CPU time counts. Rounds alternate between the clients, and medians are shown.
"""

import json
import statistics
import tempfile
import time

import openai
from roadie_client import Roadie

from tests.support.gateway import Gateway, chat_body, providers_toml
from tests.support.provider import ScriptedProvider

ROUNDS = 5
SHAPES = {
    "20 deltas at once": ({"deltas": 20}, 50),
    "2,000 deltas at once": ({"deltas": 2000}, 3),
    "200 deltas, 2 ms apart": ({"deltas": 200, "gap_s": 0.002}, 2),
}
"""What the provider sends, and how many streams make a round."""


def read_roadie(client, body):
    return sum(event.type == "content_delta" for event in client.chat.stream(**body))


def read_openai(client, body):
    chunks = client.chat.completions.create(**body, stream=True, stream_options={"include_usage": True})
    return sum(bool(chunk.choices and chunk.choices[0].delta.content) for chunk in chunks)


def cpu_ms_per_stream(read, client, shape, streams):
    body, began = chat_body("speed", json.dumps(shape)), time.thread_time()
    counts = {read(client, body) for _ in range(streams)}
    spent_s = time.thread_time() - began
    assert counts == {shape["deltas"]}, counts
    return spent_s * 1000 / streams


def compare(gateway):
    readers = [
        (read_roadie, Roadie(api_key=gateway.key, base_url=gateway.url)),
        (read_openai, openai.OpenAI(api_key=gateway.key, base_url=f"{gateway.url}/v1")),
    ]
    print(f"{'CPU ms per stream':<24}{'roadie_client':>14}{'openai ' + openai.__version__:>16}{'ratio':>8}")
    for name, (shape, streams) in SHAPES.items():
        _warm_up, *rounds = [
            [cpu_ms_per_stream(*reader, shape, streams) for reader in readers] for _ in range(ROUNDS + 1)
        ]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        print(f"{name:<24}{ours:>14.2f}{theirs:>16.2f}{theirs / ours:>8.1f}")


def main():
    provider = ScriptedProvider()
    with tempfile.TemporaryDirectory() as folder:
        gateway = Gateway(folder, providers_toml(provider))
        try:
            compare(gateway)
        finally:
            gateway.stop()
            provider.close()


if __name__ == "__main__":
    main()
