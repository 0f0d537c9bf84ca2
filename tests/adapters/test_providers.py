"""Loading providers, signing their calls, and reading their refusals."""

import itertools
import json
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from adapters.errors import ProviderError
from adapters.providers import ProviderSettings, load_providers
from adapters.vendors import VENDORS
from tests.adapters.replies import provider_for, request_of

KEY = "k3y-0123456789abcdefXYZ"


def load(name, env=None, **settings):
    return load_providers({name: ProviderSettings(**settings)}, env or {})[name]


def call_to(provider):
    return provider.prepare(request_of(), "m", None)


@pytest.mark.parametrize("name", VENDORS)
def test_each_vendor_needs_only_its_usual_variables(name):
    vendor = VENDORS[name]
    env = dict.fromkeys(vendor.key_envs[:1], f" {KEY}\n") | ({vendor.url_env: "https://host"} if vendor.url_env else {})
    providers = load_providers({}, env)
    assert list(providers) == [name]
    call = call_to(providers[name])
    assert call.url.startswith("https://")
    assert sum(value in (KEY.encode(), b"Bearer " + KEY.encode()) for _, value in call.headers) == bool(vendor.key_envs)
    assert providers[name].target("a/b").free == (name in ("ollama", "vllm", "llamacpp"))
    assert KEY not in repr(providers[name].endpoint)


@pytest.mark.parametrize(
    ("name", "settings", "url"),
    [
        ("openai", {"base_url": "http://h:1/v1/"}, "http://h:1/v1/chat/completions"),
        ("ollama", {}, "http://127.0.0.1:11434/v1/chat/completions"),
        ("azure", {"base_url": "https://h", "protocol": " OpenAI-Responses "}, "https://h/openai/v1/responses"),
        ("azure", {"base_url": "https://h/d?api-version=1"}, "https://h/d/chat/completions?api-version=1"),
        ("anthropic", {"base_url": "http://h"}, "http://h/v1/messages"),
        ("google", {"base_url": "http://h"}, "http://h/v1beta/models/m:streamGenerateContent?alt=sse"),
        ("bedrock", {"region": "eu-west-1"}, "https://bedrock-runtime.eu-west-1.amazonaws.com/model/m/converse-stream"),
        (
            "vertex",
            {"project": "p1", "region": "us-east5"},
            "https://us-east5-aiplatform.googleapis.com/v1/projects/p1/locations/us-east5/publishers/google"
            "/models/m:streamGenerateContent?alt=sse",
        ),
    ],
)
def test_an_entry_without_a_key_gets_its_address_and_sends_no_key(name, settings, url):
    provider = load(name, **settings)
    call = call_to(provider)
    assert call.url == url
    assert not [header for header, _ in call.headers if b"key" in header or header == b"authorization"]
    assert provider.needs_signing == (name in ("bedrock", "vertex"))


def test_a_name_of_ones_own_borrows_a_vendors_prices_but_not_its_key():
    provider = load("proxy", {"OPENAI_API_KEY": KEY}, vendor="OpenAI", base_url="http://h/v1", headers={"X-Team": "a"})
    headers = dict(call_to(provider).headers)
    assert (provider.target("m").vendor, headers[b"x-team"], b"authorization" in headers) == ("openai", b"a", False)


@pytest.mark.parametrize(
    ("name", "settings", "advice"),
    [
        ("openai", {}, "OPENAI_API_KEY"),
        ("opnai", {}, "base_url"),
        ("a/b", {"base_url": "http://h"}, "name"),
        ("x", {"base_url": "h:80"}, "https://host/v1"),
        ("x", {"base_url": f"http://u:{KEY}@h"}, "password"),
        ("x", {"base_url": "http://h", "protocol": "grpc"}, "openai-chat"),
        ("x", {"base_url": "http://h", "api_key_env": "UNSET"}, "UNSET"),
        ("x", {"base_url": "http://h", "api_key_env": KEY}, "name of a variable"),
        ("x", {"base_url": "http://h", "api_key_env": "TWO_LINES"}, "line break"),
        ("x", {"base_url": "http://h", "headers": {"Host": "other"}}, "headers.host"),
        ("vertex", {}, "GOOGLE_CLOUD_PROJECT"),
        ("bedrock", {"region": "a/b"}, "region"),
    ],
)
def test_a_wrong_entry_is_named_with_its_fix(name, settings, advice):
    with pytest.raises(ValueError, match=f"^providers.{name}: .*{advice}") as refused:
        load(name, {"TWO_LINES": f"{KEY}\n{KEY}"}, **settings)
    assert KEY not in str(refused.value)


def test_a_stray_variable_does_not_stop_start_up(caplog):
    assert load_providers({}, {"AZURE_OPENAI_API_KEY": KEY, "OPENAI_API_KEY": " "}) == {}
    assert "AZURE_OPENAI_ENDPOINT" in caplog.text


def test_a_probe_is_a_get_with_the_key():
    probe = load("openrouter", {"OPENROUTER_API_KEY": KEY}).probe()
    assert (probe.method, probe.url, probe.body) == ("GET", "https://openrouter.ai/api/v1/key", b"")
    assert (b"authorization", f"Bearer {KEY}".encode()) in probe.headers


@pytest.fixture
def cloud_env(monkeypatch, tmp_path):
    """No credentials but those that the test sets, and no metadata service."""
    env = {
        "HOME": str(tmp_path),
        "AWS_EC2_METADATA_DISABLED": "true",
        "GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "g"),
    }
    monkeypatch.setattr("os.environ", env)
    return env


