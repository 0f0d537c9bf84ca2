"""Embeddings and images, in both directions."""

import base64
import json
import struct

import pytest
from google.genai import types as google
from openai.types.embedding_create_params import EmbeddingCreateParams
from openai.types.image_generate_params import ImageGenerateParamsNonStreaming

from adapters import items
from adapters.errors import UnsupportedError
from adapters.request import EmbeddingsRequest, ImageRequest
from tests.adapters.replies import Decoded, provider_for, request_of, sent
from tests.adapters.vendor_types import check

A, B = [0.5, -1.0], [2.0, 0.25]


def packed(vector):
    return base64.b64encode(struct.pack("<2f", *vector)).decode()


def decoded(reply, request, size=None, **options):
    body = reply if isinstance(reply, bytes) else json.dumps(reply, indent=1).encode()
    return Decoded("openai-chat", body, size, request=request, **options)


def embedded(reply, size=None, encoding=None, **options):
    return decoded(reply, request_of(EmbeddingsRequest, input=["a", "b"], encoding_format=encoding), size, **options)


def pictured(reply, size=None):
    return decoded(reply, request_of(ImageRequest, prompt="a"), size)


@pytest.mark.parametrize("size", [None, 1, 13])
@pytest.mark.parametrize("encoding", ["float", "base64"])
@pytest.mark.parametrize(
    ("reply", "tokens"),
    [
        ({"data": [{"index": 1, "embedding": B}, {"embedding": A, "index": 0}], "usage": {"prompt_tokens": 3}}, 3),
        ({"data": [{"embedding": packed(A)}, {"embedding": packed(B)}], "usage": {"total_tokens": 3}}, 3),
        ({"embeddings": [{"values": A}, {"values": B}]}, None),
        ({"predictions": [{"embeddings": {"values": v, "statistics": {"token_count": 2}}} for v in (A, B)]}, 4),
        ({"texts": ['"embedding": [1]', '"values'], "embeddings": [A, B]}, None),
        ({"embeddings": [A, B], "texts": ["a"] * 300}, None),
        ({"embeddings": {"float": [A, B]}}, None),
    ],
    ids=["out of order", "base64", "google", "vertex", "cohere", "a list after the vectors", "cohere by type"],
)
def test_vectors_come_out_in_order_in_the_encoding_asked_for(reply, tokens, encoding, size):
    got = embedded(reply, size, encoding)
    vectors = [(item.index, json.loads(bytes(item.embedding))) for item in got.answer.items]
    assert vectors == list(enumerate([A, B] if encoding == "float" else [packed(A), packed(B)]))
    assert (got.usage.input_tokens, got.usage.final) == (tokens, tokens is not None)


def test_bedrock_counts_tokens_in_a_header():
    assert embedded({"embeddings": [A, B]}, headers={"x-amzn-bedrock-input-token-count": "6"}).usage.input_tokens == 6


@pytest.mark.parametrize(
    "vectors", [[], [A], [A, B, A], [A, []], [A, ["x"]], [A, [[1.0]]], [A, "?"], [A, "AAA="], [A, None], [A, [1e300]]]
)
def test_wrong_or_missing_vectors_are_malformed(vectors):
    got = embedded({"data": [{"embedding": vector} for vector in vectors]}, encoding="base64")
    assert (got.failure.kind, got.answer.items) == ("malformed", [])


def test_a_cut_reply_is_dropped():
    body = json.dumps({"data": [{"embedding": A}, {"embedding": B}]}).encode()
    assert {embedded(body[:size]).failure.kind for size in range(len(body))} == {"dropped"}


def test_an_error_inside_a_200_is_the_providers_error():
    assert embedded({"error": {"code": 429, "message": "Slow down"}}).failure.status == 429


@pytest.mark.parametrize(("start", "filler"), [(b'{"data":[{"embedding":[', b"1,"), (b'{"x":[', b"1,")])
def test_an_endless_reply_is_cut_off(start, filler):
    assert embedded(start + filler * items.MAX_OUTLINE_BYTES, 65536, clean=False).failure.kind == "malformed"


