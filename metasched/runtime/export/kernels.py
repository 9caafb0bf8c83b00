"""What a kernel's export is made of, on any hardware, and the library for a CPU."""

import json
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from metasched.codegen.pipeline import generate
from metasched.ir.algebra import index
from metasched.ir.nodes import Node
from metasched.ir.tensor import Tensor, normalize
from metasched.runtime.arrays import Array
from metasched.runtime.export.files import Packing, staging, write_library
from metasched.runtime.export.interface import FORMAT, Interface, Parameter, function_name
from metasched.runtime.export.library import MEMORY, WEIGHTS, Address, Library, Step
from metasched.runtime.export.processors import export_target
from metasched.runtime.kernel import Kernel
from metasched.workload import Workload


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
    workload, weights, memory = kernel.workload, Packing(), Packing()
    target = export_target(kernel.target, [kernel.schedule])
    program = generate(kernel.schedule, target)
    interface = interface_of(workload, name, bound, program.failures)
    free = (Address(f"%in{n}") for n in range(len(interface.inputs)))

    def embedded(slot: int) -> Address:
        is_read = prepared is None or slot in program.slots_run
        return Address(WEIGHTS, weights.add(bound[slot])) if is_read else Address("null")

    buffers = [embedded(n) if n in bound else next(free) for n in range(len(workload.inputs))]
    new = (Address(f"%out{n}") for n in range(len(interface.outputs)))
    for number in range(len(workload.outputs)):
        slot = workload.updated_slots.get(number)
        buffers.append(next(new) if slot is None else buffers[slot])
    if prepared is None:
        buffers += [Address(MEMORY, memory.reserve(size)) for size in program.prepared_bytes]
    else:
        buffers += [Address(WEIGHTS, weights.add(each)) for each in prepared]
    functions = ["prepare", "run"] if memory.size else ["run"]
    description = {
        "format": FORMAT,
        "function": interface.name,
        "workload": workload.to_json(),
        "trace": kernel.schedule.trace.to_json(),
        "target": kernel.target.portable_spec,
        "tuned": kernel.tuned,
        "embedded": {slot: array.shape for slot, array in bound.items()},
    }
    library = Library(
        interface,
        target,
        [Step(program, each, buffers, Address(MEMORY, memory.size)) for each in functions],
        index.shift(program.scratch_bytes, memory.size),
        json.dumps(description),
        b"".join(weights.pieces()),
        dims=list(workload.typical),
        sizes=sizes_to_check(workload, bound),
    )
    with staging(path) as [code_draft, header_draft]:
        write_library(library, code_draft, header_draft)
