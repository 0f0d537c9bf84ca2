import httpx
import pytest

from tests.support.gateway import REPO
from tests.support.node import program, run

BUILT = REPO / "gateway" / "console"


@pytest.fixture
def stranger(gateway):
    with httpx.Client(base_url=gateway.url, trust_env=False, timeout=60) as client:
        yield client


def test_every_console_file_is_served_without_a_key_under_a_strict_policy(stranger):
    for path in BUILT.iterdir():
        response = stranger.get(f"/console/{path.name}", follow_redirects=True)
        assert response.content == path.read_bytes()
        assert response.headers["x-content-type-options"] == "nosniff"
        assert response.headers["x-frame-options"] == "DENY"
        policy = dict(part.split(" ", 1) for part in response.headers["content-security-policy"].split("; "))
        assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
        assert {source for name, source in policy.items() if name.endswith("-src")} == {"'none'", "'self'"}


def test_the_console_has_one_address(stranger):
    page = stranger.get("/console/", follow_redirects=True)
    assert page.url.path == "/console"
    assert "<title>Roadie" in page.text
    assert stranger.head("/console").headers["content-length"] == str(len(page.content))


@pytest.mark.parametrize("name", ["missing.js", "..%2Fconsole_api.py", "%2E%2E", "%00"])
def test_the_console_serves_no_other_file(stranger, name):
    response = stranger.get(f"/console/{name}")
    assert (response.status_code, response.json()["error"]["type"]) == (404, "not_found_error")


def test_the_committed_console_is_built_from_the_current_source():
    if not (REPO / "console" / "node_modules").exists():
        pytest.skip("run `npm ci` in console")
    assert run(program("node"), "build.mjs", "--check", cwd=REPO / "console") == ""
