"""A model's inputs and outputs: which dims a call has, and what follows from them."""

import bisect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from metasched.errors import ArgumentError
from metasched.ir.dtypes import DType
from metasched.ir.limits import MAX_TENSOR_BYTES
from metasched.ir.nodes import MAX_EXTENT
from metasched.ir.open_sizes import OpenSize, Size, decoded_size, dims_of, encoded_size, typical_of
from metasched.ir.sizes import checked_dims
from metasched.runtime.arguments import wrong_shape
from metasched.runtime.engine.layer import Condition, State, TensorType, flag_dim
from metasched.runtime.size_table import LARGEST_WORD, Code, SizeTable, Slot

Shape = tuple[int, ...]


class UnfitSizesError(Exception):
    """An engine cannot run at these dims. Its caller knows where they came from, and says so."""


class CallSizes(NamedTuple):
    """`dims` are in the signature's order. `outputs` holds shapes."""

    dims: tuple[int, ...]
    outputs: list[Shape]
    output_bytes: int


SizesOf = Callable[[Sequence[Any]], CallSizes]
"""Of a call, from its inputs. Only their shapes are read, and the values of flags."""


class _Axis:
    """The first of the inputs' axes that has this open size."""

    def __init__(self, name: str, position: int, axis: int, size: OpenSize) -> None:
        self.name, self.position, self.axis, self.size = name, position, axis, size
        self.dims = list(map(_name_of, dims_of(size)))
        self.is_plain = dims_of(size) == [size]
        self._table = SizeTable(self.dims)
        self._slot = self._table.of_size(size)

    def solved(self, wanted: int, unknown: str, dims: Mapping[str, int]) -> int | None:
        """The nearest value, which may not fit. None if several do."""

        def at(value: int) -> int:
            given = [dims.get(name, value) for name in self.dims]
            return self._table.values(given)[self._slot]

        start = at(0)
        slope = at(1) - start
        guess = max((wanted - start) // slope, 0) if slope else 0
        if at(guess) != wanted:
            sign = 1 if start <= at(MAX_EXTENT) else -1  # Bisection needs a rising function.
            guess = bisect.bisect_left(range(MAX_EXTENT), sign * wanted, key=lambda n: sign * at(n))
        neighbours = [guess + 1, guess - 1] if guess else [1]
        return None if at(guess) == wanted and wanted in map(at, neighbours) else guess

    def __str__(self) -> str:
        return f"axis {self.axis} of {self.name!r}"


class Signature:
    """`dims` are in the order in which the inputs name them. Those that none does come last.

    `inner` may hold further sizes, whose dims a call must also give. `flags` are inputs of one
    element, which is the value of a dim.
    """

    def __init__(
        self,
        name: str,
        inputs: Mapping[str, TensorType],
        outputs: Sequence[tuple[str, TensorType]],
        conditions: Sequence[Condition] = (),
        inner: Iterable[Size] = (),
        states: Sequence[State] = (),
        flags: Iterable[str] = (),
    ) -> None:
        self.states = states
        self.name, self.inputs, self.outputs, self.conditions = name, inputs, outputs, conditions
        axes: dict[OpenSize, _Axis] = {}
        for position, (label, (shape, _)) in enumerate(inputs.items()):
            for axis, size in enumerate(shape):
                if isinstance(size, OpenSize) and size not in axes:
                    axes[size] = _Axis(label, position, axis, size)
        self._axes = sorted(axes.values(), key=lambda each: not each.is_plain)
        others = {*inner, *(x.room for x in conditions), *(n for _, x in outputs for n in x.shape)}
        found = [*(each for size in axes for each in dims_of(size)), *dims_of(*others)]
        self.open_dims = {_name_of(each): each for each in found}
        self.dims = tuple(self.open_dims)
        self.flags = {x: flag_dim(x) for x in flags if flag_dim(x) in self.open_dims}
        self.typical = tuple(map(typical_of, self.open_dims.values()))
        self._table = table = self.new_table()
        self._input_slots = [tuple(map(table.of_size, x.shape)) for x in inputs.values()]
        self._output_slots = [tuple(map(table.of_size, x.shape)) for _, x in outputs]
        self._output_bytes = table.combined(Code.ADD, [bytes_in(table, x) for _, x in outputs], 0)
        self._rooms = [table.of_size(each.room) for each in conditions]

    def encoded(self) -> dict[str, Any]:
        """As plain data, for JSON."""

        def ends(kinds: Iterable[tuple[str, TensorType]]) -> list[Any]:
            return [(name, (list(map(encoded_size, x.shape)), x.dtype)) for name, x in kinds]

        return {
            "inputs": ends(self.inputs.items()),
            "outputs": ends(self.outputs),
            "conditions": [(encoded_size(room), reason) for room, reason in self.conditions],
            "dims": list(map(encoded_size, self.open_dims.values())),
            "flags": list(self.flags),
            "states": [
                (*ends_and_order, encoded_size(appends), list(map(encoded_size, start)))
                for *ends_and_order, appends, start in self.states
            ],
        }

    @classmethod
    def decoded(cls, name: str, data: Mapping[str, Any]) -> Self:
        """The first exports have no conditions, dims or states."""

        def ends(listed: Iterable[Any]) -> list[tuple[str, TensorType]]:
            return [(x, TensorType(tuple(map(decoded_size, n)), dtype)) for x, (n, dtype) in listed]

        conditions = [Condition(decoded_size(x), why) for x, why in data.get("conditions", ())]
        dims = map(decoded_size, data.get("dims", ()))
        states = [
            State(
                input, output, tuple(order), decoded_size(appends), tuple(map(decoded_size, start))
            )
            for input, output, order, appends, start in data.get("states", ())
        ]
        inputs, outputs = dict(ends(data["inputs"])), ends(data["outputs"])
        return cls(name, inputs, outputs, conditions, dims, states, data.get("flags", ()))

    def besides_states(self) -> tuple[list[int], list[int]]:
        """The positions of the other inputs, and of the other outputs."""
        inputs = set(range(len(self.inputs))) - {each.input for each in self.states}
        outputs = set(range(len(self.outputs))) - {each.output for each in self.states}
        return sorted(inputs), sorted(outputs)

    def part(self, inputs: Iterable[int], outputs: Iterable[int]) -> "Signature":
        """With only these, by position. It has the same dims, perhaps in another order."""
        listed = list(self.inputs.items())
        ends = dict(listed[n] for n in inputs), [self.outputs[n] for n in outputs]
        return Signature(self.name, *ends, self.conditions, self.open_dims.values(), (), self.flags)

    def plain_dims(self, shapes: Sequence[Shape]) -> dict[str, int]:
        """Those that are the size of an axis. Only the ranks are checked."""
        self._check_ranks(shapes)
        return {x.dims[0]: shapes[x.position][x.axis] for x in self._axes if x.is_plain}

    def new_table(self, *more_dims: str) -> SizeTable:
        """It requires the conditions, and that the inputs and outputs are within the limits."""
        table = SizeTable([*self.dims, *more_dims])
        for room, reason in self.conditions:
            table.require(table.of_size(room), LARGEST_WORD, reason)
        for role, ends in (("input", self.inputs.items()), ("output", self.outputs)):
            for name, kind in ends:
                for axis, size in enumerate(kind.shape):
                    table.limit(table.of_size(size), f"axis {axis} of the {role} {name!r}")
                what = f"the bytes of the {role} {name!r}"
                table.limit(bytes_in(table, kind), what, MAX_TENSOR_BYTES)
        return table

    def solve(self, shapes: Sequence[Shape], given: Mapping[str, int] | None = None) -> CallSizes:
        """For inputs of these shapes. `given` has dims that they need not show."""
        dims, _ = self._solved(shapes, given)
        values = self._table.values(list(dims.values()))
        if _shapes(self._input_slots, values) != list(shapes):
            raise self._disagreement(shapes, given, values)
        if violation := self._table.violation(values):
            broken = [x for x, n in zip(self.conditions, self._rooms, strict=True) if values[n] < 0]
            if broken:
                raise self.refusal(broken[0].reason, shapes, given, broken[0].room)
            raise self.refusal(violation, shapes, given)
        outputs = _shapes(self._output_slots, values)
        return CallSizes(tuple(dims.values()), outputs, values[self._output_bytes])

    def input_shapes(self, dims: Sequence[int]) -> list[Shape]:
        return _shapes(self._input_slots, self._table.values(dims))

    def refusal(
        self, reason: str, shapes: Sequence[Shape], given: Mapping[str, int] | None, *about: Size
    ) -> ArgumentError:
        """It gives the values of the dims in the sizes that it is `about`, or else of all."""
        where = self._origins(shapes, given, about or self.open_dims.values())
        return ArgumentError(f"{self.name!r} cannot take these sizes: {reason}{where}")

    def _solved(
        self, shapes: Sequence[Shape], given: Mapping[str, int] | None
    ) -> tuple[dict[str, int], dict[str, _Axis]]:
        """The dims in their order, and the axes that they came from. They may not fit others."""
        dims = {} if given is None else checked_dims(self.dims, given)
        sources: dict[str, _Axis] = {}
        self._check_ranks(shapes)
        known = -1
        while known < len(dims) < len(self.dims):
            known = len(dims)
            for each in self._axes:
                unknown = [name for name in each.dims if name not in dims]
                if len(unknown) != 1:
                    continue
                size = shapes[each.position][each.axis]
                value = size if each.is_plain else each.solved(size, unknown[0], dims)
                if value is not None:
                    dims[unknown[0]], sources[unknown[0]] = value, each
        for name in self.dims:
            if name not in dims:
                raise ArgumentError(
                    f"dim {name!r} does not follow from the inputs' shapes; "
                    f"pass it as dims={{{name!r}: ...}}"
                )
        return {name: dims[name] for name in self.dims}, sources

    def _check_ranks(self, shapes: Sequence[Shape]) -> None:
        for (name, kind), shape in zip(self.inputs.items(), shapes, strict=True):
            if len(shape) != len(kind.shape):
                raise wrong_shape(name, shape, kind.shape)

    def _disagreement(
        self, shapes: Sequence[Shape], given: Mapping[str, int] | None, values: Sequence[int]
    ) -> ArgumentError:
        sources, expected = self._solved(shapes, given)[1], _shapes(self._input_slots, values)
        position = next(n for n, shape in enumerate(shapes) if shape != expected[n])
        shape, (name, kind) = shapes[position], list(self.inputs.items())[position]
        axis = next(n for n, size in enumerate(shape) if size != expected[position][n])
        size, start = kind.shape[axis], wrong_shape(name, shape, kind.shape)
        if not isinstance(size, OpenSize):
            return start
        own = [x for x, at in sources.items() if (at.position, at.axis) == (position, axis)]
        others = [each for each in dims_of(size) if each not in map(self.open_dims.get, own)]
        fault = (
            f"no {own[0]} makes its axis {axis} {shape[axis]}"
            if own
            else f"its axis {axis} is {shape[axis]} and not {expected[position][axis]}"
        )
        return ArgumentError(f"{start}: {fault}{self._origins(shapes, given, others)}")

    def _origins(
        self, shapes: Sequence[Shape], given: Mapping[str, int] | None, sizes: Iterable[Size]
    ) -> str:
        dims, sources = self._solved(shapes, given)
        wanted = dims_of(*sizes)
        listed = [
            f"{name} = {dims[name]} ({f'from {sources[name]}' if name in sources else 'as given'})"
            for name, each in self.open_dims.items()
            if each in wanted
        ]
        return f", where {', '.join(listed)}" if listed else ""


def _name_of(dim: OpenSize) -> str:
    [variable] = dim.normal.variables
    return variable.name


def bytes_in(table: SizeTable, kind: TensorType) -> Slot:
    sizes = [table.of_size(size) for size in kind.shape]
    return table.combined(Code.MULTIPLY, sizes, DType(kind.dtype).itemsize)


def _shapes(slots: Sequence[tuple[Slot, ...]], values: Sequence[int]) -> list[Shape]:
    """A decoder's many caches have one shape, which is put together once."""
    distinct = {each: tuple([values[slot] for slot in each]) for each in set(slots)}
    return [distinct[each] for each in slots]
