"""The points of each stage that its consumers use, as far as comparisons of indices decide that.

A consumer discards what it reads under a `where` that fails, in a term that a condition leaves out,
or at a point that nobody uses in turn. A stage may leave such points unwritten, or compute them.
"""

from collections.abc import Sequence
from functools import lru_cache

from metasched.ir.algebra import index
from metasched.ir.algebra.paths import Path, paths_to
from metasched.ir.algebra.proofs import extreme, proves_nonnegative
from metasched.ir.algebra.simplify import negate, substitute, substitute_all
from metasched.ir.nodes import Call, Load, Node, Var, loads_in, postorder
from metasched.ir.operations import Op
from metasched.schedule.analysis.masks import constraints_of
from metasched.schedule.body import Body, loop_variable
from metasched.schedule.state import StageState


def used_constraints(stages: Sequence[StageState]) -> dict[int, list[Node]]:
    """For each stage, expressions of its axes. A point at which one is negative is not used.

    The stages come in order, each before its consumers.
    """
    writers = {buffer: stage for stage in stages for buffer in stage.body.outputs}
    used: dict[int, list[Node]] = {}
    reads: dict[int, list[list[Node]]] = {stage.id: [] for stage in stages}
    for stage in reversed(stages):
        id, may_skip = stage.id, not (stage.is_output or stage.body.form)
        first, *others = reads[id] if reads[id] and may_skip else [[]]
        axes = {axis.variable: axis.extent for axis in stage.body.spatial}
        shared = [x for x in dict.fromkeys(first) if all(x in other for other in others)]
        used[id] = [constraint for constraint in shared if not proves_nonnegative(constraint, axes)]
        for load, constraints in _reads(stage.body, tuple(used[id])):
            if writer := writers.get(load.source):
                reads[writer.id].append(_at_producer(constraints, load, stage.body, writer.body))
    return used


def total_constraints(body: Body) -> list[Node]:
    """The same for a reduction's totals, which its own results may discard."""
    if body.form:
        return []
    totals = frozenset(body.combiner.left if body.combiner else ())
    paths = paths_to([(x, ()) for x in body.results], lambda node: node.variables & totals)
    first, *others = [_on_path(paths[total]) for total in paths if total in totals] or [[]]
    shared = [x for x in first if all(x in other for other in others)]
    return [constraint for constraint in shared if totals.isdisjoint(constraint.variables)]


@lru_cache(maxsize=1024)
def _reads(body: Body, used: tuple[Node, ...]) -> list[tuple[Load, tuple[Node, ...]]]:
    """Each load, with constraints that are not negative wherever its value counts."""
    if body.form:
        return [(load, ()) for load in body.loads]
    # Addresses, lengths and branches must never depend on memory that was not written.
    steering = [node for node in postorder(body.roots) if not node.dtype.is_float]
    reads: list[tuple[Load, tuple[Node, ...]]] = [(load, ()) for load in loads_in(steering)]
    roots = [(term, body.conditions) for term in body.terms] + [(x, ()) for x in body.results]
    for node, path in paths_to(roots, lambda node: node.reads).items():
        if isinstance(node, Load):
            reads.append((node, (*used, *_on_path(path))))
    return reads


def _on_path(path: Path) -> list[Node]:
    return [constraint for condition in path for constraint in constraints_of(_normal(condition))]


def _normal(condition: Node) -> Node:
    is_negated = isinstance(condition, Call) and condition.op is Op.NOT
    return negate(condition.args[0]) if is_negated else condition


@lru_cache(maxsize=1024)
def _at_producer(
    constraints: Sequence[Node], load: Load, consumer: Body, producer: Body
) -> list[Node]:
    """Each subscript is solved for one of the consumer's axes. The others may take any value."""
    if not constraints:
        return []
    axes = {axis.variable: axis.extent for axis in consumer.axes if not axis.extent.reads}
    # The two bodies may use the same variables.
    point = {
        loop_variable(f"used{n}", x.extent): x.variable for n, x in enumerate(producer.spatial)
    }
    subscripts, foreign = list(load.args), {axis.variable for axis in consumer.axes}
    for position, coordinate in enumerate(point):
        subscript = subscripts[position]
        solvable = [each for each in axes if index.stride_of(subscript, each) == 1]
        if solvable and not subscript.reads and not index.wraps(subscript):
            rest = index.subtract(subscript, solvable[-1])
            solution: dict[Var, Node] = {solvable[-1]: index.subtract(coordinate, rest)}
            constraints, subscripts = (
                substitute_all(x, solution) for x in (constraints, subscripts)
            )
    foreign.update(consumer.combiner.left if consumer.combiner else ())
    widest = [extreme(constraint, axes, upper=True) for constraint in constraints]
    own = [x for x in widest if foreign.isdisjoint(x.variables) and not index.wraps(x)]
    return [substitute(constraint, dict(point)) for constraint in own]
