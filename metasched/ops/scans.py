"""Running totals along one axis of a tensor."""

from collections.abc import Callable
from typing import Any, Protocol

from metasched.errors import WorkloadError
from metasched.ir.language import reductions
from metasched.ir.language.scan import scan
from metasched.ir.tensor import Tensor
from metasched.ops.checks import chosen_axes


class _Scan(Protocol):
    def __call__(
        self,
        x: Tensor,
        axis: int = -1,
        *,
        reverse: bool = False,
        exclusive: bool = False,
        name: str = ...,
    ) -> Tensor: ...


def _running(reducer: Callable[..., Any], meaning: str) -> _Scan:
    own_name = f"cum{reducer.__name__}"

    def apply(
        x: Tensor,
        axis: int = -1,
        *,
        reverse: bool = False,
        exclusive: bool = False,
        name: str = own_name,
    ) -> Tensor:
        axes = chosen_axes(name, x, axis)
        if len(axes) != 1:
            raise WorkloadError(f"{name} runs along one axis; choose it, as in axis=-1")
        result: Tensor = scan(
            x.shape,
            lambda *at: x[at],
            axes[0],
            reducer,
            reverse=reverse,
            exclusive=exclusive,
            name=name,
        )
        return result

    apply.__name__ = apply.__qualname__ = own_name
    apply.__doc__ = f"{meaning} so far along an axis, from its start or in `reverse` from its end."
    return apply


cumsum = _running(reductions.sum, "The sum of the elements")
cumprod = _running(reductions.prod, "The product of the elements")
cummax = _running(reductions.max, "The greatest element")
cummin = _running(reductions.min, "The least element")
