"""Checks of operators' arguments. `name` is what the error calls the operator."""

import functools
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Concatenate, ParamSpec, TypeAlias

from metasched.errors import WorkloadError
from metasched.ir.tensor import Size, Tensor, same_size

AxisChoice: TypeAlias = int | Sequence[int] | None

_P = ParamSpec("_P")


def require_tensors(name: str, *tensors: object) -> None:
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise WorkloadError(
                f"{name} takes tensors from ms.placeholder or ms.compute, "
                f"not {type(tensor).__name__}"
            )


def require_rank(name: str, tensor: Tensor, rank: int, *, or_more: bool = False) -> None:
    require_tensors(name, tensor)
    if tensor.ndim < rank or (tensor.ndim > rank and not or_more):
        wanted = f"{rank} or more" if or_more else rank
        raise WorkloadError(
            f"{name}: {tensor.name!r} has shape {tensor.shape}, but must have rank {wanted}"
        )


def of_rank(
    operator: Callable[Concatenate[Tensor, _P], Tensor], name: str, rank: int
) -> Callable[Concatenate[Tensor, _P], Tensor]:
    """An operator on images of any rank, as one called `name` that takes `rank` spatial axes."""

    @functools.wraps(operator)
    def checked(x: Tensor, /, *args: _P.args, **options: _P.kwargs) -> Tensor:
        require_rank(name, x, rank + 2)
        options.setdefault("name", name)
        return operator(x, *args, **options)

    checked.__name__ = checked.__qualname__ = name
    return checked


def require_shape(name: str, tensor: Tensor, shape: Sequence[Size]) -> None:
    require_tensors(name, tensor)
    if tensor.ndim != len(shape) or not all(map(same_size, tensor.shape, shape)):
        raise WorkloadError(
            f"{name}: {tensor.name!r} has shape {tensor.shape}, but must have {tuple(shape)}"
        )


def whole_number(name: str, what: str, value: object, least: int) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise WorkloadError(f"{name}: {what} must be an integer of {least} or more, not {value!r}")
    return int(value)


def per_axis(name: str, what: str, value: object, rank: int, least: int) -> tuple[int, ...]:
    """One integer for each of `rank` axes, given one for all or one for each."""
    values = value if isinstance(value, tuple | list) else [value] * rank
    if len(values) != rank:
        raise WorkloadError(f"{name}: {what} takes one integer, or {rank}, not {value!r}")
    return tuple(whole_number(name, what, item, least) for item in values)


def chosen_axes(name: str, tensor: Tensor, axis: AxisChoice) -> list[int]:
    """Positions counted from the front, in the order given. None chooses every axis."""
    require_tensors(name, tensor)
    if axis is None:
        return list(range(tensor.ndim))
    positions: list[int] = []
    for item in axis if isinstance(axis, Sequence) else (axis,):
        if not isinstance(item, Integral) or not -tensor.ndim <= item < tensor.ndim:
            raise WorkloadError(
                f"{name}: {tensor.name!r} of shape {tensor.shape} has no axis {item!r}"
            )
        positions.append(int(item) % tensor.ndim)
    if len(set(positions)) != len(positions):
        raise WorkloadError(f"{name}: an axis is listed twice in {axis!r}")
    return positions
