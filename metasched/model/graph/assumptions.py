"""What a graph needs of its open sizes, collected while it is built.

Each need becomes a `Condition`, which a call checks. Some also teach something: two dims are one,
or a dim is a multiple of 16. The importer then builds the graph again with that knowledge, so that
sizes which must be equal are the same expression, and layers need no checks of their own.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import reduce
from itertools import zip_longest

from metasched.errors import ModelError
from metasched.ir.algebra import index
from metasched.ir.nodes import Call, Const, Dim, Node, postorder
from metasched.ir.open_sizes import (
    OpenSize,
    ProductDim,
    Size,
    dims_of,
    is_nonnegative,
    is_open,
    normal_of,
    open_size,
    size_from,
    substituted,
    typical_of,
    value_of,
    without_common_factors,
)
from metasched.ir.operations import Op
from metasched.runtime.engine.layer import Condition

_LONGEST_PERIOD = 1024


@dataclass
class Assumptions:
    """`reasons` has a key for each size that must not be negative. `node` is the one being built.

    `solved` gives dims in terms of others. Of two equal dims, the earlier one in `dims` stays.
    `is_blurred` says that two sizes had to be equal, though their expressions differ. `forks`
    are those of the `reasons` that only say which way an `If` goes.
    """

    dims: Sequence[str] = ()
    reasons: dict[Size, str] = field(default_factory=dict)
    solved: dict[str, Size] = field(default_factory=dict)
    node: str = "the graph"
    is_blurred: bool = False
    forks: list[Size] = field(default_factory=list)

    @property
    def conditions(self) -> list[Condition]:
        return [Condition(room, reason) for room, reason in self.reasons.items()]

    @contextmanager
    def collecting(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


_current: ContextVar[Assumptions | None] = ContextVar("assumptions", default=None)


def current_assumptions() -> Assumptions:
    """Outside an import nothing is known, and nothing is kept."""
    return _current.get() or Assumptions()


def proves(size: Size, *also_known: Size) -> bool:
    """Whether it is not negative at any sizes that the graph takes."""
    if not is_open(size):
        return is_nonnegative(size)
    return is_nonnegative(size, [*current_assumptions().reasons, *also_known])


def require_at_least(a: Size, b: Size, reason: str = "") -> None:
    """`reason` completes "the node needs ...". It defaults to the inequality itself."""
    needed, assumptions = reason or f"{b} to be at most {a}", current_assumptions()
    for room in _simple_parts(a - b):
        if proves(-room - 1):
            raise ModelError(f"it needs {needed}")
        if not proves(room):
            assumptions.reasons[room] = f"{assumptions.node} needs {needed}"


def equal(a: Size, b: Size) -> Size:
    """The one size that both are. It raises if they never are."""
    if a == b:
        return a
    left, right = without_common_factors(a, b)
    reason = f"the sizes {a} and {b} to be equal"
    require_at_least(left, right, reason)
    require_at_least(right, left, reason)
    assumptions = current_assumptions()
    assumptions.is_blurred = True
    _learn(assumptions, substituted(left - right, assumptions.solved))
    return b if is_open(a) and not is_open(b) else a


def may_be_equal(a: Size, b: Size) -> bool:
    return not (proves(a - b - 1) or proves(b - a - 1))


def minimum(a: Size, b: Size) -> Size:
    if proves(b - a):
        return a
    return b if proves(a - b) else size_from(index.minimum(normal_of(a), normal_of(b)))


def maximum(a: Size, b: Size) -> Size:
    if proves(a - b):
        return a
    return b if proves(b - a) else size_from(index.maximum(normal_of(a), normal_of(b)))


def broadcast_shapes(*shapes: Sequence[Size]) -> tuple[Size, ...]:
    """As in NumPy, but only a size that is always 1 stretches."""
    by_axis = zip_longest(*map(reversed, shapes), fillvalue=1)
    longer = [[size for size in sizes if size != 1] or [1] for sizes in by_axis]
    if not all(may_be_equal(sizes[0], each) for sizes in longer for each in sizes):
        listed = " and ".join(str(tuple(each)) for each in shapes)
        raise ModelError(f"the shapes {listed} do not broadcast")
    return tuple(reduce(equal, sizes) for sizes in reversed(longer))


def _simple_parts(room: Size) -> list[Size]:
    """`min(a, b)` is not negative exactly if neither is, which later proofs can use."""
    for atom, weight in index.terms_of(normal_of(room))[1].items():
        if isinstance(atom, Call) and atom.op is (Op.MIN if weight > 0 else Op.MAX):
            rest = room - size_from(atom) * weight
            return [x for arg in atom.args for x in _simple_parts(rest + size_from(arg) * weight)]
    return [room]


def _learn(assumptions: Assumptions, gap: Size) -> None:
    """From `gap == 0`."""
    if not isinstance(gap, OpenSize) or not dims_of(gap):
        return
    if solution := _isolated(gap, assumptions.dims) or _periodic(gap):
        known = {name: substituted(x, solution) for name, x in assumptions.solved.items()}
        assumptions.solved = known | solution


def _isolated(gap: OpenSize, preferred: Sequence[str]) -> dict[str, Size]:
    """A dim that equals an expression of the others which is never negative."""

    def rank(each: Dim) -> int:
        return preferred.index(each.name) if each.name in preferred else -1

    terms = index.terms_of(gap.normal)[1]
    named = [x for x in terms if isinstance(x, Dim) and not isinstance(x, ProductDim)]
    for each in sorted(named, key=rank, reverse=True):
        unknown, weight = OpenSize(each), terms[each]
        rest = unknown * weight - gap
        if unknown not in dims_of(rest) and rest % weight == 0 and is_nonnegative(rest // weight):
            return {each.name: rest // weight}
    return {}


def _periodic(gap: OpenSize) -> dict[str, Size]:
    """A dim that fits at every n-th value, as when an image is halved and doubled again."""
    (unknown, *others), nodes = dims_of(gap), postorder([gap.normal])
    divisors = [_divisor_of(each) for each in nodes if isinstance(each, Call)]
    period = math.lcm(*divisors)
    if others or not 1 < period <= _LONGEST_PERIOD:
        return {}
    name, tried = str(unknown), range(2 * period)
    fitting = [value for value in tried if value_of(gap, {name: value}) == 0]
    step = fitting[1] - fitting[0] if len(fitting) > 1 else 1
    if step == 1 or fitting != list(tried[fitting[0] :: step]):
        return {}
    steps = open_size(_name_of_part(name, step), max(typical_of(unknown) // step, 1))
    return {name: steps * step + fitting[0]}


def _divisor_of(call: Node) -> int:
    """0 if it is no division by a number."""
    match call:
        case Call(Op.FLOORDIV | Op.MOD, (_, Const(divisor))):
            return int(divisor)
        case _:
            return 0


def _name_of_part(name: str, step: int) -> str:
    """Half of `height/2` is `height/4`."""
    whole, _, earlier = name.rpartition("/")
    return f"{whole}/{int(earlier) * step}" if whole and earlier.isdecimal() else f"{name}/{step}"
