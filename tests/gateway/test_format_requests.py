"""What a request in OpenAI's or Anthropic's format becomes at the provider, and how a bad one is refused."""

import json

import pytest

from tests.adapters.replies import text_reply
from tests.gateway.client_formats import PATHS, claude_name
from tests.support.gateway import PROTOCOLS, chat_body

MARK = {"cache_control": {"type": "ephemeral"}}
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
PNG = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "aGk="}}
USE = {"type": "tool_use", "id": "toolu_1", "name": "Read", "input": {"path": "a"}}
CODING_AGENT = {
    "system": [
        {"type": "text", "text": "You code."},
        {"type": "text", "text": "Rules.", "cache_control": {"type": "ephemeral", "scope": "global"}},
    ],
    "messages": [
        {"role": "user", "content": [{"type": "text", "text": "Read a."}]},
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hm.", "signature": "roadie"},
                {"type": "text", "text": "Reading.", "citations": None},
                USE | {"caller": {"type": "direct"}},
            ],
        },
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "toolu_1", "content": [PNG], "is_error": True, **MARK},
                {"type": "text", "text": "Go on."},
            ],
        },
    ],
    "tools": [{"name": "Read", "description": "Reads.", "input_schema": SCHEMA, "eager_input_streaming": True, **MARK}],
    "metadata": {"user_id": json.dumps({"device_id": "d" * 64, "session_id": "s"})},
    "max_tokens": 32_000,
    "thinking": {"type": "adaptive"},
    "output_config": {"effort": "medium"},
    "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    "stream": True,
}
HARMLESS = {
    "openai": {"n": 1, "logprobs": False, "top_logprobs": 0, "store": False, "modalities": ["text"], "user": ""}
    | {"presence_penalty": 0, "frequency_penalty": 0.0, "parallel_tool_calls": True, "service_tier": "auto"}
    | {"logit_bias": {}, "tools": [], "stop": [], "tool_choice": "auto", "response_format": {"type": "text"}}
    | dict.fromkeys(["stream", "stream_options", "seed", "audio", "functions", "max_tokens", "reasoning_effort"]),
    "anthropic": {"system": [], "tools": [], "stop_sequences": [], "mcp_servers": [], "service_tier": "auto"}
    | {"tool_choice": {"type": "auto", "disable_parallel_tool_use": False}, "metadata": {"user_id": None}}
    | {"thinking": {"type": "disabled"}, "output_config": {"effort": "high"}, "inference_geo": "global"}
    | dict.fromkeys(["stream", "container", "top_k", "temperature"]),
}


@pytest.fixture
def send(gateway, provider):
    """Posts a request that must succeed, and returns what the provider saw and the receipt."""

    def send(format, name, headers=None, query="", **fields):
        model = provider.script(text_reply(PROTOCOLS[name], "Hi"), model=claude_name())
        body = chat_body(f"{name}/{model}", **fields)
        response = gateway.http.post(PATHS[format] + query, json=body, headers=headers)
        assert response.status_code == 200, response.text
        return provider.calls(model)[0], gateway.receipt(response.headers["x-request-id"])

    return send


@pytest.mark.parametrize("name", PROTOCOLS)
@pytest.mark.parametrize("format", HARMLESS)
def test_nulls_and_defaults_pass_on_every_protocol(send, format, name):
    assert send(format, name, **HARMLESS[format])[1]["outcome"] == "ok"


@pytest.mark.parametrize("name", PROTOCOLS)
def test_a_coding_agents_request_passes_on_every_protocol(send, name):
    headers = {"anthropic-beta": "interleaved-thinking-2025-05-14", "anthropic-version": "2023-06-01"}
    seen, receipt = send("anthropic", name, headers, "?beta=true", **CODING_AGENT)
    assert all(words in json.dumps(seen.body) for words in ("Rules.", "Reading.", "aGk=", "Go on.", "Reads."))
    assert "Hm." not in json.dumps(seen.body)
    assert receipt["user"] == {"id": CODING_AGENT["metadata"]["user_id"]}


