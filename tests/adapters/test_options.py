"""`provider_options`, and the permissions that a request needs."""

import pytest

from adapters.errors import UnsupportedError
from tests.adapters.replies import PROTOCOLS, provider_for, request_of, sent
from tests.adapters.vendor_types import validate

every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
TOOLS = [{"type": "function", "function": {"name": "f"}}]
RESERVED = """model models fallbacks route n best_of candidateCount max_tokens max_completion_tokens max_output_tokens
n_predict maxOutputTokens generationConfig generationConfig.candidateCount inferenceConfig additionalModelRequestFields
stream stream_options background base_url api_base extra_body extra_headers messages input tools mcp_servers plugins"""


def needs(protocol, **fields):
    return provider_for(protocol).permissions(request_of(**fields))


@every_protocol
def test_no_option_reaches_the_model_limit_choices_stream_or_address(protocol):
    for name in RESERVED.split():
        with pytest.raises(UnsupportedError) as refused:
            needs(protocol, provider_options={"p": {name: 2}})
        assert refused.value.param == f"provider_options.p.{name}"
        assert needs(protocol, provider_options={"*": {name: 2}}) == set()
        with pytest.raises(UnsupportedError):
            sent(protocol, provider_options={"*": {name: 2}})


@pytest.mark.parametrize(
    ("protocol", "options"),
    [
        ("openai-chat", {"seed": {"model": "other"}}),
        ("openai-chat", {"provider": {"models": ["other"]}}),
        ("openai-chat", {"thinking": {"type": "enabled", "max_tokens": "9"}}),
        ("anthropic-messages", {"server_tools": [{"type": "advisor_20260301", "name": "advisor", "model": "other"}]}),
        ("anthropic-messages", {"anthropic_beta": "a\r\nx-api-key: b"}),
        ("openai-responses", {"server_tools": [{"type": "mcp", "server_url": "https://example.com"}]}),
        ("gemini", {"server_tools": [{"googleSearch": {}, "mcpServers": []}]}),
        ("gemini", {"server_tools": [{"type": "googleSearch", "mcpServers": []}]}),
        ("bedrock-converse", {"server_tools": [{"toolSpec": {"name": "f"}}]}),
    ],
)
def test_an_allowed_option_cannot_carry_something_else(protocol, options):
    with pytest.raises(UnsupportedError):
        needs(protocol, provider_options={"p": options})


@every_protocol
def test_defaults_hints_and_other_providers_options_skip_no_target(protocol):
    defaults = {
        "presence_penalty": 0,
        "parallel_tool_calls": True,
        "service_tier": "auto",
        "store": False,
        "seed": None,
    }
    hints = {"prompt_cache_key": "k", "cache_control": {"type": "ephemeral"}, "anthropic_beta": ["b"], "user": "u"}
    options = {"*": defaults | hints, "other": {"anything": 1}}
    assert needs(protocol, provider_options=options) == set()
    validate(protocol, sent(protocol, "claude", provider_options=options))


def test_common_options_are_translated():
    options = {"*": {"seed": 1, "top_k": 2, "presence_penalty": 0.5}, "p": {"topK": 3}}
    assert sent("gemini", provider_options=options)["generationConfig"] == {
        "seed": 1,
        "topK": 3,
        "presencePenalty": 0.5,
    }
    assert sent(provider_for("openai-chat", "mistral"), provider_options={"*": {"seed": 1}})["random_seed"] == 1
    assert sent("openai-responses", provider_options={"*": {"verbosity": "low"}})["text"] == {"verbosity": "low"}
    body = sent("anthropic-messages", tools=TOOLS, provider_options={"*": {"parallel_tool_calls": False}})
    assert body["tool_choice"] == {"type": "auto", "disable_parallel_tool_use": True}


def test_an_option_that_a_vendor_lacks_is_sent_only_under_its_name():
    groq = provider_for("openai-chat", "groq")
    assert "prompt_cache_key" not in sent(groq, provider_options={"*": {"prompt_cache_key": "k"}})
    assert sent(groq, provider_options={"groq": {"top_k": 5}})["top_k"] == 5
    with pytest.raises(UnsupportedError):
        sent(groq, provider_options={"*": {"top_k": 5}})


def test_betas_become_a_header():
    request = request_of(provider_options={"*": {"anthropic_beta": "a-1, b-2"}})
    call = provider_for("anthropic-messages").prepare(request, "m", None)
    assert (dict(call.headers)[b"anthropic-beta"], b"a-1" in call.body) == (b"a-1,b-2", False)


@pytest.mark.parametrize(
    ("protocol", "tool"),
    [("anthropic-messages", SEARCH), ("openai-responses", {"type": "web_search"}), ("gemini", {"googleSearch": {}})],
)
def test_a_plain_web_search_crosses_protocols_and_joins_the_tools(protocol, tool):
    body = sent(protocol, tools=TOOLS, provider_options={"*": {"server_tools": [SEARCH]}})
    validate(protocol, body)
    assert body["tools"][1:] == [tool]


def test_a_search_with_settings_is_not_passed_on_without_them():
    with pytest.raises(UnsupportedError):
        sent("gemini", provider_options={"*": {"server_tools": [SEARCH | {"allowed_domains": ["example.com"]}]}})


@pytest.mark.parametrize("scope", ["p", "*"])
@pytest.mark.parametrize(
    ("protocol", "options", "expected"),
    [
        ("openai-chat", {"service_tier": "priority"}, {"priced_options"}),
        ("openai-chat", {"web_search_options": {}}, {"priced_options"}),
        ("openai-responses", {"previous_response_id": "resp_1"}, {"stored_objects"}),
        ("openai-responses", {"server_tools": [{"type": "file_search"}]}, {"stored_objects", "priced_options"}),
        ("anthropic-messages", {"server_tools": [SEARCH]}, {"priced_options"}),
        ("anthropic-messages", {"server_tools": [{"type": "bash_20250124", "name": "bash"}]}, set()),
        ("anthropic-messages", {"context_management": {"edits": [{"type": "compact_20260112"}]}}, {"priced_options"}),
        ("gemini", {"cachedContent": "cachedContents/1"}, {"stored_objects"}),
        ("bedrock-converse", {"service_tier": "flex"}, {"priced_options"}),
    ],
)
def test_options_need_the_permission_for_what_they_touch(protocol, options, expected, scope):
    assert needs(protocol, provider_options={scope: options}) == expected


@pytest.mark.parametrize(
    ("part", "stored"),
    [
        ({"file": {"file_id": "file-1"}}, True),
        ({"file": {"file_data": "S3://bucket/a.pdf"}}, True),
        ({"image_url": {"url": "gs://bucket/a.png"}}, True),
        ({"image_url": {"url": "https://GenerativeLanguage.googleapis.com/v1beta/files/a"}}, True),
        ({"image_url": {"url": "https://storage.googleapis.com/bucket/a.png"}}, True),
        ({"image_url": {"url": "https://example.com/a.png"}}, False),
        ({"image_url": {"url": "data:image/png;base64,AAAA"}}, False),
    ],
)
def test_naming_a_stored_object_in_a_message_needs_permission(part, stored):
    messages = [{"role": "user", "content": [{"type": next(iter(part)), **part}]}]
    assert needs("gemini", messages=messages) == ({"stored_objects"} if stored else set())


@pytest.mark.parametrize(
    ("model", "expected"),
    [("p/a/b:online", {"priced_options"}), ("p/@preset/mine", {"stored_objects"}), ("p/qwen3:8b", set())],
)
def test_options_in_a_model_name_need_permission_too(model, expected):
    assert needs("openai-chat", model=model) == expected
