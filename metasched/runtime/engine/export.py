"""A model as one library, with its packed weights in a file beside it."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from metasched.codegen.pipeline import generate
from metasched.ir.dtypes import DType
from metasched.ir.nodes import Const
from metasched.runtime.cpu_kernel import CpuKernel
from metasched.runtime.engine.network import Engine, Network
from metasched.runtime.engine.on_cpu import OnCpu
from metasched.runtime.engine.packing import Argument
from metasched.runtime.engine.plan import plan_network
from metasched.runtime.export.files import (
    STAMP_BYTES,
    Packing,
    checked_path,
    staging,
    write_library,
)
from metasched.runtime.export.interface import (
    FORMAT,
    WEIGHTS_SUFFIX,
    Interface,
    Parameter,
    function_name,
)
from metasched.runtime.export.library import MEMORY, WEIGHTS, Address, Library, Step
from metasched.runtime.export.processors import export_target
from metasched.target.target import Target


def export_network(
    network: Network, engine: Engine | None, path: str | os.PathLike[str], name: str | None
) -> None:
    """`engine` is the network's own, if it runs on this machine."""
    file, function = checked_path(path, (".so", ".o")), function_name(name, network.name)
    packer = engine or _engine_here(network)
    assert isinstance(packer, OnCpu)
    schedules = {workload: kernel.schedule for workload, kernel in network.kernels.items()}
    target = export_target(network.target, schedules.values())
    generated = {workload: generate(each, target) for workload, each in schedules.items()}
    programs = [generated[layer.workload] for layer in network.layers]
    plan = plan_network(network, [each.scratch_bytes for each in programs])
    values = plan.table.values(())
    ends = list(network.inputs.items()), network.outputs
    inputs, outputs = ([Parameter(n, DType(x.dtype), x.shape) for n, x in each] for each in ends)
    callers = [f"%in{n}" for n in range(len(inputs))] + [f"%out{n}" for n in range(len(outputs))]
    places = {number: Address(base) for number, base in enumerate(callers)}
    places |= {number: Address(MEMORY, values[offset]) for number, offset in plan.buffers.items()}
    weights, steps, failures = Packing(STAMP_BYTES), [], list[str]()
    layers = zip(network.layers, programs, packer.arguments, plan.scratch, strict=True)
    for layer, program, arguments, scratch in layers:
        buffers = [_address(each, places, weights) for each in arguments]
        steps.append(Step(program, "run", buffers, Address(MEMORY, values[scratch]), len(failures)))
        failures += [f"in layer {layer.name!r}, {reason}" for reason in program.failures]
    interface = Interface(function, inputs, outputs, (), failures)
    description = {"format": FORMAT, "function": function, "inputs": ends[0], "outputs": ends[1]}
    remark = f"/* Call it first, with the {WEIGHTS_SUFFIX} file. */"
    loader = f"{remark}\nint {function}_load(const char *path)"
    with staging(file, has_weights=True) as [code_draft, header_draft, weights_draft]:
        stamp = _write_weights(weights, weights_draft)
        text, memory = json.dumps(description), Const(values[plan.size])
        library = Library(interface, target, steps, memory, text, stamp, weights.size)
        write_library(library, code_draft, header_draft, [loader])


def _engine_here(network: Network) -> OnCpu:
    """Packed weights depend on the schedules alone, so this machine can fill another's."""
    here = Target()
    kernels = {workload: CpuKernel.of(x.schedule, here) for workload, x in network.kernels.items()}
    return OnCpu(replace(network, kernels=kernels, target=here))


def _address(argument: Argument, places: Mapping[int, Address], weights: Packing) -> Address:
    if isinstance(argument, int):
        return places[argument]
    return Address("null") if argument is None else Address(WEIGHTS, weights.add(argument))


def _write_weights(weights: Packing, path: Path) -> bytes:
    """The file starts with its hash, by which the library knows it."""
    digest = hashlib.sha256()
    with path.open("wb") as file:
        file.seek(STAMP_BYTES)
        for piece in weights.pieces():
            digest.update(piece)
            file.write(piece)
        file.seek(0)
        file.write(stamp := digest.hexdigest().encode())
    return stamp
