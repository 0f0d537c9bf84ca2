"""A small chaos run on each database, and proof that each check fails when the records are wrong."""

import copy

import msgspec
import pytest

from tests.load import reconcile
from tests.load.evidence import Evidence
from tests.load.tools import run_tool
from tests.support.postgres import find_binaries


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def run(request, tmp_path_factory):
    if request.param == "postgresql" and find_binaries() is None:
        pytest.skip("needs PostgreSQL's server (initdb and pg_ctl) and psycopg")
    path = tmp_path_factory.mktemp("chaos") / "evidence.json"
    size = ("--requests", 480, "--rate", 60, "--faults", 6, "--lease-s", 2)
    return *run_tool("chaos", "--database", request.param, "--evidence", path, *size), path


def test_the_ledger_is_right_after_kills_and_outages_and_any_wrong_record_is_found(run):
    """One test, so that parallel runs of pytest do not each repeat the chaos."""
    status, output, path = run
    assert status == 0, output
    evidence = msgspec.json.decode(path.read_bytes(), type=Evidence)
    assert {check for check, _ in FORGERIES} == {check.__name__ for check in reconcile.CHECKS}
    for check, forge in FORGERIES:
        forged = copy.deepcopy(evidence)
        forge(forged)
        assert reconcile.violations(forged)[check], f"{check} missed {forge.__name__}"
    assert reconcile.report(forged, {}) == 1


FORGERIES = []


def found_by(*checks):
    return lambda forge: FORGERIES.extend((check, forge) for check in checks)


def completed(evidence):
    """The row of an answer whose end the client saw."""
    id_ = next(seen.request_id for seen in evidence.seen if seen.complete)
    return next(row for row in evidence.rows if row["id"] == id_)


def payer(evidence, name):
    return next(payer for payer in evidence.payers if payer.name == name)


@found_by("none_lost", "totals_equal_rows")
def a_lost_row(evidence):
    evidence.rows.remove(completed(evidence))


@found_by("none_doubled", "totals_equal_rows")
def a_second_row_under_another_id(evidence):
    evidence.rows.append(completed(evidence) | {"id": "req_other"})


@found_by("output_intact")
def altered_text(evidence):
    evidence.seen[0].intact = False


@found_by("clients_agree", "provider_agrees", "priced_right", "totals_equal_rows")
def one_token_too_many(evidence):
    completed(evidence)["usage"]["output_tokens"] += 1


@found_by("clients_agree")
def a_finished_answer_recorded_as_a_crash(evidence):
    completed(evidence).update(outcome="provider_stream_interrupted", reason="gateway_crashed")


@found_by("provider_agrees")
def a_call_that_nobody_paid_for(evidence):
    id_ = completed(evidence)["metadata"]["script"]
    call = next(call for call in evidence.calls if call.script_id == id_ and not call.refused)
    evidence.calls.append(msgspec.structs.replace(call, sent_at=[]))


@found_by("little_short")
def a_crash_that_lost_over_two_seconds(evidence):
    crashed = {row["metadata"]["script"] for row in evidence.rows if row.get("reason") == "gateway_crashed"}
    call = next(call for call in evidence.calls if call.script_id in crashed and call.sent_at)
    later = max(call.sent_at[-1], *(end for _, end in evidence.outages))
    call.sent_at += [later, later + 2.1]


@found_by("no_hold_left")
def a_hold_that_stayed(evidence):
    payer(evidence, "budget").held[0] = 1


@found_by("no_hold_left")
def a_row_that_stayed_open(evidence):
    evidence.open_rows.append({"id": "req_open"})


@found_by("totals_equal_rows")
def an_account_one_nanodollar_out(evidence):
    payer(evidence, "roomy").spent_nanousd += 1


@found_by("cursor_sees_each_once")
def a_row_that_the_cursor_skipped(evidence):
    evidence.followed.remove(completed(evidence))


@found_by("cursor_sees_each_once")
def a_row_that_the_cursor_repeated(evidence):
    evidence.followed.append(evidence.followed[-1])


@found_by("budgets_hold")
def a_budget_passed_by_one_nanodollar(evidence):
    for row in evidence.rows:
        row.pop("revision", None)
    payer(evidence, "budget").budget_usd = (payer(evidence, "budget").spent_nanousd - 1) / 1e9


@found_by("stream_limits_hold")
def a_limit_that_was_not_applied(evidence):
    payer(evidence, "test").max_streams = payer(evidence, "streams").max_streams


@found_by("log_is_clean")
def an_exception_in_a_worker(evidence):
    evidence.log += "Traceback (most recent call last):\nKeyError"
