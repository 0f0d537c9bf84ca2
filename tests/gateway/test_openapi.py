"""The OpenAPI document is valid, covers the API, and holds under Schemathesis."""

import re
from collections import Counter

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from gateway.app import create_app
from gateway.openapi import CALLS
from tests.adapters.replies import text_reply, tool_reply
from tests.support.gateway import PROTOCOLS
from tests.support.provider import reply

CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]


@pytest.fixture(scope="module")
def gateway(launch_for_module):
    gateway = launch_for_module()
    yield gateway
    assert "Traceback" not in gateway.log


@pytest.fixture(scope="module")
def schema(gateway):
    return schemathesis.openapi.from_dict(gateway.http.get("/openapi.json", headers={"authorization": ""}).json())


@pytest.fixture(scope="module")
def models(provider):
    """Models that answer, by path. A generated name would only ever be a 404."""
    chat = [f"{name}/{provider.script(tool_reply(protocol))}" for name, protocol in PROTOCOLS.items()]
    chat.append(f"chat/{provider.script(text_reply('openai-chat', 'Hi'))}")
    return chat, {
        "/v1/embeddings": [f"openai/{provider.script(reply({'data': [{'index': 0, 'embedding': [0.5]}]}))}"],
        "/v1/images/generations": [f"openai/{provider.script(reply({'data': [{'b64_json': 'aGk='}]}))}"],
    }


def test_the_document_is_valid_and_has_every_v1_route(schema):
    schema.validate()
    served = {
        f"{method} {re.sub(r'<(?:path:)?([a-z_]+)>', lambda name: '{' + name[1] + '}', rule.rule)}"
        for rule in create_app(None).url_map.iter_rules()
        for method in rule.methods - {"HEAD", "OPTIONS"}
        if rule.rule.startswith("/v1/")
    }
    assert served == {call.route for call in CALLS if "/v1/" in call.route}


@pytest.mark.parametrize("mode", GenerationMode, ids=lambda mode: mode.value)
@pytest.mark.parametrize("call", [call for call in CALLS if "/v1/" in call.route], ids=lambda call: call.name)
def test_schemathesis_finds_no_server_error_and_no_reply_off_the_schema(gateway, schema, models, call, mode):
    method, path = call.route.split()
    statuses = Counter()

    @settings(
        max_examples=25,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(schema[path][method].as_strategy(generation_mode=mode), st.sampled_from(models[1].get(path, models[0])))
    def check(case, model):
        if isinstance(case.body, dict) and isinstance(case.body.get("model"), str):
            case.body = case.body | {"model": model}
        for name in ("X-Timeout-Ms", "x-api-key", "Authorization"):  # a tiny deadline is rightly a 504
            (case.headers or {}).pop(name, None)
        response = case.call(base_url=gateway.url, headers={"Authorization": f"Bearer {gateway.key}"})
        statuses[response.status_code] += 1
        case.validate_response(response, checks=CHECKS)

    check()
    print(statuses)
    assert statuses[200] or mode is GenerationMode.NEGATIVE or "{" in path
