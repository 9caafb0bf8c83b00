"""What every call checks of its inputs before it reads them: their names, and gradients."""

import sys
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from types import FrameType
from typing import Any

from metasched.errors import ArgumentError, TuningWarning, unknown_choice


def require_known(given: Iterable[object], names: Collection[str]) -> None:
    for name in given:
        if name not in names:
            listed = f" The inputs are: {', '.join(names)}" if names else ""
            raise ArgumentError(unknown_choice("input", str(name), names) + listed)


def in_order(
    owner: str, names: Sequence[str], by_position: Sequence[Any], by_name: Mapping[str, Any]
) -> tuple[Any, ...]:
    """One value for each of the names. Those that were given by position come first."""
    taken, remaining = names[: len(by_position)], names[len(by_position) :]
    for name in taken:
        if name in by_name:
            raise ArgumentError(f"input {name!r} is given both by position and by name")
    if missing := [name for name in remaining if name not in by_name]:
        raise ArgumentError(f"{owner!r} also needs the inputs: {', '.join(missing)}")
    return (*by_position, *(by_name[name] for name in remaining))


def wrong_shape(name: str, shape: tuple[int, ...], wanted: object) -> ArgumentError:
    return ArgumentError(f"argument {name!r} has shape {shape}, but must have shape {wanted}")


def lose_gradients(values: Iterable[object]) -> bool:
    """Whether autograd would follow one of these through an operation of PyTorch's own."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.is_grad_enabled():
        return False
    return any(isinstance(value, torch.Tensor) and value.requires_grad for value in values)


def warn_of_lost_gradient(name: str, value: object) -> None:
    if lose_gradients([value]):
        message = (
            f"argument {name!r} requires a gradient, and none will reach it from the results. "
            "If that is meant, pass its .detach(), or call under torch.no_grad(). To train, use a "
            "kernel's as_torch_op, and give that a gradient with register_autograd"
        )
        warnings.warn(message, TuningWarning, stacklevel=level_of_caller())


def level_of_caller() -> int:
    """Python shows a warning once for each line, so that must be the user's line and not ours."""
    level = 1
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__", "").startswith("metasched."):
        level, frame = level + 1, frame.f_back
    return level
