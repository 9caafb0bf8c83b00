"""The parts of a formula that decode an operand, and that a stage of their own could compute."""

from collections.abc import Callable
from functools import lru_cache

from metasched.ir.dtypes import DType
from metasched.ir.nodes import Call, Load, Node, SizeVar, postorder
from metasched.ir.operations import Op
from metasched.schedule.body import Axis, Body, Buffer

_CODE_BITS = (1, 2, 4)


@lru_cache(maxsize=1024)
def decoded_part(body: Body, buffer: Buffer) -> Node | None:
    """The largest part around the buffer's read that uses no other axes than the read does.

    In `x[i, k] * (w[j, k] * scale[j])`, that is the second factor for `w`.
    """
    return _largest_part(body, buffer, lambda node: True)


@lru_cache(maxsize=1024)
def code_part(body: Body, buffer: Buffer) -> Node | None:
    """The largest such part that reads nothing else, and whose values surely fit 4 bits."""
    if not buffer.dtype.is_integer:
        return None
    return _largest_part(body, buffer, lambda x: x.reads == {buffer} and code_bits(x) is not None)


@lru_cache(maxsize=1024)
def converted_type(body: Body, buffer: Buffer) -> DType | None:
    """The type to which each read of the buffer is cast, if nothing else is done with any."""
    reads = {load for load in body.loads if load.source is buffer}
    uses = [node for node in postorder(body.roots) if not reads.isdisjoint(node.args)]
    only_cast = all(isinstance(node, Call) and node.op is Op.CAST for node in uses)
    types = {node.dtype for node in uses}
    return types.pop() if only_cast and len(types) == 1 and reads.isdisjoint(body.roots) else None


def code_bits(code: Node) -> int | None:
    """How many hold each of its values, in two's complement if one may be negative."""
    if not code.dtype.is_integer:
        return None
    count = 2 * max(-code.lo, code.hi + 1) if code.lo < 0 else code.hi + 1
    return next((bits for bits in _CODE_BITS if count <= 1 << bits), None)


def axes_of(body: Body, part: Node) -> tuple[Axis, ...]:
    return tuple(axis for axis in body.axes if axis.variable in part.variables)


def _largest_part(body: Body, buffer: Buffer, accepts: Callable[[Node], bool]) -> Node | None:
    """Of a term, or without a reduction of the result. Among equals, the first."""
    around = postorder(body.terms or body.results, lambda node: buffer in node.reads)
    reads = [node for node in around if isinstance(node, Load) and node.source is buffer]
    own = frozenset().union(*(read.variables for read in reads))
    parts = [
        node
        for node in around
        if all(isinstance(each, SizeVar) for each in node.variables - own) and accepts(node)
    ]
    return max(parts, key=lambda node: node.depth, default=None)
