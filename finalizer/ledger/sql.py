"""Statements that carry many rows as one JSON value, in either direction.

Such a statement compiles once for any number of rows, takes one round trip to PostgreSQL, and takes one step of SQLite.
Python's driver gives up the interpreter lock at every step, and a busy event loop is slow to give it back.
"""

from collections.abc import Callable, Iterable
from typing import Any

import msgspec
from sqlalchemy import BigInteger, ClauseElement, ColumnElement, Integer, Select, Table, bindparam, select, true
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.expression import literal_column
from sqlalchemy.sql.functions import FunctionElement

Query = Select[*tuple[Any, ...]]

_encode = msgspec.json.Encoder().encode


def as_json(value: object) -> str:
    return _encode(value).decode()


class _Spelled(FunctionElement[Any]):
    """An expression that each database spells in its own way. `{}` stands for its arguments."""

    inherit_cache = False

    def __init__(self, *arguments: Any, **spellings: str) -> None:
        super().__init__(*arguments)
        self.spellings = spellings


@compiles(_Spelled)
def _spell(element: _Spelled, compiler: SQLCompiler, **options: Any) -> str:
    return element.spellings[compiler.dialect.name].format(compiler.process(element.clauses, **options))


NOW_MS = _Spelled(
    sqlite="CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)",
    postgresql="CAST(extract(epoch FROM statement_timestamp()) * 1000 AS BIGINT)",
)
"""The database's clock, which every host shares."""

EMPTY = literal_column("''", postgresql.TEXT)


def given(table: Table, *names: str) -> Query:
    """The parameter `rows`, a JSON array of arrays, read as these columns of the table."""
    source = _Spelled(
        bindparam("rows"),
        # OFFSET keeps the subquery apart. Merged into its parent, it would print each row again for every column.
        sqlite="(SELECT value FROM json_each({}) LIMIT -1 OFFSET 0)",
        postgresql="jsonb_array_elements(CAST({} AS JSONB))",
    )
    columns = []
    for position, name in enumerate(names):
        kind = "BIGINT" if isinstance(table.c[name].type, Integer | BigInteger) else "TEXT"
        item = _Spelled(
            sqlite=f"json_extract(given.value, '$[{position}]')",
            postgresql=f"CAST(given.value ->> {position} AS {kind})",
        )
        columns.append(item.label(name))
    return select(*columns).select_from(source.table_valued("value", name="given"))


def gathered(query: Query) -> Query:
    """The query's rows as one JSON array of arrays, in no promised order."""
    rows = query.subquery()
    array = _Spelled(
        *rows.c,
        sqlite="json_group_array(json_array({}))",
        postgresql="CAST(coalesce(json_agg(json_build_array({})), '[]') AS TEXT)",
    )
    return select(array).select_from(rows)


class Upsert:
    """Inserts a query's rows. `merge` gives a column's value, from the old and the new, where the key is taken."""

    def __init__(
        self,
        table: Table,
        source: Query,
        merge: Callable[[ColumnElement[Any], ColumnElement[Any]], ColumnElement[Any]] = lambda _old, new: new,
    ) -> None:
        self._table, self._source, self._merge = table, source, merge

    def on(self, dialect: str) -> ClauseElement:
        names = self._source.selected_columns.keys()
        insert = sqlite.insert(self._table) if dialect == "sqlite" else postgresql.insert(self._table)
        values: Iterable[ColumnElement[Any]] = (self._table.c[name] for name in names)
        changes = {old.key: self._merge(old, insert.excluded[str(old.key)]) for old in values if not old.primary_key}
        # Without a WHERE, SQLite would read ON CONFLICT as the start of a join.
        rows = insert.from_select(names, self._source.where(true()))
        return rows.on_conflict_do_update(index_elements=list(self._table.primary_key), set_=changes)
