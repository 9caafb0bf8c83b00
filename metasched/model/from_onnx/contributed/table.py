"""The table of ONNX Runtime's operators.

The `onnx` package has no schemas for them, so each names its attributes and their defaults.
"""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypeVar

from metasched.errors import ModelError
from metasched.model.from_onnx.node import Converter, OnnxNode

CONTRIBUTED_DOMAIN = "com.microsoft"
REQUIRED = object()
WINDOW: dict[str, Any] = dict.fromkeys(["auto_pad", "pads", "strides"])


class Contributed(NamedTuple):
    """`attributes` has all that a node may set, each with its default, None or `REQUIRED`."""

    converter: Converter
    attributes: dict[str, Any]
    most_inputs: int | None = None

    def defaults_beside(self, given: Collection[str]) -> dict[str, Any]:
        """Raises unless a node may have just the `given` attributes."""
        if unknown := sorted(set(given) - self.attributes.keys()):
            raise ModelError(f"its attribute {unknown[0]} is not supported")
        others = {name: value for name, value in self.attributes.items() if name not in given}
        if lacking := [name for name, value in others.items() if value is REQUIRED]:
            raise ModelError(f"it lacks the attribute {lacking[0]}")
        return {name: value for name, value in others.items() if value is not None}

    def check_inputs(self, node: OnnxNode) -> None:
        """These operators gain inputs without a new version. To ignore one would be wrong."""
        for position in range(self.most_inputs or len(node.inputs), len(node.inputs)):
            if node.optional(position):
                raise ModelError(f"its input {position} is not supported")


CONTRIBUTED: dict[str, Contributed] = {}
"""Those in ONNX Runtime's own domain."""
BESIDE_THE_STANDARD: dict[str, Contributed] = {}
"""Those that it writes in the standard's domain, in opsets that lack them."""

_C = TypeVar("_C", bound=Converter)


def contributes(
    name: str,
    *,
    most_inputs: int | None = None,
    table: dict[str, Contributed] = CONTRIBUTED,
    **attributes: Any,
) -> Callable[[_C], _C]:
    def register(converter: _C) -> _C:
        table[name] = Contributed(converter, attributes, most_inputs)
        return converter

    return register
