"""What a stage of a pipeline costs, counted on its unrolled code, where reads share their work."""

import itertools
from collections.abc import Iterator, Sequence
from functools import lru_cache

from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import substitute_all
from metasched.ir.nodes import Call, Const, Load, Node, Var, loads_in, postorder
from metasched.ir.operations import Op
from metasched.rules.pipelines.stencils import Image, image_of, is_plain_channel, period_of
from metasched.schedule.analysis.access import (
    Broadcast,
    Contiguous,
    Gather,
    Permuted,
    Strided,
    interior_read_kind,
)
from metasched.schedule.analysis.storage import Storage
from metasched.schedule.analysis.work import instructions, point_count, step_count
from metasched.schedule.body import Body, loop_variable
from metasched.workload import Workload

# In arithmetic instructions. A store also stands for the loop that its stage needs.
_LOAD, _SHUFFLE, _GATHER, _STORE = 1.5, 3, 24, 5
_LANES = 8

WAIT_FOR_MEMORY = 20
"""As many instructions as these could run while a vector goes to memory, or comes from there."""


def stage_cost(body: Body, workload: Workload) -> float:
    """The instructions for all its points, as if a vector held one."""
    return min(channel_costs(body, workload).values())


@lru_cache(maxsize=4096)
def channel_costs(body: Body, workload: Workload) -> dict[bool, float]:
    """With a vector for each channel (False), and if possible with channels in the lanes (True)."""
    image = image_of(body, workload)
    assert image
    column, roots = body.spatial[image.columns], body.terms or body.results
    steps, stores = step_count(body, workload), point_count(body, workload) * len(body.outputs)
    interleaved = [axis for axis in image.interleaved if body.spatial[axis].extent.hi > 1]
    copies = [substitute_all(roots, phase) for phase in _phases(body, image)]
    each = _cost_of(list(itertools.chain(*copies)), column.variable) / len(copies)
    costs = {False: steps * each + stores * (_STORE + _SHUFFLE * bool(interleaved))}
    is_plain = len(interleaved) == 1 and is_plain_channel(body, interleaved[0])
    if is_plain and period_of(body, image.columns) == 1:
        channel = body.spatial[interleaved[0]]
        lane = loop_variable("lane", index.multiply(column.extent, channel.extent))
        flat = {
            column.variable: index.floordiv(lane, channel.extent),
            channel.variable: index.mod(lane, channel.extent),
        }
        costs[True] = steps * _cost_of(substitute_all(roots, flat), lane) + stores * _STORE
    return costs


def _cost_of(roots: Sequence[Node], lane: Var) -> float:
    cost = instructions(roots) - _multiply_adds(roots)
    for load in loads_in(roots):
        match interior_read_kind(Storage.dense(load.source).offset(load.args), lane, _LANES):
            case Broadcast() | Contiguous():
                cost += _LOAD
            case Gather():
                cost += _GATHER
            case Permuted():
                cost += _LOAD + 1
            case Strided(2):
                cost += 2 * _LOAD
            case Strided():
                cost += _LOAD + _SHUFFLE
    return cost


def _multiply_adds(roots: Sequence[Node]) -> int:
    """The products that take no instruction of their own."""
    fused = set()
    for node in postorder(roots, lambda node: not isinstance(node, Load)):
        if isinstance(node, Call) and node.op in (Op.ADD, Op.SUB) and node.dtype.is_float:
            fused.update([x for x in node.args if isinstance(x, Call) and x.op is Op.MUL][:1])
    return len(fused)


def _phases(body: Body, image: Image) -> Iterator[dict[Var, Node]]:
    """The values of the axes in each copy of the unrolled code."""
    values: dict[Var, list[Node]] = {}
    for axis in image.channels:
        own = body.spatial[axis]
        values[own.variable] = [Const(channel) for channel in range(own.extent.hi)]
    for axis in (image.rows, image.columns):
        variable, period = body.spatial[axis].variable, period_of(body, axis, tests_only=True)
        values[variable] = [index.shift(index.scale(variable, period), n) for n in range(period)]
    for phase in itertools.product(*values.values()):
        yield dict(zip(values, phase, strict=True))
