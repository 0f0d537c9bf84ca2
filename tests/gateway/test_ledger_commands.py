"""`roadie keys`, `roadie usage` and `roadie requests`, beside a running gateway."""

import csv
import io
import json

import pytest
from click.testing import CliRunner

from finalizer.errors import SetupError
from gateway.cli import roadie
from tests.support.gateway import frames
from tests.support.provider import HANG, text


@pytest.fixture(scope="module")
def served(launch_for_module, new_database):
    return launch_for_module(database=new_database())


@pytest.fixture
def run(served):
    def command(*arguments):
        result = CliRunner().invoke(roadie, [*arguments, "--config", str(served.config_path)], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout_bytes.decode()

    return command


def test_a_key_is_created_listed_changed_and_revoked(served, run):
    created = served.command("keys", "create", "shop", "--project", "web", "--budget-usd", "5", "--rpm", "1")
    headers = {"x-api-key": created.stdout.removesuffix("\n"), "authorization": ""}

    def status():
        return served.chat("openai/gpt-4o", headers=headers).status_code

    assert (status(), status()) == (200, 429)
    [line] = [line for line in run("keys", "list").splitlines() if "shop" in line]
    assert line.split()[4:] == ["active", "0.000057500", "budget_usd=5.0", "rpm=1"]
    run("keys", "update", "shop", "--remove", "rpm")
    assert status() == 200
    run("keys", "update", "shop", "--budget-usd", "0")
    assert status() == 402
    run("keys", "revoke", "shop")
    assert status() == 401
    assert headers["x-api-key"] not in run("keys", "list", "--format", "jsonl")


def test_a_mistake_is_named(served, run):
    served.create_key("twin"), served.create_key("twin")
    for arguments, cause in (
        (("keys", "revoke", "twin"), "Several keys"),
        (("keys", "revoke", "nobody"), "No key"),
        (("keys", "create", "a\nb"), "one line"),
        (("keys", "create", "a", "--project", "a:b"), "project's name"),
        (("keys", "create", "a", "--budget-usd", "nan"), "budget_usd"),
        (("usage", "--key", "twin"), "Several keys"),
        (("usage", "--key", "nobody"), "No key"),
        (("usage", "--project", "Default"), "no project 'Default'"),
        (("requests", "show", "req_0"), "no request"),
        (("requests", "cancel", "req_0"), "no request"),
    ):
        with pytest.raises(SetupError, match=cause):
            run(*arguments)


def test_exports_are_exact_and_keep_users_text_as_text(served, run):
    headers = {"authorization": f"Bearer {served.create_key(project='export')}"}
    users = ["=1+1", " @sum", "'quoted", 'a,"b"\r\nc\x1b[2J', "李"]
    for user in users:
        served.chat("openai/gpt-4o", user=user, metadata={"note": "=2"}, headers=headers)
    scope = ("usage", "--project", "export", "--by")

    rows = list(csv.DictReader(io.StringIO(run(*scope, "request", "--format", "csv"), newline="")))
    assert [row["user"] for row in rows] == ["'=1+1", "' @sum", "''quoted", *users[3:]]
    assert {(row["cost_usd"], row["metadata"]) for row in rows} == {("0.000057500", '{"note":"=2"}')}
    assert [
        json.loads(line)["user"]["id"] for line in run(*scope, "request", "--format", "jsonl").splitlines()
    ] == users
    assert "'=1+1,openai/gpt-4o,1,11,3," in run(*scope, "user,model", "--format", "csv")
    assert json.loads(run(*scope, "key", "--format", "jsonl"))["key_name"] == "key"
    table = run(*scope, "user")
    assert "\x1b" not in table
    assert table.splitlines()[-1].split() == ["total", "5", "55", "15", "0", "0", "0.000287500", "0.000287500"]


def test_a_request_is_shown_cancelled_and_pruned(served, run, provider):
    with served.open(provider.script(text("Hi"), HANG)) as response:
        id_ = response.headers["x-request-id"]
        assert json.loads(run("requests", "show", id_))["status"] == "open"
        assert json.loads(run("requests", "cancel", id_))["reason"] == "cancelled"
        assert list(frames(response))[-1]["error"]["code"] == "request_cancelled"
    totals = run("usage")
    assert run("requests", "prune", "--before", "2020-01-01").startswith("Deleted 0 ")
    run("requests", "prune", "--before", "2999-01-01")
    assert served.http.get(f"/v1/requests/{id_}").status_code == 404
    assert run("usage") == totals


@pytest.mark.parametrize("command", ["usage", "keys list"])
def test_reading_from_the_wrong_folder_makes_no_database(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SetupError, match="There is no database"):
        CliRunner().invoke(roadie, command, catch_exceptions=False)
    assert list(tmp_path.iterdir()) == []


def test_usage_finds_a_key_by_its_name(served, run):
    served.chat("openai/gpt-4o", headers={"authorization": f"Bearer {served.create_key('kiosk')}"})
    row = json.loads(run("usage", "--key", "kiosk", "--by", "key, model", "--format", "jsonl"))
    assert (row["key_name"], row["requests"]) == ("kiosk", 1)
    assert "--from is after" in served.command("usage", "--from", "2030-02-01", "--to", "2030-01-01").stderr
