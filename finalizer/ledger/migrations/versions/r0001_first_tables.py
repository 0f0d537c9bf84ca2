"""The first tables."""

import secrets

from alembic import op
from sqlalchemy import BigInteger, Column, Integer, LargeBinary, Text, text

revision = "0001"
down_revision = None

Word = Text().with_variant(Text(collation="C"), "postgresql")


def upgrade() -> None:
    _create_settings()
    _create_requests()
    _create_sums()


def _words(*names: str) -> list[Column[str]]:
    return [Column(name, Word, nullable=False) for name in names]


def _texts(*names: str) -> list[Column[str]]:
    return [Column(name, Text, nullable=False) for name in names]


def _numbers(*names: str) -> list[Column[int]]:
    return [Column(name, BigInteger, nullable=False) for name in names]


def _measures() -> list[Column[int]]:
    tokens = (f"{kind}_tokens" for kind in ("input", "output", "cached_input", "cache_write", "reasoning"))
    return _numbers(*tokens, "cost_nanousd", "spent_nanousd", "estimated_requests", "unpriced_requests")


def _id() -> Column[str]:
    return Column("id", Word, primary_key=True)


def _create_settings() -> None:
    state = op.create_table("ledger_state", _id(), *_numbers("keys_version", "folded_seq"))
    op.bulk_insert(state, [{"id": secrets.token_hex(8), "keys_version": 0, "folded_seq": 0}])
    secret_hash = Column("secret_hash", Word, nullable=False, unique=True)
    op.create_table("api_keys", _id(), secret_hash, *_texts("token_secret", "details"))
    op.create_table("workers", _id(), *_numbers("expires_ms"), sqlite_with_rowid=False)


def _create_requests() -> None:
    op.create_table(
        "open_requests",
        _id(),
        *_words("worker_id", "project", "key_id", "user_id", "model", "day"),
        Column("cancelled", Integer),
        Column("held", Text),
        *_texts("receipt", "progress"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "receipts",
        Column("seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("id", Word, nullable=False, unique=True),
        *_words("project", "key_id", "user_id", "model", "day", "outcome"),
        *_measures(),
        *(Column(name, Integer, nullable=False) for name in ("counted", "provisional")),
        *_texts("receipt"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "idempotent_replies",
        Column("scope", Word, primary_key=True),
        *_words("request_id", "body_hash"),
        Column("expires_ms", BigInteger, index=True),
        Column("reply", LargeBinary),
    )
    op.create_index("receipts_project", "receipts", ["project", "seq"])
    for name, table, columns, where in (
        ("receipts_user", "receipts", ["project", "user_id", "seq"], text("user_id <> ''")),
        ("open_cancelled", "open_requests", ["worker_id"], text("cancelled = 1")),
    ):
        op.create_index(name, table, columns, sqlite_where=where, postgresql_where=where)


def _create_sums() -> None:
    group = ("project", "period", "user_id", "key_id", "model", "outcome")
    op.create_table(
        "totals",
        Column("grain", Integer, primary_key=True, autoincrement=False),
        *(Column(name, Word, primary_key=True) for name in group),
        *_numbers("requests"),
        *_measures(),
        sqlite_with_rowid=False,
    )
    op.create_table("accounts", _id(), *_texts("balance"), sqlite_with_rowid=False)
