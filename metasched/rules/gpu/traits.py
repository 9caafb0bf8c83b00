"""What the rules for GPUs ask about a stage, and how they weigh sizes."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache

from metasched.ir.nodes import Call, Const, Load, Var, loads_in, postorder
from metasched.ir.operations import Op
from metasched.rules.view import View
from metasched.schedule.analysis.typical import typical_value
from metasched.schedule.analysis.work import axis_sizes, slopes
from metasched.schedule.body import Body
from metasched.schedule.handles import Loop
from metasched.workload import Workload

_LEAST_WEIGHT = 0.02


def has_data_reuse(body: Body, workload: Workload) -> bool:
    """Whether several points of a reduction read the same elements, so that tiling can pay."""
    sizes = axis_sizes(body, workload)
    varying = {axis.variable for axis in body.spatial if sizes[axis.variable] > 1}
    reduced = {axis.variable for axis in body.reduce}
    streams = [x for x in loads_in(body.terms) if not reduced.isdisjoint(x.variables)]
    return not body.is_ragged and any(not varying <= load.variables for load in streams)


def points_of(view: View) -> int:
    return math.prod(view.sizes[axis] for axis in view.spatial)


def length_of(view: View) -> int:
    return math.prod(view.sizes[axis] for axis in view.reduce)


def sharers(view: View, load: Load, axis: int) -> int:
    """How many neighbours along the axis read the same elements, as a group's channels do."""
    return min(_periods(load).get(view.variable(axis), view.sizes[axis]), view.sizes[axis])


@lru_cache(maxsize=4096)
def _periods(load: Load) -> dict[Var, int]:
    """For each variable of the load, a divisor that it meets wherever it is used."""
    periods: dict[Var, int] = {}
    for node in postorder([load]):
        match node:
            case Call(Op.FLOORDIV, (Var() as variable, Const(divisor))):
                periods[variable] = math.gcd(periods.get(variable, 0), int(divisor)) or 1
            case _:
                periods |= {each: 1 for each in node.args if isinstance(each, Var)}
    return periods


def reuse_of(view: View, load: Load) -> int:
    return math.prod(sharers(view, load, axis) for axis in view.spatial)


def largest_operand(view: View) -> Load | None:
    def size(load: Load) -> int:
        used = [n // sharers(view, load, axis) for axis, n in enumerate(view.sizes) if n]
        return math.prod(used) * load.dtype.itemsize

    return max(view.operands, key=size, default=None)


def is_contiguous_along(view: View, axes: Sequence[int]) -> bool:
    """Whether the largest operand lies side by side along the last of these axes that runs."""
    load, running = largest_operand(view), [axis for axis in axes if view.sizes[axis] > 1]
    if load is None or not running:
        return False
    return view.uses(load, running[-1]) and not is_spread(view, load, running[-1])


def is_spread(view: View, load: Load, axis: int) -> bool:
    """Whether neighbouring threads along the axis would skip elements.

    A warp needs no pattern in its addresses, as a vector does. They only have to lie close
    together, so an index such as `k // 2`, into packed numbers, serves as well as `k`.
    """
    return _whole_steps(load, view.variable(axis), view.schedule.workload) > 1


@lru_cache(maxsize=4096)
def _whole_steps(load: Load, variable: Var, workload: Workload) -> int:
    """In elements. A subscript that only changes now and then counts as still."""
    distance = 0
    for subscript, extent in zip(load.args, load.source.extents, strict=True):
        slope = slopes(subscript, workload).get(variable, 0)
        distance = distance * typical_value(extent, workload) + math.floor(slope)
    return distance


def near(likely: float, sizes: Iterable[int]) -> dict[int, float]:
    """Weights that fall by four for each doubling away from the likely size."""
    distances = {size: abs(math.log2(size / max(likely, 1))) for size in sizes}
    least = min(distances.values())
    return {size: max(4 ** (least - far), _LEAST_WEIGHT) for size, far in distances.items()}


def powers_of_two(low: int, high: int) -> list[int]:
    """At least one, which is `high` itself if that is below `low`."""
    return [1 << n for n in range(high.bit_length()) if 1 << n >= low] or [high]


def vector_width(view: View, what: str, loop: Loop, *, likely: bool) -> int:
    """How many neighbouring iterations a thread takes. One access serves them, if it is aligned."""
    extent = view.schedule.get_extent(loop) or 1
    narrowest = min(load.dtype.itemsize for load in [*view.operands, view.output])
    widest = min(view.lanes * view.body.itemsize // narrowest, 8)
    width = math.gcd(extent, widest)
    return view.choose(what, {1: 1, width: 3 if likely else 0.3}) if width > 1 else 1
