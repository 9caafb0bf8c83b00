"""The inputs on which candidates are checked and timed."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from metasched.errors import ArgumentError, BoundsError
from metasched.ir.bounds.safety import obligations
from metasched.ir.dtypes import DType
from metasched.ir.nodes import Const, Node, loads_in
from metasched.ir.reference.evaluation import checked_arguments, with_sources
from metasched.ir.reference.recurrence import read_after_steps
from metasched.ir.reference.stage import product_factors
from metasched.ir.sizes import size_value, tensor_shape
from metasched.ir.tensor import Definition, Reduction, Tensor
from metasched.runner.checker import Expectation
from metasched.runner.indices import index_ranges
from metasched.runner.sampling import cell_shapes
from metasched.runner.tolerance.factors import roundings_of
from metasched.runner.tolerance.winograd import convolved_tensors
from metasched.runtime.arrays import Array, aligned_copy, aligned_empty, as_array
from metasched.runtime.memory import bytes_of, require_memory
from metasched.workload import Workload, typical_dims

_SHARP_ENOUGH = 0.9
_DISCERNED = 0.25
_CHUNK = 1 << 20
_MOST_UPDATES = 16
# Small whole numbers make sums exact, so that one dropped term shows. Where they leave the result
# NaN or loosely bounded, as `log` does, the next range is tried.
_FLOAT_RANGES = ((0.5, 1.5), (0.0, 1 / 16))
# A recurrence of whole numbers explodes, and one of positive numbers saturates. It gets these
# fractions of whole numbers instead. Its states are never pinned down as closely as a sum.
_UNITS_FOR_STEPS = (1 / 8, 1 / 64)
_SHARP_ENOUGH_FOR_STEPS = 0.4
_WHOLE_NUMBERS = np.array([-3, -2, -1, 1, 2, 3], np.int8)

_Floats = tuple[float, float] | float
"""A range, or the unit of which small whole multiples are drawn."""


@dataclass(frozen=True, slots=True)
class Example:
    """Only the schedules that use Winograd, or round factors, get the looser expectation."""

    inputs: list[Array]
    dims: dict[str, int]
    expectation: Expectation
    loose_expectation: Expectation | None = None

    @property
    def sharpness(self) -> float:
        """Winograd's bound may be too wide to pin a sum, but a lost tile must show."""
        loose = self.loose_expectation
        return min(self.expectation.sharpness, loose.discernment / _DISCERNED if loose else 1)


def example_arrays(
    workload: Workload, given: Sequence[Any] | None
) -> tuple[list[Array] | None, dict[str, int]]:
    """The user's arrays, checked, and the sizes to tune at. Raises if they cannot fit."""
    arrays, dims = None, typical_dims(workload)
    if given is not None:
        if not isinstance(given, list | tuple) or len(given) != len(workload.inputs):
            names = ", ".join(workload.names[tensor] for tensor in workload.inputs)
            raise ArgumentError(f"inputs must be a list with an array for each of: {names}")
        pairs = zip(given, workload.inputs, strict=True)
        views = [as_array(value, tensor.dtype, workload.names[tensor]) for value, tensor in pairs]
        arrays, dims = checked_arguments(workload, views, None, dims)
    computed_whole = [] if cell_shapes(workload, dims) else workload.definitions
    stages = [bytes_of(workload, _held_whole(workload, each), dims) for each in computed_whole]
    # Beside each result, the checker holds the two ends of its tolerance.
    needed = bytes_of(workload, workload.inputs, dims) + 3 * max(stages, default=0)
    require_memory(workload, "tuning", max(needed, 3 * bytes_of(workload, workload.outputs, dims)))
    return arrays, dims


def _held_whole(workload: Workload, stage: Definition) -> Sequence[Tensor]:
    """The reference holds a step's stages for a few steps at a time."""
    if stage in workload.steps:
        return [tensor for tensor, every in read_after_steps(workload, stage).items() if every]
    return () if any(stage in inside for inside in workload.steps.values()) else stage.outputs


def make_example(
    workload: Workload, arrays: Sequence[Array] | None, dims: dict[str, int], seed: int
) -> Example:
    if arrays is not None:
        return _judged(workload, [aligned_copy(array) for array in arrays], dims, drawn=False)
    rng = np.random.default_rng(seed)
    best: Example | None = None
    for ranges in _ranges_to_try(workload, dims):
        inputs = [_draw(workload, each, dims, ranges.get(each), rng) for each in workload.inputs]
        whole = [each for each in workload.inputs if each.dtype.is_float and each not in ranges]
        random_signs = [each for each in whole if not each.values and not each.sorted]
        example = _judged(workload, inputs, dims, random_signs, drawn=True)
        if best is None or example.sharpness > best.sharpness:
            best = example
        if best.sharpness >= (_SHARP_ENOUGH_FOR_STEPS if workload.steps else _SHARP_ENOUGH):
            break
    assert best
    return best


