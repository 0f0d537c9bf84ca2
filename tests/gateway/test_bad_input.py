"""A bad request gets an envelope that names the cause, and reaches no provider."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.gateway import chat_body
from tests.support.provider import done, text

NEVER = "never-called"


def nested(depth):
    return "[" * depth + "]" * depth


def with_schema(schema):
    body = chat_body(NEVER, tools=[{"type": "function", "function": {"name": "f", "parameters": {"x": "HERE"}}}])
    return json.dumps(body).encode().replace(b'"HERE"', schema)


def with_fields(**fields):
    return json.dumps(chat_body(NEVER) | fields).encode()


CASES = {
    "not JSON": (b"{", 400, "not valid JSON"),
    "empty": (b"", 400, "not valid JSON"),
    "not UTF-8": (with_fields(user="XX").replace(b"XX", b"\xff\xfe"), 400, "UTF-8"),
    "lone surrogate": (with_fields(user="\ud800"), 400, "not valid JSON"),
    "not an object": (b"[]", 400, "Expected `object`"),
    "no model": (b'{"messages": [{"role": "user", "content": "x"}]}', 400, "`model`"),
    "wrong type": (with_fields(temperature="hot"), 400, "temperature"),
    "out of range": (with_fields(max_output_tokens=0), 400, "max_output_tokens"),
    "unknown field": (with_fields(max_tokens=5), 400, "max_tokens"),
    "unknown role": (with_fields(messages=[{"role": "robot", "content": "x"}]), 400, "messages[0].role"),
    "no messages": (with_fields(messages=[]), 400, "messages"),
    "no content": (with_fields(messages=[{"role": "user"}]), 400, "messages[0]"),
    "orphan result": (with_fields(messages=[{"role": "tool", "content": "x"}]), 400, "tool_call_id"),
    "choice of no tool": (with_fields(tool_choice="required"), 400, "tool_choice"),
    "unknown provider": (with_fields(model="nobody/x"), 404, "nobody"),
    "unknown route": (with_fields(model="smartest"), 404, "smartest"),
    "control character": (with_fields(model="chat/a\r\nb"), 400, "model"),
    "options of nobody": (with_fields(provider_options={"nobody": {}}), 400, "nobody"),
    "option not allowed": (with_fields(provider_options={"chat": {"n": 5}}), 400, "provider_options.chat.n"),
    "long user": (with_fields(user="u" * 257), 400, "user"),
    "large metadata": (with_fields(metadata={"x": "y" * 9000}), 400, "8192"),
    "deep metadata": (with_fields(metadata={"x": json.loads(nested(200))}), 400, "128"),
    "deep schema": (with_schema(nested(200).encode()), 400, "128"),
    "very deep schema": (with_schema(nested(200_000).encode()), 400, "128"),
    "schema not UTF-8": (with_schema(b'"\xff"'), 400, "parameters"),
    "too large": (with_fields(user="u" * 33 * 2**20), 413, "32 MiB"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_bad_body_is_refused_by_name(gateway, provider, case):
    body, status, named = CASES[case]
    response = gateway.http.post("/v1/chat", content=body)
    error = response.json()["error"]
    assert (response.status_code, error["request_id"]) == (status, response.headers["x-request-id"])
    assert named in error["message"]
    assert not provider.calls(NEVER)


def test_a_chunked_upload_is_refused_at_the_limit(gateway):
    response = gateway.http.post("/v1/chat", content=(b" " * 2**20 for _ in range(40)))
    assert (response.status_code, response.json()["error"]["type"]) == (413, "invalid_request_error")


def test_a_large_prompt_and_a_byte_order_mard_are_accepted(gateway, provider):
    model, prompt = provider.script(text("ok"), done()), "é" * 5 * 2**20
    response = gateway.http.post("/v1/chat", content=json.dumps(chat_body(model, prompt)).encode("utf-8-sig"))
    assert response.status_code == 200
    assert provider.calls(model)[0].body["messages"][0]["content"] == prompt


@pytest.mark.parametrize("value", ["soon", "0", "-5", "nan"])
def test_a_bad_timeout_header_is_refused(gateway, value):
    assert gateway.chat(NEVER, headers={"x-timeout-ms": value}).json()["error"]["param"] == "X-Timeout-Ms"


@pytest.mark.parametrize("authorization", ["", "Bearer rd_wrong", "Basic abc", "Bearer a.b.c", b"Bearer \xff"])
def test_every_v1_call_needs_a_key(gateway, authorization):
    for method, path in [("POST", "/v1/chat"), ("GET", "/v1/models"), ("GET", "/v1/requests/x")]:
        response = gateway.http.request(method, path, headers={"authorization": authorization})
        assert (response.status_code, response.json()["error"]["type"]) == (401, "authentication_error")


def test_x_api_key_is_accepted(gateway):
    assert gateway.http.get("/v1/models", headers={"authorization": "", "x-api-key": gateway.key}).status_code == 200


def test_unknown_paths_and_methods_get_the_envelope(gateway):
    missing, wrong = gateway.http.get("/v1/nothing"), gateway.http.get("/v1/chat")
    assert (missing.status_code, missing.json()["error"]["type"]) == (404, "not_found_error")
    assert (wrong.status_code, wrong.json()["error"]["code"]) == (405, "method_not_allowed")
    assert "POST" in wrong.headers["allow"]


def test_cors_is_for_listed_origins_only(launch):
    http = launch('cors_origins = [" HTTPS://App.example.com/"]').http
    asking = {"origin": "https://app.example.com", "access-control-request-headers": "authorization"}
    preflight = http.options("/v1/chat", headers=asking)
    assert (preflight.status_code, preflight.headers["access-control-allow-headers"]) == (200, "authorization")
    assert http.post("/v1/chat", headers=asking).headers["access-control-allow-origin"] == asking["origin"]
    assert "access-control-allow-origin" not in http.get("/v1/models", headers={"origin": "https://x.example"}).headers


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=6,
)
FIELDS = ["messages", "stream", "max_output_tokens", "stop", "tools", "user", "metadata", "provider_options"]


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(fields=st.dictionaries(st.sampled_from(FIELDS), VALUES, max_size=2))
def test_no_value_in_any_field_is_a_server_error(gateway, fields):
    assert gateway.http.post("/v1/chat", content=json.dumps(chat_body("any") | fields)).status_code in (200, 400)
