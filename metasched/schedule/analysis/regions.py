"""The region of a stage that its consumers read inside one loop."""

import math
from collections.abc import Sequence
from functools import lru_cache, reduce

from metasched.ir.algebra import index
from metasched.ir.algebra.proofs import extreme, proves_nonnegative
from metasched.ir.algebra.simplify import substitute
from metasched.ir.nodes import ZERO, Call, Const, Linear, Node, postorder
from metasched.ir.operations import Op
from metasched.schedule.analysis.nest import Nest, Region, Window, extents_of
from metasched.schedule.body import Buffer, is_size

_Span = tuple[Node, Node] | None
"""A least value, and a size that bounds the distance to the greatest. None is unknown."""

# A wider window is cut to an extent that is known only at call time.
_WIDEST_FIXED_WINDOW = 4096
# Beyond this, the sums that make a hull could wrap.
_FURTHEST_APART = 1 << 60


@lru_cache(maxsize=4096)
def needed_region(
    buffers: tuple[Buffer, ...],
    consumers: tuple[Nest, ...],
    depth: int,
    whole_block: bool,
    *,
    overhang: bool = False,
) -> Region:
    """The hull of the consumers' reads, over the loops inside their first `depth`.

    For a `whole_block`, it also spans the outer loops that are bound to a block's threads.
    With `overhang`, a window of clipped reads may start outside the buffer. It then moves evenly,
    which keeps its hull with other windows tight.
    """
    spans: list[list[_Span]] = [[] for _ in buffers[0].extents]
    extents, clamped = buffers[0].extents, set[int]()
    for consumer in consumers:
        loops = consumer.outer + consumer.loops
        around = extents_of(loops)
        known: dict[Node, _Span] = {}
        threads = [loop for loop in loops[:depth] if whole_block and loop.on_threads]
        for loop in (*threads, *loops[depth:]):
            last = index.shift(extreme(loop.extent, around, upper=True), -1)
            # Within the variable's range, a span cannot wrap unless its index is known to.
            reach = index.minimum(last, Const(loop.variable.hi))
            known[loop.variable] = (ZERO, reach) if is_size(reach) else None
        # A reduction's total may serve as an index, and is as unknown as data.
        combiner = consumer.stage.body.combiner
        known.update(dict.fromkeys(combiner.left if combiner else ()))
        inner = frozenset(known)
        for load, indices in consumer.accesses.items():
            if load.source in buffers:
                for axis, subscript in enumerate(indices):
                    bare = _unclamped(subscript, extents[axis])
                    if bare is not subscript and not (
                        overhang and _holds_edges(consumer, load.source, axis, depth)
                    ):
                        clamped.add(axis)
                    spans[axis].append(_span_of(bare, inner, known))
    windows = list(map(_window, spans, extents))
    for axis in clamped:
        base = index.minimum(windows[axis].base, index.shift(extents[axis], -1))
        windows[axis] = windows[axis]._replace(base=index.maximum(base, ZERO))
    return tuple(windows)


def _unclamped(subscript: Node, extent: Node) -> Node:
    """Clamping the hull of bare indices is far tighter than taking the hull of clamped ones."""
    ends = {Op.MAX: ZERO, Op.MIN: index.shift(extent, -1)}
    while isinstance(subscript, Call) and ends.get(subscript.op) in subscript.args:
        first, second = subscript.args
        subscript = second if first is ends[subscript.op] else first
    return subscript


@lru_cache(maxsize=4096)
def _holds_edges(consumer: Nest, buffer: Buffer, axis: int, depth: int) -> bool:
    """Whether a window of the bare reads holds the edge whenever it holds an index beyond it.

    It does if each point has one read that is not before the axis, and one that is not after it.
    """
    body, extent = consumer.stage.body, buffer.extents[axis]
    if body.is_ragged or any(loop.reduces for loop in consumer.loops[: _own(consumer, depth)]):
        return False
    points = {each.variable: each.extent for each in body.spatial}
    # A window spans all terms of a reduction, so its first or its last may serve.
    ends = [{each.variable: ZERO for each in body.reduce}]
    ends.append({each.variable: index.shift(each.extent, -1) for each in body.reduce})
    reads = []
    for load, indices in consumer.accesses.items():
        if load.source is buffer:
            bare = _unclamped(load.args[axis], extent)
            if substitute(bare, consumer.values) is _unclamped(indices[axis], extent):
                reads += [substitute(bare, end) for end in ends]
    reaches_start = any(proves_nonnegative(read, points) for read in reads)
    return reaches_start and any(
        proves_nonnegative(index.room_below(read, extent), points) for read in reads
    )


