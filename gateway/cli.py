"""The `roadie` command."""

import sys
from pathlib import Path

import click

from finalizer.errors import SetupError
from gateway import ledger_commands
from gateway.command_options import config_option


@click.group()
@click.version_option(package_name="roadie-gateway")
def roadie() -> None:
    """A streaming gateway for language models, with one usage record per request."""


@roadie.command()
@config_option
@click.option("--bind", default="127.0.0.1:8080", show_default=True, help="HOST:PORT or unix:PATH.")
@click.option(
    "--workers", type=click.IntRange(1, 256), default=1, envvar="ROADIE_WORKERS", show_default=True, help="Processes."
)
def serve(config_path: Path | None, bind: str, workers: int) -> None:
    """Serve the HTTP API."""
    from gateway.serve import run

    run(config_path, bind, workers)


@roadie.command()
@config_option
@click.option("--offline", is_flag=True, help="Do not call the providers.")
def check(config_path: Path | None, offline: bool) -> None:
    """Check the configuration, the database, each provider's credentials and the routes' prices."""
    from gateway.check import run

    sys.exit(0 if run(config_path, offline=offline) else 1)


for _command in (ledger_commands.keys, ledger_commands.usage, ledger_commands.requests):
    roadie.add_command(_command)


def main() -> None:
    try:
        roadie(prog_name="roadie")
    except* SetupError as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        click.echo(f"roadie: {error}", err=True)
    sys.exit(1)