async def test_a_bedrock_call_is_signed_over_its_body_and_url(cloud_env):
    cloud_env |= {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "secret", "AWS_SESSION_TOKEN": "token"}
    provider = load("bedrock", base_url="http://127.0.0.1:1", region="eu-west-1", cloud_credentials=True)
    call = provider.prepare(request_of(), "a:0", None)
    await provider.sign(call)
    headers = {name.decode(): value.decode() for name, value in call.headers}
    authorization = headers.pop("authorization")
    received = AWSRequest("POST", call.url, headers, call.body)
    received.context["timestamp"] = headers["x-amz-date"]
    auth = SigV4Auth(Credentials("id", "secret"), "bedrock", "eu-west-1")
    assert authorization.endswith(
        auth.signature(auth.string_to_sign(received, auth.canonical_request(received)), received)
    )
    assert headers["x-amz-security-token"] == "token"


async def test_a_vertex_call_gets_a_token_that_is_fetched_once(cloud_env, token_server):
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {
        "type": "service_account",
        "project_id": "p1",
        "client_email": "a@example.com",
        "private_key": key.decode(),
    }
    with open(cloud_env["GOOGLE_APPLICATION_CREDENTIALS"], "w") as file:
        json.dump(account | {"token_uri": f"http://127.0.0.1:{token_server.server_port}"}, file)
    provider = load("vertex", project="p1", base_url="http://127.0.0.1:1", cloud_credentials=True)
    for call in (call_to(provider), call_to(provider)):
        await provider.sign(call)
        assert dict(call.headers)[b"authorization"] == b"Bearer token-1"


@pytest.fixture
def token_server():
    numbers = itertools.count(1)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"access_token": f"token-{next(numbers)}", "expires_in": 3600}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("name", ["bedrock", "vertex"])
async def test_missing_cloud_credentials_make_the_target_unreachable(cloud_env, name):
    provider = load(name, project="p1", base_url="http://127.0.0.1:1", cloud_credentials=True)
    with pytest.raises(ProviderError, match="credentials") as failed:
        await provider.sign(call_to(provider))
    assert (failed.value.kind, failed.value.fault) == ("unreachable", "target")


@pytest.mark.parametrize(
    ("status", "body", "fault", "code", "words"),
    [
        (400, {"error": {"message": "prompt is too long: 9 > 8"}}, "request", "context_length_exceeded", "9 > 8"),
        (400, {"error": "Incorrect API key provided."}, "target", "invalid_credentials", "Incorrect"),
        (400, [{"error": {"message": "API key not valid."}}], "target", "invalid_credentials", "not valid"),
        (400, {"message": "The provided model identifier is invalid."}, "target", "model_not_found", "identifier"),
        (400, {"error": {"message": "Your credit balance is too low"}}, "target", "insufficient_quota", "credit"),
        (422, {"detail": [{"loc": ["body", "top_p"], "msg": "too high"}]}, "request", None, "body.top_p: too high"),
        (401, {"detail": "Unauthorized"}, "target", "invalid_credentials", "Unauthorized"),
        (429, {"error": {"code": "insufficient_quota", "message": "Pay"}}, "target", "insufficient_quota", "Pay"),
        (429, {"error": {"code": None, "message": "Slow down"}}, "transient", None, "Slow down"),
        (529, b"<html>secret page</html>", "transient", None, "(529)"),
        (503, b"[" * 100_000, "transient", None, "["),
        (500, b'{"message": "\\ud800 \xff"}', "transient", None, "\ufffd \ufffd"),
        (307, b"", "target", None, "base_url"),
        (204, b"", "target", None, "(204)"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_gets_its_fault_and_keeps_its_sentence(status, body, fault, code, words):
    error = provider_for("gemini").refusal(status, {}, body if isinstance(body, bytes) else json.dumps(body).encode())
    assert (error.kind, error.status, error.fault, error.code) == ("refused", status, fault, code)
    assert words in error.message


def test_the_wait_before_a_retry_is_read_in_every_form():
    def wait(headers, **error):
        return provider_for("gemini").refusal(429, headers, json.dumps({"error": error}).encode()).retry_after_s

    assert wait({"retry-after": "2", "retry-after-ms": "1500"}) == 1.5
    assert wait({"retry-after": "1", "retry-after-ms": "0"}) == 1
    assert 500 < wait({"retry-after": formatdate(time.time() + 600, usegmt=True)}) <= 600
    assert wait({}, details=[{}, {"retryDelay": "48s"}]) == 48
    assert wait({"retry-after": "nan"}) is None


@pytest.mark.parametrize(
    "private",
    [
        KEY,
        KEY[:12],
        KEY[-9:],
        "sk-ab***wxyz",
        "org-AbC123xyz",
        "arn:aws:iam::1:user/ada",
        "123456789012",
        "a@example.com",
    ],
)
def test_keys_and_accounts_are_removed_from_a_providers_words(private):
    assert (
        load("openai", {"OPENAI_API_KEY": KEY}).redact(f"Not for {private}\r\n(sorry)") == "Not for [redacted] (sorry)"
    )


def test_a_long_message_is_cut_without_leaving_part_of_the_key():
    provider = load("openai", {"OPENAI_API_KEY": KEY})
    for padding in range(480, 500):
        message = provider.redact(f"{'.' * padding} {KEY[:-1]} {'x' * 1_000_000}")
        assert len(message) <= 500
        assert KEY[:3] not in message