@pytest.mark.parametrize("size", [None, 1])
@pytest.mark.parametrize(
    "reply",
    [
        {"data": [{"b64_json": "QQ/A", "revised_prompt": "a"}, {"b64_json": "QkI=", "url": None}]},
        b'{"data":[{"b64_json":"QQ\\/A"},{"b64_json":"QkI="}]}',
        {"predictions": [{"bytesBase64Encoded": "QQ/A"}, {"raiFilteredReason": "No"}, {"bytesBase64Encoded": "QkI="}]},
        {
            "candidates": [
                {"content": {"parts": [{"text": "a"}, *({"inlineData": {"data": d}} for d in ("QQ/A", "QkI="))]}}
            ]
        },
        {"images": ["QQ/A", "QkI="], "error": None},
    ],
    ids=["openai", "escaped slash", "imagen", "gemini", "nova"],
)
def test_images_are_found_in_every_protocol(reply, size):
    assert [json.loads(bytes(item.b64_json)) for item in pictured(reply, size).answer.items] == ["QQ/A", "QkI="]


@pytest.mark.parametrize("value", [b"a\nb", b'a\\"', b"\xff", b""])
def test_an_image_that_is_not_base64_is_malformed(value):
    assert pictured(b'{"data":[{"b64_json":"%b"}]}' % value, 1).failure.kind == "malformed"


def test_a_filtered_image_is_the_requests_fault():
    failure = pictured({"predictions": [{"raiFilteredReason": "Not that"}]}).failure
    assert (failure.fault, failure.code, failure.message) == ("request", "content_filter", "Not that")


def test_openai_requests_match_its_sdk():
    provider = provider_for("openai-responses", "openai")
    body = sent(provider, shape=EmbeddingsRequest, input=[[1, 2]], dimensions=8, encoding_format="base64")
    check(body, EmbeddingCreateParams)
    assert body == {"model": "m", "input": [[1, 2]], "dimensions": 8, "encoding_format": "base64"}
    body = sent(provider, "gpt-image-1", shape=ImageRequest, prompt="a", n=2, quality="low", response_format="b64_json")
    check(body, ImageGenerateParamsNonStreaming)
    assert body == {"model": "gpt-image-1", "prompt": "a", "n": 2, "quality": "low"}


@pytest.mark.parametrize(
    ("protocol", "name", "model", "ending", "expected"),
    [
        ("gemini", "google", "e", "/models/e:batchEmbedContents", b'"outputDimensionality":8}]'),
        ("gemini", "vertex", "e", "/publishers/google/models/e:predict", b'"instances":[{"content":"a"}]'),
        ("gemini", "vertex", "gemini-embedding-2", ":embedContent", b'"embedContentConfig":{"outputDimensionality":8}'),
        ("bedrock-converse", "p", "amazon.titan-embed-text-v2:0", "v2%3A0/invoke", b'"inputText":"a","dimensions":8'),
        ("bedrock-converse", "p", "cohere.embed-v4", "/invoke", b'"texts":["a"]'),
        ("openai-chat", "mistral", "e", "/embeddings", b'"output_dimension":8'),
    ],
)
def test_embeddings_go_to_the_vendors_own_call(protocol, name, model, ending, expected):
    call = provider_for(protocol, name).prepare(request_of(EmbeddingsRequest, input="a", dimensions=8), model, None)
    assert call.url.endswith(ending)
    assert expected in call.body


def test_a_size_becomes_what_the_vendor_takes():
    fields = {"shape": ImageRequest, "prompt": "a", "size": "1536x1024"}
    config = sent("gemini", "gemini-3-pro-image", **fields)["generationConfig"]
    assert google.GenerateContentConfig.model_validate(config).image_config.aspect_ratio == "3:2"
    assert sent("gemini", "imagen-4", **fields)["parameters"]["aspectRatio"] == "3:2"
    assert sent("bedrock-converse", "amazon.nova-canvas-v1:0", **fields)["imageGenerationConfig"]["width"] == 1536
    assert sent(provider_for("openai-chat", "together"), **fields)["height"] == 1024


@pytest.mark.parametrize(
    ("protocol", "model", "fields", "param"),
    [
        ("anthropic-messages", "m", {"input": "a"}, "model"),
        ("gemini", "m", {"input": [1, 2]}, "input"),
        ("bedrock-converse", "amazon.titan-embed-text-v1", {"input": ["a", "b"]}, "input"),
        ("gemini", "gemini-3-pro-image", {"prompt": "a", "n": 2}, "n"),
        ("gemini", "imagen-4", {"prompt": "a", "size": "100x99"}, "size"),
        ("openai-chat", "gpt-image-1", {"prompt": "a", "response_format": "url"}, "response_format"),
    ],
)
def test_what_a_model_cannot_make_is_refused_by_name(protocol, model, fields, param):
    with pytest.raises(UnsupportedError) as refused:
        sent(protocol, model, shape=EmbeddingsRequest if "input" in fields else ImageRequest, **fields)
    assert refused.value.param == param
