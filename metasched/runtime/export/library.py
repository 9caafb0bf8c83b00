"""One LLVM module with an export's kernels, its threads and its C functions."""

import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import NamedTuple

from metasched.codegen.llvm.builder import Function, Module, Value
from metasched.codegen.llvm.expressions import Expressions
from metasched.codegen.llvm.machine import compile_for_family
from metasched.codegen.program import Program
from metasched.ir.dtypes import DType
from metasched.ir.nodes import MAX_EXTENT, Node, Var
from metasched.runtime.export.detection import support_test
from metasched.runtime.export.interface import DESCRIPTION_SYMBOL, Interface, Status
from metasched.runtime.export.linking import linked
from metasched.runtime.export.processors import needed_features, with_needed_features
from metasched.runtime.pool import pool_source
from metasched.target.target import Target

MEMORY, WEIGHTS = "%memory", "%weights"
_MARKER_BYTES = 32
_SUPPORT_DECLARATIONS = """
@support.weights = external global ptr
declare i1 @support.is_supported()
declare ptr @support.take_memory(i64)
declare void @support.give_back(ptr)
declare i32 @support.load_weights(ptr, ptr, i64)
declare ptr @metasched_pool_1()
"""


class Address(NamedTuple):
    """`base` is `MEMORY`, `WEIGHTS`, a parameter such as "%in0" or "%out0", or "null"."""

    base: str
    offset: int = 0


class Step(NamedTuple):
    """A call of a program's `prepare` or `run`. Its failures follow `failures_before` others."""

    program: Program
    function: str
    buffers: Sequence[Address]
    scratch: Address
    failures_before: int = 0


@dataclass(frozen=True, slots=True)
class Library:
    """`sizes` must lie within the limits, for the values that a call gives `dims`.

    `target` comes from `export_target`, and the steps' programs were generated for it.
    `weights` are embedded. With a `weights_size`, they are only the start of a file of that size.
    """

    interface: Interface
    target: Target
    steps: Sequence[Step]
    memory_bytes: Node
    description: str
    weights: bytes
    weights_size: int = 0
    dims: Sequence[Var] = ()
    sizes: Sequence[Node] = ()


def object_code(library: Library) -> bytearray:
    """As LLVM's text, weights would take ten times their memory, so they are written in last."""
    marker = secrets.token_bytes(_MARKER_BYTES)
    weights = library.weights.ljust(len(marker), b"\0")
    source = _source(library, _room_for_weights(marker, len(weights)))
    code = bytearray(compile_for_family(source, library.target))
    start = code.index(marker)
    memoryview(code)[start : start + len(weights)] = weights
    return code


def _room_for_weights(marker: bytes, size: int) -> str:
    """LLVM must neither fold loads from it, nor split it, nor drop it."""
    head, rest = f"[{len(marker)} x i8]", f"[{size - len(marker)} x i8]"
    return (
        f"@given.weights = internal externally_initialized constant {{ {head}, {rest} }} "
        f"{{ {head} {_literal(marker)}, {rest} zeroinitializer }}, align 64\n"
        "@llvm.compiler.used = appending global [1 x ptr] [ptr @given.weights], "
        'section "llvm.metadata"'
    )


def _source(library: Library, room_for_weights: str) -> str:
    target, module = library.target, Module()
    parts = {"support": _support_source(target)}
    programs = {id(step.program): step.program for step in library.steps}
    prefixes = {key: f"kernel.{number}" for number, key in enumerate(programs)}
    for key, program in programs.items():
        parts[prefixes[key]] = with_needed_features(program.source, target)
    _add_size_check(module, library)
    _add_entry(module, library, [prefixes[id(step.program)] for step in library.steps])
    _add_messages(module, library)
    if library.weights_size:
        _add_loader(module, library)
    description = _text(f"@{DESCRIPTION_SYMBOL} = weak", library.description.encode())
    main = "\n".join([_SUPPORT_DECLARATIONS, description, room_for_weights, module.text()])
    return linked(main, parts)


def _support_source(target: Target) -> str:
    support = resources.files(__package__).joinpath("support.ll").read_text()
    for status in Status:
        support = support.replace(status.name, str(status.value))
    return "\n".join([pool_source(target), support, support_test(needed_features(target))])


def _text(start: str, content: bytes) -> str:
    terminated = content + b"\0"
    return f"{start} constant [{len(terminated)} x i8] {_literal(terminated)}"


def _literal(content: bytes) -> str:
    return 'c"\\' + content.hex("\\") + '"'


def _fail_if(function: Function, test: str, status: object, before: Iterable[str] = ()) -> None:
    failed, goes_on = function.fresh("failed"), function.fresh("next")
    function.line(f"br i1 {function.assign(test)}, label %{failed}, label %{goes_on}")
    function.start_block(failed)
    for line in (*before, f"ret i32 {status}"):
        function.line(line)
    function.start_block(goes_on)


