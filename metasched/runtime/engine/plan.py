"""All that a run of a network takes from its dims: each layer's own, and every buffer's place."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from metasched.ir.limits import MAX_TENSOR_BYTES
from metasched.ir.nodes import Node
from metasched.runtime.arrays import Array
from metasched.runtime.engine.layer import Layer
from metasched.runtime.engine.memory import Need, place
from metasched.runtime.engine.network import Network
from metasched.runtime.engine.packing import Argument
from metasched.runtime.engine.signature import UnfitSizesError, bytes_in
from metasched.runtime.engine.upcoming import upcoming_weights
from metasched.runtime.size_table import OVERFLOW, Code, SizeTable, Slot
from metasched.runtime.steps import FIRST_ARRAY, MEMORY, NOTHING, Address, Step


class Plan(NamedTuple):
    """Slots of the `table`, which also has the requirements on the dims.

    `when`, `dims` and `scratch` are by layer, and `buffers` by number. The last two are offsets
    in one block of `size` bytes. `end_bytes` has the inputs' sizes, then the outputs'.
    """

    table: SizeTable
    when: list[Slot]
    dims: list[list[Slot]]
    buffers: dict[int, Slot]
    scratch: list[Slot]
    size: Slot
    end_bytes: list[Slot]

    def unfit(self, dims: Sequence[int]) -> UnfitSizesError:
        """For dims at which the table's evaluation has failed."""
        return UnfitSizesError(self.table.violation(self.table.values(dims)) or OVERFLOW)

    def steps(
        self, arguments: Sequence[Sequence[Argument]], locate: Callable[[Array], Address]
    ) -> list[Step]:
        """For each layer's buffers. `locate` gives a constant its address."""
        zero = self.table.number(0)

        def address(argument: Argument) -> Address:
            if argument is None:
                return Address(NOTHING, zero)
            if not isinstance(argument, int):
                return locate(argument)
            if argument in self.buffers:
                return Address(MEMORY, self.buffers[argument])
            return Address(FIRST_ARRAY + argument, zero)

        buffers = [list(map(address, each)) for each in arguments]
        steps = []
        for n, found in enumerate(upcoming_weights(arguments)):
            upcoming = buffers[found.layer][found.slot] if found else address(None)
            size = self.table.number(found.size if found else 0)
            scratch = Address(MEMORY, self.scratch[n])
            steps.append(Step(buffers[n], self.dims[n], scratch, self.when[n], upcoming, size))
        return steps


class _LayerSizes(NamedTuple):
    output_bytes: list[Slot]
    scratch_bytes: Slot


def plan_network(
    network: Network, scratch_bytes: Sequence[Node], common: Mapping[str, int] | None = None
) -> Plan:
    """Each layer's `scratch_bytes` is an expression of its dims.

    `common` has further dims with their typical values, which every layer gets after its own.
    """
    common, layers = common or {}, network.layers
    table = network.signature.new_table(*common)
    last_dims = [table.dim_slots[name] for name in common]
    when = [table.of_size(layer.when) for layer in layers]
    dims = [[*map(table.of_size, layer.dims), *last_dims] for layer in layers]
    known: dict[object, _LayerSizes] = {}
    scratch_needs, between = [], dict[int, Need]()
    for step, (layer, scratch) in enumerate(zip(layers, scratch_bytes, strict=True)):
        if (key := (layer.workload, scratch, when[step], *dims[step])) not in known:
            by_name = dict(zip([*layer.workload.dims, *common], dims[step], strict=True))
            known[key] = _layer_sizes(table, layer, by_name, scratch)
        scratch_needs.append(Need(known[key].scratch_bytes, step, step))
        for number, size in zip(layer.outputs, known[key].output_bytes, strict=True):
            if number >= network.ends:
                between.setdefault(number, Need(size, step, step))
        for used in (*layer.inputs, *layer.outputs):
            if isinstance(used, int) and used in between:
                between[used] = between[used]._replace(last=step)
    typical = [*network.signature.typical, *common.values()]
    offsets, size = place(table, [*scratch_needs, *between.values()], typical)
    buffers = dict(zip(between, offsets[len(layers) :], strict=True))
    ends = [*network.inputs.values(), *(kind for _, kind in network.outputs)]
    end_bytes = [bytes_in(table, kind) for kind in ends]
    return Plan(table, when, dims, buffers, offsets[: len(layers)], size, end_bytes)


def _layer_sizes(
    table: SizeTable, layer: Layer, dims: Mapping[str, Slot], scratch: Node
) -> _LayerSizes:
    """It also requires what a kernel's own call would: that every size is within the limits."""
    workload, where = layer.workload, f"in layer {layer.name!r}"

    def if_it_runs(slot: Slot) -> Slot:
        return table.apply(Code.MULTIPLY, slot, table.of_size(layer.when))

    dims = {name: if_it_runs(slot) for name, slot in dims.items()}
    for slot in dims.values():
        table.limit(slot, f"a size {where}")
    stages = [each.outputs[0] for each in workload.definitions]
    for tensor in (*workload.inputs, *stages) if workload.dims else ():
        for extent in tensor.extents:
            table.limit(if_it_runs(table.of_node(extent, dims)), f"a size {where}")
    output_bytes = []
    for tensor in workload.outputs:
        extents = [if_it_runs(table.of_node(extent, dims)) for extent in tensor.extents]
        output_bytes.append(table.combined(Code.MULTIPLY, extents, tensor.dtype.itemsize))
        table.limit(output_bytes[-1], f"the bytes of a result {where}", MAX_TENSOR_BYTES)
    return _LayerSizes(output_bytes, if_it_runs(table.of_node(scratch, dims)))
