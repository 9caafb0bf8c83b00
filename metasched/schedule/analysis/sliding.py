"""Sliding windows: a stage keeps what one iteration of its loop computed for the next.

    for y in range(height):                    for y in range(height):
      for row in range(y, y + 3):                for row in range(y if y == 0 else y + 2, y + 3):
        blur[row - y] = ...             ->         blur[row % 3] = ...
      out[y] = ...                               out[y] = ...

The stage's loops still span its whole window, and a guard skips the part that is there already.
"""

from dataclasses import replace
from functools import lru_cache

from metasched.errors import ScheduleError
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import substitute, substitute_all
from metasched.ir.nodes import ONE, Call, Const, Node, Var
from metasched.ir.operations import Op
from metasched.schedule.analysis.nest import Nest, NestLoop, Region
from metasched.schedule.analysis.scans import runs_backwards
from metasched.schedule.body import refuse_form
from metasched.schedule.state import LoopKind


def sliding_axis(region: Region, loop: NestLoop) -> int:
    """The axis along which the region moves with the loop."""
    moving = [axis for axis, window in enumerate(region) if loop.variable in window.base.variables]
    if len(moving) != 1:
        raise ScheduleError(f"its region must move along one axis with its loop, not {len(moving)}")
    window = region[moving[0]]
    if not _is_monotonic(window.base, loop.variable, rising=True):
        raise ScheduleError("its region must only move forwards")
    if not isinstance(window.width, Const) or window.width.value < 1:
        raise ScheduleError("its region must have a fixed width along the axis on which it moves")
    return moving[0]


@lru_cache(maxsize=4096)
def without_kept_points(nest: Nest, host: Nest) -> Nest:
    """The nest of a sliding stage, which is computed at a loop of `host`."""
    loop = nest.outer[-1]
    try:
        _require_unbroken_run(loop, host)
        refuse_form(nest.stage.body)
        if nest.stage.is_cooperative:
            raise ScheduleError("it must not be in shared memory")
        axis = sliding_axis(nest.region, loop)
    except ScheduleError as error:
        raise ScheduleError(f"for the sliding window of {nest.stage.name!r}, {error}") from None
    window = nest.region[axis]
    # This is 0 in the first iteration, where the whole window is new, and 1 from then on.
    has_begun = index.minimum(loop.variable, ONE)
    previous = substitute(window.base, {loop.variable: index.subtract(loop.variable, has_begun)})
    first_new = index.add(previous, index.multiply(window.width, has_begun))
    is_new = index.subtract(nest.point[axis], first_new)
    return replace(nest, spatial_limits=(*nest.spatial_limits, is_new))


def _require_unbroken_run(loop: NestLoop, host: Nest) -> None:
    """Each iteration counts on the one before, so guards may only end the loop early."""
    if loop.kind is not LoopKind.SERIAL or loop.reduces:
        raise ScheduleError("it must be computed at a plain loop that does not reduce")
    if runs_backwards(host, loop):
        raise ScheduleError("its loop must not run backwards, as that of a reversed scan does")
    # Lowering takes loop bounds from a reduction's conditions.
    conditions = substitute_all(host.stage.body.conditions, host.values)
    if any(loop.variable in condition.variables for condition in conditions):
        raise ScheduleError("no condition of a reduction may depend on its loop")
    for limit in (*host.spatial_limits, *host.reduce_limits):
        if limit.lo < 0 and not _is_monotonic(limit, loop.variable, rising=False):
            raise ScheduleError("no guard may skip iterations of its loop that others follow")


def _is_monotonic(value: Node, variable: Var, *, rising: bool) -> bool:
    """Whether the index never falls as the variable grows, or without `rising` never rises."""
    if index.wraps(value):
        return variable not in value.variables
    terms = index.terms_of(value)[1].items()
    return all(_is_monotonic_atom(atom, variable, rising == (n > 0)) for atom, n in terms)


def _is_monotonic_atom(atom: Node, variable: Var, rising: bool) -> bool:
    match atom:
        case _ if variable not in atom.variables:
            return True
        case Var():
            return rising
        case Call(Op.FLOORDIV, (dividend, Const(divisor))) if divisor > 0:
            return _is_monotonic(dividend, variable, rising=rising)
        case Call(Op.MIN | Op.MAX, operands):
            return all(_is_monotonic(operand, variable, rising=rising) for operand in operands)
        case _:
            return False
