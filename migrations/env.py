"""Alembic's entry point. `spanjudge.store.migrate` opens the transaction and holds the lock."""

from alembic import context

from spanjudge.store.migrate import VERSION_TABLE

context.configure(
    connection=context.config.attributes["connection"],
    version_table=VERSION_TABLE,
    transactional_ddl=True,
)
context.run_migrations()
