"""`roadie keys`, `roadie usage` and `roadie requests`. They work on the database, so no gateway need be running."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, get_args

import click
import msgspec

from adapters.request import Permission
from finalizer import keys as api_keys
from finalizer.errors import ApiError, SetupError
from finalizer.ledger import history, leases
from finalizer.ledger.database import Database
from finalizer.ledger.history import Filters, Scope
from finalizer.ledger.schema import open_database
from finalizer.ledger.usage import Group, UsageQuery, report
from finalizer.limits import Limits
from finalizer.outcome import Outcome
from finalizer.receipt import Receipt
from gateway import ledger_output
from gateway.command_options import config_option
from gateway.config import load_config

_DAY = click.DateTime(["%Y-%m-%d"])
_LIMIT_NAMES = [name.replace("_", "-") for name in Limits.__struct_fields__]


def _limit_options(command: Callable[..., None]) -> Callable[..., None]:
    dollars, count = click.FloatRange(0, 1e9), click.IntRange(1, 10**12)
    for option in (
        click.option("--model", "models", multiple=True, help="Allow only this model, route or pattern. Repeatable."),
        click.option("--max-streams", type=count, metavar="N", help="Requests open at once."),
        click.option("--tpm", type=count, metavar="N", help="Tokens a minute."),
        click.option("--rpm", type=count, metavar="N", help="Requests a minute."),
        click.option("--monthly-budget-usd", type=dollars, metavar="USD", help="For each UTC month."),
        click.option("--daily-budget-usd", type=dollars, metavar="USD", help="For each UTC day."),
        click.option("--budget-usd", type=dollars, metavar="USD", help="In total."),
    ):
        command = option(command)
    return command


@click.group()
def keys() -> None:
    """Create, list, change and revoke API keys."""


@keys.command("create")
@click.argument("name")
@config_option
@click.option("--project", default="default", show_default=True, help="Keys of a project see each other's requests.")
@_limit_options
@click.option("--permission", "permissions", multiple=True, type=click.Choice(get_args(Permission)), help="Repeatable.")
def create_key(name: str, config_path: Path | None, project: str, permissions: tuple[str, ...], **limits: Any) -> None:
    """Print a new key. It is shown only this once."""
    database = load_config(config_path).database
    click.echo(api_keys.create_key(database, name, project, permissions=permissions, **_given(limits)))


@keys.command("list")
@config_option
@click.option("--format", type=click.Choice(["table", "jsonl"]), default="table", show_default=True)
def list_keys(config_path: Path | None, format: str) -> None:
    """List keys with their limits and what they have spent."""
    ledger_output.print_keys(api_keys.list_keys(load_config(config_path).database), format)


@keys.command("update")
@click.argument("key")
@config_option
@_limit_options
@click.option("--remove", multiple=True, type=click.Choice(_LIMIT_NAMES), help="Lift this limit. Repeatable.")
def update_key(key: str, config_path: Path | None, remove: tuple[str, ...], **limits: Any) -> None:
    """Change the limits of KEY: its id, its name or the key itself."""
    changes = {name.replace("-", "_"): None for name in remove} | _given(limits)
    if not changes:
        raise click.UsageError("Give a limit to set, or --remove.")
    changed = api_keys.update_key(load_config(config_path).database, key, **changes)
    click.echo(f"Updated {changed.id} ({changed.name}).")


@keys.command("revoke")
@click.argument("key")
@config_option
def revoke_key(key: str, config_path: Path | None) -> None:
    """Revoke KEY (its id, its name or the key itself) and its client tokens, on every worker."""
    revoked = api_keys.revoke_key(load_config(config_path).database, key)
    click.echo(f"Revoked {revoked.id} ({revoked.name}).")


@click.command()
@config_option
@click.option(
    "--by",
    default="day",
    show_default=True,
    help=f"Group by any of {', '.join(get_args(Group))}, with commas between them; or `request` for every receipt.",
)
@click.option("--format", type=click.Choice(["table", "csv", "jsonl"]), default="table", show_default=True)
@click.option("--from", "first_day", type=_DAY, metavar="YYYY-MM-DD", help="The first UTC day.")
@click.option("--to", "last_day", type=_DAY, metavar="YYYY-MM-DD", help="The last UTC day, included.")
@click.option("--project", help="Only this project.  [default: all]")
@click.option("--key", help="Only the key with this id or name.")
@click.option("--user", help="Only this end user.")
@click.option("--model", help="Only this provider/model.")
@click.option("--outcome", type=click.Choice(get_args(Outcome)))
def usage(config_path: Path | None, by: str, format: str, project: str | None, **filters: Any) -> None:
    """Print usage totals, or export receipts."""
    filters = {name: value.date() if isinstance(value, datetime) else value for name, value in filters.items()}
    if filters["first_day"] and filters["last_day"] and filters["first_day"] > filters["last_day"]:
        raise click.UsageError("--from is after --to.")
    groups: list[Any] = list(dict.fromkeys(group.strip() for group in by.split(",")))
    if by != "request" and not set(groups) <= set(get_args(Group)):
        raise click.BadParameter(f"use `request`, or any of {', '.join(get_args(Group))}.", param_hint="--by")
    if by == "request" and format == "table":
        raise click.UsageError("--by request needs --format csv or --format jsonl.")
    with _ledger(config_path) as database:
        # A misspelt name must not read as an invoice for nothing.
        if project is not None and project not in (known := database.read(api_keys.projects)):
            raise SetupError(f"There is no project {project!r}. The projects are: {', '.join(known) or 'none'}.")
        if filters["key"] is not None:
            filters["key"] = database.read(partial(api_keys.named, which=filters["key"], prefer_active=False)).id
        if by == "request":
            ledger_output.print_receipts(history.export(database, Scope(project), Filters(**filters)), format)
        else:
            query = UsageQuery(group_by=tuple(groups), limit=sys.maxsize - 1, **filters)
            ledger_output.print_usage(database.read(partial(report, scope=Scope(project), query=query)), groups, format)


@click.group()
def requests() -> None:
    """Show, cancel and prune requests."""


@requests.command("show")
@click.argument("request_id")
@config_option
def show_request(request_id: str, config_path: Path | None) -> None:
    """Print a request's receipt."""
    with _ledger(config_path) as database:
        _print(_find(database, request_id))


