"""The C functions of a model with state, which do what `model/state.py` does in Python.

A state object is an array of words: whether it has run, the size of each distinct axis, and then
the blocks of each state, as `states.ll` has them.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from metasched.codegen.llvm.builder import Function
from metasched.runtime.export.entries import ROUTINE, Entries, fail_if, finish, on_stack
from metasched.runtime.export.interface import Status
from metasched.runtime.export.routines import add_array
from metasched.runtime.size_table import Slot

_WORDS_OF_A_STATE = 4
_DECLARATIONS = """
declare ptr @calloc(i64, i64)
declare void @free(ptr)
declare i1 @support.exceeds_memory(i64)
declare i1 @support.place_state(ptr, i1, i64, i64, i64, ptr, ptr)
declare void @support.advance_state(ptr, i64)
declare void @support.empty_state(ptr)
"""


class StateAxis(NamedTuple):
    """Its size in the input, in the output, and before the first run."""

    now: Slot
    next: Slot
    start: Slot


class StateEnds(NamedTuple):
    """Its input's and its output's positions, their bytes, and whether it appends."""

    input: int
    output: int
    sizes: tuple[Slot, Slot, Slot]


class StateSizes(NamedTuple):
    """Slots of a routine's table. `dims` are those of its dims.

    `callers` has the positions of the inputs, and of the outputs, that are not state.
    """

    callers: tuple[list[int], list[int]]
    states: Sequence[StateEnds]
    axes: Sequence[StateAxis]
    dims: Sequence[Slot]
    all_bytes: Slot


class StateEntries:
    def __init__(self, entries: Entries, sizes: StateSizes) -> None:
        self._entries, self._sizes, self._name = entries, sizes, entries.interface.name
        self._first_block = 1 + len(sizes.axes)

    def add_all(self) -> None:
        self._entries.module.definitions["states"] = _DECLARATIONS
        self._add_start()
        self._add_run()
        self._add_reset()
        self._add_free()

    def _add_start(self) -> None:
        function = self._entries.function("ptr", "_start", [])
        words = self._first_block + _WORDS_OF_A_STATE * len(self._sizes.states)
        finish(function, "ptr", f"call ptr @calloc(i64 {words}, i64 8)")
        kind = f"{self._name}_state"
        self._entries.declarations += [
            "/* What one run leaves for the next. One thread at a time may use it. */\n"
            f"typedef struct {kind} {kind}",
            f"/* A new state, or NULL if there is no memory. */\n{kind} *{self._name}_start(void)",
        ]

    def _add_run(self) -> None:
        interface, (given, shown) = self._entries.interface, self._sizes.callers
        callers = {n: f"ptr %in{n}" for n in given}
        callers |= {len(interface.inputs) + n: f"ptr %out{n}" for n in shown}
        dims = [f"i64 %dim{n}" for n in range(len(interface.dims))]
        function = self._entries.function("i32", "_run", ["ptr %state", *callers.values(), *dims])
        count = len(interface.inputs) + len(interface.outputs)
        arrays = on_stack(function, [callers.get(n, "ptr null") for n in range(count)])
        self._write_run(function, arrays)
        visible = replace(
            interface,
            name=f"{self._name}_run",
            inputs=[interface.inputs[n] for n in given],
            outputs=[interface.outputs[n] for n in shown],
        )
        prototype = visible.prototype(before=[f"{self._name}_state *state"])
        self._entries.declarations.append(
            "/* One step. A dim that is the size of an axis of the state must be that size, or -1\n"
            f"   to take it from there. If it fails, the state stays as it was. */\n{prototype}"
        )

    def _write_run(self, function: Function, arrays: str) -> None:
        states, first_output = self._sizes.states, len(self._entries.interface.inputs)
        has_run = function.assign(f"icmp ne i64 {_load(function, 'ptr %state', 0)}, 0")
        held = [_load(function, "ptr %state", 1 + n) for n in range(len(self._sizes.axes))]
        dims = on_stack(function, self._dims(function, has_run, held))
        values = self._look_up(function, dims)
        for axis, size in zip(self._sizes.axes, held, strict=True):
            actual = function.assign(f"select i1 {has_run}, i64 {size}, {values[axis.start]}")
            fail_if(function, f"icmp ne {values[axis.now]}, {actual}", Status.BAD_SIZE)
        too_large = f"call i1 @support.exceeds_memory({values[self._sizes.all_bytes]})"
        fail_if(function, too_large, Status.OUT_OF_MEMORY)
        for own, state in zip(self._blocks(function), states, strict=True):
            ends = [_word(function, arrays, n) for n in (state.input, first_output + state.output)]
            sizes = [values[slot] for slot in state.sizes]
            arguments = ", ".join([own, f"i1 {has_run}", *sizes, *ends])
            fail_if(function, f"call i1 @support.place_state({arguments})", Status.OUT_OF_MEMORY)
        status = function.assign(f"call i32 @{self._name}_with_arrays({arrays}, {dims}, i32 0)")
        has_failed = function.assign(f"icmp ne i32 {status}, 0")
        function.line(f"br i1 {has_failed}, label %done, label %advance")
        function.start_block("advance")
        for own, state in zip(self._blocks(function), states, strict=True):
            function.line(f"call void @support.advance_state({own}, {values[state.sizes[-1]]})")
        for position, word in enumerate(["i64 1", *(values[x.next] for x in self._sizes.axes)]):
            function.line(f"store {word}, {_word(function, 'ptr %state', position)}")
        _leave(function, f"i32 {status}")

    def _dims(self, function: Function, has_run: str, held: Sequence[str]) -> list[str]:
        """The caller's, with the state's in place of -1."""
        dims = [f"i64 %dim{number}" for number in range(len(self._sizes.dims))]
        for axis, size in zip(self._sizes.axes, held, strict=True):
            if axis.now not in self._sizes.dims:
                continue
            number = self._sizes.dims.index(axis.now)
            is_left = function.assign(f"icmp eq {dims[number]}, -1")
            if axis.start == axis.now:  # Only the caller knows the first run's batch size.
                is_left = function.assign(f"and i1 {is_left}, {has_run}")
            chosen = function.assign(f"select i1 {is_left}, i64 {size}, {dims[number]}")
            dims[number] = f"i64 {chosen}"
        return dims

    def _look_up(self, function: Function, dims: str) -> dict[Slot, str]:
        """Every size at these dims. The function fails if the model cannot take them."""
        _, states, axes, _, all_bytes = self._sizes
        groups = [*axes, *(each.sizes for each in states)]
        slots = sorted({all_bytes, *(slot for group in groups for slot in group)})
        table = add_array(self._entries.module, "@state.slots", "i64", slots)
        found = "ptr " + function.alloca(f"[{len(slots)} x i64]")
        arguments = f"ptr {ROUTINE}, {dims}, ptr {table}, i64 {len(slots)}, {found}"
        fault = function.assign(f"call ptr @support.look_up({arguments})")
        fail_if(function, f"icmp ne ptr {fault}, null", Status.BAD_SIZE)
        return {slot: f"i64 {_load(function, found, n)}" for n, slot in enumerate(slots)}

    def _add_reset(self) -> None:
        function = self._entries.function("void", "_reset", ["ptr %state"])
        is_null = function.assign("icmp eq ptr %state, null")
        function.line(f"br i1 {is_null}, label %done, label %empty")
        function.start_block("empty")
        for own in self._blocks(function):
            function.line(f"call void @support.empty_state({own})")
        function.line(f"store [{self._first_block} x i64] zeroinitializer, ptr %state")
        _leave(function, "void")
        self._entries.declare("Makes it as new.", f"void _reset({self._name}_state *state)")

    def _add_free(self) -> None:
        function = self._entries.function("void", "_free", ["ptr %state"])
        function.line(f"call void @{self._name}_reset(ptr %state)")
        function.line("call void @free(ptr %state)")
        _leave(function, "void")
        self._entries.declare("It may be NULL.", f"void _free({self._name}_state *state)")

    def _blocks(self, function: Function) -> list[str]:
        starts = [_WORDS_OF_A_STATE * n for n in range(len(self._sizes.states))]
        return [_word(function, "ptr %state", self._first_block + each) for each in starts]


def _word(function: Function, array: str, position: int) -> str:
    return "ptr " + function.assign(f"getelementptr i64, {array}, i64 {position}")


def _load(function: Function, array: str, position: int) -> str:
    return function.assign(f"load i64, {_word(function, array, position)}")


def _leave(function: Function, result: str) -> None:
    function.line("br label %done")
    function.start_block("done")
    function.line(f"ret {result}")
    function.close()
