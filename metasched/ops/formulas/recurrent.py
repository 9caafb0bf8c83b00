"""Recurrent layers: the LSTM, the GRU and the plain cell.

The caller projects the inputs of all steps in one product. The directions are an axis of one
recurrence, and never meet in it, so each can have a thread. A state is `[direction, batch, unit]`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from metasched.ir.dtypes import DType
from metasched.ir.expr import Expr
from metasched.ir.language import reductions
from metasched.ir.language.compute import compute
from metasched.ir.language.elementwise import clip, where
from metasched.ir.language.recurrence import recurrence
from metasched.ir.tensor import Size, Tensor
from metasched.ops.formulas.precision import product
from metasched.ops.formulas.readers import Inlined, Point, Reader

Activation = Callable[[Expr], Expr]
_State = tuple[Tensor, ...]


class Unrolled(NamedTuple):
    """`outputs` are `[time, batch, direction, unit]`, and 0 beyond a sequence's length."""

    outputs: Reader
    finals: _State


@dataclass(frozen=True, slots=True)
class RecurrentLayer:
    """What all cells share. They compute in `dtype`.

    `projected` is `[time, batch, direction, gate, unit]`, and `weights`, which multiply the hidden
    state, are `[direction, source unit, gate, unit]`. `backwards` and `activations` have an item
    for each direction. The input of a gate's activation is clipped at `limit`.
    """

    name: str
    steps: Size
    batch: Size
    units: Size
    dtype: DType
    projected: Reader
    weights: Reader
    backwards: Sequence[bool]
    activations: Sequence[Sequence[Activation]]
    lengths: Reader | None = None
    limit: float | None = None

    def unrolled(
        self, cell: Callable[[Expr, _State], _State], initial: Sequence[Reader]
    ) -> Unrolled:
        """`cell(step, state)` gives the next state. Its first part is the hidden state."""

        def step(t: Expr, state: _State) -> tuple[_State, Tensor]:
            following = cell(t, state)
            return following, following[0]

        def start(given: Reader) -> Tensor:
            return self.stage("initial", lambda at: given[at].astype(self.dtype))

        finals, hidden = recurrence(self.steps, step, tuple(map(start, initial)), name=self.name)

        def output(at: Point) -> Expr:
            time, row, direction, unit = at
            # To count from the other end is its own inverse, so this is the time's step.
            value: Expr = hidden[self._time(time, direction), direction, row, unit]
            return where(time < self.lengths[[row]], value, 0) if self.lengths else value

        return Unrolled(Inlined(output), finals)

    def stage(self, name: str, element: Callable[[Point], Expr]) -> Tensor:
        """One in the shape of a state."""
        shape = len(self.backwards), self.batch, self.units
        return compute(shape, lambda d, b, j: element([d, b, j]), f"{self.name}_{name}")

    def updated(self, name: str, t: Expr, old: Tensor, new: Callable[[Point], Expr]) -> Tensor:
        """A part of the next state. It rests while the time is beyond its sequence's length."""

        def element(at: Point) -> Expr:
            if not self.lengths:
                return new(at)
            direction, row, _ = at
            return where(self._time(t, direction) < self.lengths[[row]], new(at), old[at])

        return self.stage(name, element)

    def sums(self, hidden: Tensor, gates: range) -> Callable[[Point, int], Expr]:
        """One product for these gates. It gives the sum for a point of the state and a gate."""

        def element(d: Expr, b: Expr, g: Expr, j: Expr) -> Expr:
            k = reductions.reduce_axis(self.units, "k")
            weight = self.weights[[d, k, g + gates.start, j]]
            return reductions.sum(product(hidden[d, b, k], weight, self.dtype), k)

        shape = len(self.backwards), self.batch, len(gates), self.units
        sums = compute(shape, element, f"{self.name}_sums")
        return lambda at, gate: sums[at[0], at[1], gate - gates.start, at[2]]

    def given(self, t: Expr, at: Point, gate: int) -> Expr:
        """What the input of this step adds to a gate."""
        direction, row, unit = at
        projected = self.projected[[self._time(t, direction), row, direction, gate, unit]]
        return projected.astype(self.dtype)

    def gated(self, number: int, at: Point, x: Expr) -> Expr:
        limited = x if self.limit is None else clip(x, -self.limit, self.limit)
        return self.activated(number, at, limited)

    def activated(self, number: int, at: Point, x: Expr) -> Expr:
        return _by_direction(at[0], [each[number](x) for each in self.activations])

    def _time(self, t: Expr, direction: Expr) -> Expr:
        times = [self.steps - 1 - t if each else t for each in self.backwards]
        return _by_direction(direction, times)


