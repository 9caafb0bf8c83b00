"""Reductions over whole axes of a tensor, and the steps of the formulas that are made of them."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from metasched.ir.dtypes import DType
from metasched.ir.expr import Expr
from metasched.ir.language.compute import compute
from metasched.ir.language.reductions import reduce_axis
from metasched.ir.tensor import Tensor
from metasched.ops.checks import AxisChoice, chosen_axes, require_shape
from metasched.ops.formulas.normalization import Reduce, Step
from metasched.ops.formulas.readers import Inlined, Point, Reader
from metasched.ops.formulas.reductions import element_count

_T = TypeVar("_T")


class TensorSlices:
    """A tensor cut into slices along the chosen axes, one slice for each index of the others.

    As the `Slices` of a formula, its operands and results are readers of the tensor's shape. Only
    `reduce` and `keep` make stages.
    """

    def __init__(self, name: str, x: Tensor, axis: AxisChoice) -> None:
        self._axes = sorted(chosen_axes(name, x, axis))
        self._name, self._shape = name, x.shape
        self.size = element_count(self._inner(x.shape))

    def stage(
        self, name: str, fn: Callable[[Expr, list[Expr]], Any], x: Reader, keepdims: bool = False
    ) -> Any:
        """A stage of one element for each slice: `fn(element of x, reduction axes)`."""
        over = {axis: reduce_axis(self._shape[axis], f"k{axis}") for axis in self._axes}

        def element(*indices: Expr) -> Any:
            outer = iter(self._outer(indices) if keepdims else indices)
            at = [over[axis] if axis in over else next(outer) for axis in range(len(self._shape))]
            return fn(x[at], list(over.values()))

        kept = [1 if axis in over else size for axis, size in enumerate(self._shape)]
        return compute(kept if keepdims else self._outer(kept), element, name)

    def parameter(self, tensor: Tensor | None) -> Reader | None:
        """A tensor in the shape of one slice, which serves them all."""
        if tensor is None:
            return None
        require_shape(self._name, tensor, self._inner(self._shape))
        return Inlined(lambda at: tensor[self._inner(at)])

    def map(self, fn: Callable[..., Expr], *operands: Reader, dtype: DType | None = None) -> Reader:
        def element(at: Point) -> Expr:
            value = fn(*(each[at] for each in operands))
            return value.astype(dtype) if dtype else value

        return Inlined(element)

    def reduce(self, name: str, fn: Reduce, x: Reader, then: Step | None = None) -> Reader:
        reduced = result = self.stage(f"{self._name}_{name}", fn, x)
        if then:
            last_name = f"{self._name}_{then.name}"
            result = compute(reduced.shape, lambda *at: then.function(reduced[at]), last_name)
        return Inlined(lambda at: result[self._outer(at)])

    def keep(self, name: str, x: Reader) -> Reader:
        return compute(self._shape, lambda *at: x[at], f"{self._name}_{name}")

    def _inner(self, items: Sequence[_T]) -> list[_T]:
        """Of one item for each axis, those of the chosen axes."""
        return [items[axis] for axis in self._axes]

    def _outer(self, items: Sequence[_T]) -> list[_T]:
        return [item for axis, item in enumerate(items) if axis not in self._axes]