def _own(nest: Nest, depth: int) -> int:
    """How many of the first `depth` loops are the nest's own."""
    return max(depth - len(nest.outer), 0)


def _window(spans: Sequence[_Span], extent: Node) -> Window:
    hull = reduce(_hull, dict.fromkeys(spans))
    if hull is None or index.wraps(hull[0]):
        return Window(ZERO, extent)
    base, width = hull[0], index.shift(hull[1], 1)
    if index.wraps(width) or _covers(width, extent):
        return Window(ZERO, extent)
    if width.hi <= max(extent.lo, _WIDEST_FIXED_WINDOW):
        return Window(base, index.maximum(width, ZERO))
    return Window(index.maximum(base, ZERO), index.maximum(index.minimum(width, extent), ZERO))


def _covers(width: Node, extent: Node) -> bool:
    """A dim that is rounded up to whole vectors takes a proof."""
    excess = index.subtract(width, extent)
    return excess.lo >= 0 or (not isinstance(width, Const) and proves_nonnegative(excess, {}))


def _hull(a: _Span, b: _Span) -> _Span:
    if a is None or b is None:
        return None
    (a_low, a_reach), (b_low, b_reach) = a, b
    gap = index.exact_difference(b_low, a_low)
    if gap is None or max(-gap.lo, gap.hi) > _FURTHEST_APART:
        return None
    if is_size(gap):
        # Both ends are counted from the start of `a`.
        start = index.minimum(gap, ZERO)
        end = index.maximum(a_reach, index.add(gap, b_reach))
        return index.add(a_low, start), index.subtract(end, start)
    # The gap varies, so each span may start as late as the gap's range allows.
    a_end = index.shift(a_reach, max(-gap.lo, 0))
    b_end = index.shift(b_reach, max(gap.hi, 0))
    return index.minimum(a_low, b_low), index.maximum(a_end, b_end)


def _span_of(subscript: Node, inner: frozenset[Node], known: dict[Node, _Span]) -> _Span:
    for node in postorder((subscript,), lambda node: node not in known):
        if not node.dtype.is_integer:
            known[node] = None
        elif not node.reads and inner.isdisjoint(node.variables):
            known[node] = (node, ZERO)
        else:
            span = _combined(node, [known[arg] for arg in node.args])
            if span is None and node.hi - node.lo < _WIDEST_FIXED_WINDOW:
                span = Const(node.lo), Const(node.hi - node.lo)
            known[node] = span
    return known[subscript]


def _combined(node: Node, operands: list[_Span]) -> _Span:
    spans = [span for span in operands if span]
    if len(spans) < len(operands) or node.dtype is not ZERO.dtype or index.wraps(node):
        return None
    if isinstance(node, Linear):
        pairs = list(zip(spans, node.coefficients, strict=True))
        lows = [(low if n > 0 else index.add(low, reach), n) for (low, reach), n in pairs]
        reaches = [(reach, abs(n)) for (_, reach), n in pairs]
        return index.weighted_sum(lows, node.offset), index.weighted_sum(reaches)
    match node:
        case Call(Op.FLOORDIV, (_, Const(divisor) as by)) if divisor > 0:
            low, reach = spans[0]
            furthest_in = _greatest_remainder(low, divisor)
            return index.floordiv(low, by), index.floordiv(index.shift(reach, furthest_in), by)
        case Call(Op.MOD, (_, Const(divisor) as by)) if divisor > 0:
            low, reach = spans[0]
            if _greatest_remainder(low, divisor) + reach.hi < divisor:
                return index.mod(low, by), reach
            return ZERO, Const(divisor - 1)
        case Call(Op.MIN | Op.MAX as op):
            pick = index.minimum if op is Op.MIN else index.maximum
            (a_low, a_reach), (b_low, b_reach) = spans
            return pick(a_low, b_low), index.maximum(a_reach, b_reach)
        case Call(Op.MUL, args):
            for factor, (low, reach) in zip(args, reversed(spans), strict=True):
                if is_size(factor) and factor.lo >= 0:
                    return index.multiply(low, factor), index.multiply(reach, factor)
        case _:
            pass
    return None


def _greatest_remainder(value: Node, divisor: int) -> int:
    step, offset = index.alignment(value)
    step = math.gcd(step, divisor)
    return divisor - step + offset % step
