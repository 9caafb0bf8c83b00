"""`python -m metasched` is the `metasched` command."""

from metasched.cli.main import main

main()
