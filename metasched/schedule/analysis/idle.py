"""How much of a stage's work its masks leave, judged at typical sizes from a fixed sample."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from metasched.ir.nodes import Call, Const, Linear, Node, Var, postorder
from metasched.ir.reference.operations import operate
from metasched.schedule.analysis.typical import typical_value
from metasched.schedule.analysis.work import axis_sizes, slopes
from metasched.schedule.body import Body
from metasched.workload import Workload

_SAMPLES = 4096


def busy_share(
    constraints: Iterable[Node], body: Body, workload: Workload, tile: Mapping[Var, int] = {}
) -> float:
    """Of the body's steps, those at which no constraint is negative.

    A `tile` has these extents along the axes, and runs whole if any of its steps must.
    """
    sizes, busy = tuple(axis_sizes(body, workload).items()), np.ones(_SAMPLES, bool)
    for constraint in constraints:
        along = slopes(constraint, workload)
        reach = sum(min(along.get(axis, 0), 1) * (size - 1) for axis, size in tile.items())
        busy &= _sampled(constraint, sizes, workload) >= -reach / 2
    return max(float(busy.mean()), 1 / _SAMPLES)


@lru_cache(maxsize=256)
def _sampled(
    constraint: Node, sizes: tuple[tuple[Var, int], ...], workload: Workload
) -> NDArray[np.int64]:
    """Every constraint of a body is taken at the same points, with data in mid-range."""
    rng = np.random.default_rng(0)
    values: dict[Node, Any] = {
        axis: rng.integers(0, max(size, 1), _SAMPLES) for axis, size in sizes
    }
    with np.errstate(all="ignore"):
        for node in postorder((constraint,), lambda node: node not in values):
            operands = [values[each] for each in node.args]
            match node:
                case Const(value):
                    values[node] = np.array(value, node.dtype.numpy)
                case Linear():
                    terms = zip(operands, node.coefficients, strict=True)
                    values[node] = sum((x * n for x, n in terms), np.int64(node.offset))
                case Call(op):
                    values[node] = operate(op, node.dtype, *operands)
                case _:
                    values[node] = np.array(typical_value(node, workload)).astype(node.dtype.numpy)
    return np.broadcast_to(values[constraint], _SAMPLES)
