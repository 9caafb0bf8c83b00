"""What a kernel's export is made of, on any hardware, and the library for a CPU."""

import itertools
import json
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from metasched.codegen.pipeline import generate
from metasched.codegen.program import THREADS, Program
from metasched.ir.algebra import index
from metasched.ir.nodes import MAX_EXTENT, Node
from metasched.ir.tensor import Tensor, normalize
from metasched.runtime.arrays import Array
from metasched.runtime.export.files import Packing, staging, write_library
from metasched.runtime.export.interface import FORMAT, Interface, Parameter, function_name
from metasched.runtime.export.library import Library
from metasched.runtime.export.processors import export_target
from metasched.runtime.export.routines import Call, Routine
from metasched.runtime.kernel import Kernel, variants_of
from metasched.runtime.size_table import SizeTable
from metasched.runtime.steps import FIRST_ARRAY, MEMORY, NOTHING, WEIGHTS, Address, Step
from metasched.workload import Workload

_UNFIT_SIZE = "a tensor's size would be negative, too large, or not that of its bound array"


def interface_of(
    workload: Workload, name: str | None, bound: Collection[int], failures: Sequence[str]
) -> Interface:
    def parameter(tensor: Tensor) -> Parameter:
        updated = tensor in workload.in_place.values()
        return Parameter(workload.names[tensor], tensor.dtype, tensor.shape, updated)

    inputs = [parameter(each) for slot, each in enumerate(workload.inputs) if slot not in bound]
    outputs = [parameter(each) for each in workload.outputs if each not in workload.in_place]
    return Interface(function_name(name, workload.name), inputs, outputs, workload.dims, failures)


def sizes_to_check(workload: Workload, bound: Mapping[int, Array]) -> list[Node]:
    """None of these may be negative. A bound array also fixes the dims in its shape."""
    tensors = [*workload.inputs, *(each.outputs[0] for each in workload.definitions)]
    sizes = [normalize(x, workload.dims) for each in tensors for x in each.extents if x.variables]
    for slot, array in bound.items():
        for extent, size in zip(workload.inputs[slot].extents, array.shape, strict=True):
            excess = index.shift(normalize(extent, workload.dims), -size)
            sizes += [excess, index.scale(excess, -1)] if excess.variables else []
    return list(dict.fromkeys(sizes))


def export_for_cpu(
    kernel: Kernel,
    bound: Mapping[int, Array],
    prepared: Sequence[Array] | None,
    path: Path,
    name: str | None,
) -> None:
    """Without `prepared` buffers, every call packs the constants."""
    workload, weights = kernel.workload, Packing()
    variants = variants_of(kernel)
    target = export_target(kernel.target, variants.schedules)
    program = generate(variants, target, open_threads=True)
    interface = interface_of(workload, name, bound, program.failures)
    routine = _routine(workload, program, bound, prepared, weights)
    table = routine.table
    new = [each for each in workload.outputs if each not in workload.in_place]
    shapes = [[table.of_node(x, table.dim_slots) for x in each.extents] for each in new]
    description = {
        "format": FORMAT,
        "function": interface.name,
        "workload": workload.to_json(),
        "trace": kernel.schedule.trace.to_json(),
        "target": kernel.target.portable_spec,
        "tuned": kernel.tuned,
        "embedded": {slot: array.shape for slot, array in bound.items()},
    } | ({"variants": variants.to_json()} if len(variants) > 1 else {})
    text, embedded = json.dumps(description), b"".join(weights.pieces())
    library = Library(interface, target, routine, shapes, text, embedded)
    with staging(path) as [code_draft, header_draft]:
        write_library(library, code_draft, header_draft)


def _routine(
    workload: Workload,
    program: Program,
    bound: Mapping[int, Array],
    prepared: Sequence[Array] | None,
    weights: Packing,
) -> Routine:
    """It adds what is embedded to the `weights`."""
    table, memory = SizeTable([*workload.dims, THREADS.name]), Packing()
    for size in sizes_to_check(workload, bound):
        table.require(table.of_node(size, table.dim_slots), MAX_EXTENT, _UNFIT_SIZE)
    callers = itertools.count(FIRST_ARRAY)

    def at(base: int, offset: int = 0) -> Address:
        return Address(base, table.number(offset))

    def embedded(slot: int) -> Address:
        is_read = prepared is None or slot in program.slots_run
        return at(WEIGHTS, weights.add(bound[slot])) if is_read else at(NOTHING)

    slots = range(len(workload.inputs))
    buffers = [embedded(slot) if slot in bound else at(next(callers)) for slot in slots]
    for number in range(len(workload.outputs)):
        slot = workload.updated_slots.get(number)
        buffers.append(at(next(callers)) if slot is None else buffers[slot])
    if prepared is None:
        buffers += [at(MEMORY, memory.reserve(size)) for size in program.prepared_bytes]
    else:
        buffers += [at(WEIGHTS, weights.add(each)) for each in prepared]
    dims, scratch = list(table.dim_slots.values()), at(MEMORY, memory.size)
    always, nothing = table.number(1), table.number(0)
    step = Step(buffers, dims, scratch, always, upcoming=scratch, upcoming_bytes=nothing)
    calls = [Call(program, each, step) for each in (["prepare", "run"] if memory.size else ["run"])]
    needed = table.of_node(index.shift(program.scratch_bytes, memory.size), table.dim_slots)
    return Routine(table, calls, needed, next(callers) - FIRST_ARRAY)
