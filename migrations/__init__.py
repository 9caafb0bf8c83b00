"""The revisions of the database schema, for Alembic. They import nothing from metasched."""
