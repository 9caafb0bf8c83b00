"""The store of workloads and their records. `open.open_database` is the way in."""