def lstm(
    layer: RecurrentLayer,
    initial: Sequence[Reader],
    order: str,
    peepholes: Reader | None = None,
    *,
    couples_gates: bool = False,
) -> Unrolled:
    """The state is the hidden one and the cell. The activations serve gates, candidate and output.

    `order` lists the input, forget and output gates and the candidate, as in "ifco". `peepholes`
    are `[direction, gate, unit]`. With `couples_gates`, it forgets as much as it takes in.
    """

    def cell(t: Expr, state: _State) -> _State:
        hidden, memory = state
        sums = layer.sums(hidden, range(4))

        def total(at: Point, letter: str) -> Expr:
            return layer.given(t, at, order.index(letter)) + sums(at, order.index(letter))

        def gate(at: Point, letter: str, seen: Tensor) -> Expr:
            x = total(at, letter)
            if peepholes:
                x += peepholes[[at[0], order.index(letter), at[2]]] * seen[at]
            return layer.gated(0, at, x)

        def remember(at: Point) -> Expr:
            taken = gate(at, "i", memory)
            kept = 1 - taken if couples_gates else gate(at, "f", memory)
            return kept * memory[at] + taken * layer.gated(1, at, total(at, "c"))

        def show(at: Point) -> Expr:
            return gate(at, "o", new_memory) * layer.activated(2, at, new_memory[at])

        new_memory = layer.updated("cell", t, memory, remember)
        return layer.updated("hidden", t, hidden, show), new_memory

    return layer.unrolled(cell, initial)


def gru(
    layer: RecurrentLayer,
    initial: Sequence[Reader],
    order: str,
    bias: Reader | None,
    *,
    resets_sums: bool,
) -> Unrolled:
    """The activations serve the gates and the candidate.

    `order` is "rz" if the reset gate comes before the update gate, and else "zr". The candidate is
    third. With `resets_sums`, the reset gate scales the candidate's sums and their `bias`, which is
    `[direction, gate, unit]`. Without, it scales the hidden state, which takes a second product.
    """
    candidate = 2

    def cell(t: Expr, state: _State) -> _State:
        (hidden,) = state
        sums = layer.sums(hidden, range(3 if resets_sums else 2))

        def biased(x: Expr, at: Point, gate: int) -> Expr:
            return x + bias[[at[0], gate, at[2]]] if bias else x

        def gate(at: Point, letter: str) -> Expr:
            number = order.index(letter)
            total = layer.given(t, at, number) + biased(sums(at, number), at, number)
            return layer.gated(0, at, total)

        if resets_sums:
            candidate_sums = sums
        else:
            reset = layer.stage("reset", lambda at: gate(at, "r") * hidden[at])
            candidate_sums = layer.sums(reset, range(candidate, candidate + 1))

        def mix(at: Point) -> Expr:
            recalled = biased(candidate_sums(at, candidate), at, candidate)
            recalled = gate(at, "r") * recalled if resets_sums else recalled
            proposed = layer.gated(1, at, layer.given(t, at, candidate) + recalled)
            kept = gate(at, "z")
            return (1 - kept) * proposed + kept * hidden[at]

        return (layer.updated("hidden", t, hidden, mix),)

    return layer.unrolled(cell, initial)


def plain(layer: RecurrentLayer, initial: Sequence[Reader]) -> Unrolled:
    """Elman's cell, which is one activation of one sum."""

    def cell(t: Expr, state: _State) -> _State:
        (hidden,) = state
        sums = layer.sums(hidden, range(1))

        def activate(at: Point) -> Expr:
            return layer.gated(0, at, layer.given(t, at, 0) + sums(at, 0))

        return (layer.updated("hidden", t, hidden, activate),)

    return layer.unrolled(cell, initial)


def _by_direction(direction: Expr, values: Sequence[Expr]) -> Expr:
    first, last = values[0], values[-1]
    return first if first.node is last.node else where(direction == 0, first, last)