def _ranges_to_try(workload: Workload, dims: Mapping[str, int]) -> Iterator[dict[Tensor, _Floats]]:
    """An input that is left out gets whole numbers."""
    if workload.steps:
        lengths = _lengths_of_weights(workload, dims)
        for unit in _UNITS_FOR_STEPS:
            # Then a product with weights is smaller than its other operand, and still exact.
            yield {x: unit / 2 ** max((n.bit_length() - 3) // 2, 0) for x, n in lengths.items()}
    yield {}
    # Positive factors make all of a convolution's results alike, and its bound wide.
    if workload.winograd and (others := set(workload.inputs) - convolved_tensors(workload)):
        yield dict.fromkeys(others, _FLOAT_RANGES[0])
    for floats in _FLOAT_RANGES:
        yield dict.fromkeys(workload.inputs, floats)


def _lengths_of_weights(workload: Workload, dims: Mapping[str, int]) -> dict[Tensor, int]:
    """For each input, the longest sum in which all steps share it as a factor, or else 1."""
    lengths = dict.fromkeys(workload.inputs, 1)
    for stage in workload.definitions:
        if isinstance(stage.value, Reduction) and stage.axes and product_factors(stage):
            for load in loads_in(stage.value.values):
                if stage.axes[0] not in load.variables:
                    sides = zip(load.args, tensor_shape(workload, load.source, dims), strict=True)
                    summed = [n for x, n in sides if not x.variables.isdisjoint(stage.value.axes)]
                    for source in with_sources(workload, [load.source]).intersection(lengths):
                        lengths[source] = max(lengths[source], math.prod(summed))
    return lengths


def _judged(
    workload: Workload,
    inputs: list[Array],
    dims: dict[str, int],
    random_signs: Collection[Tensor] = (),
    *,
    drawn: bool,
) -> Example:
    try:
        judged = partial(Expectation, workload, inputs, dims, cell_shapes(workload, dims))
        loose = None
        if workload.winograd or roundings_of(workload, tf32=workload.tf32):
            loose = judged(winograd=workload.winograd, random_signs=random_signs, rounded=True)
        return Example(inputs, dims, judged(), loose)
    except BoundsError as error:
        names = " or ".join(repr(workload.names[tensor]) for tensor in _steering_inputs(workload))
        if not names:
            raise BoundsError(f"the sizes for tuning, {dims}, break a bound: {error}") from None
        advice = (
            ". Give its placeholder values=(lo, hi), or pass arrays as inputs=" if drawn else ""
        )
        raise BoundsError(
            f"the tuning data for input {names} breaks a bound: {error}{advice}"
        ) from None


def runs_between_restores(workload: Workload) -> float:
    """How often a candidate may update its inputs in place before they must be as they were.

    A position that counts on would leave its tensor, and a decay would reach the subnormal floats.
    """
    if not workload.in_place:
        return math.inf
    updated = set(workload.in_place.values())
    owed = [each for definition in workload.definitions for each in obligations(definition)]
    conditions = with_sources(workload, {t for each in owed for x in each.path for t in x.reads})
    steers = not updated.isdisjoint([*_steering_inputs(workload), *conditions])
    return 1 if steers else _MOST_UPDATES


def _steering_inputs(workload: Workload) -> list[Tensor]:
    """The inputs on which an unproved index or length depends."""
    read: set[Tensor] = set()
    for definition in workload.definitions:
        for owed in obligations(definition):
            read.update(*(root.reads for root in (owed.subscript, *owed.extents.values())))
    steering = with_sources(workload, read)
    return [tensor for tensor in workload.inputs if tensor in steering]


def _draw(
    workload: Workload,
    tensor: Tensor,
    dims: Mapping[str, int],
    floats: _Floats | None,
    rng: np.random.Generator,
) -> Array:
    def bound(node: Node) -> Any:
        return node.value if isinstance(node, Const) else size_value(node, dims)

    dtype, stated = tensor.dtype, tensor.values and tuple(map(bound, tensor.values))
    array = aligned_empty(tensor_shape(workload, tensor, dims), dtype.numpy)
    if stated and array.size and stated[0] >= stated[1]:
        raise ArgumentError(
            f"the values of {workload.names[tensor]!r} are empty at the sizes {dims}"
        )
    indices = index_ranges(workload, dims).get(tensor) if dtype.is_integer and not stated else None
    flat = array.reshape(-1)
    for start in range(0, flat.size, _CHUNK):
        part = flat[start : start + _CHUNK]
        if not dtype.is_float:
            low, high = stated or indices or _integer_range(dtype)
            part[:] = rng.integers(low, high, part.size, np.uint64 if high > 1 << 63 else np.int64)
        elif ends := stated or (isinstance(floats, tuple) and floats):
            low, high = ends
            part[:] = rng.uniform(low, high, part.size)
            part[part >= high] = low  # Rounding may reach the open end.
        else:
            part[:] = rng.choice(_WHOLE_NUMBERS * np.float32(floats or 1), part.size)
    if tensor.sorted:
        flat.sort()
    return array


def _integer_range(dtype: DType) -> tuple[int, int]:
    low, high = dtype.limits
    return max(low, -128), min(high + 1, 256 if low == 0 else 128)
