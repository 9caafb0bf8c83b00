"""The values of a workload's dims, found from the shapes of its arguments."""

import bisect
import operator
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral

from metasched.errors import ArgumentError, unknown_choice
from metasched.ir.nodes import (
    MAX_EXTENT,
    Call,
    Const,
    Intrinsic,
    Linear,
    Load,
    Node,
    Var,
    postorder,
    variant,
)
from metasched.ir.operations import Op
from metasched.ir.printing import format_node
from metasched.ir.stage_graph import StageGraph
from metasched.ir.tensor import Tensor

_ARITHMETIC: dict[Op, Callable[..., int]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.NEG: operator.neg,
    Op.MIN: min,
    Op.MAX: max,
    Op.FLOORDIV: lambda a, b: a // b if b else 0,
    Op.MOD: lambda a, b: a % b if b else 0,
}


def size_value(size: Node, dims: Mapping[str, int]) -> int:
    """The value of a size as the user wrote it."""
    values: dict[Node, int] = {}
    for node in postorder((size,)):
        match node := variant(node):
            case Const(value):
                values[node] = value
            case Var(name):
                values[node] = dims[name]
            case Call(op, args):
                values[node] = _ARITHMETIC[op](*(values[arg] for arg in args))
            case Load() | Linear() | Intrinsic():
                raise AssertionError("a size is written with numbers, dims and operators")
    return values[size]


def tensor_shape(workload: StageGraph, tensor: Tensor, dims: Mapping[str, int]) -> tuple[int, ...]:
    shape = tuple(size_value(extent, dims) for extent in tensor.extents)
    if not all(0 <= size <= MAX_EXTENT for size in shape):
        raise ArgumentError(
            f"with {_listed(dims)}, {workload.names[tensor]!r} would have the shape {shape}"
        )
    return shape


def solve_dims(
    workload: StageGraph,
    shapes: Sequence[Sequence[int]],
    given: Mapping[str, int] | None = None,
    defaults: Mapping[str, int] | None = None,
) -> dict[str, int]:
    """Every dim's value, in the order of `workload.dims`, for inputs of these shapes.

    `defaults` serve for the dims that the shapes leave open.
    """
    dims = checked_dims(workload.dims, given or {})
    equations = []
    for tensor, shape in zip(workload.inputs, shapes, strict=True):
        if len(shape) != tensor.ndim:
            raise _wrong_shape(workload, tensor, shape, {})
        equations += [(tensor, shape, *pair) for pair in zip(tensor.extents, shape, strict=True)]
    known = -1
    while known < len(dims):
        known = len(dims)
        for tensor, shape, extent, size in equations:
            unknown = {variable.name for variable in extent.variables} - dims.keys()
            if len(unknown) == 1:
                (name,) = unknown
                solved = dims | _solved(extent, size, name, dims)
                if name in solved and size_value(extent, solved) != size:
                    raise _wrong_shape(workload, tensor, shape, dims)
                dims = solved
            elif not unknown and size_value(extent, dims) != size:
                raise _wrong_shape(workload, tensor, shape, dims)
    for name in workload.dims:
        if name not in dims and defaults:
            return solve_dims(workload, shapes, dims | {name: defaults[name]}, defaults)
        if name not in dims:
            raise ArgumentError(
                f"dim {name!r} does not follow from the inputs' shapes; "
                f"pass it as dims={{{name!r}: ...}}"
            )
    return {name: dims[name] for name in workload.dims}


def checked_dims(names: Sequence[str], given: Mapping[str, int]) -> dict[str, int]:
    if not isinstance(given, Mapping):
        raise ArgumentError(f"dims must map names to sizes, but is a {type(given).__name__}")
    for name, size in given.items():
        if not isinstance(name, str):
            raise ArgumentError(f"dims takes names as text, as in {{{str(name)!r}: {size}}}")
        if name not in names:
            raise ArgumentError(unknown_choice("dim", str(name), names))
        if not isinstance(size, Integral) or not 0 <= size <= MAX_EXTENT:
            raise ArgumentError(f"dim {name!r} must be an integer in 0..{MAX_EXTENT}, not {size!r}")
    return {name: int(size) for name, size in given.items()}


def _solved(extent: Node, size: int, name: str, dims: dict[str, int]) -> dict[str, int]:
    """The dim's nearest value, or nothing if several fit. The caller then checks that it fits."""
    if isinstance(extent, Var):
        return {name: size}

    def at(value: int) -> int:
        return size_value(extent, dims | {name: value})

    # Bisection needs a rising function, so a size that falls as the dim grows is negated.
    sign = 1 if at(0) <= at(MAX_EXTENT) else -1
    value = bisect.bisect_left(range(MAX_EXTENT), sign * size, key=lambda value: sign * at(value))
    return {} if at(value) == size == at(value + 1) else {name: value}


def _wrong_shape(
    workload: StageGraph, tensor: Tensor, shape: Sequence[int], dims: Mapping[str, int]
) -> ArgumentError:
    wanted = ", ".join(map(format_node, tensor.extents)) + ("," if tensor.ndim == 1 else "")
    used = {variable.name for extent in tensor.extents for variable in extent.variables}
    sizes = _listed({name: size for name, size in dims.items() if name in used})
    return ArgumentError(
        f"argument {workload.names[tensor]!r} has shape {tuple(shape)}, but must have shape "
        f"({wanted})" + (f", where {sizes}" if sizes else "")
    )


def _listed(dims: Mapping[str, int]) -> str:
    return ", ".join(f"{name} = {size}" for name, size in dims.items())
