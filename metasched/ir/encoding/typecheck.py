"""The rules of a well-typed stage, for nodes that were read and not built from `Expr`s."""

from collections.abc import Sequence

from metasched.errors import WorkloadError
from metasched.ir.dtypes import DType
from metasched.ir.language.ranking import is_at_most
from metasched.ir.nodes import MAX_EXTENT, ZERO, Call, Const, Dim, Load, Node
from metasched.ir.operations import BITWISE, COMPARISONS, TRANSCENDENTAL, Op
from metasched.ir.tensor import (
    Axis,
    Recurrence,
    Reduction,
    ReductionKind,
    Scattering,
    Tensor,
    normalize,
)

_FLOAT_FUNCTIONS = TRANSCENDENTAL - {Op.POW} | {Op.SQRT, Op.RSQRT, Op.FLOOR, Op.CEIL, Op.ROUND}
_UNARY = _FLOAT_FUNCTIONS | {Op.ISNAN, Op.NEG, Op.NOT, Op.ABS}


def _takes(op: Op, dtype: DType) -> bool:
    if dtype is not dtype.computed_as:
        return False
    if op in COMPARISONS or op is Op.SELECT:
        return True
    if op in _FLOAT_FUNCTIONS or op in (Op.DIV, Op.ISNAN):
        return dtype.is_float
    if op in (Op.SHL, Op.SHR):
        return dtype.is_integer
    return not dtype.is_float if op in BITWISE else dtype is not DType.BOOL


def require_type(nodes: Sequence[Node], dtype: DType, what: str) -> None:
    for node in nodes:
        if node.dtype is not dtype:
            raise WorkloadError(f"{what} must be {dtype}, not {node.dtype}")


def checked_call(op: Op, args: tuple[Node, ...]) -> Call:
    """Any operation but a cast, whose result type follows from its operands."""
    arity = 3 if op is Op.SELECT else 1 if op in _UNARY else 2
    if len(args) != arity:
        raise WorkloadError(f"{op} takes {arity} operands, not {len(args)}")
    if op is Op.SELECT:
        require_type(args[:1], DType.BOOL, "the condition of select")
    first, last = args[op is Op.SELECT].dtype, args[-1].dtype
    if first is not last:
        raise WorkloadError(f"{op} takes operands of one type, not {first} and {last}; add a cast")
    if not _takes(op, first):
        raise WorkloadError(f"{op} does not take {first}; add a cast")
    return Call(op, args, DType.BOOL if op in COMPARISONS or op is Op.ISNAN else first)


def checked_cast(value: Node, dtype: DType) -> Call:
    if value.dtype is dtype:
        raise WorkloadError(f"the operand of this cast is {dtype} already")
    if value.dtype is not value.dtype.computed_as and dtype is not value.dtype.computed_as:
        raise WorkloadError(f"{value.dtype} casts only to {value.dtype.computed_as}, not {dtype}")
    return Call(Op.CAST, (value,), dtype)


def checked_bitcast(value: Node, dtype: DType) -> Call:
    if value.dtype.itemsize != dtype.itemsize:
        raise WorkloadError(f"bitcast needs types of one width, not {value.dtype} and {dtype}")
    if value.dtype is dtype or not (value.dtype.is_float or dtype.is_float):
        raise WorkloadError(f"bitcast does not take {value.dtype} to {dtype}; use a cast, or none")
    return Call(Op.BITCAST, (value,), dtype)


def checked_load(tensor: Tensor, indices: tuple[Node, ...]) -> Load:
    if len(indices) != tensor.ndim:
        raise WorkloadError(f"{tensor.name!r} takes {tensor.ndim} indices, not {len(indices)}")
    require_type(indices, DType.INT64, "an index")
    return Load(tensor, indices)


def check_spatial_axis(axis: Axis) -> None:
    stop = axis.stop
    if axis.start is not ZERO or stop.reads or not all(isinstance(v, Dim) for v in stop.variables):
        raise WorkloadError(f"axis {axis.name!r} must run from 0 to a size of integers and dims")
    if stop.hi < 0 or stop.lo > MAX_EXTENT:
        raise WorkloadError(f"the size of axis {axis.name!r} must lie in 0..{MAX_EXTENT}")