def test_a_coding_agents_request_reaches_anthropic_whole(send):
    seen, _ = send("anthropic", "claude", {"anthropic-beta": "a-1,b-2"}, **CODING_AGENT)
    body = seen.body
    assert seen.headers["anthropic-beta"] == "a-1,b-2"
    assert body["system"] == [CODING_AGENT["system"][0], {"type": "text", "text": "Rules.", **MARK}]
    assert body["messages"][1]["content"] == [{"type": "text", "text": "Reading."}, USE]
    assert body["messages"][2] == CODING_AGENT["messages"][2]
    assert body["tools"] == [{"name": "Read", "description": "Reads.", "input_schema": SCHEMA, **MARK}]
    assert body["thinking"]["type"] == "adaptive"
    assert all(body[name] == CODING_AGENT[name] for name in ("max_tokens", "output_config", "context_management"))


def test_anthropic_fields_translate_to_openais(send):
    tools = [{"name": "Read", "input_schema": SCHEMA, "input_examples": [{"path": "a"}]}]
    seen, _ = send(
        "anthropic",
        "chat",
        tools=tools,
        tool_choice={"type": "tool", "name": "Read", "disable_parallel_tool_use": True},
        output_config={"format": {"type": "json_schema", "schema": SCHEMA}},
        thinking={"type": "enabled", "budget_tokens": 2000},
        stop_sequences=["END"],
        top_k=5,
    )
    assert seen.body["tools"][0]["function"]["description"] == 'Example inputs: [{"path":"a"}]'
    assert seen.body["tool_choice"] == {"type": "function", "function": {"name": "Read"}}
    assert seen.body["response_format"]["json_schema"]["schema"] == SCHEMA
    translated = {"parallel_tool_calls": False, "reasoning_effort": "low", "stop": ["END"], "top_k": 5}
    assert {name: seen.body[name] for name in translated} == translated


def test_documents_keep_their_words_and_their_cache_marker(send):
    pdf = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "aGk="}, **MARK}
    linked = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}
    content = [
        {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "A"}, "title": "T"},
        {"type": "document", "source": {"type": "content", "content": [{"type": "text", "text": "B"}, PNG]}},
        {"type": "search_result", "title": "S", "source": "U", "content": [{"type": "text", "text": "C"}]},
        linked,
        pdf,
    ]
    sent = send("anthropic", "claude", content=content)[0].body["messages"][0]["content"]
    assert [block.get("text", block) for block in sent] == ["T", "A", "B", PNG, "S\nU", "C", linked, pdf]


def test_anthropics_own_tools_pass_whole_and_can_be_chosen(send):
    editor = {"type": "text_editor_20250728", "name": "str_replace_based_edit_tool", "max_characters": 99}
    choice = {"type": "tool", "name": editor["name"]}
    seen, _ = send("anthropic", "claude", tools=[editor, {"name": "Read", "input_schema": SCHEMA}], tool_choice=choice)
    assert (seen.body["tools"][1], seen.body["tool_choice"]) == (editor, choice)


def test_openai_fields_reach_the_provider_and_the_receipt(send):
    tools = [{"type": "function", "function": {"name": name, "parameters": None}} for name in "ab"]
    allowed = {"mode": "required", "tools": [{"type": "function", "function": {"name": "b"}}]}
    passed = {"seed": 0, "logit_bias": {"5": 1}, "reasoning_effort": "low", "temperature": 0}
    seen, receipt = send(
        "openai",
        "chat",
        messages=[{"role": "assistant", "content": None, "refusal": "No.", "annotations": [], "parsed": None}],
        tools=tools,
        tool_choice={"type": "allowed_tools", "allowed_tools": allowed},
        max_completion_tokens=9,
        user="ann",
        metadata={"job": "7"},
        **passed,
    )
    assert seen.body["messages"] == [{"role": "assistant", "content": "No."}]
    assert (seen.body["tools"], seen.body["tool_choice"]) == (allowed["tools"], "required")
    assert {name: seen.body[name] for name in (*passed, "max_tokens")} == passed | {"max_tokens": 9}
    assert (receipt["user"], receipt["metadata"]) == ({"id": "ann"}, {"job": "7"})


@pytest.mark.parametrize(
    ("reasoning", "effort"),
    [({"enabled": True}, "medium"), ({"enabled": False}, "none"), ({"max_tokens": 2000}, "low")],
)
def test_openrouters_reasoning_settings_are_understood(send, reasoning, effort):
    assert send("openai", "chat", reasoning=reasoning)[0].body["reasoning_effort"] == effort


def blocks(*content, role="user"):
    return {"messages": [{"role": role, "content": list(content)}]}