def _add_size_check(module: Module, library: Library) -> None:
    """Defines `i64 @memory.bytes(dims...)`, which is negative if a size is out of bounds."""
    parameters = [Value(DType.INT64, 1, f"%dim{n}") for n in range(len(library.dims))]
    header = f"define internal i64 @memory.bytes({', '.join(map(str, parameters))}) nounwind"
    function = Function(module, "memory.bytes", header)
    expressions = Expressions(function)
    for variable, parameter in zip(library.dims, parameters, strict=True):
        expressions.define(variable, parameter)
    needed, *sizes = expressions.values([library.memory_bytes, *library.sizes])
    result = needed.ref
    for size in sizes:
        is_bad = function.assign(f"icmp ugt {size}, {MAX_EXTENT}")
        result = function.assign(f"select i1 {is_bad}, i64 -1, i64 {result}")
    function.line(f"ret i64 {result}")
    function.close()


def _add_entry(module: Module, library: Library, prefixes: Sequence[str]) -> None:
    interface, dims = library.interface, [f"i64 %dim{n}" for n in range(len(library.dims))]
    parameters = [f"ptr %in{n}" for n in range(len(interface.inputs))]
    parameters += [f"ptr %out{n}" for n in range(len(interface.outputs))] + dims
    header = f"define i32 @{interface.name}({', '.join(parameters)}) nounwind"
    function = Function(module, interface.name, header)
    is_supported = function.assign("call i1 @support.is_supported()")
    _fail_if(function, f"xor i1 {is_supported}, true", Status.UNSUPPORTED_CPU.value)
    if library.weights_size:
        function.line(f"{WEIGHTS} = load atomic ptr, ptr @support.weights acquire, align 8")
        _fail_if(function, f"icmp eq ptr {WEIGHTS}, null", Status.NO_WEIGHTS.value)
    else:
        function.line(f"{WEIGHTS} = getelementptr i8, ptr @given.weights, i64 0")
    for dim in dims:
        _fail_if(function, f"icmp ugt {dim}, {MAX_EXTENT}", Status.BAD_SIZE.value)
    needed = function.assign(f"call i64 @memory.bytes({', '.join(dims)})")
    _fail_if(function, f"icmp slt i64 {needed}, 0", Status.BAD_SIZE.value)
    function.line(f"{MEMORY} = call ptr @support.take_memory(i64 {needed})")
    _fail_if(function, f"icmp eq ptr {MEMORY}, null", Status.OUT_OF_MEMORY.value)
    _call_steps(function, library.steps, prefixes, dims)
    function.close()


def _call_steps(
    function: Function, steps: Sequence[Step], prefixes: Sequence[str], dims: Sequence[str]
) -> None:
    def pointer(address: Address) -> str:
        return "ptr " + function.assign(
            f"getelementptr i8, ptr {address.base}, i64 {address.offset}"
        )

    def filled(table: str, words: Iterable[str]) -> str:
        for position, word in enumerate(words):
            function.line(f"store {word}, {pointer(Address(table, 8 * position))}")
        return f"ptr {table}"

    give_back = f"call void @support.give_back(ptr {MEMORY})"
    pool = function.assign("call ptr @metasched_pool_1()")
    sizes = filled(function.alloca(f"[{len(dims)} x i64]"), dims)
    table = function.alloca(f"[{max((len(step.buffers) for step in steps), default=0)} x ptr]")
    for step, prefix in zip(steps, prefixes, strict=True):
        arguments = filled(table, map(pointer, step.buffers)), sizes, pointer(step.scratch)
        callee = f"@{prefix}.{step.function}"
        function.module.definitions[callee] = f"declare i32 {callee}(ptr, ptr, ptr, ptr)"
        own = function.assign(f"call i32 {callee}({', '.join(arguments)}, ptr {pool})")
        status = function.assign(f"add i32 {own}, {step.failures_before}")
        _fail_if(function, f"icmp ne i32 {own}, 0", status, [give_back])
    function.line(give_back)
    function.line("ret i32 0")


def _add_messages(module: Module, library: Library) -> None:
    name, messages = f"{library.interface.name}_message", library.interface.messages
    messages[Status.UNSUPPORTED_CPU] += f": {' '.join(needed_features(library.target))}"
    function = Function(module, name, f"define ptr @{name}(i32 %status) nounwind")
    module.definitions["@message.other"] = _text("@message.other = private", b"unknown status")
    result = "@message.other"
    for number, (status, message) in enumerate(messages.items()):
        symbol, content = f"@message.{number}", message.encode(errors="backslashreplace")
        module.definitions[symbol] = _text(f"{symbol} = private", content)
        matches = function.assign(f"icmp eq i32 %status, {int(status)}")
        result = function.assign(f"select i1 {matches}, ptr {symbol}, ptr {result}")
    function.line(f"ret ptr {result}")
    function.close()


def _add_loader(module: Module, library: Library) -> None:
    name = f"{library.interface.name}_load"
    function = Function(module, name, f"define i32 @{name}(ptr %path) nounwind")
    arguments = f"ptr %path, ptr @given.weights, i64 {library.weights_size}"
    function.line(f"ret i32 {function.assign(f'call i32 @support.load_weights({arguments})')}")
    function.close()
