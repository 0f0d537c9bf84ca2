"""The ledger's HTTP calls: queries and client tokens."""

import time

import jwt
import pytest

from tests.support.gateway import eventually


def bearer(secret):
    return {"authorization": f"Bearer {secret}"}


def mint(gateway, key=None, user="ada", plan=None, **fields):
    body = {"end_user": {"id": user, "plan": plan}, **fields}
    return gateway.http.post("/v1/client-tokens", json=body, headers=bearer(key or gateway.key))


def test_receipts_and_totals_take_filters_and_several_groups(gateway):
    headers = bearer(gateway.create_key(project="queries"))
    ids = [gateway.chat("openai/gpt-4o", user=user, headers=headers).json()["id"] for user in ("a", "b", "a")]
    page = gateway.http.get("/v1/requests?user=a&order=newest&limit=1", headers=headers).json()
    rest = gateway.http.get(f"/v1/requests?user=a&order=newest&cursor={page['next_cursor']}", headers=headers).json()
    assert [each["id"] for each in page["data"] + rest["data"]] == [ids[2], ids[0]]
    assert gateway.http.get("/v1/requests?to=2020-01-01", headers=headers).json()["data"] == []
    for query in ("group_by=user,model", "group_by=user&group_by=model"):
        rows = gateway.http.get(f"/v1/usage?{query}", headers=headers).json()["data"]
        assert [(row["user"], row["model"], row["requests"]) for row in rows] == [
            ("a", "openai/gpt-4o", 2),
            ("b", "openai/gpt-4o", 1),
        ]


@pytest.mark.parametrize(
    ("path", "param"),
    [
        ("requests?limit=0", "limit"),
        ("requests?cursor=abc", "cursor"),
        ("requests?cursor=" + "9" * 30, "cursor"),
        ("requests?user=%00", "user"),
        ("requests?colour=red", "colour"),
        ("usage?from=yesterday", "from"),
        ("usage?group_by=day,hour", "group_by[1]"),
    ],
)
def test_a_bad_query_is_a_400_that_names_the_parameter(gateway, path, param):
    response = gateway.http.get(f"/v1/{path}")
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)


@pytest.mark.parametrize("days", ["from=0001-01-01&to=9999-12-31", "from=9999-12-31&to=0001-01-01", "to=0001-01-01"])
def test_the_ends_of_the_calendar_are_valid_dates(gateway, days):
    assert gateway.http.get(f"/v1/usage?group_by=user&{days}").status_code == 200


def test_a_token_acts_as_its_end_user_and_sees_only_their_requests(gateway):
    key = gateway.create_key(project="tokens")
    minted = mint(gateway, key, plan="free").json()
    token, others = bearer(minted["token"]), gateway.chat("any", user="bob", headers=bearer(key)).json()["id"]
    own = gateway.stream("any", headers=token).id
    assert minted["end_user_id"] == "ada"
    assert gateway.http.get(f"/v1/requests/{own}", headers=token).json()["user"] == {"id": "ada", "plan": "free"}
    assert gateway.http.get(f"/v1/requests/{others}", headers=token).status_code == 404
    assert gateway.http.post(f"/v1/requests/{others}/cancel", headers=token).status_code == 404
    assert [each["id"] for each in gateway.http.get("/v1/requests", headers=token).json()["data"]] == [own]
    assert gateway.http.get("/v1/requests?user=bob", headers=token).json()["data"] == []
    assert gateway.http.get("/v1/usage", headers=token).json()["total"]["requests"] == 1


def test_a_token_can_do_no_more_than_it_was_given(gateway):
    key = gateway.create_key(permissions=["priced_options"], models=["chat/*", "openai/*"])
    token = mint(gateway, key).json()["token"]
    priority = {"provider_options": {"openai": {"service_tier": "priority"}}}
    assert gateway.chat("openai/gpt-4o", headers=bearer(key), **priority).status_code == 200
    refused = [
        mint(gateway, token),
        gateway.chat("any", user="bob", headers=bearer(token)),
        gateway.chat("any", user={"id": "ada", "plan": "pro"}, headers=bearer(token)),
        gateway.chat("claude/any", headers=bearer(token)),
        gateway.chat("openai/gpt-4o", headers=bearer(token), **priority),
        gateway.http.post("/v1/embeddings", json={"model": "openai/e", "input": "x"}, headers=bearer(token)),
    ]
    assert [response.status_code for response in refused] == [403] * 6


def test_a_forged_unsigned_or_garbled_token_is_401(gateway):
    token = mint(gateway).json()["token"]
    head, _, signature = token.split(".")
    claims, header = (
        {"sub": "bob", "exp": int(time.time()) + 60, "scopes": ["ai.chat"]},
        jwt.get_unverified_header(token),
    )
    forged = jwt.encode(claims, "x" * 64, headers=header)
    bad = [
        forged,
        f"{head}.{forged.split('.')[1]}.{signature}",
        jwt.encode(claims, None, "none", headers={"kid": header["kid"]}),
        jwt.encode(claims, "x" * 64, headers={"kid": "key_\0"}),
        jwt.encode(claims, "x" * 64),
        "a.b.c",
        "..",
        "rd_" + "0" * 64,
        header["kid"],
    ]
    assert [gateway.chat("any", headers=bearer(secret)).status_code for secret in bad] == [401] * len(bad)


def test_a_token_expires(gateway):
    token = bearer(mint(gateway, ttl_seconds=1).json()["token"])
    eventually(lambda: gateway.http.get("/v1/models", headers=token).status_code == 401)
    assert gateway.chat("any", headers=token).json()["error"]["code"] == "token_expired"


@pytest.mark.parametrize("fields", [{"ttl_seconds": 3601}, {"scopes": ["admin"]}, {"scopes": []}, {"user": "a\0"}])
def test_a_token_past_the_limits_is_not_minted(gateway, fields):
    assert mint(gateway, **fields).status_code == 400


def test_rate_limits_show_in_headers(gateway):
    headers = bearer(gateway.create_key(rpm=1))
    allowed, refused = gateway.stream("any", headers=headers), gateway.chat("any", headers=headers)
    assert (allowed.headers["x-ratelimit-limit"], allowed.headers["x-ratelimit-remaining"]) == ("1", "0")
    assert (refused.status_code, refused.json()["error"]["type"]) == (429, "rate_limit_error")
    assert 1 <= int(refused.headers["retry-after"]) <= 60
