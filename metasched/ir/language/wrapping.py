"""The warning for narrow integer arithmetic that wraps before a reduction widens it."""

import sys
import warnings

from metasched.errors import TuningWarning
from metasched.ir.nodes import Call, Node, postorder
from metasched.ir.operations import BITWISE, may_wrap
from metasched.ir.printing import format_node

_LONGEST_QUOTE = 80


def warn_of_wrapping(term: Node, reduction: str, stacklevel: int) -> None:
    """`stacklevel` is that of the reduction's caller, as seen from the function that calls this.

    Where the package itself is the caller, as for an ONNX operator, a standard has set the types.
    """
    caller = sys._getframe(stacklevel).f_globals.get("__name__", "")
    if caller.startswith("metasched."):
        return
    for node in postorder((term,), _is_narrow_arithmetic):
        assert isinstance(node, Call)
        if may_wrap(node.op, node.dtype, [(arg.lo, arg.hi) for arg in node.args]):
            warnings.warn(
                f"{format_node(node)[:_LONGEST_QUOTE]} is computed in {node.dtype}, and may wrap "
                f"before ms.{reduction} widens it to int32. Widen an operand first, as in "
                "a.astype('int32') * b. If it is meant to wrap, put .astype('int32') on the result",
                TuningWarning,
                stacklevel + 1,
            )
            return


def _is_narrow_arithmetic(node: Node) -> bool:
    """A bitwise operation ends the search: whoever works on bits means them to wrap."""
    is_narrow = node.dtype.is_integer and node.dtype.itemsize < 4
    return is_narrow and isinstance(node, Call) and node.op not in BITWISE
