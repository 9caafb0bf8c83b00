"""One LLVM module with an export's kernels, its threads and its C functions."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources

from metasched.codegen.llvm.builder import Module
from metasched.codegen.llvm.machine import compile_for_family
from metasched.runtime.export.detection import support_test
from metasched.runtime.export.entries import ROUTINE, SUPPORT_DECLARATIONS, Entries
from metasched.runtime.export.interface import DESCRIPTION_SYMBOL, Interface, Status
from metasched.runtime.export.linking import linked
from metasched.runtime.export.processors import needed_features, with_needed_features
from metasched.runtime.export.routines import Routine, add_routine, add_text, literal
from metasched.runtime.export.states import StateEntries, StateSizes
from metasched.runtime.pool import pool_source
from metasched.runtime.size_table import Slot
from metasched.runtime.steps import driver_source
from metasched.target.target import MAX_THREADS, Target

_MARKER_BYTES = 32


@dataclass(frozen=True, slots=True)
class Library:
    """`output_shapes` are slots of the routine's table.

    `target` comes from `export_target`, and the programs were generated for it, with open threads.
    `weights` are embedded. With a `weights_size`, they are only the start of a file of that size.
    """

    interface: Interface
    target: Target
    routine: Routine
    output_shapes: Sequence[Sequence[Slot]]
    description: str
    weights: bytes
    weights_size: int = 0
    states: StateSizes | None = None


def entries_of(library: Library) -> Entries:
    entries = Entries(Module(), library.interface)
    if library.states:
        StateEntries(entries, library.states).add_all()
    else:
        entries.add_call()
        # That takes states as the layers store them, which only `load` knows how to do.
        entries.declare_call_with_arrays()
    entries.add_call_with_arrays(has_weights_file=bool(library.weights_size))
    if library.weights_size:
        entries.add_loader(library.weights_size)
    if library.interface.dims:
        entries.add_output_shape(library.output_shapes)
        entries.add_size_fault()
    entries.add_thread_setting()
    entries.add_messages(needed_features(library.target))
    return entries


def object_code(library: Library, entries: Entries) -> bytearray:
    """As LLVM's text, weights would take ten times their memory, so they are written in last."""
    marker = secrets.token_bytes(_MARKER_BYTES)
    weights = library.weights.ljust(len(marker), b"\0")
    source = _source(library, entries.module, _room_for_weights(marker, len(weights)))
    code = bytearray(compile_for_family(source, library.target))
    start = code.index(marker)
    memoryview(code)[start : start + len(weights)] = weights
    return code


def _room_for_weights(marker: bytes, size: int) -> str:
    """LLVM must neither fold loads from it, nor split it, nor drop it."""
    head, rest = f"[{len(marker)} x i8]", f"[{size - len(marker)} x i8]"
    return (
        f"@given.weights = internal externally_initialized constant {{ {head}, {rest} }} "
        f"{{ {head} {literal(marker)}, {rest} zeroinitializer }}, align 64\n"
        "@llvm.compiler.used = appending global [1 x ptr] [ptr @given.weights], "
        'section "llvm.metadata"'
    )


def _source(library: Library, module: Module, room_for_weights: str) -> str:
    parts = {"support": _support_source(library.target)}
    programs = {id(call.program): call.program for call in library.routine.calls}
    prefixes = {key: f"kernel.{number}" for number, key in enumerate(programs)}
    for key, program in programs.items():
        parts[prefixes[key]] = with_needed_features(program.source, library.target)
    add_routine(module, ROUTINE, library.routine, prefixes)
    add_text(module, f"@{DESCRIPTION_SYMBOL}", library.description, "weak")
    return linked("\n".join([SUPPORT_DECLARATIONS, room_for_weights, module.text()]), parts)


def _support_source(target: Target) -> str:
    folder = resources.files(__package__)
    names = ("support.ll", "routine.ll", "states.ll")
    support = "\n".join(folder.joinpath(name).read_text() for name in names)
    numbers = {status.name: status.value for status in Status}
    numbers |= {"DEFAULT_THREADS": target.threads, "MOST_THREADS": MAX_THREADS}
    for name, number in numbers.items():
        support = support.replace(name, str(number))
    detection = support_test(needed_features(target))
    return "\n".join([pool_source(target), driver_source(), support, detection])
