"""Vectors and threads for a CPU's long bounds checks, which read every index from data.

    flags = 0
    parallel for chunk:
      for vector in chunk:
        vector for lane:
          if the index is bad: flags[lane] = 1
    if any flag is set: fail

A thread of the pool cannot end the call, which is why the check only leaves a flag.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from metasched.codegen.rewriting import Rewriter
from metasched.codegen.statements import (
    NOTHING,
    Fail,
    For,
    If,
    Memory,
    Space,
    Statement,
    Store,
    allocate,
    block,
    branch,
    loop,
)
from metasched.codegen.traversal import children, map_children, map_nodes
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import substitute_all
from metasched.ir.dtypes import DType
from metasched.ir.nodes import ZERO, Call, Const, Load, Node, loads_in, with_operands
from metasched.ir.operations import Op
from metasched.schedule.analysis.typical import typical_value
from metasched.schedule.body import is_size, loop_variable
from metasched.schedule.state import LoopKind
from metasched.workload import Workload

_FEWEST_POINTS = 256
# A long loop takes several of the target's vectors for each branch.
_FEW_LANES, _MANY_LANES = 8, 32
_POINTS_OF_A_TASK = 1 << 15

_Level = For | If


def quickened(step: Statement, workload: Workload) -> Statement:
    """A step of the checks that is no check, or a short one, stays as it is."""
    levels: list[_Level] = []
    inner = step
    while isinstance(inner, For) or (isinstance(inner, If) and inner.otherwise is NOTHING):
        levels.append(inner)
        inner = inner.body if isinstance(inner, For) else inner.then
    loops = [each for each in levels if isinstance(each, For)]
    if not isinstance(inner, Fail) or math.prod(each.end.hi for each in loops) < _FEWEST_POINTS:
        return step
    flags = Memory("flags", DType.INT32, Const(_MANY_LANES), 0, Space.LOCAL)
    lane = loop_variable("flag", flags.size)
    clear, raised = Const(0, DType.INT32), Const(1, DType.INT32)
    is_raised = Call(Op.NE, (Load(flags, (lane,)), clear), DType.BOOL)
    parts = [
        loop(lane, ZERO, flags.size, LoopKind.VECTOR, Store((flags,), lane, (clear,))),
        _in_threads(_in_lanes(levels, Store((flags,), ZERO, (raised,)), workload), workload),
        loop(lane, ZERO, flags.size, LoopKind.VECTOR, branch(is_raised, inner)),
    ]
    return allocate([flags], block(parts))


def _in_lanes(levels: list[_Level], flag: Store, workload: Workload) -> Statement:
    """A contiguous loop goes innermost, as whole vectors and then a scalar rest."""
    if (along := _contiguous_loop(levels)) is None:
        return _around(levels, flag)
    others = [each for each in levels if each is not along]
    depth = max(levels.index(along), _depth_of_tests(others))
    outer, tests = others[:depth], others[depth:]

    is_long = typical_value(along.end, workload) >= 4 * _MANY_LANES
    lanes, end = Const(_MANY_LANES if is_long else _FEW_LANES), index.maximum(along.end, ZERO)
    count = index.floordiv(end, lanes)
    vector, lane = loop_variable("vector", count), loop_variable("lane", lanes)
    point = {along.variable: index.add(index.multiply(vector, lanes), lane)}
    tested = _around(tests, replace(flag, offset=lane))
    tested = map_nodes(tested, lambda roots: _Narrowable()(substitute_all(roots, point)))
    one_vector = loop(lane, ZERO, lanes, LoopKind.VECTOR, tested)
    vectors = loop(vector, ZERO, count, LoopKind.SERIAL, one_vector)
    rest = loop(along.variable, index.multiply(count, lanes), end, along.kind, _around(tests, flag))
    return _around(outer, block([vectors, rest]))


class _Narrowable(Rewriter):
    """`0 <= last - x` needs 64 bits even for an int32 `x`, but `x <= last` does not."""

    def after(self, node: Node, operands: tuple[Node, ...]) -> Node:
        if (room := index.constraint_of(node)) is not None and not index.wraps(room):
            negated, last = index.partition(room, lambda atom: atom.reads)
            value, (least, most) = index.scale(negated, -1), DType.INT32.limits
            if isinstance(value, Call) and least < min(value.lo + 1, last.lo) and value.hi <= most:
                return Call(Op.LE, (value, index.minimum(last, Const(most))), DType.BOOL)
        return with_operands(node, operands)


def _contiguous_loop(levels: Sequence[_Level]) -> For | None:
    """One along which all that is read lies side by side, and that can run innermost."""
    for position in reversed(range(len(levels))):
        each, inside = levels[position], levels[position + 1 :]
        if not isinstance(each, For) or each.end.hi < _FEW_LANES:
            continue
        last = _depth_of_tests(inside)
        passed = [x.end if isinstance(x, For) else x.condition for x in inside[:last]]
        loads = loads_in([x.condition for x in inside[last:] if isinstance(x, If)])
        strides = {index.stride_of(load.args[0], each.variable) for load in loads} - {0}
        if strides == {1} and not any(each.variable in node.variables for node in passed):
            return each
    return None


def _depth_of_tests(levels: Sequence[_Level]) -> int:
    """From there on, no level is a loop."""
    return max((n for n, each in enumerate(levels, 1) if isinstance(each, For)), default=0)


def _around(levels: Sequence[_Level], body: Statement) -> Statement:
    for each in reversed(levels):
        body = replace(each, body=body) if isinstance(each, For) else branch(each.condition, body)
    return body


def _in_threads(check: Statement, workload: Workload) -> Statement:
    """They share the outermost loop, in tasks. A single task runs on the caller's thread."""
    if not isinstance(check, For):
        return map_children(check, lambda inner: _in_threads(inner, workload))
    length = Const(max(_POINTS_OF_A_TASK // _points(check.body, workload), 1))
    count = index.ceildiv(check.end, length)
    if check.begin is not ZERO or not is_size(count) or count.hi <= 1:
        return check
    task = loop_variable("task", count)
    begin = index.multiply(task, length)
    part = replace(check, begin=begin, end=index.minimum(index.add(begin, length), check.end))
    return loop(task, ZERO, count, LoopKind.PARALLEL, part)


def _points(check: Statement, workload: Workload) -> int:
    """How many it tests at the typical sizes, but at least one."""
    inside = sum(_points(each, workload) for each in children(check) if each is not NOTHING)
    if isinstance(check, For):
        inside *= typical_value(index.subtract(check.end, check.begin), workload)
    return max(inside, 1)
