"""Prints keys, totals and receipts as a table, CSV or JSON Lines. Users' text stays text in each."""

import csv
import sys
from collections.abc import Iterable, Sequence

import click
import msgspec

from finalizer.keys import Key
from finalizer.ledger.accounts import Account
from finalizer.ledger.usage import UsageReport, UsageRow
from finalizer.receipt import BilledUsage, Cost, Receipt, cost_of

_TOKENS = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_tokens", "reasoning_tokens")
_COUNTS = ("requests", *_TOKENS, "estimated_requests", "unpriced_requests")
_TABLE_COUNTS = ("requests", "input_tokens", "output_tokens", "estimated_requests", "unpriced_requests")
_RECEIPT_COLUMNS = (
    *("id", "revision", "started_at", "ended_at", "project", "key", "key_name", "user", "plan", "operation"),
    *("requested_model", "model", "outcome", "reason", *_TOKENS, "usage_source", "cost_usd", "spent_usd", "metadata"),
)
_NO_USAGE = BilledUsage(input_tokens=0, output_tokens=0, total_tokens=0, source="estimated")


def print_keys(keys: list[tuple[Key, Account]], format: str) -> None:
    if format == "jsonl":
        _print_lines(msgspec.to_builtins(key) | {"spent": cost_of(account.spent["total"])} for key, account in keys)
        return
    rows = []
    for key, account in keys:
        terms = [f"{name}={_plain(value)}" for name, value in msgspec.to_builtins(key.limits).items()]
        status, spent = "revoked" if key.revoked_at else "active", _dollars(cost_of(account.spent["total"]))
        limits = " ".join([*terms, *sorted(key.permissions)])
        rows.append((key.id, key.name, key.project, key.created_at[:10], status, spent, limits))
    _print_table(("id", "name", "project", "created", "status", "spent_usd", "limits"), rows, numbers=range(5, 6))


def print_usage(report: UsageReport, groups: Sequence[str], format: str) -> None:
    groups = [*groups, "key_name"] if "key" in groups else groups
    counts = _TABLE_COUNTS if format == "table" else _COUNTS
    header = (*groups, *counts, "cost_usd", "spent_usd")

    def cells(row: UsageRow) -> list[object]:
        return [*(getattr(row, name) for name in (*groups, *counts)), _dollars(row.cost), _dollars(row.spent)]

    if format == "jsonl":
        _print_lines(report.data)
    elif format == "csv":
        _print_csv(header, map(cells, report.data))
    else:
        rows = [*map(cells, report.data), ["total", *cells(report.total)[1:]]]
        _print_table(header, rows, numbers=range(len(groups), len(header)))


def print_receipts(receipts: Iterable[Receipt], format: str) -> None:
    if format == "jsonl":
        _print_lines(receipts)
    else:
        _print_csv(_RECEIPT_COLUMNS, map(_receipt_cells, receipts))


def _receipt_cells(receipt: Receipt) -> Sequence[object]:
    key, user, usage, timings = receipt.key, receipt.user, receipt.usage or _NO_USAGE, receipt.timings
    return (
        *(receipt.id, receipt.revision, timings.started_at, timings.ended_at, key.project, key.id, key.name),
        *((user.id, user.plan) if user else (None, None)),
        *(receipt.operation, receipt.requested_model, receipt.model, receipt.outcome, receipt.reason),
        *(getattr(usage, name) for name in _TOKENS),
        *(usage.source, _dollars(receipt.cost), _dollars(receipt.spent or receipt.cost)),
        msgspec.json.encode(receipt.metadata).decode() if receipt.metadata else None,
    )


def _print_lines(values: Iterable[object]) -> None:
    sys.stdout.buffer.writelines(msgspec.json.encode(value) + b"\n" for value in values)


def _print_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    writer = csv.writer(sys.stdout)
    writer.writerow(header)
    writer.writerows([_not_a_formula(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)


def _not_a_formula(cell: str) -> str:
    """Text that starts with the apostrophe gets one too, so that removing the first always gives the original."""
    return f"'{cell}" if cell.startswith(("\t", "\r", "\n", "'")) or cell.lstrip().startswith(tuple("=+-@")) else cell


def _print_table(header: Sequence[str], rows: Iterable[Sequence[object]], numbers: range) -> None:
    lines = [[name.upper() for name in header], *([_printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        padded = (cell.rjust(widths[at]) if at in numbers else cell.ljust(widths[at]) for at, cell in enumerate(line))
        click.echo("  ".join(padded).rstrip())


def _printable(cell: object) -> str:
    text = "-" if cell is None else str(cell)
    return text if text.isprintable() else ascii(text)


def _plain(value: object) -> object:
    return ",".join(value) if isinstance(value, list | tuple) else value


def _dollars(cost: Cost | None) -> str | None:
    return None if cost is None else f"{cost.estimated_usd:.9f}"
