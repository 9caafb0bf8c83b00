"""Reaching a SQL database: its location, engine, revision, transactions and clock."""
