"""A workload as TVM's tensor expressions, stage for stage, with its dims at their typical sizes."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from tvm import te, tirx

import metasched as ms
from metasched.ir.nodes import (
    Call,
    Const,
    Dim,
    Intrinsic,
    Linear,
    Load,
    Node,
    Var,
    postorder,
    variant,
)
from metasched.ir.operations import Op
from metasched.ir.sizes import size_value, tensor_shape
from metasched.ir.tensor import Definition, Reduction, ReductionKind
from metasched.workload import typical_dims

_OPERATIONS: dict[Op, Callable[..., Any]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.DIV: operator.truediv,
    Op.FLOORDIV: te.floordiv,
    Op.MOD: te.floormod,
    Op.NEG: operator.neg,
    Op.MIN: tirx.Min,
    Op.MAX: tirx.Max,
    Op.AND: tirx.And,
    Op.OR: tirx.Or,
    Op.NOT: tirx.Not,
    Op.EQ: tirx.EQ,
    Op.NE: tirx.NE,
    Op.LT: tirx.LT,
    Op.LE: tirx.LE,
    Op.POW: te.power,
    Op.SELECT: te.if_then_else,
    **{op: getattr(te, op) for op in (Op.ABS, Op.EXP, Op.LOG, Op.SQRT, Op.RSQRT, Op.TANH, Op.ERF)},
    Op.SIGMOID: te.sigmoid,
}
_REDUCERS = {ReductionKind.SUM: te.sum, ReductionKind.MAX: te.max, ReductionKind.MIN: te.min}


def as_function(workload: ms.Workload) -> Any:
    """Constant inputs are marked, so that TVM may choose their layout."""
    translation = _Translation(workload)
    function = te.create_prim_func(
        [translation.tensors[tensor] for tensor in (*workload.inputs, *workload.outputs)]
    )
    weights = [n for n, tensor in enumerate(workload.inputs) if tensor.constant and tensor.ndim > 1]
    return function.with_attr("layout_free_buffers", weights) if weights else function


def _type(node: Node) -> str:
    """TVM indexes in 32 bits."""
    return str(node.dtype).replace("int64", "int32")


class _Translation:
    def __init__(self, workload: ms.Workload) -> None:
        self._dims = typical_dims(workload)
        self._shape = functools.partial(tensor_shape, workload, dims=self._dims)
        self._values: dict[Node, Any] = {}
        self.tensors = {
            tensor: te.placeholder(self._shape(tensor), str(tensor.dtype), f"input{n}")
            for n, tensor in enumerate(workload.inputs)
        }
        for n, definition in enumerate(workload.definitions):
            self._add(definition, f"stage{n}")

    def _add(self, definition: Definition, name: str) -> None:
        """A scalar gets one axis, without which TVM's rules would leave its reduction alone."""
        shape = self._shape(definition.outputs[0])
        made = te.compute(
            shape or (1,), lambda *i: self._element(definition, i[: len(shape)]), name
        )
        listed = made if len(definition.outputs) > 1 else [made]
        self.tensors.update(zip(definition.outputs, listed, strict=True))

    def _element(self, definition: Definition, indices: tuple[Any, ...]) -> Any:
        self._values = dict(zip(definition.axes, indices, strict=True))
        value = definition.value
        return (
            self._reduce(value)
            if isinstance(value, Reduction)
            else self._expression(*definition.roots)
        )

    def _reduce(self, reduction: Reduction) -> Any:
        """TVM's loops have fixed bounds, so a length from data becomes a mask on the whole axis."""
        axes, masks = [], []
        for n, axis in enumerate(reduction.axes):
            longest = self._longest(reduction, axis) if axis.stop.reads else axis.stop
            bounds = (size_value(axis.start, self._dims), size_value(longest, self._dims))
            axes.append(te.reduce_axis(bounds, f"k{n}"))
            self._values[axis] = axes[-1].var
            if axis.stop.reads:
                masks.append(axes[-1].var < self._expression(axis.stop))
        (term,) = map(self._expression, reduction.values)
        for mask in masks + list(map(self._expression, reduction.conditions)):
            assert reduction.kind is ReductionKind.SUM
            term = tirx.Select(mask, term, tirx.const(0, _type(reduction.values[0])))
        if reduction.kind is ReductionKind.ARGMAX:
            return _argmax((axes[0].var, term), axis=axes)
        return _REDUCERS[reduction.kind](term, axis=axes)

    @staticmethod
    def _longest(reduction: Reduction, axis: Node) -> Node:
        loads = [node for node in postorder(reduction.values) if isinstance(node, Load)]
        extent: Node = next(x.source.extents[x.args.index(axis)] for x in loads if axis in x.args)
        return extent

    def _expression(self, root: Node) -> Any:
        values = self._values
        for node in postorder((root,), lambda node: node not in values):
            operands = [values[each] for each in node.args]
            match node := variant(node):
                case Const(number):
                    values[node] = tirx.const(number, _type(node))
                case Dim(name):
                    values[node] = tirx.const(self._dims[name], "int32")
                case Load(source):
                    values[node] = self.tensors[source](*(operands or [0]))
                case Call(Op.CAST):
                    values[node] = operands[0].astype(_type(node))
                case Call(op):
                    values[node] = _OPERATIONS[op](*operands)
                case Var() | Linear() | Intrinsic():
                    raise AssertionError("axes are defined first, and nothing is normalized")
        return values[root]


_argmax = te.comm_reducer(
    lambda x, y: (tirx.Select(x[1] >= y[1], x[0], y[0]), tirx.Select(x[1] >= y[1], x[1], y[1])),
    lambda index, value: (tirx.const(-1, index), te.min_value(value)),
)