@pytest.mark.parametrize(
    ("format", "fields", "status", "named"),
    [
        ("openai", {"n": 2}, 400, "$.n"),
        ("openai", {"logprobs": True}, 400, "logprobs"),
        ("openai", {"modalities": ["audio"]}, 400, "modalities"),
        ("openai", {"temprature": 1}, 400, "temprature"),
        ("openai", {"temperature": "hot", "extra": 1}, 400, "$.temperature"),
        ("openai", {"messages": [{"role": "assistant", "function_call": {}}]}, 400, "function_call"),
        ("openai", {"tool_choice": {"type": "function"}}, 400, "needs `function`"),
        ("openai", {"extra": json.loads("[" * 200 + "]" * 200)}, 400, "nested"),
        ("openai", {f"f{number}": 1 for number in range(300)}, 400, "256 fields"),
        ("openai", {"service_tier": "priority"}, 403, "priced_options"),
        ("openai", {"store": True}, 403, "stored_objects"),
        ("anthropic", {"messages": []}, 400, "$.messages"),
        ("anthropic", {"mcp_servers": [{"url": "https://example.com"}]}, 400, "mcp_servers"),
        ("anthropic", {"thinking": {"type": "enabled"}}, 400, "budget_tokens"),
        ("anthropic", {"metadata": {"user_id": 5}}, 400, "user_id"),
        ("anthropic", {"tools": [{"input_schema": SCHEMA}]}, 400, "tools[0]"),
        ("anthropic", {"tools": [{"name": "Read"}]}, 400, "input_schema"),
        ("anthropic", blocks(USE), 400, "role assistant"),
        ("anthropic", blocks(USE | {"input": []}, role="assistant"), 400, "JSON object"),
        ("anthropic", blocks(PNG | {"type": "document", "citations": {"enabled": True}}), 400, "citations"),
        ("anthropic", blocks({"type": "image", "source": {"type": "file", "file_id": "f"}}), 403, "stored_objects"),
        ("anthropic", {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, 403, "priced_options"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(gateway, provider, format, fields, status, named):
    model = provider.script(b"")
    name = "chat" if format == "openai" else "claude"
    response = gateway.http.post(PATHS[format], json=chat_body(f"{name}/{model}", **fields))
    assert (response.status_code, provider.calls(model)) == (status, [])
    assert named in response.json()["error"]["message"]
    assert response.json().get("type") == ("error" if format == "anthropic" else None)


@pytest.mark.parametrize("path", [PATHS["openai"], PATHS["anthropic"], "/v1/messages/count_tokens"])
@pytest.mark.parametrize("body", [b"", b"[]", b'{"a": "\xff"}', b'{"a": 1e999}', b'{"a":' + b"[" * 99_999], ids=len)
def test_a_body_that_is_no_json_object_is_a_400(gateway, path, body):
    response = gateway.http.post(path, content=body)
    assert (response.status_code, response.json()["error"]["type"]) == (400, "invalid_request_error")


def test_counting_tokens_needs_a_key_and_calls_no_provider(gateway, provider):
    def count(key, **fields):
        with gateway.client(key) as http:
            return http.post("/v1/messages/count_tokens", json=chat_body(f"claude/{model}", **fields))

    model, key = provider.script(b""), gateway.create_key(project="counting")
    assert 0 < count(key).json()["input_tokens"] < count(key, **CODING_AGENT).json()["input_tokens"] - 1000
    assert count("wrong").status_code == 401
    assert count(gateway.create_key(models=["demo/*"])).status_code == 403
    assert provider.calls(model) == []
    assert gateway.http.get("/v1/requests", headers={"authorization": f"Bearer {key}"}).json()["data"] == []


def test_a_vendors_priced_models_are_listed_until_a_route_uses_it(gateway, launch):
    def listed(http):
        return {model["id"] for model in http.get("/v1/models").json()["data"] if model["provider"] == "openai"}

    assert "openai/gpt-4o-mini" in listed(gateway.http)
    assert not any("embedding" in name or "tts" in name for name in listed(gateway.http))
    assert listed(launch('routes.smart.targets = ["openai/gpt-4o"]').http) == {"smart", "openai/gpt-4o"}
    with gateway.client(gateway.create_key(models=["openai/o3"])) as http:
        assert listed(http) == {"openai/o3"}
        assert [http.get(f"/v1/models/openai/{name}").status_code for name in ("o3", "o1")] == [200, 404]
