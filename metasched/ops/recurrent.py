"""Recurrent layers, with the shapes and the order of gates that PyTorch has."""

from collections.abc import Sequence

from metasched.errors import WorkloadError
from metasched.ir.expr import Expr, as_expr
from metasched.ir.language import reductions
from metasched.ir.language.compute import compute
from metasched.ir.language.elementwise import sigmoid, tanh
from metasched.ir.tensor import Tensor
from metasched.ops.checks import require_rank, require_shape
from metasched.ops.formulas import recurrent as formulas
from metasched.ops.formulas.precision import float_type, product
from metasched.ops.formulas.readers import Inlined, Reader
from metasched.ops.formulas.recurrent import RecurrentLayer, Unrolled


def lstm(
    x: Tensor,
    input_weight: Tensor,
    state_weight: Tensor,
    bias: Tensor | None = None,
    *,
    initial: tuple[Tensor, Tensor] | None = None,
    lengths: Tensor | None = None,
    name: str = "lstm",
) -> tuple[Tensor, Tensor, Tensor]:
    """The outputs `[time, batch, directions * units]`, the last hidden state, and the last cell.

    `x` is `[time, batch, features]`. The weights are `[directions, 4 * units, features]` and
    `[directions, 4 * units, units]`, with the input gate first, then the forget gate, the candidate
    and the output gate. A second direction runs backwards. `bias` is `[directions, 4 * units]`.

    The two parts of a state are `[directions, batch, units]`, and start from `initial` or 0. Each
    sequence ends at its item of `lengths`: its state rests there, and its later outputs are 0.
    """
    if initial is not None and not (isinstance(initial, Sequence) and len(initial) == 2):
        raise WorkloadError(f"{name}: initial must be a pair of the hidden state and the cell")
    layer = _layer(name, 4, x, input_weight, state_weight, bias, lengths)
    state = [_initial(layer, each) for each in initial or (None, None)]
    outputs, hidden, cell = _results(layer, formulas.lstm(layer, state, "ifco"), x)
    return outputs, hidden, cell


def gru(
    x: Tensor,
    input_weight: Tensor,
    state_weight: Tensor,
    bias: Tensor | None = None,
    state_bias: Tensor | None = None,
    *,
    initial: Tensor | None = None,
    lengths: Tensor | None = None,
    name: str = "gru",
) -> tuple[Tensor, Tensor]:
    """The outputs and the last hidden state. The shapes are those of `lstm`, with 3 in place of 4.

    The reset gate comes first, then the update gate and the candidate. The reset gate scales the
    candidate's part of `state @ state_weight.T + state_bias`.
    """
    layer = _layer(name, 3, x, input_weight, state_weight, bias, lengths)
    state, by_gate = [_initial(layer, initial)], None
    if state_bias is not None:
        require_shape(name, state_bias, state_weight.shape[:2])
        by_gate = Inlined(lambda at: state_bias[at[0], at[1] * layer.units + at[2]])
    outputs, hidden = _results(
        layer, formulas.gru(layer, state, "rz", by_gate, resets_sums=True), x
    )
    return outputs, hidden


def _layer(
    name: str,
    gates: int,
    x: Tensor,
    input_weight: Tensor,
    state_weight: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
) -> RecurrentLayer:
    require_rank(name, x, 3)
    require_rank(name, state_weight, 3)
    (steps, batch, features), (directions, _, units) = x.shape, state_weight.shape
    if not isinstance(directions, int) or directions not in (1, 2):
        raise WorkloadError(f"{name}: the weights must have 1 or 2 directions, not {directions}")
    require_shape(name, state_weight, (directions, gates * units, units))
    require_shape(name, input_weight, (directions, gates * units, features))
    if bias is not None:
        require_shape(name, bias, (directions, gates * units))
    if lengths is not None:
        require_shape(name, lengths, (batch,))
        if not lengths.dtype.is_integer:
            raise WorkloadError(f"{name}: lengths must be integers, not {lengths.dtype}")
    dtype = float_type(x).computed_as

    def project(t: Expr, b: Expr, d: Expr, j: Expr) -> Expr:
        k = reductions.reduce_axis(features, "k")
        total = reductions.sum(product(x[t, b, k], input_weight[d, j, k], dtype), k)
        return total if bias is None else total + bias[d, j].astype(dtype)

    projected = compute((steps, batch, directions, gates * units), project, f"{name}_projected")
    return RecurrentLayer(
        name,
        steps,
        batch,
        units,
        dtype,
        Inlined(lambda at: projected[[*at[:3], at[3] * units + at[4]]]),
        Inlined(lambda at: state_weight[at[0], at[2] * units + at[3], at[1]]),
        backwards=[False, True][:directions],
        activations=[[sigmoid, tanh, tanh]] * directions,
        lengths=lengths,
    )


def _initial(layer: RecurrentLayer, given: Tensor | None) -> Reader:
    if given is None:
        return Inlined(lambda at: as_expr(0.0))
    require_shape(layer.name, given, (len(layer.backwards), layer.batch, layer.units))
    return given


def _results(layer: RecurrentLayer, unrolled: Unrolled, x: Tensor) -> list[Tensor]:
    dtype, units, directions = float_type(x), layer.units, len(layer.backwards)

    def output(t: Expr, b: Expr, j: Expr) -> Expr:
        at = [t, b, j // units, j % units] if directions > 1 else [t, b, 0, j]
        return unrolled.outputs[at].astype(dtype)

    def rounded(final: Tensor) -> Tensor:
        return layer.stage("final", lambda at: final[at].astype(dtype))

    outputs = compute(
        (layer.steps, layer.batch, directions * units), output, f"{layer.name}_outputs"
    )
    return [outputs, *(each if each.dtype is dtype else rounded(each) for each in unrolled.finals)]
