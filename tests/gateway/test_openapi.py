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
from tests.adapters.replies import tool_reply
from tests.support.gateway import PROTOCOLS
from tests.support.provider import reply

CORE = {"model", "messages", "system", "stream", "input", "prompt"}
"""Random options are nearly always refused, so each body is also sent with only these."""
PLAIN = {"messages": [{"role": "user", "content": "Hi"}], "system": "Hi", "input": "Hi"}
"""And once more with these values, so that replies are checked as well as errors."""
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


def model_for(provider, path, body, name):
    """A model that answers this request well. A generated name would only ever be a 404."""
    if path == "/v1/images/generations":
        return f"openai/{provider.script(reply({'data': [{'b64_json': 'aGk='}]}))}"
    if path == "/v1/embeddings":
        given = body.get("input")
        count = len(given) if isinstance(given, list) and not all(isinstance(each, int) for each in given) else 1
        return f"openai/{provider.script(reply({'data': [{'index': n, 'embedding': [0.5]} for n in range(count)]}))}"
    return f"{name}/{provider.script(tool_reply(PROTOCOLS[name]))}"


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
def test_schemathesis_finds_no_server_error_and_no_reply_off_the_schema(gateway, provider, schema, call, mode):
    method, path = call.route.split()
    statuses = Counter()

    @settings(
        max_examples=12,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(schema[path][method].as_strategy(generation_mode=mode), st.sampled_from(list(PROTOCOLS)))
    def check(case, name):
        for header in ("X-Timeout-Ms", "x-api-key", "Authorization"):  # a tiny deadline is rightly a 504
            (case.headers or {}).pop(header, None)
        bodies = [case.body]
        if isinstance(case.body, dict) and isinstance(case.body.get("model"), str):
            core = {field: value for field, value in case.body.items() if field in CORE}
            plain = {field: PLAIN.get(field, value) for field, value in core.items()}
            bodies = [body | {"model": model_for(provider, path, body, name)} for body in (case.body, core, plain)]
        for case.body in bodies:
            response = case.call(base_url=gateway.url, headers={"Authorization": f"Bearer {gateway.key}"})
            statuses[response.status_code] += 1
            case.validate_response(response, checks=CHECKS)

    check()
    assert statuses[200] or mode is GenerationMode.NEGATIVE or "{" in path
