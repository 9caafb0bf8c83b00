"""Alembic's entry point. The caller lends a connection and owns its transaction."""

from alembic import context

context.configure(
    connection=context.config.attributes["connection"],
    # Under the default name, another program's Alembic database would pass for one of ours.
    version_table="metasched_version",
)
context.run_migrations()
