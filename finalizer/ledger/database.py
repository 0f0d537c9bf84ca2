"""Connections and transactions. SQLAlchemy compiles each statement once, and the driver runs it directly."""

import os
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import msgspec
from sqlalchemy import URL, ClauseElement, Engine, PoolProxiedConnection, create_engine, event, make_url
from sqlalchemy.engine.interfaces import DBAPIConnection, DBAPICursor
from sqlalchemy.exc import ArgumentError

from finalizer.errors import ApiError, SetupError
from finalizer.ledger.sql import Query, Upsert

T = TypeVar("T")
Statement = ClauseElement | Upsert

BEGIN = {
    "sqlite": "BEGIN IMMEDIATE",
    # The second timeout frees the lock from a host that froze while it held it.
    "postgresql": "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '1s'; "
    "SET LOCAL idle_in_transaction_session_timeout = '5s'; SELECT pg_advisory_xact_lock(125822818216293)",
}
_POSTGRES_DEFAULTS = {"connect_timeout": "3", "tcp_user_timeout": "5000", "keepalives_idle": "5"}


class UnavailableError(Exception):
    """The database is unreachable, locked or full. A write that raised this may still have committed."""


class Session:
    """Runs statements on one connection."""

    def __init__(self, database: "Database", cursor: DBAPICursor) -> None:
        self._database = database
        self.cursor = cursor

    def run(self, statement: Statement, **parameters: object) -> int:
        """Returns the number of rows changed."""
        sql, constants = self._database.compile(statement)
        self.cursor.execute(sql, constants | parameters)
        return self.cursor.rowcount

    def one(self, statement: Statement, **parameters: object) -> Any:
        """The only row, or `None`."""
        self.run(statement, **parameters)
        rows = self.cursor.fetchall()
        return rows[0] if rows else None

    def rows(self, gathered: Query, **parameters: object) -> list[Any]:
        """The rows of a query that `sql.gathered` made."""
        return msgspec.json.decode(self.one(gathered, **parameters)[0], type=list)


class Database:
    """A pool of connections. It blocks, so the event loop reaches it through a `Lane`."""

    def __init__(self, url: str, *, create: bool = True) -> None:
        self.url = _parse(url)
        self.dialect = self.url.get_backend_name()
        self.file = sqlite_file(url)
        if self.file and not create and not self.file.exists():
            raise SetupError(f"There is no database at {self.file}. Run this beside the gateway, or give --config.")
        self.engine = _sqlite_engine(self.file) if self.file else _postgres_engine(self.url)
        self._driver = self.engine.dialect.loaded_dbapi
        self._idle: list[PoolProxiedConnection] = []
        """Kept out of the engine's pool between uses, since a trip through it costs as much as a statement."""
        self._compiled: WeakKeyDictionary[Statement, tuple[str, dict[str, Any]]] = WeakKeyDictionary()

    @property
    def name(self) -> str:
        """For messages: no password, and no query, which may hold one."""
        return self.url.set(query={}).render_as_string(hide_password=True)

    def compile(self, statement: Statement) -> tuple[str, dict[str, Any]]:
        if (known := self._compiled.get(statement)) is None:
            clause = statement.on(self.dialect) if isinstance(statement, Upsert) else statement
            compiled = clause.compile(dialect=self.engine.dialect)
            known = self._compiled[statement] = (compiled.string, dict(compiled.params or {}))
        return known

    def read(self, work: Callable[[Session], T]) -> T:
        """Each statement sees the latest commit, and holds no lock."""
        return self._run(work)

    def write(self, work: Callable[[Session], T]) -> T:
        """One transaction, under the ledger's write lock."""

        def transaction(session: Session) -> T:
            session.cursor.execute(BEGIN[self.dialect])
            result = work(session)
            session.cursor.execute("COMMIT")
            return result

        return self._run(transaction)

    def scrub(self) -> bool:
        """Empties SQLite's log, which keeps copies of deleted rows. False if it is in use just now."""
        return self.file is None or self._run(_truncate_log)

    def close(self) -> None:
        """Closes the idle connections. Later work opens new ones."""
        with suppress(IndexError):
            while True:
                self._idle.pop().close()
        self.engine.dispose()

    def _run(self, work: Callable[[Session], T]) -> T:
        try:
            return self._on_connection(work)
        except (self._driver.DataError, self._driver.IntegrityError):
            raise
        except self._driver.Error as error:
            self.close()  # after a restart, the idle connections are dead too
            raise UnavailableError(str(error).strip().partition("\n")[0]) from error

    def _on_connection(self, work: Callable[[Session], T]) -> T:
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self.engine.raw_connection()
        try:
            # A cursor left open would outlive its connection in a traceback, and keep SQLite's write lock.
            with closing(connection.cursor()) as cursor:
                result = work(Session(self, cursor))
        except ApiError:
            connection.rollback()
            self._idle.append(connection)
            raise
        except BaseException:
            connection.invalidate()  # closing it rolls back, whatever state it is in
            raise
        self._idle.append(connection)
        return result


def _truncate_log(session: Session) -> bool:
    session.cursor.execute("PRAGMA busy_timeout = 20")
    session.cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    busy = session.cursor.fetchall()[0][0]
    session.cursor.execute("PRAGMA busy_timeout = 1000")
    return not busy


def sqlite_file(url: str) -> Path | None:
    parsed = _parse(url)
    if parsed.get_backend_name() != "sqlite":
        return None
    name = (parsed.database or "").strip()
    if parsed.host or parsed.query:
        raise SetupError("`database` must be sqlite:///FILE, or sqlite:////FOLDER/FILE from the root, with no options.")
    if name in ("", ":memory:"):
        raise SetupError("`database` must name a file, as in sqlite:///roadie.db: a ledger in memory would be lost.")
    return Path(os.path.expanduser(name)).absolute()


def _parse(url: str) -> URL:
    scheme, separator, rest = url.strip().partition("://")
    scheme = scheme.lower()
    try:
        parsed = make_url(("postgresql" if scheme == "postgres" else scheme) + separator + rest)
    except (ArgumentError, ValueError):
        parsed = None
    if parsed is None or parsed.get_backend_name() not in BEGIN:
        raise SetupError("`database` must be sqlite:///FILE or postgresql://USER:PASSWORD@HOST/NAME.")
    return parsed


def _sqlite_engine(file: Path) -> Engine:
    # SQLite gives its log files the mode of this one. Closing a file that is already open would drop SQLite's locks.
    try:
        os.close(os.open(file, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    except FileExistsError:
        pass
    except OSError as error:
        raise SetupError(f"Cannot create the database {file}: {error.strerror}.") from error
    url = URL.create("sqlite", database=str(file))
    engine = create_engine(
        url, paramstyle="named", isolation_level="AUTOCOMMIT", pool_reset_on_return=None, connect_args={"timeout": 1}
    )

    @event.listens_for(engine, "connect")
    def configure(connection: DBAPIConnection, _record: object) -> None:
        for pragma in ("synchronous = FULL", "secure_delete = ON", "temp_store = MEMORY"):
            connection.cursor().execute(f"PRAGMA {pragma}")

    return engine


def _postgres_engine(url: URL) -> Engine:
    url = url.set(drivername="postgresql+psycopg", query={**_POSTGRES_DEFAULTS, **url.query})
    try:
        return create_engine(url, isolation_level="AUTOCOMMIT", pool_reset_on_return=None, client_encoding="utf8")
    except ImportError as error:
        raise SetupError("PostgreSQL needs its driver: pip install 'roadie-gateway[postgres]'.") from error
