"""`roadie check`, against the scripted provider."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from finalizer.keys import create_key
from tests.support.gateway import PROVIDER_KEY, clean_env
from tests.support.operating import free_port
from tests.support.provider import refusal, reply


@pytest.fixture
def check(tmp_path):
    def run(config, *args, **env):
        (tmp_path / "roadie.toml").write_text(config)
        command, env = [sys.executable, "-m", "gateway", "check", *args], clean_env(KEY=PROVIDER_KEY, **env)
        ended = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=60)
        assert ended.stderr == ""
        lines = [line.split(maxsplit=1) for line in ended.stdout.splitlines()]
        return ended.returncode, {rest.partition(":")[0]: f"{level} {rest}" for level, rest in lines}

    return run


def entry(name, url):
    return f'[providers.{name}]\nprotocol = "openai-chat"\nbase_url = "{url}/v1"\napi_key_env = "KEY"\n'


def test_a_good_setup_passes_and_nothing_is_created(check, provider, tmp_path):
    listing = provider.script(reply({"data": []}))
    routes = '[routes.known]\ntargets = ["openai/gpt-4o"]\n[routes.unknown]\ntargets = ["openai/no-such-model"]'
    status, found = check(entry("openai", f"{provider.url}/{listing}") + routes)
    assert status == 0
    assert [line.split()[0] for line in found.values()] == ["ok", "ok", "ok", "ok", "warning"]
    assert '[prices."openai/no-such-model"]' in found["route unknown"]
    assert provider.calls(listing)[0].headers["authorization"] == f"Bearer {PROVIDER_KEY}"
    assert [path.name for path in tmp_path.iterdir()] == ["roadie.toml"]


def test_each_provider_that_fails_is_named_with_its_fix(check, provider):
    scripts = {"refusing": refusal(401, f"Bad key {PROVIDER_KEY}"), "busy": refusal(503), "unlisted": refusal(404)}
    config = "".join(entry(name, f"{provider.url}/{provider.script(steps)}") for name, steps in scripts.items())
    config += entry("absent", f"http://127.0.0.1:{free_port()}")
    status, found = check(config)
    assert status == 1
    for name, level, fix in [
        ("refusing", "error", "provider's key"),
        ("busy", "error", "later"),
        ("unlisted", "warning", "base_url"),
        ("absent", "error", "base_url"),
    ]:
        assert found[f"provider {name}"].startswith(level)
        assert fix in found[f"provider {name}"]
    assert PROVIDER_KEY not in str(found)
    assert check(config, "--offline")[0] == 0


@pytest.mark.parametrize(
    ("config", "subject", "named"),
    [
        ("[streams]\nheartbeat = 1", "configuration", "heartbeat"),
        ("database = 'sqlite:///missing/roadie.db'", "database", "missing"),
        ("database = 'sqlite:///roadie.toml'", "database", "not a database"),
    ],
)
def test_check_names_a_bad_file_or_database(check, config, subject, named):
    status, found = check(config)
    assert (status, found[subject].split()[0]) == (1, "error")
    assert named in found[subject]


def test_check_does_not_migrate(check, database_url):
    if database_url.startswith("sqlite"):
        sqlite3.connect(database_url.removeprefix("sqlite:///")).close()
    for _ in range(2):
        assert "will be migrated" in check("", ROADIE_DATABASE_URL=database_url)[1]["database"]
    create_key(database_url, "any")
    assert "is up to date" in check("", ROADIE_DATABASE_URL=database_url)[1]["database"]


def test_check_refuses_a_newer_database(check, tmp_path):
    create_key(f"sqlite:///{tmp_path / 'roadie.db'}", "any")
    with closing(sqlite3.connect(tmp_path / "roadie.db")) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    status, found = check("")
    assert status == 1
    assert "newer release" in found["database"]
