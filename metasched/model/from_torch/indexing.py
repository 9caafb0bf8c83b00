"""Operators that read or write at indices from a tensor."""

from collections.abc import Sequence

from metasched.errors import ModelError
from metasched.ir.dtypes import DType
from metasched.ir.expr import Expr
from metasched.ir.language.elementwise import where
from metasched.model.builder import indexing, scatters, views
from metasched.model.builder.axes import axis_of
from metasched.model.builder.operations import broadcast, cast, operation, pointwise
from metasched.model.from_torch.arithmetic import as_tensor
from metasched.model.from_torch.call import Call, Operand, converts
from metasched.model.graph.buffers import Kind, TensorView
from metasched.ops.formulas.readers import Point, Reader

_REDUCTIONS = {"sum": "add", "prod": "mul", "amax": "max", "amin": "min"}


def _with_an_axis(x: TensorView) -> TensorView:
    """These operators take a tensor without axes for a vector."""
    return x if x.rank else views.reshape(x, (1,))


def _require_integers(indices: Sequence[TensorView | None]) -> None:
    if any(each and each.dtype in (DType.BOOL, DType.UINT8) for each in indices):
        raise ModelError("the number of places that its mask picks depends on the data")


@converts("embedding")
def _embedding(call: Call, table: TensorView, indices: TensorView, *_: object) -> TensorView:
    return indexing.rows_at(table, indices)


@converts("index.Tensor", "_unsafe_index.Tensor")
def _index(call: Call, x: TensorView, indices: Sequence[TensorView | None]) -> TensorView:
    _require_integers(indices)
    return indexing.picked(x, indexing.Picking.of(x, indices))


@converts("index_select")
def _index_select(call: Call, x: TensorView, axis: int, indices: TensorView) -> TensorView:
    x = _with_an_axis(x)
    listed = [*[None] * axis_of(axis, x.rank), _with_an_axis(indices)]
    return call.shaped(indexing.picked(x, indexing.Picking.of(x, listed, wraps=False)))


@converts("gather")
def _gather(
    call: Call, x: TensorView, axis: int, indices: TensorView, sparse_grad: bool = False
) -> TensorView:
    x, indices = _with_an_axis(x), _with_an_axis(indices)
    axis = axis_of(axis, x.rank)

    def element(at: Point, source: Reader, chosen: Reader) -> Expr:
        return source[[*at[:axis], chosen[at], *at[axis + 1 :]]]

    operands = [x, indexing.holding_indices(indices, x.shape[axis])]
    return call.shaped(operation(Kind.MOVE, operands, element, indices.shape))


@converts("index_put", "_unsafe_index_put")
def _index_put(
    call: Call,
    x: TensorView,
    indices: Sequence[TensorView | None],
    values: TensorView,
    accumulate: bool = False,
) -> TensorView:
    values, mask = cast(values, x.dtype), indices[0] if len(indices) == 1 else None
    if mask and mask.dtype is DType.BOOL and values.size == 1 and not accumulate:
        return pointwise(
            where, views.along(mask, 0, x.rank), views.reshape(values, ()), x, dtype=x.dtype
        )
    _require_integers(indices)
    picking = indexing.Picking.of(x, indices)
    spare_axes = range(values.rank - len(picking.shape))
    updates = broadcast(views.without(values, spare_axes), picking.shape)
    return scatters.scatter_picked(x, picking, updates, "add" if accumulate else "none")


@converts("scatter.src", "scatter.value")
def _scatter(
    call: Call, x: TensorView, axis: int, indices: TensorView, source: Operand, how: str = "none"
) -> TensorView:
    """The source may be larger than the indices."""
    if not indices.size:
        return x
    indices, updates = _with_an_axis(indices), cast(as_tensor(source, x.dtype), x.dtype)
    if updates.rank:
        updates = views.sliced(updates, {n: slice(0, size) for n, size in enumerate(indices.shape)})
    spread = broadcast(updates, indices.shape)
    return call.shaped(
        scatters.scatter_elements(_with_an_axis(x), indices, spread, axis, how, wraps=False)
    )


@converts("scatter_add")
def _scatter_add(
    call: Call, x: TensorView, axis: int, indices: TensorView, source: TensorView
) -> TensorView:
    return _scatter(call, x, axis, indices, source, "add")


@converts("scatter_reduce.two")
def _scatter_reduce(
    call: Call,
    x: TensorView,
    axis: int,
    indices: TensorView,
    source: TensorView,
    reduce: str,
    include_self: bool = True,
) -> TensorView:
    if not include_self or reduce not in _REDUCTIONS:
        raise ModelError("it takes a mean, or leaves out the old values")
    return _scatter(call, x, axis, indices, source, _REDUCTIONS[reduce])
