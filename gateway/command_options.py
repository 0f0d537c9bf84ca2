"""Options that several commands share."""

from pathlib import Path

import click

config_option = click.option(
    "--config",
    "config_path",
    type=click.Path(dir_okay=False, path_type=Path),
    envvar="ROADIE_CONFIG",
    help="The configuration file.  [default: roadie.toml, if there is one]",
)
