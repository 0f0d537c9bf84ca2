"""The TypeScript SDK's build, loaded as it is by Chromium, on another origin than the gateway's."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.gateway import chat_body
from tests.support.node import built_sdk
from tests.support.provider import HANG, done, text

STREAM = """async ({ client, token, params, timeoutMs, abortAfter }) => {
  const { Roadie } = await import('/index.js');
  const seen = { events: [], frames: [] };
  const controller = new AbortController();
  try {
    const roadie = new Roadie({ ...client, ...(token && { getToken: async () => token }) });
    const onFrame = (_, kind) => seen.frames.push(kind);
    const stream = roadie.chat.stream(params, { signal: controller.signal, timeoutMs, onFrame });
    for await (const event of stream) {
      seen.id = stream.requestId;
      if (seen.events.push(event) === abortAfter) controller.abort();
    }
    seen.text = stream.text;
  } catch (error) {
    seen.error = `${error.name}: ${error.message}`;
  }
  return seen;
}"""


@pytest.fixture(scope="module")
def origin():
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=built_sdk())) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def shared(launch_for_module, origin):
    return launch_for_module(f'cors_origins = ["{origin}"]\n[streams]\nheartbeat_s = 0.05')


@pytest.fixture
def stream(page, origin, shared):
    page.goto(origin)
    token = shared.http.post("/v1/client-tokens", json={"end_user": {"id": "ada"}}).json()

    def run(params, client=None, **job):
        credential = {} if client and "apiKey" in client else {"token": token}
        client = {"baseURL": shared.url} | (client or {})
        return page.evaluate(STREAM, {"client": client, "params": params, **credential, **job})

    return run


def test_a_page_on_another_origin_streams_with_a_client_token(stream, shared, provider, framing):
    seen = stream(chat_body(provider.script(text("日本"), 0.4, text("語"), done()), framing=framing))
    assert (seen["text"], seen["events"][-1]["type"]) == ("日本語", "message_end")
    assert "heartbeat" in seen["frames"]
    assert (seen["frames"][-1] == "done") == (framing == "sse")
    receipt = shared.receipt(seen["id"])
    assert (receipt["outcome"], receipt["user"]["id"]) == ("ok", "ada")


def test_abort_in_a_page_is_recorded_as_client_disconnected(stream, shared, provider):
    seen = stream(chat_body(provider.script(text("one"), HANG)), abortAfter=2)
    assert seen["error"].startswith("AbortError")
    assert shared.receipt(seen["id"])["outcome"] == "client_disconnected"


def test_a_deadline_in_a_page_is_recorded_as_timeout(stream, shared, provider):
    stream(chat_body(provider.script(done())), timeoutMs=60_000)  # the preflight is then cached
    seen = stream(chat_body(provider.script(text("one"), HANG)), timeoutMs=1000)
    assert seen["error"].startswith("APIConnectionTimeoutError")
    assert shared.receipt(seen["id"])["outcome"] == "timeout"


def test_a_page_may_hold_a_secret_key_only_by_opting_in(stream, shared):
    body = chat_body("demo/echo")
    assert "secret key in a browser" in stream(body, {"apiKey": shared.key})["error"]
    assert "secret key in a browser" in stream(body, token=shared.key)["error"]
    assert "Hello" in stream(body, {"apiKey": shared.key, "dangerouslyAllowSecretKey": True})["text"]


def test_an_origin_that_is_not_listed_is_pointed_to_the_setting(stream, gateway):
    assert "cors_origins" in stream(chat_body("demo/echo"), {"baseURL": gateway.url})["error"]
