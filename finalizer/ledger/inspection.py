"""Looks at a ledger without creating, migrating or writing to it."""

import os
from pathlib import Path

from sqlalchemy.exc import DBAPIError

from finalizer.errors import SetupError
from finalizer.ledger.database import Database, sqlite_file
from finalizer.ledger.schema import is_current, unusable
from finalizer.ledger.spool import spool_folder
from finalizer.settings import FinalizerSettings

_POSTGRES_RIGHTS = """SELECT current_setting('transaction_read_only') = 'off' AND coalesce(
    has_table_privilege(to_regclass('receipts'), 'INSERT'), has_schema_privilege(current_schema(), 'CREATE'), false)"""


def describe(settings: FinalizerSettings) -> str:
    """The ledger's state. Raises `SetupError` if a gateway that this user ran here could not start on it."""
    file = sqlite_file(settings.database)
    spool = spool_folder(settings.ledger.spool_dir, file).absolute()
    if file is not None:
        _require_writable(file.parent, "the database's folder")
    _require_writable(next(path for path in (spool, *spool.parents) if os.path.exists(path)), "the spool's folder")
    if file is not None and not file.exists():
        return f"{file} does not exist yet, and will be created"
    if file is not None and not os.access(file, os.R_OK | os.W_OK):
        raise SetupError(f"This user cannot write to {file}.")
    database = Database(settings.database, create=False)
    try:
        with database.engine.connect() as connection:
            current = is_current(database, connection)
            if file is None and not connection.exec_driver_sql(_POSTGRES_RIGHTS).scalar():
                raise SetupError(f"Cannot write to {database.name}. Use the primary server, as the database's owner.")
    except DBAPIError as error:
        raise unusable(database, error) from None
    finally:
        database.close()
    return f"{database.name} " + ("is up to date" if current else "answers, and will be migrated at start-up")


def _require_writable(folder: Path, what: str) -> None:
    if not (os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK)):
        raise SetupError(f"{folder}, {what}, is not a folder that this user can write to.")
