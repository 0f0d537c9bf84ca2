"""Opens a database and brings its tables up to date, safely when several workers start together."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection, inspect
from sqlalchemy.exc import DBAPIError

from finalizer.errors import SetupError
from finalizer.ledger.database import BEGIN, Database, UnavailableError

REVISIONS = ("0001",)
"""Every migration, oldest first. Naming them here spares most start-ups the import of Alembic."""

_LOCK_WAIT_S = 60


@contextmanager
def open_database(url: str, *, create: bool = True) -> Iterator[Database]:
    """For commands: a database that fails is something for the operator to fix."""
    database = Database(url, create=create)
    try:
        migrate(database)
        yield database
    except UnavailableError as error:
        raise SetupError(f"Cannot use the database {database.name}: {error}") from error
    finally:
        database.close()


def migrate(database: Database) -> None:
    give_up_at = time.monotonic() + _LOCK_WAIT_S
    while True:
        try:
            with database.engine.connect() as connection:
                _migrate(database, connection)
            return
        except DBAPIError as error:
            database.close()
            locked = getattr(error.orig, "sqlite_errorname", "").startswith("SQLITE_BUSY")
            locked |= getattr(error.orig, "sqlstate", None) == "55P03"
            if not locked or time.monotonic() > give_up_at:
                raise unusable(database, error) from None
            time.sleep(0.05)


def unusable(database: Database, error: DBAPIError) -> SetupError:
    cause = str(error.orig).strip().partition("\n")[0]
    return SetupError(f"Cannot use the database {database.name}: {cause}")


def _migrate(database: Database, connection: Connection) -> None:
    current = is_current(database, connection)
    if database.file:
        connection.exec_driver_sql("PRAGMA journal_mode = WAL").all()
    if current:
        return

    from alembic.command import upgrade
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    connection.exec_driver_sql(BEGIN[database.dialect])
    if not is_current(database, connection):
        upgrade(config, REVISIONS[-1])
    connection.exec_driver_sql("COMMIT")


def is_current(database: Database, connection: Connection) -> bool:
    if not inspect(connection).has_table("alembic_version"):
        return False
    revision = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
    if revision is not None and revision not in REVISIONS:
        raise SetupError(
            f"The database {database.name} has schema {revision}, from a newer release of Roadie or from another "
            f"program; this release knows up to {REVISIONS[-1]}. Upgrade Roadie. The database was not changed."
        )
    return revision == REVISIONS[-1]
