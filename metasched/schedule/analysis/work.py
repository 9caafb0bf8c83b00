"""Rough measures of a body's work, shared by the rules and the cost model."""

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache

from metasched.ir.dtypes import DType
from metasched.ir.nodes import ONE, Call, Const, Linear, Load, Node, Var, postorder
from metasched.ir.operations import CASTS, TRANSCENDENTAL, Op
from metasched.schedule.analysis.typical import typical_value
from metasched.schedule.body import Body, Buffer
from metasched.schedule.state import initial_state
from metasched.workload import Workload

PIECE_BYTES = 16
"""What lowering transposes at once. Shuffles within this width are cheap on every processor."""

MOST_UNROLLED_VECTORS = 8
"""Lowering keeps a longer vectorized loop as a loop."""

_COSTS = dict.fromkeys(TRANSCENDENTAL, 16.0) | {
    Op.DIV: 6,
    Op.SQRT: 8,
    Op.RSQRT: 14,
    Op.FLOORDIV: 4,
    Op.MOD: 4,
    Op.MIN: 2,
    Op.MAX: 2,
}


def instructions(roots: Iterable[Node]) -> float:
    """About how many vector instructions the values take, loads and their indices aside."""
    return sum(_COSTS.get(call.op, 1) for call in _calls(roots))


def _calls(roots: Iterable[Node]) -> list[Call]:
    nodes = postorder(roots, lambda node: not isinstance(node, Load))
    calls = [x for x in nodes if isinstance(x, Call) and (x.reads or x.dtype is not DType.BOOL)]
    # A shift by an index is one by a constant, once its loop is unrolled or in lanes.
    counts = [x.args[1] for x in calls if x.op in (Op.SHL, Op.SHR) and not x.args[1].reads]
    free = set(postorder(counts))
    return [x for x in calls if x not in free]


@lru_cache(maxsize=1024)
def step_cost(body: Body) -> float:
    """Of one term of a reduction, or else of one point."""
    if body.combiner is None:
        return instructions(body.results)
    cost = instructions((*body.terms, *body.conditions, *body.combiner.results))
    match body.terms[0], body.combiner.results[0]:
        case Call(Op.MUL) as term, Call(Op.ADD) if term.dtype.is_float:
            return cost - 1  # The two are one fused multiply-add.
    return cost


@lru_cache(maxsize=1024)
def cost_without_widening(body: Body) -> float:
    """Of a term. A narrow operand that a tile shares widens in the register that it has anyway."""
    every = body.terms[0].variables
    casts = [x for x in postorder(body.terms) if isinstance(x, Call) and x.op is Op.CAST]
    widening = [x for x in casts if isinstance(x.args[0], Load) and x.variables < every]
    return step_cost(body) - len(widening)


@lru_cache(maxsize=1024)
def shared_costs(body: Body) -> dict[frozenset[Var], float]:
    """The parts of `step_cost` that only some axes change, and that a tile so pays less often."""
    every = {axis.variable for axis in body.axes if axis.extent is not ONE}
    costs: dict[frozenset[Var], float] = {}
    for call in _calls((*body.terms, *body.conditions) or body.results):
        # Lowering gives a tile's interior a copy that does not test its indices.
        if call.op is Op.SELECT and not call.args[0].reads:
            costs[frozenset()] = costs.get(frozenset(), 0) + 1
        elif not call.variables >= every:
            costs[call.variables] = costs.get(call.variables, 0) + _COSTS.get(call.op, 1)
    return costs


@lru_cache(maxsize=1024)
def tested_axes(body: Body) -> frozenset[Var]:
    """Those on which a reduction's terms choose what to read, as inlined padding does."""
    tests = [call.args[0] for call in _calls(body.terms) if call.op is Op.SELECT]
    return frozenset().union(*(test.variables for test in tests if not test.reads))


@lru_cache(maxsize=1024)
def axis_sizes(body: Body, workload: Workload) -> dict[Var, int]:
    return axis_sizes_at(body, workload, None)


def axis_sizes_at(body: Body, workload: Workload, dims: Mapping[str, int] | None) -> dict[Var, int]:
    sizes: dict[Var, int] = {}
    for axis in body.axes:
        sizes[axis.variable] = max(typical_value(axis.extent, workload, sizes, dims), 0)
    return sizes


def step_count(body: Body, workload: Workload) -> int:
    return steps_at(body, axis_sizes(body, workload))


def steps_at(body: Body, sizes: Mapping[Var, int]) -> int:
    shared = body.form.axes_sharing_terms if body.form else ()
    return math.prod(min(size, 1) if axis in shared else size for axis, size in sizes.items())


def point_count(body: Body, workload: Workload) -> int:
    sizes = axis_sizes(body, workload)
    return math.prod(sizes[axis.variable] for axis in body.spatial)


def buffer_bytes(buffer: Buffer, workload: Workload) -> int:
    return math.prod([typical_value(x, workload) for x in buffer.extents]) * buffer.dtype.itemsize


def flop_count(workload: Workload, dims: Mapping[str, int] | None = None) -> int:
    """Operations on loaded values, counted as libraries count them: a multiply-add is two.

    The dims default to their typical sizes.
    """
    stages = initial_state(workload).stages.values()
    return sum(arithmetic_count(x.body, axis_sizes_at(x.body, workload, dims)) for x in stages)


def arithmetic_count(body: Body, sizes: Mapping[Var, int]) -> int:
    def count(roots: Iterable[Node]) -> int:
        nodes = postorder(roots, lambda node: not isinstance(node, Load))
        calls = [node for node in nodes if isinstance(node, Call) and node.reads]
        return sum(call.op not in (*CASTS, Op.SELECT) for call in calls)

    points = math.prod(sizes[axis.variable] for axis in body.spatial)
    terms = (count(body.terms) + 1) * steps_at(body, sizes) if body.combiner else 0
    return terms + count(body.results) * points


@lru_cache(maxsize=1 << 14)
def slopes(subscript: Node, workload: Workload) -> dict[Var, float]:
    """How far an index moves, on average, for one step of each variable. Data moves it anywhere."""
    match subscript:
        case Var():
            return {subscript: 1.0}
        case Linear():
            found: dict[Var, float] = {}
            for atom, weight in zip(subscript.args, subscript.coefficients, strict=True):
                for variable, slope in slopes(atom, workload).items():
                    found[variable] = found.get(variable, 0) + slope * abs(weight)
            return found
        case Call(Op.FLOORDIV, (a, b)) if not b.reads:
            divisor = max(typical_value(b, workload), 1)
            return {variable: slope / divisor for variable, slope in slopes(a, workload).items()}
        case Call(Op.MOD, (a, _)) | Call(Op.MIN | Op.MAX, (a, Const()) | (Const(), a)):
            return slopes(a, workload)
        case Call(Op.MIN | Op.MAX, (a, b)):
            return slopes(a, workload) | slopes(b, workload)
        case _:
            return dict.fromkeys(subscript.variables, 1e9)
