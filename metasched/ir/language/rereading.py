"""A stage's formula, with its reads replaced."""

from collections.abc import Callable
from dataclasses import replace

from metasched.ir.language.hoisting import with_replacements
from metasched.ir.nodes import Load, Node, loads_in, replace_nodes
from metasched.ir.tensor import Axis, Formula, Previous, Recurrence, Reduction, roots_of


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


def behind_new_axis(formula: Formula, axis: Axis) -> Formula:
    """For a stage that gains a first axis, whose other axes then move on by one."""
    if not isinstance(formula, Reduction):
        return formula
    if scan := formula.scan:
        return replace(formula, scan=scan._replace(axis=scan.axis + 1))
    if scatter := formula.scatter:
        return replace(formula, scatter=replace(scatter, indices=(axis, *scatter.indices)))
    if formula.rank_axis is not None:
        return replace(formula, rank_axis=formula.rank_axis + 1)
    return formula