def check_reduction(reduction: Reduction, spatial: Sequence[Axis]) -> None:
    for axis in reduction.axes:
        if axis in spatial:
            raise WorkloadError(f"axis {axis.name!r} is both an index of the stage and reduced")
        if not (axis.start.variables | axis.stop.variables).isdisjoint(reduction.axes):
            raise WorkloadError(f"the bounds of {axis.name!r} use another axis of the reduction")
    require_type(reduction.conditions, DType.BOOL, "a condition")
    kind, combiner = reduction.kind, reduction.combiner
    if reduction.scan and (reduction.axes or kind in (ReductionKind.ARGMAX, ReductionKind.ARGMIN)):
        raise WorkloadError("a scan has no reduction axes, and is no argmax or argmin")
    if (kind is ReductionKind.CUSTOM) != (combiner is not None):
        raise WorkloadError("a custom reduction has a combiner, and no other kind has")
    values = [value.dtype for value in reduction.values]
    if not values or (combiner is None and len(values) != 1):
        raise WorkloadError(f"a {kind} reduction cannot take {len(values)} values")
    is_ranking = kind in (ReductionKind.LARGEST, ReductionKind.SMALLEST)
    if is_ranking or reduction.rank_axis is not None:
        _check_ranking(reduction, spatial)
    gives_index = is_ranking or kind in (ReductionKind.ARGMAX, ReductionKind.ARGMIN)
    gives = [DType.INT64] * gives_index + values
    if [dtype.computed_as for dtype in reduction.dtypes] != gives:
        raise WorkloadError(f"a {kind} reduction of {values} cannot give {list(reduction.dtypes)}")
    if reduction.scatter:
        _check_scatter(reduction, reduction.scatter, spatial)
    elif kind is ReductionKind.LAST:
        raise WorkloadError("only a scatter can keep its last value")
    elif kind is ReductionKind.SUM and values[0].itemsize < 4:
        raise WorkloadError(f"a sum of {values[0]} needs a cast to int32")
    if combiner:
        for what, nodes in (("results", combiner.results), ("identity", combiner.identity)):
            if [node.dtype for node in nodes] != values:
                raise WorkloadError(f"the combiner's {what} must have the types {values}")


def check_recurrence(recurrence: Recurrence, axes: Sequence[Axis]) -> None:
    state = recurrence.previous.outputs
    shape = [normalize(axis.stop) for axis in axes]
    if not axes or shape != list(map(normalize, state[0].extents)):
        raise WorkloadError("a recurrence has the shape of its 'previous', with the steps first")
    dtypes = [tensor.dtype for tensor in state]
    for nodes in (recurrence.initial, recurrence.values[: len(state)]):
        if [node.dtype for node in nodes] != dtypes:
            raise WorkloadError(f"the initial state and the first values must be {dtypes}")
    if any(axes[0] in node.variables for node in recurrence.initial):
        raise WorkloadError("the initial state cannot use the axis of the steps")


def _check_ranking(ranking: Reduction, spatial: Sequence[Axis]) -> None:
    position = ranking.rank_axis
    if position is None or ranking.kind not in (ReductionKind.LARGEST, ReductionKind.SMALLEST):
        raise WorkloadError("the kinds 'largest' and 'smallest' have a rank_axis, and no other has")
    if not 0 <= position < len(spatial):
        raise WorkloadError(f"the rank_axis must be one of the stage's {len(spatial)} axes")
    if len(ranking.axes) != 1 or ranking.conditions:
        raise WorkloadError("a ranking has one axis of terms, and no conditions")
    ranks, (terms,) = spatial[position], ranking.axes
    check_spatial_axis(terms)
    if ranks in ranking.values[0].variables:
        raise WorkloadError(f"the terms of a ranking cannot use its axis of ranks, {ranks.name!r}")
    if not is_at_most(ranks.stop, terms.stop):
        raise WorkloadError("a ranking cannot have more ranks than terms")


def _check_scatter(reduction: Reduction, scatter: Scattering, spatial: Sequence[Axis]) -> None:
    if reduction.kind in (ReductionKind.ARGMAX, ReductionKind.ARGMIN):
        raise WorkloadError(f"a scatter cannot be a {reduction.kind} reduction")
    if reduction.scan or reduction.rank_axis is not None:
        raise WorkloadError("a scan or a ranking cannot be a scatter too")
    if len(scatter.indices) != len(spatial):
        raise WorkloadError(f"the scatter takes {len(spatial)} indices, not {len(scatter.indices)}")
    require_type(scatter.indices, DType.INT64, "an index")
    for axis in reduction.axes:
        check_spatial_axis(axis)
    scattered = [axis for axis, x in zip(spatial, scatter.indices, strict=True) if x is not axis]
    for root in (*reduction.values, *reduction.conditions, *scatter.indices):
        if not root.variables.isdisjoint(scattered):
            raise WorkloadError("a scatter's updates cannot use an axis that they address by index")
    dtypes = [value.dtype for value in reduction.values]
    if scatter.initial and [value.dtype for value in scatter.initial] != dtypes:
        raise WorkloadError(f"the scatter's initial values must have the types {dtypes}")
    if not all(value.variables.isdisjoint(reduction.axes) for value in scatter.initial):
        raise WorkloadError("a scatter's initial values cannot use an axis of its updates")


def checked_identity(nodes: Sequence[Node]) -> tuple[Const, ...]:
    constants = tuple(node for node in nodes if isinstance(node, Const))
    if len(constants) != len(nodes):
        raise WorkloadError("an identity holds only constants")
    return constants
