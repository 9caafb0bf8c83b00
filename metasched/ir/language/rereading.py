"""A stage's formula, with its reads replaced."""

from collections.abc import Callable
from dataclasses import replace

from metasched.ir.language.hoisting import with_replacements
from metasched.ir.nodes import Load, Node, loads_in, replace_nodes
from metasched.ir.tensor import Formula, Previous, Recurrence, Reduction, roots_of


def reread(formula: Formula, change: Callable[[Load], Node]) -> Formula:
    """`change` gets each load after the loads in its subscripts have been changed."""
    changed: dict[Node, Node] = {}
    for load in loads_in(roots_of(formula)):
        changed[load] = change(Load(load.source, tuple(replace_nodes(load.args, changed))))
    match formula:
        case Reduction():
            return with_replacements(formula, changed)
        case Recurrence(_, initial, values):
            initial, values = (tuple(replace_nodes(each, changed)) for each in (initial, values))
            return replace(formula, initial=initial, values=values)
        case Previous():
            return formula
        case _:
            return replace_nodes((formula,), changed)[0]