@requests.command("cancel")
@click.argument("request_id")
@config_option
def cancel_request(request_id: str, config_path: Path | None) -> None:
    """Stop a request on whichever worker holds it, and print its final receipt."""
    with _ledger(config_path) as database:
        database.write(partial(leases.flag_cancelled, request_id=request_id))
        for pause_s in leases.cancel_pauses(load_config(config_path).ledger.lease_s):
            if (receipt := _find(database, request_id)).status == "final":
                _print(receipt)
                return
            time.sleep(pause_s)
    raise SetupError("The request is marked as cancelled, but no worker has answered. Is the gateway running?")


@requests.command("prune")
@config_option
@click.option("--before", type=_DAY, metavar="YYYY-MM-DD", required=True, help="The first UTC day to keep.")
def prune_requests(config_path: Path | None, before: datetime) -> None:
    """Delete old receipts. Totals and budgets keep what they counted."""
    with _ledger(config_path) as database:
        click.echo(f"Deleted {history.prune(database, before.date())} receipts from before {before.date()}.")


@contextmanager
def _ledger(config_path: Path | None) -> Iterator[Database]:
    try:
        with open_database(load_config(config_path).database, create=False) as database:
            yield database
    except ApiError as error:
        raise SetupError(error.message) from None


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value not in (None, ())}


def _find(database: Database, request_id: str) -> Receipt:
    return database.read(partial(history.find, scope=Scope(), request_id=request_id))


def _print(receipt: Receipt) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(receipt)))
