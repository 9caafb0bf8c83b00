"""The parts of a formula that decode an operand, and that a stage of their own could compute."""

from collections.abc import Iterable
from functools import lru_cache

from metasched.ir.dtypes import DType
from metasched.ir.nodes import Call, Load, Node, SizeVar, postorder
from metasched.ir.operations import Op
from metasched.schedule.body import Axis, Body, Buffer

_CODE_BITS = (1, 2, 4)


@lru_cache(maxsize=1024)
def decoded_part(body: Body, buffer: Buffer) -> Node | None:
    """The largest part around the buffer's read to which other reads add no axis.

    In `x[i, k] * (w[j, k] * scale[j])`, that is the second factor for `w`.
    """
    parts = _parts_around(body, buffer)
    reads = [each for each in parts if isinstance(each, Load) and each.source is buffer]
    alone = [each for each in parts if each.reads == {buffer}]
    own = frozenset().union(*(each.variables for each in reads + alone))
    return _largest(x for x in parts if all(isinstance(v, SizeVar) for v in x.variables - own))


@lru_cache(maxsize=1024)
def code_part(body: Body, buffer: Buffer) -> Node | None:
    """The largest part that reads only the buffer, and whose values surely fit 4 bits."""
    if not buffer.dtype.is_integer:
        return None
    return _largest(x for x in _parts_around(body, buffer) if x.reads == {buffer} and code_bits(x))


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


def _parts_around(body: Body, buffer: Buffer) -> list[Node]:
    """Those of a term, or without a reduction of the result, that read the buffer."""
    return postorder(body.terms or body.results, lambda node: buffer in node.reads)


def _largest(parts: Iterable[Node]) -> Node | None:
    """Among equals, the first."""
    return max(parts, key=lambda node: node.depth, default=None)
