"""`metasched ops` and `metasched targets`."""

from typing import Annotated

from typer import Argument

from metasched.backends.table import backend_for
from metasched.cli.display import print_table
from metasched.ops.catalogue import OPERATORS, find_operator
from metasched.target.target import known_targets


def ops(name: Annotated[str | None, Argument(help="Show only this operator.")] = None) -> None:
    """List the operators, with their parameters and defaults."""
    for operator in [find_operator(name)] if name else OPERATORS.values():
        print(f"{operator.name}: {operator.summary}")
        print("   ", *(f"{key}={value}" for key, value in operator.defaults.items()))


def targets() -> None:
    """List the targets: this machine, and described hardware."""
    rows = [
        (
            spec,
            backend_for(target).describe(target),
            "yes" if target.runs_here else "no",
            target.key,
        )
        for spec, target in known_targets().items()
    ]
    print_table([("TARGET", "WIDTH", "RUNS HERE", "KEY"), *rows])
