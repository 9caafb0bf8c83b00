"""Workloads, records and the queue in SQLite or Postgres. `storage.open` is the way in."""
