"""The schema. A request is a row of `open_requests` until one transaction moves it to `receipts`."""

from sqlalchemy import BigInteger, Column, Index, Integer, LargeBinary, MetaData, Table, Text, text

metadata = MetaData()

Word = Text().with_variant(Text(collation="C"), "postgresql")
"""Text that sorts by its bytes on both databases."""

MEASURES = (
    "input_tokens",
    "output_tokens",
    "cached_input_tokens",
    "cache_write_tokens",
    "reasoning_tokens",
    "cost_nanousd",
    "spent_nanousd",
    "estimated_requests",
    "unpriced_requests",
)
"""The figures of a receipt that totals add up."""

state = Table(
    "ledger_state",
    metadata,
    Column("id", Word, primary_key=True),  # the only row's; it tells this ledger's spool files from another's
    Column("keys_version", BigInteger, nullable=False),
    Column("folded_seq", BigInteger, nullable=False),  # receipts up to this one are in `totals`
)

keys = Table(
    "api_keys",
    metadata,
    Column("id", Word, primary_key=True),
    Column("secret_hash", Word, nullable=False, unique=True),
    Column("token_secret", Text, nullable=False),
    Column("details", Text, nullable=False),
)

workers = Table(
    "workers",
    metadata,
    Column("id", Word, primary_key=True),
    Column("expires_ms", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

open_requests = Table(
    "open_requests",
    metadata,
    Column("id", Word, primary_key=True),
    Column("worker_id", Word, nullable=False),
    Column("project", Word, nullable=False),
    Column("key_id", Word, nullable=False),
    Column("user_id", Word, nullable=False),  # empty for none, here and below
    Column("model", Word, nullable=False),
    Column("day", Word, nullable=False),
    Column("cancelled", Integer),
    Column("held", Text),
    Column("receipt", Text, nullable=False),
    Column("progress", Text, nullable=False),
    Index("open_cancelled", "worker_id", sqlite_where=text("cancelled = 1"), postgresql_where=text("cancelled = 1")),
    sqlite_with_rowid=False,
)

receipts = Table(
    "receipts",
    metadata,
    Column("seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("id", Word, nullable=False, unique=True),
    *(Column(name, Word, nullable=False) for name in ("project", "key_id", "user_id", "model", "day", "outcome")),
    *(Column(name, BigInteger, nullable=False) for name in MEASURES),
    Column("counted", Integer, nullable=False),  # its spending is already in `accounts`
    Column("provisional", Integer, nullable=False),  # settled from saved progress, so its worker may correct it
    Column("receipt", Text, nullable=False),
    Index("receipts_project", "project", "seq"),
    Index(
        "receipts_user",
        "project",
        "user_id",
        "seq",
        sqlite_where=text("user_id <> ''"),
        postgresql_where=text("user_id <> ''"),
    ),
    sqlite_autoincrement=True,
)

totals = Table(
    "totals",
    metadata,
    Column("grain", Integer, primary_key=True, autoincrement=False),
    *(Column(name, Word, primary_key=True) for name in ("project", "period", "user_id", "key_id", "model", "outcome")),
    *(Column(name, BigInteger, nullable=False) for name in ("requests", *MEASURES)),
    sqlite_with_rowid=False,
)

accounts = Table(
    "accounts",
    metadata,
    Column("id", Word, primary_key=True),
    Column("balance", Text, nullable=False),
    sqlite_with_rowid=False,
)

replies = Table(
    "idempotent_replies",
    metadata,
    Column("scope", Word, primary_key=True),
    Column("request_id", Word, nullable=False),
    Column("body_hash", Word, nullable=False),
    Column("expires_ms", BigInteger, index=True),  # null while the request runs
    Column("reply", LargeBinary),
)
