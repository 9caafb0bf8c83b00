"""Module-level functions, for arithmetic that is long or needs a branch."""

from collections.abc import Callable, Sequence

from metasched.codegen.llvm.builder import Function, Value, type_name
from metasched.codegen.llvm.numerics.term import Term


def call_routine(body: Callable[..., Term], *operands: Term, inline: bool = False) -> Term:
    """Call `body`, which is emitted once for each module and type. It gives its operands' type.

    LLVM inlines after the caller is complete, so the caller's block stays whole for the emitter.
    """
    first = operands[0]
    module, result_type = first.function.module, first.value.type
    name = f"numerics.{body.__name__}.{first.dtype}x{first.lanes}"
    if name not in module.definitions:
        parameters = [Value(x.dtype, x.lanes, f"%x{i}") for i, x in enumerate(operands)]
        header = (
            f"define internal {result_type} @{name}({', '.join(map(str, parameters))}) "
            f"{'alwaysinline' if inline else 'noinline'} nounwind willreturn memory(none)"
        )
        routine = Function(module, name, header)
        result = body(*(Term(routine, parameter) for parameter in parameters))
        routine.line(f"ret {result}")
        routine.close()
    return first.emit(f"call {result_type} @{name}({', '.join(map(str, operands))})")


def repeat(
    step: Callable[..., Sequence[Term]], state: Sequence[Term], unfinished: Callable[..., Term]
) -> Sequence[Term]:
    """Inside a routine: apply `step` once, and again until no lane is `unfinished`."""
    function = state[0].function
    before, loop, after = function.block, function.fresh("loop"), function.fresh("after")
    function.line(f"br label %{loop}")
    function.start_block(loop)
    names = [function.fresh() for _ in state]
    current = [
        x.emit(f"phi {x.value.type} [{x.value.ref}, %{before}], [{name}, %{loop}]")
        for x, name in zip(state, names, strict=True)
    ]
    following = step(*current)
    for name, x in zip(names, following, strict=True):
        function.line(f"{name} = freeze {x}")
    function.line(f"br {unfinished(*following).any_lane()}, label %{loop}, label %{after}")
    function.start_block(after)
    return following


def call_libm(name: str, *operands: Term) -> Term:
    """The C library's float64 function, one lane at a time."""
    first = operands[0]
    function, element = first.function, type_name(first.dtype)
    parameters = ", ".join([element] * len(operands))
    function.module.definitions[name] = (
        f"declare {element} @{name}({parameters}) nounwind memory(none)"
    )
    if first.lanes == 1:
        return first.emit(f"call {element} @{name}({', '.join(map(str, operands))})")
    result = first
    for lane in range(first.lanes):
        scalars = [function.assign(f"extractelement {x}, i32 {lane}") for x in operands]
        value = function.assign(
            f"call {element} @{name}({', '.join(f'{element} {x}' for x in scalars)})"
        )
        result = first.emit(f"insertelement {result}, {element} {value}, i32 {lane}")
    return result
