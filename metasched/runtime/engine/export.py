"""A model as one library, with its packed weights in a file beside it."""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from metasched.codegen.pipeline import generate
from metasched.codegen.program import THREADS, Program
from metasched.ir.dtypes import DType
from metasched.runtime.cpu_kernel import CpuKernel
from metasched.runtime.engine.network import Engine, Network
from metasched.runtime.engine.on_cpu import OnCpu
from metasched.runtime.engine.packing import Argument
from metasched.runtime.engine.plan import plan_network
from metasched.runtime.engine.signature import Signature, bytes_in
from metasched.runtime.export.files import (
    STAMP_BYTES,
    Packing,
    checked_path,
    staging,
    write_library,
)
from metasched.runtime.export.interface import FORMAT, Interface, Parameter, function_name
from metasched.runtime.export.library import Library
from metasched.runtime.export.processors import export_target
from metasched.runtime.export.routines import Call, Routine
from metasched.runtime.export.states import StateAxis, StateEnds, StateSizes
from metasched.runtime.kernel import variants_of
from metasched.runtime.size_table import Code, SizeTable
from metasched.runtime.steps import WEIGHTS, Address
from metasched.target.target import Target


def export_network(
    network: Network, engine: Engine | None, path: str | os.PathLike[str], name: str | None
) -> None:
    """`engine` is the network's own, if it runs on this machine."""
    file, function = checked_path(path, (".so", ".o")), function_name(name, network.name)
    packer = engine or _engine_here(network)
    assert isinstance(packer, OnCpu)
    variants = {workload: variants_of(kernel) for workload, kernel in network.kernels.items()}
    target = export_target(network.target, [x for v in variants.values() for x in v.schedules])
    generated = {x: generate(each, target, open_threads=True) for x, each in variants.items()}
    programs = [generated[layer.workload] for layer in network.layers]
    weights, failures = Packing(STAMP_BYTES), list[str]()
    routine = _routine(network, programs, packer.arguments, weights, failures)
    signature, ends = network.signature, (network.inputs.items(), network.outputs)
    inputs, outputs = ([Parameter(n, DType(x.dtype), x.shape) for n, x in each] for each in ends)
    names, dims = list(signature.inputs), signature.dims
    flags = {names.index(flag): dims.index(dim) for flag, dim in signature.flags.items()}
    interface = Interface(function, inputs, outputs, dims, failures, flags)
    shown = [network.outputs[n][1] for n in signature.besides_states()[1]]
    shapes = [list(map(routine.table.of_size, each.shape)) for each in shown]
    states = _state_sizes(signature, routine.table) if signature.states else None
    text = json.dumps({"format": FORMAT, "function": function, **signature.encoded()})
    with staging(file, has_weights=True) as [code_draft, header_draft, weights_draft]:
        stamp = _write_weights(weights, weights_draft)
        library = Library(interface, target, routine, shapes, text, stamp, weights.size, states)
        write_library(library, code_draft, header_draft)


def _routine(
    network: Network,
    programs: Sequence[Program],
    arguments: Sequence[Sequence[Argument]],
    weights: Packing,
    failures: list[str],
) -> Routine:
    """It adds to the `weights`, and to the texts of the bounds checks' `failures`."""
    scratch = [each.scratch_bytes for each in programs]
    plan = plan_network(network, scratch, {THREADS.name: network.target.threads})
    steps = plan.steps(arguments, lambda x: Address(WEIGHTS, plan.table.number(weights.add(x))))
    calls = []
    for layer, program, step in zip(network.layers, programs, steps, strict=True):
        calls.append(Call(program, "run", step, len(failures)))
        failures += [f"in layer {layer.name!r}, {reason}" for reason in program.failures]
    return Routine(plan.table, calls, plan.size, network.ends)


def _state_sizes(signature: Signature, table: SizeTable) -> StateSizes:
    inputs, states, axes = list(signature.inputs.values()), [], dict[StateAxis, None]()
    for each in signature.states:
        old, new = inputs[each.input], signature.outputs[each.output][1]
        for sizes in zip(old.shape, new.shape, each.start, strict=True):
            axes[StateAxis(*map(table.of_size, sizes))] = None
        slots = bytes_in(table, old), bytes_in(table, new), table.of_size(each.appends)
        states.append(StateEnds(each.input, each.output, slots))
    dims = [table.dim_slots[name] for name in signature.dims]
    all_bytes = table.combined(Code.ADD, [each.sizes[1] for each in states], 0)
    return StateSizes(signature.besides_states(), states, list(axes), dims, all_bytes)


def _engine_here(network: Network) -> OnCpu:
    """Packed weights depend on the schedules alone, so this machine can fill another's."""
    here = Target()
    kernels = {key: CpuKernel.of(variants_of(x), here) for key, x in network.kernels.items()}
    return OnCpu(replace(network, kernels=kernels, target=here))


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
