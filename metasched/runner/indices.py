"""Which values make an input a valid index of a scatter, so that tuning can draw those."""

from collections.abc import Mapping

from metasched.ir.algebra import index
from metasched.ir.algebra.proofs import extreme
from metasched.ir.algebra.simplify import evaluate
from metasched.ir.bounds.domain import Domain
from metasched.ir.nodes import Call, Const, Load, Node, SizeVar
from metasched.ir.operations import Op
from metasched.ir.reference.scatters import scattered_indices
from metasched.ir.tensor import Tensor
from metasched.workload import Workload


def index_ranges(workload: Workload, dims: Mapping[str, int]) -> dict[Tensor, tuple[int, int]]:
    """A half-open range for each tensor whose elements are indices, but for an offset."""
    sizes = {variable: dims[variable.name] for variable in workload.typical}
    ranges: dict[Tensor, tuple[int, int]] = {}
    for definition in workload.definitions:
        indices = scattered_indices(definition)
        for axis in [axis for axis in definition.axes if axis in indices]:
            domain = Domain(definition, workload.dims)
            at, extent = domain.normalize([indices[axis], axis.stop])
            from_data, offset = index.partition(at, lambda atom: atom.reads)
            least, most = (extreme(offset, domain.extents, upper=x) for x in (False, True))
            is_known = all(isinstance(x, SizeVar) for x in least.variables | most.variables)
            tensor, shift = _integers_behind(from_data)
            if is_known and tensor:
                lowest, highest = tensor.dtype.limits
                low, high = ranges.get(tensor, (lowest, highest + 1))
                first, stop = -evaluate(least, sizes), evaluate(index.subtract(extent, most), sizes)
                ranges[tensor] = max(low, first - shift), min(high, stop - shift)
    return {tensor: (low, high) for tensor, (low, high) in ranges.items() if low < high}


def _integers_behind(value: Node) -> tuple[Tensor | None, int]:
    """The tensor whose element the value is, and what is added to that."""
    match value:
        case Load(Tensor() as tensor) if tensor.dtype.is_integer:
            return tensor, 0
        case Call(Op.CAST, (operand,)) | Call(Op.MIN, (operand, Const())):
            return _integers_behind(operand)
        case Call(Op.ADD | Op.SUB as op, (operand, Const(number))) if value.dtype.is_integer:
            source, shift = _integers_behind(operand)
            return source, shift + (number if op is Op.ADD else -number)
        case _:
            return None, 0
