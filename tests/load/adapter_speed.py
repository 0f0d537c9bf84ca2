"""CPU time of each adapter, without sockets: `python -m tests.load.adapter_speed`."""

import json
import random
import time

from adapters.events import Answer
from adapters.request import EmbeddingsRequest, ImageRequest
from tests.adapters.replies import PROTOCOLS, frame, pieces, provider_for, request_of

DELTAS = 5000
READ_BYTES = 256 * 1024

# Text deltas with the fields, and so the sizes, that the vendors send.
EVENTS = {
    "openai-chat": b'data: {"id":"chatcmpl-%b","object":"chat.completion.chunk","created":1727346170,'
    b'"model":"gpt-4o-2024-08-06","service_tier":"default","system_fingerprint":"fp_0123456789","choices":[{"index":0,'
    b'"delta":{"content":" word"},"logprobs":null,"finish_reason":null}],"usage":null}\n\n' % (b"a" * 29),
    "openai-responses": b'event: response.output_text.delta\ndata: {"type":"response.output_text.delta",'
    b'"content_index":0,"delta":" word","item_id":"msg_%b","logprobs":[],"obfuscation":"abcdefghijk",'
    b'"output_index":0,"sequence_number":44}\n\n' % (b"a" * 50),
    "anthropic-messages": b'event: content_block_delta\ndata: {"type":"content_block_delta","index":0,'
    b'"delta":{"type":"text_delta","text":" word"}      }\n\n',
    "gemini": b'data: {"candidates": [{"content": {"parts": [{"text": " word"}],"role": "model"},"index": 0}],'
    b'"usageMetadata": {"promptTokenCount": 15,"candidatesTokenCount": 8,"totalTokenCount": 23,"promptTokensDetails": '
    b'[{"modality": "TEXT","tokenCount": 15}]},"modelVersion": "gemini-2.5-flash","responseId": "%b"}\r\n\r\n'
    % (b"a" * 23),
    "bedrock-converse": frame("contentBlockDelta", contentBlockIndex=0, delta={"text": " word"}, p="a" * 30),
}


def least_us(work, count):
    def once():
        start = time.thread_time()
        work()
        return time.thread_time() - start

    return min(once() for _ in range(15)) / count * 1e6


def per_delta_us(protocol, reads):
    provider, request = provider_for(protocol), request_of()

    def work():
        decoder = provider.decoder(request, Answer(), {})
        for read in reads:
            decoder.feed(read)
        assert len(decoder.answer.deltas) == DELTAS

    return least_us(work, DELTAS)


def prepare_us(protocol, count):
    messages = [{"role": ("user", "assistant")[n % 2], "content": "word " * 200} for n in range(count)]
    provider, request = provider_for(protocol), request_of(messages=messages)
    return least_us(lambda: [len(provider.prepare(request, "m", 100).body) for _ in range(50)], 50)


def longest_step_ms(request, body):
    decoder, longest = provider_for("openai-chat").decoder(request, Answer(), {}), 0
    for read in [*pieces(body, READ_BYTES), None]:
        start = time.thread_time()
        decoder.feed(read) if read else decoder.end()
        longest = max(longest, time.thread_time() - start)
    assert decoder.complete
    return longest * 1e3


def main():
    print("µs: a delta in a full read, a delta in its own read, prepare() for 1 kB, and for 200 kB")
    for protocol in PROTOCOLS:
        event = EVENTS[protocol]
        deltas = [per_delta_us(protocol, reads) for reads in (pieces(event * DELTAS, READ_BYTES), [event] * DELTAS)]
        print(f"{protocol:20}", *(f"{us:8.2f}" for us in (*deltas, prepare_us(protocol, 1), prepare_us(protocol, 200))))
    vector = json.dumps([round(random.uniform(-1, 1), 15) for _ in range(3072)]).encode()
    body = b'{"data":[%b]}' % b",".join(b'{"index":%d,"embedding":%b}' % (n, vector) for n in range(2048))
    for encoding in ("float", "base64"):
        request = request_of(EmbeddingsRequest, input=["a"] * 2048, encoding_format=encoding)
        print(f"{len(body) >> 20} MB of embeddings as {encoding}: longest step {longest_step_ms(request, body):.1f} ms")
    body = b'{"data":[{"b64_json":"%b"}]}' % (b"QUJD" * 2_500_000)
    print(f"A 10 MB image: longest step {longest_step_ms(request_of(ImageRequest, prompt='a'), body):.1f} ms")


if __name__ == "__main__":
    main()
