"""The `metasched` command."""
