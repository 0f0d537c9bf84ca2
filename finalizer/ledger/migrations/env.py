"""Alembic's environment. `finalizer.ledger.schema` runs it, inside the write lock."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
