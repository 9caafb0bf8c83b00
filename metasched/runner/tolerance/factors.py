"""How much a sum may lose where tensor cores round its factors.

`schedule/analysis/rounding.py` says where they may: anywhere with TF32, and else only the weights
of a softmax, to the 16-bit type of the values that they weigh and of the outputs.
"""

from typing import NamedTuple

from metasched.ir.dtypes import DType
from metasched.ir.nodes import Call, Node, loads_in, postorder
from metasched.ir.operations import Op
from metasched.ir.tensor import Reduction, ReductionKind
from metasched.workload import Workload


class Rounding(NamedTuple):
    """A term changes by this `share` of itself, and by up to `least` times the largest term."""

    share: float
    least: float = 0


_OF_TF32 = Rounding(2 * 2.0**-11 + 2.0**-22)
# A float16 below 2⁻¹⁴ has fewer digits.
_OF_WEIGHTS = {DType.FLOAT16: Rounding(2.0**-11, 2.0**-25), DType.BFLOAT16: Rounding(2.0**-8)}


def roundings_of(workload: Workload, *, tf32: bool) -> dict[Reduction, Rounding]:
    stored = {each.dtype for each in workload.outputs if each.dtype.is_float}
    narrow = stored.pop() if len(stored) == 1 else None
    found = {}
    for value in (definition.value for definition in workload.definitions):
        if not (isinstance(value, Reduction) and value.kind is ReductionKind.SUM):
            continue
        nodes = postorder(term := value.values[:1])
        if term[0].dtype is not DType.FLOAT32 or not any(_is(Op.MUL, node) for node in nodes):
            continue
        bounds = [_OF_TF32] * tf32
        if narrow in _OF_WEIGHTS and any(x.dtype is narrow for x in nodes) and _has_exp(term[0]):
            bounds.append(_OF_WEIGHTS[narrow])
        if bounds:
            found[value] = Rounding(*map(max, zip(*bounds, strict=True)))
    return found


def _has_exp(term: Node) -> bool:
    """In itself, or in the elementwise stages that it reads."""
    seen, pending = {term}, [term]
    while pending:
        value = pending.pop()
        if any(_is(Op.EXP, node) for node in postorder((value,))):
            return True
        definitions = [load.source.definition for load in loads_in((value,))]
        fresh = {x.value for x in definitions if x and isinstance(x.value, Node)} - seen
        seen |= fresh
        pending += fresh
    return False


def _is(op: Op, node: Node) -> bool:
    return isinstance(node, Call) and node.op is op
