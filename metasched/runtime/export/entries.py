"""The C functions of an export for a CPU, each with its declaration for the header."""

import itertools
from collections.abc import Sequence

from metasched.codegen.llvm.builder import Function, Module
from metasched.runtime.export.interface import WEIGHTS_SUFFIX, Interface, Status
from metasched.runtime.export.routines import add_array, add_text
from metasched.runtime.size_table import Slot
from metasched.target.target import MAX_THREADS

ROUTINE = "@routine"
SUPPORT_DECLARATIONS = """
@support.weights = external global ptr
declare i32 @support.set_threads(i32)
declare ptr @support.look_up(ptr, ptr, ptr, i64, ptr)
declare i32 @support.run_routine(ptr, ptr, ptr, ptr, i32)
declare i32 @support.load_weights(ptr, ptr, i64)
"""


class Entries:
    """It adds functions to the `module`, and what the header says of them to `declarations`."""

    def __init__(self, module: Module, interface: Interface) -> None:
        self.module, self.interface = module, interface
        self.declarations: list[str] = []
        self._dims = [f"i64 %dim{n}" for n in range(len(interface.dims))]
        self._c_dims = [f"int64_t dim{n}" for n in range(len(interface.dims))]

    def add_call(self) -> None:
        arrays = [f"ptr %in{n}" for n in range(len(self.interface.inputs))]
        arrays += [f"ptr %out{n}" for n in range(len(self.interface.outputs))]
        function = self.function("i32", "", [*arrays, *self._dims])
        tables = f"{on_stack(function, arrays)}, {on_stack(function, self._dims)}"
        finish(function, "i32", f"call i32 @{self.interface.name}_with_arrays({tables}, i32 0)")
        self.declarations.append(self.interface.prototype())

    def add_call_with_arrays(self, *, has_weights_file: bool) -> None:
        function = self.function("i32", "_with_arrays", ["ptr %arrays, ptr %dims, i32 %threads"])
        self._check_flags(function)
        weights = "@given.weights"
        if has_weights_file:
            weights = function.assign("load atomic ptr, ptr @support.weights acquire, align 8")
        arguments = f"ptr {ROUTINE}, ptr {weights}, ptr %arrays, ptr %dims, i32 %threads"
        finish(function, "i32", f"call i32 @support.run_routine({arguments})")

    def declare_call_with_arrays(self) -> None:
        self.declare(
            "The same, with the inputs and outputs in one array and the dims in another. It uses\n"
            "   this many threads, or with 0 as many as were set.",
            "int _with_arrays(void *const *arrays, const int64_t *dims, int threads)",
        )

    def _check_flags(self, function: Function) -> None:
        """The outputs were sized by the dim, so the input must not say otherwise."""
        for position, dim in self.interface.flags.items():
            place = function.assign(f"getelementptr ptr, ptr %arrays, i64 {position}")
            flag = function.assign(f"load ptr, ptr {place}")
            dtype = self.interface.inputs[position].dtype
            kind = f"i{8 * dtype.itemsize}"
            value = function.assign(f"load {kind}, ptr {flag}, align 1")
            widening = "sext" if dtype.limits[0] < 0 else "zext"
            wide = function.assign(f"{widening} {kind} {value} to i128")
            place = function.assign(f"getelementptr i64, ptr %dims, i64 {dim}")
            given = function.assign(f"load i64, ptr {place}")
            given = function.assign(f"sext i64 {given} to i128")
            fail_if(function, f"icmp ne i128 {wide}, {given}", Status.BAD_SIZE)

    def add_thread_setting(self) -> None:
        function = self.function("i32", "_set_threads", ["i32 %threads"])
        finish(function, "i32", "call i32 @support.set_threads(i32 %threads)")
        self.declare(
            f"Later calls use this many threads: 1 to {MAX_THREADS}, or 0 for the default.",
            "int _set_threads(int threads)",
        )

    def add_loader(self, weights_size: int) -> None:
        function = self.function("i32", "_load", ["ptr %path"])
        arguments = f"ptr %path, ptr @given.weights, i64 {weights_size}"
        finish(function, "i32", f"call i32 @support.load_weights({arguments})")
        remark = f"Call it first, with the {WEIGHTS_SUFFIX} file."
        self.declare(remark, "int _load(const char *path)")

    def add_size_fault(self) -> None:
        function = self.function("ptr", "_size_fault", self._dims)
        arguments = f"ptr {ROUTINE}, {on_stack(function, self._dims)}, ptr null, i64 0, ptr null"
        finish(function, "ptr", f"call ptr @support.look_up({arguments})")
        self.declare(
            "Why these dims give METASCHED_BAD_SIZE, or NULL if they fit.",
            f"const char *_size_fault({', '.join(self._c_dims)})",
        )

    def add_output_shape(self, shapes: Sequence[Sequence[Slot]]) -> None:
        function = self.function("i32", "_output_shape", ["i32 %output, ptr %shape", *self._dims])
        slots = add_array(self.module, "@shape.slots", "i64", itertools.chain(*shapes))
        starts = itertools.accumulate(map(len, shapes), initial=0)
        tables = [
            add_array(self.module, "@shape.starts", "i64", starts),
            add_array(self.module, "@shape.ranks", "i64", map(len, shapes)),
        ]
        fail_if(function, f"icmp uge i32 %output, {len(shapes)}", Status.BAD_SIZE)
        places = [function.assign(f"getelementptr i64, ptr {x}, i32 %output") for x in tables]
        start, rank = (function.assign(f"load i64, ptr {place}") for place in places)
        own = function.assign(f"getelementptr i64, ptr {slots}, i64 {start}")
        arguments = f"ptr {ROUTINE}, {on_stack(function, self._dims)}, ptr {own}, i64 {rank}"
        fault = function.assign(f"call ptr @support.look_up({arguments}, ptr %shape)")
        is_bad = function.assign(f"icmp ne ptr {fault}, null")
        finish(function, "i32", f"select i1 {is_bad}, i32 {Status.BAD_SIZE.value}, i32 0")
        self.declare(
            "Writes the shape that an output has at these dims, one number for each axis.",
            f"int _output_shape(int output, int64_t *shape, {', '.join(self._c_dims)})",
        )

    def add_messages(self, features: Sequence[str]) -> None:
        """Every header declares it."""
        messages = self.interface.messages
        messages[Status.UNSUPPORTED_CPU] += f": {' '.join(features)}"
        function = self.function("ptr", "_message", ["i32 %status"])
        result = add_text(self.module, "@message.other", "unknown status")
        for number, (status, message) in enumerate(messages.items()):
            symbol = add_text(self.module, f"@message.{number}", message)
            matches = function.assign(f"icmp eq i32 %status, {int(status)}")
            result = function.assign(f"select i1 {matches}, ptr {symbol}, ptr {result}")
        function.line(f"ret ptr {result}")
        function.close()

    def function(self, result: str, suffix: str, parameters: Sequence[str]) -> Function:
        name = self.interface.name + suffix
        header = f"define {result} @{name}({', '.join(parameters)}) nounwind"
        return Function(self.module, name, header)

    def declare(self, remark: str, prototype: str) -> None:
        """The export's name goes before the first `_` of the prototype."""
        named = prototype.replace("_", f"{self.interface.name}_", 1)
        self.declarations.append(f"/* {remark} */\n{named}")


def on_stack(function: Function, words: Sequence[str]) -> str:
    """A pointer to an array of these typed values."""
    array = function.alloca(f"[{len(words)} x i64]")
    for position, word in enumerate(words):
        place = function.assign(f"getelementptr i64, ptr {array}, i64 {position}")
        function.line(f"store {word}, ptr {place}")
    return f"ptr {array}"


def fail_if(function: Function, test: str, status: Status) -> None:
    failed, goes_on = function.fresh("failed"), function.fresh("next")
    function.line(f"br i1 {function.assign(test)}, label %{failed}, label %{goes_on}")
    function.start_block(failed)
    function.line(f"ret i32 {status.value}")
    function.start_block(goes_on)


def finish(function: Function, kind: str, result: str) -> None:
    function.line(f"ret {kind} {function.assign(result)}")
    function.close()
