"""One stage, computed in boxes small enough to bound the memory that it takes."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from metasched.errors import BoundsError
from metasched.ir.bounds.safety import obligations
from metasched.ir.nodes import Load, Node, Var
from metasched.ir.printing import format_node
from metasched.ir.reference.exact import Exact, identities
from metasched.ir.reference.faults import describe_fault
from metasched.ir.reference.operations import Array, cast
from metasched.ir.reference.points import Scope, only_where
from metasched.ir.reference.products import Shape, joint_shape, split_product, two_sides
from metasched.ir.reference.semantics import Interval, Products, Terms
from metasched.ir.sizes import size_value
from metasched.ir.tensor import Axis, Definition, Reduction, ReductionKind

BOX_POINTS = 1 << 17
MATRIX_ELEMENTS = 1 << 20
_MATRIX_DEPTH = 4096

Box = tuple[range, ...]


@dataclass(frozen=True, slots=True)
class _Span:
    """A reduction axis over one box: it takes the values `origin + t` for `t` below `length`."""

    axis: Axis
    start: Interval
    stop: Interval
    origin: Array
    length: int

    @property
    def is_ragged(self) -> bool:
        return bool(
            (self.start[-1] != self.origin).any()
            or (self.stop[0] != self.origin + self.length).any()
        )

    def contains(self, k: Array) -> Interval:
        surely = (self.start[-1] <= k) & (k < self.stop[0])
        if len(self.start) == len(self.stop) == 1:
            return (surely,)
        possibly = (self.start[0] <= k) & (k < self.stop[-1])
        return surely, possibly


def _span(axis: Axis, start: Interval, stop: Interval) -> _Span:
    low, high = np.broadcast_arrays(start[0], stop[-1])
    runs = low < high
    if not runs.any():
        return _Span(axis, start, stop, start[0], 0)
    # Unsigned, the difference is right even where it overflows int64.
    longest = int((high[runs] - low[runs]).view(np.uint64).max())
    first, end = int(low[runs].min()), int(high[runs].max())
    if end - first <= 2 * longest:  # One range for all points keeps the indices affine.
        return _Span(axis, start, stop, np.full((1,) * low.ndim, first), end - first)
    return _Span(axis, start, stop, start[0], longest)


def product_factors(definition: Definition) -> tuple[list[Node], list[Node]] | None:
    """The conditions and the factors of a stage that sums products."""
    value = definition.value
    if not isinstance(value, Reduction) or value.kind is not ReductionKind.SUM:
        return None
    conditions, factors = split_product(value.values[0])
    return ([*value.conditions, *conditions], factors) if len(factors) > 1 else None


class StageEvaluation:
    """Of the points in `box`."""

    def __init__(
        self, scope: Scope, definition: Definition, names: Mapping[object, str], box: Box
    ) -> None:
        self._scope, self._definition, self._names, self._box = scope, definition, names, box
        self._shape = tuple(map(len, box))
        value = definition.value
        self._rank = len(value.axes) if isinstance(value, Reduction) else 0
        self._ndim = len(box) + self._rank

    def run(self) -> list[Interval]:
        outputs = self._definition.outputs
        results = [[np.empty(self._shape, tensor.dtype.numpy)] for tensor in outputs]
        sums_products = product_factors(self._definition) is not None
        pending = [] if 0 in self._shape else [(self._box, sums_products)]
        while pending:
            box, as_product = pending.pop()
            outcome = self._attempt(box, as_product)
            if outcome is None:
                pending.append((box, False))
            elif isinstance(outcome, int):
                pending += [(half, as_product) for half in _halves(box, outcome)]
            else:
                region = tuple(map(place_in, self._box, box))
                for planes, value, tensor in zip(results, outcome, outputs, strict=True):
                    if len(value) > len(planes):
                        planes.append(planes[0].copy())
                    for plane, part in zip(planes, (value[0], value[-1]), strict=False):
                        plane[region] = cast(part, tensor.dtype)
        return [tuple(planes) for planes in results]

    def _attempt(self, box: Box, as_product: bool) -> Sequence[Interval] | int | None:
        """The box's results, or the axis along which to halve it, or None if it must be folded."""
        sizes = tuple(map(len, box))
        if math.prod(sizes) > (MATRIX_ELEMENTS if as_product else BOX_POINTS):
            return _outermost(sizes)
        axes: dict[Var, Array] = {
            axis: self._along(n, box[n]) for n, axis in enumerate(self._definition.axes)
        }
        reduction = self._definition.value
        if not isinstance(reduction, Reduction):
            return self._values(self._definition.roots[: len(self._definition.outputs)], axes)
        bounds = self._values(reduction.bounds, axes)
        spans = list(map(_span, reduction.axes, bounds[::2], bounds[1::2]))
        length = math.prod(span.length for span in spans)
        if not length:
            results = identities(reduction)
            if reduction.kind in (ReductionKind.ARGMAX, ReductionKind.ARGMIN):
                results = [np.array(-1), *results]
            return [(result,) for result in results]
        if as_product:
            return self._contract(reduction, axes, spans, sizes, length)
        if math.prod(sizes) > 1 and math.prod(sizes) * length > BOX_POINTS:
            return _outermost(sizes)
        pieces = _pieces(spans, BOX_POINTS)
        parts = (self._terms(reduction, axes, spans, sizes, piece) for piece in pieces)
        return self._scope.semantics.fold(reduction, parts, length)

    def _contract(
        self,
        reduction: Reduction,
        axes: dict[Var, Array],
        spans: list[_Span],
        sizes: Shape,
        length: int,
    ) -> list[Interval] | int | None:
        conditions, factors = product_factors(self._definition) or ([], [])
        point = (1,) * self._ndim
        shapes = {axis: values.shape for axis, values in axes.items()}
        shapes |= {
            span.axis: (*span.origin.shape[: len(sizes)], *point[len(sizes) :]) for span in spans
        }
        for position, span in enumerate(spans, len(sizes)):
            shapes[span.axis] = _with(shapes[span.axis], position, span.length)
        operands = [
            joint_shape(point, *(shapes[v] for v in node.variables if v in shapes))
            for node in (*conditions, *factors)
        ]
        operands += [
            joint_shape(shapes[span.axis], span.start[0].shape, span.stop[0].shape)
            for span in spans
            if span.is_ragged
        ]
        sides = [shape for shape, _ in two_sides(operands)]

        def elements(side: Shape) -> int:
            return math.prod(side[: len(sizes)]) * min(math.prod(side[len(sizes) :]), _MATRIX_DEPTH)

        larger = max(sides, key=elements)
        if elements(larger) > MATRIX_ELEMENTS:
            return _outermost(larger[: len(sizes)])
        depth = min(
            max(MATRIX_ELEMENTS // math.prod(side[: len(sizes)]), _MATRIX_DEPTH)
            if math.prod(side) > MATRIX_ELEMENTS
            else length
            for side in sides
        )

        def products(piece: Box) -> Products:
            inner, masks = self._enter(axes, spans, piece)
            values = self._values([*conditions, *factors], inner, masks, len(conditions))
            return Products((*masks, *values), self._rank, math.prod(map(len, piece)))

        parts = map(products, _pieces(spans, depth))
        total = self._scope.semantics.contract(reduction, parts, length)
        return None if total is None else [total]

    def _terms(
        self,
        reduction: Reduction,
        axes: dict[Var, Array],
        spans: list[_Span],
        sizes: Shape,
        piece: Box,
    ) -> Terms:
        def flat(value: Interval) -> Interval:
            shape = (*sizes, *map(len, piece))
            return tuple(np.broadcast_to(x, shape).reshape(*sizes, -1) for x in value)

        inner, masks = self._enter(axes, spans, piece)
        count = len(reduction.conditions)
        values = self._values([*reduction.conditions, *reduction.values], inner, masks, count)
        active = all_hold([*masks, *values[:count]])
        positions = None
        if reduction.kind in (ReductionKind.ARGMAX, ReductionKind.ARGMIN):
            (positions,) = flat((_position(spans, inner),))
        return Terms(tuple(map(flat, values[count:])), active and flat(active), positions)

    def _enter(
        self, axes: dict[Var, Array], spans: list[_Span], piece: Box
    ) -> tuple[dict[Var, Array], list[Interval]]:
        """The values of all axes over a piece of the reduction, and where they are in bounds."""
        inner, masks = dict(axes), []
        for position, (span, steps) in enumerate(zip(spans, piece, strict=True), len(axes)):
            k = inner[span.axis] = span.origin + self._along(position, steps)
            if span.is_ragged:
                masks.append(span.contains(k))
        return inner, masks

    def _values(
        self,
        roots: Sequence[Node],
        axes: dict[Var, Array],
        masks: Sequence[Interval] = (),
        conditions: int = 0,
    ) -> list[Interval]:
        """The roots' values. The first few are conditions, which guard those after them."""
        results = self._scope.evaluate(roots, axes, self._ndim)
        for position, result in enumerate(results):
            if result.faults is not None:
                guards = [each.value for each in results[: min(position, conditions)]]
                self._refuse_faults(result.faults, [mask[0] for mask in (*masks, *guards)])
        return [result.value for result in results]

    def _refuse_faults(self, faults: Array, guards: list[Array]) -> None:
        shape = joint_shape(faults.shape, *(guard.shape for guard in guards))
        if math.prod(shape) > 16 * MATRIX_ELEMENTS:
            axis = _outermost(shape)
            for half in _halves(tuple(map(range, shape)), axis):
                part, *rest = (
                    x.take(half[axis], axis) if x.shape[axis] > 1 else x for x in (faults, *guards)
                )
                self._refuse_faults(part, rest)
            return
        remaining = only_where(faults, np.array(True))
        for guard in guards:
            remaining = only_where(remaining, guard)
        if remaining is not None:
            load = list(self._scope.bad_reads)[int(remaining[remaining > 0].min()) - 1]
            shape = tuple(size_value(extent, self._scope.dims) for extent in load.source.extents)
            raise BoundsError(self._describe_bad_access("reads", load, shape))

    def _describe_bad_access(self, verb: str, load: Load, shape: Shape) -> str:
        names, tensors = self._names, self._scope.tensors
        message = (
            f"stage {names[self._definition]!r} {verb} {format_node(load, names)} outside "
            f"tensor {names[load.source]!r}, whose shape is {shape}"
        )
        least = {tensor: ends[:1] for tensor, ends in tensors.items()}
        exact = Scope(Exact(), self._scope.dims, least, self._scope.origins)
        row = self._box[0].start if self._shape[:1] == (1,) else None
        for obligation in obligations(self._definition):
            if obligation.load is load and (fault := describe_fault(obligation, exact, names, row)):
                return f"{message}: {fault}"
        return message

    def _along(self, position: int, values: range) -> Array:
        shape = _with((1,) * self._ndim, position, len(values))
        return np.arange(values.start, values.stop, dtype=np.int64).reshape(shape)


def _position(spans: list[_Span], axes: Mapping[Var, Array]) -> Array:
    """What `argmax` gives: the value of its one axis, or the row-major number of its point."""
    if len(spans) == 1:
        return axes[spans[0].axis]
    position = np.zeros((), np.int64)
    for span in spans:
        start, stop = span.start[0], span.stop[0]
        position = position * (stop - start) + axes[span.axis] - start
    return position


def place_in(whole: range, part: range) -> slice:
    return slice(part.start - whole.start, part.stop - whole.start)


def _with(shape: Shape, position: int, size: int) -> Shape:
    return (*shape[:position], size, *shape[position + 1 :])


def all_hold(masks: Sequence[Interval]) -> Interval | None:
    return functools.reduce(_both, masks) if masks else None


def _both(a: Interval, b: Interval) -> Interval:
    return (a[0] & b[0],) if len(a) == len(b) == 1 else (a[0] & b[0], a[-1] & b[-1])


def _outermost(sizes: Shape) -> int:
    return next(axis for axis, size in enumerate(sizes) if size > 1)


def _halves(box: Box, axis: int) -> list[Box]:
    middle = (box[axis].stop - box[axis].start) // 2
    parts = (box[axis][middle:], box[axis][:middle])
    return [(*box[:axis], part, *box[axis + 1 :]) for part in parts]


def _pieces(spans: list[_Span], points: int) -> Iterator[Box]:
    """The reduction's steps in row-major order, in boxes of at most `points`."""
    pending = [tuple(range(span.length) for span in spans)]
    while pending:
        piece = pending.pop()
        sizes = tuple(steps.stop - steps.start for steps in piece)
        if math.prod(sizes) <= points:
            yield piece
        else:
            pending += _halves(piece, _outermost(sizes))
