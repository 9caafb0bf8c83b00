"""Recurrent layers, as one product for the inputs of all steps and one recurrence behind it."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from metasched.errors import ModelError
from metasched.ir.dtypes import DType
from metasched.ir.language.elementwise import where
from metasched.ir.open_sizes import Size
from metasched.model.builder.fitting import fits
from metasched.model.builder.operations import broadcast, pointwise, staged, widened
from metasched.model.builder.products import matmul
from metasched.model.builder.views import along, matrix_transpose, reshape, transpose
from metasched.model.graph.buffers import Kind, Shape, TensorView, constant
from metasched.ops.formulas import recurrent as formulas
from metasched.ops.formulas.readers import Reader
from metasched.ops.formulas.recurrent import Activation, RecurrentLayer, Unrolled

_Cell = Callable[[RecurrentLayer, Sequence[Reader], Reader | None], Unrolled]
"""From the layer, its initial state, and a parameter for each gate of each unit."""


@dataclass(frozen=True, slots=True)
class Recurrent:
    """Each method gives the outputs, `[time, batch, direction, unit]`, and then the final state.

    `x` is `[time, batch, feature]`. `input_weights` and `state_weights` have a matrix for each
    direction, with a row for each unit of each gate, and the biases a number for each such row.
    The parts of a state are `[direction, batch, unit]`, and None stands for zeros. So does the
    final state of a sequence of length 0. The other fields are those of a `RecurrentLayer`.
    """

    x: TensorView
    input_weights: TensorView
    state_weights: TensorView
    input_bias: TensorView | None
    state_bias: TensorView | None
    initial: Sequence[TensorView | None]
    lengths: TensorView | None
    backwards: Sequence[bool]
    activations: Sequence[Sequence[Activation]]
    limit: float | None

    def lstm(
        self, order: str, peepholes: TensorView | None, *, couples_gates: bool
    ) -> list[TensorView]:
        """`peepholes` are in the `order` of the gates, whose last must be the candidate."""

        def cell(layer: RecurrentLayer, initial: Sequence[Reader], seen: Reader | None) -> Unrolled:
            return formulas.lstm(layer, initial, order, seen, couples_gates=couples_gates)

        return self._with_one_bias()._results(cell, 4, self._by_gate("peepholes", peepholes, 3))

    def gru(self, order: str, *, resets_sums: bool) -> list[TensorView]:
        def cell(layer: RecurrentLayer, initial: Sequence[Reader], bias: Reader | None) -> Unrolled:
            return formulas.gru(layer, initial, order, bias, resets_sums=resets_sums)

        return self._results(cell, 3, self._by_gate("bias", self.state_bias, 3))

    def plain(self) -> list[TensorView]:
        layer = self._with_one_bias()
        return layer._results(lambda each, initial, _: formulas.plain(each, initial), 1, None)

    @property
    def _units(self) -> Size:
        return self.state_weights.shape[-1]

    def _with_one_bias(self) -> "Recurrent":
        """The sum of the two is added outside the loop."""
        if not (self.input_bias and self.state_bias):
            return replace(self, input_bias=self.input_bias or self.state_bias, state_bias=None)
        bias = pointwise(operator.add, widened(self.input_bias), widened(self.state_bias))
        return replace(self, input_bias=bias, state_bias=None)

    def _by_gate(self, name: str, x: TensorView | None, gates: int) -> TensorView | None:
        directions = len(self.backwards)
        rows = x and _checked(name, x, (directions, gates * self._units))
        return rows and reshape(rows, (directions, gates, self._units))

    def _projected(self, gates: int) -> TensorView:
        steps, batch, features = self.x.shape
        directions, rows = len(self.backwards), gates * self._units
        weights = _checked("weights", self.input_weights, (directions, rows, features))
        columns = matrix_transpose(reshape(weights, (directions * rows, features)))
        sums = matmul(self.x, columns, self.x.dtype.computed_as)
        if bias := self._by_gate("bias", self.input_bias, gates):
            sums = pointwise(operator.add, sums, reshape(bias, (bias.size,)))
        return reshape(sums, (steps, batch, directions, gates, self._units))

    def _results(self, cell: _Cell, gates: int, parameter: TensorView | None) -> list[TensorView]:
        steps, batch, _ = self.x.shape
        directions, units, dtype = len(self.backwards), self._units, self.x.dtype
        state_shape = directions, batch, units
        zeros = broadcast(constant(0, dtype), state_shape)
        initial = [_checked("initial state", each or zeros, state_shape) for each in self.initial]
        rows = _checked("recurrent weights", self.state_weights, (directions, gates * units, units))
        weights = transpose(reshape(rows, (directions, gates, units, units)), (0, 3, 1, 2))
        lengths = self.lengths and replace(
            _checked("lengths", self.lengths, (batch,)), values=(0, steps + 1)
        )

        def build(_: Mapping[int, DType], *readers: Reader) -> list[Reader]:
            projected, matrices, *rest = readers
            given_lengths = rest.pop(0) if lengths else None
            given_parameter = rest.pop(0) if parameter else None
            layer = RecurrentLayer(
                "recurrence",
                steps,
                batch,
                units,
                dtype.computed_as,
                projected,
                matrices,
                self.backwards,
                self.activations,
                given_lengths,
                self.limit,
            )
            outputs, finals = cell(layer, rest, given_parameter)
            return [outputs, *finals]

        operands = [self._projected(gates), weights, *filter(None, (lengths, parameter)), *initial]
        shapes = [(steps, batch, directions, units), *[state_shape] * len(initial)]
        # Each step reads all the weights, so no work before it may be moved into it.
        outputs, *finals = staged(Kind.WINDOW, operands, build, [(x, dtype) for x in shapes])
        if lengths:
            by_row = along(lengths, 1, len(state_shape))
            finals = [pointwise(lambda v, n: where(n > 0, v, 0), each, by_row) for each in finals]
        return [outputs, *finals]


def _checked(name: str, x: TensorView, shape: Shape) -> TensorView:
    if not fits(x.shape, shape):
        raise ModelError(f"the shape of its {name} is {x.shape}, but must be {shape}")
    return x
