"""The calls that do not stream, on every client, against a running gateway."""

import time
import uuid

import jwt
import pytest

from tests.support.gateway import chat_body
from tests.support.provider import done, refusal, reply, text


def mint(sdk, **fields):
    return sdk("client_tokens.create", {"end_user": {"id": "ada"}, **fields}).result


def unsigned(expires_in_s):
    return jwt.encode({"exp": time.time() + expires_in_s}, "not the gateway's secret, of fit length")


def test_a_reply_and_its_receipt_agree(sdk, gateway):
    answer = sdk("chat.create", chat_body("openai/gpt-4o-2024-11-20", user="ada", metadata={"a": [1]})).result
    receipt = sdk("requests.get", answer["id"]).result
    assert receipt == gateway.receipt(answer["id"])
    assert (answer["model"], answer["usage"], answer["cost"]) == (receipt["model"], receipt["usage"], receipt["cost"])


def test_embeddings_come_back_as_vectors(sdk, provider):
    body = {"data": [{"index": 0, "embedding": [0.5, -1.0]}], "usage": {"prompt_tokens": 2, "total_tokens": 2}}
    result = sdk("embeddings.create", {"model": f"openai/{provider.script(reply(body))}", "input": "hi"}).result
    assert (result["data"][0]["embedding"], result["usage"]["input_tokens"]) == ([0.5, -1.0], 2)


def test_images_come_back_as_data(sdk, provider):
    model = provider.script(reply({"data": [{"b64_json": "aGk="}]}))
    assert sdk("images.generate", {"model": f"openai/{model}", "prompt": "a van"}).result["data"] == [
        {"b64_json": "aGk="}
    ]


def test_models_are_listed_with_or_without_v1_in_the_base_url(sdk, gateway):
    for url in (gateway.url, f"{gateway.url}/v1/"):
        assert "demo/echo" in [model["id"] for model in sdk("models.list", url=url).result["data"]]


def test_an_idempotency_key_gets_the_first_reply_again(sdk, provider):
    model = provider.script(text("Hi"), done())
    seen = sdk("chat.create", chat_body(model), options={"idempotency_key": f"once-{model}"}, times=2)
    assert (seen.error, len(provider.calls(model))) == (None, 1)


def test_a_bad_request_names_its_field(sdk):
    error = sdk("chat.stream", chat_body("demo/echo", temperature=9)).error
    assert (error["name"], error["status"], error["param"]) == ("InvalidRequestError", 400, "temperature")


def test_a_wrong_key_is_an_authentication_error(sdk):
    assert sdk("models.list", key="rd_wrong").error["name"] == "AuthenticationError"


def test_a_request_id_cannot_reach_another_path(sdk):
    assert sdk("requests.get", "../models").error["name"] == "NotFoundError"


def test_a_providers_refusal_is_a_provider_error(sdk, provider):
    error = sdk("chat.create", chat_body(provider.script(refusal(401))), options={"max_retries": 0}).error
    assert (error["name"], error["status"]) == ("ProviderError", 502)


@pytest.mark.parametrize(
    ("call", "fields", "settings"),
    [
        ("chat.create", {"stream": True}, {}),
        ("chat.stream", {"framing": "xml"}, {}),
        ("chat.stream", {}, {"options": {"timeout_ms": 0}}),
        ("chat.create", {}, {"options": {"timeout_ms": 2**31}}),
        ("chat.create", {}, {"key": "rd_se\ncret"}),
        ("chat.create", {}, {"url": "localhost:8080"}),
    ],
)
def test_misuse_is_refused_before_anything_is_sent(sdk, provider, call, fields, settings):
    model = provider.script(done())
    error = sdk(call, chat_body(model, **fields), **settings).error
    assert (error["name"], provider.calls(model)) == ("misuse", [])
    assert "cret" not in error["message"]


def test_a_client_token_is_fetched_once_while_it_lasts(sdk, gateway):
    token = mint(sdk)
    seen = sdk("chat.stream", chat_body("demo/echo"), tokens=[token["token"]], times=2)
    assert (seen.tokens_used, gateway.receipt(seen.request_id)["user"]["id"]) == (1, token["end_user_id"])


def test_a_refused_token_is_replaced_once(sdk):
    seen = sdk("chat.create", chat_body("demo/echo"), tokens=[unsigned(600), mint(sdk)["token"]])
    assert (seen.error, seen.tokens_used) == (None, 2)
    seen = sdk("chat.create", chat_body("demo/echo"), tokens=[unsigned(600)] * 3)
    assert (seen.error["name"], seen.tokens_used) == ("AuthenticationError", 2)


def test_an_expired_token_is_replaced_before_it_is_sent_again(sdk, provider):
    model, tokens = provider.script(b'data: {"type": "message_end"}\n\n'), [unsigned(-1), unsigned(600)]
    sdk("chat.stream", {"model": model, "messages": []}, url=provider.url, tokens=tokens, times=3)
    sent = [seen.headers["authorization"].removeprefix("Bearer ") for seen in provider.calls(model)]
    assert sent == [tokens[0], tokens[1], tokens[1]]


def test_receipts_are_paged_and_usage_is_totalled(sdk, gateway):
    key = gateway.create_key(project=uuid.uuid4().hex)
    ids = [sdk("chat.create", chat_body("demo/echo", user=user), key=key).result["id"] for user in ("a&b=c", "d")]
    first = sdk("requests.list", {"limit": 1, "cursor": None}, key=key).result
    second = sdk("requests.list", {"cursor": first["next_cursor"]}, key=key).result
    assert [[receipt["id"] for receipt in page["data"]] for page in (first, second)] == [ids[:1], ids[1:]]
    assert (first["has_more"], second["has_more"]) == (True, False)
    report = sdk("usage.get", {"group_by": ["user", "model", "key"], "user": "a&b=c"}, key=key).result
    with gateway.client(key) as http:
        assert report == http.get("/v1/usage", params={"group_by": "user,model,key", "user": "a&b=c"}).json()
    assert [(row["user"], row["key_name"], row["requests"]) for row in report["data"]] == [("a&b=c", "key", 1)]
