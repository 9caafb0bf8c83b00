"""Checking a workload whose whole reference would take much of a search's time.

Each output is cut into cells, and the reference computes a cell only when it is asked for. A few
are asked for at the start. The rest of a candidate's output is compared with that of the last one
that passed, and wherever the two differ by more than rounding, the reference decides.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from metasched.errors import BoundsError
from metasched.integers import ceil_div
from metasched.ir.bounds.safety import obligations
from metasched.ir.dtypes import DType
from metasched.ir.reference.evaluation import run_stages
from metasched.ir.reference.operations import Array
from metasched.ir.reference.semantics import Interval
from metasched.ir.reference.slicing import Slice
from metasched.ir.reference.stage import Box
from metasched.ir.sizes import tensor_shape
from metasched.ir.tensor import Tensor
from metasched.runner.allowed import Allowed
from metasched.runner.tolerance.semantics import Tolerant
from metasched.runner.tolerance.ties import needed_for_ties
from metasched.runtime.bounds import find_fault
from metasched.workload import Workload

MOST_WORK = 1 << 28
"""A reference of up to this many steps, which take about a second, is computed whole."""

_CELLS_IN_MOST_WORK = 16
_FIRST_CELLS = 5
_LEAST_SAVING = 0.9
_CHUNK = 1 << 16

Shape = tuple[int, ...]
_Cell = tuple[int, ...]


def cell_shapes(workload: Workload, dims: Mapping[str, int]) -> list[Shape] | None:
    """For each output. None if the whole reference is quick, or if cells would save little."""
    shapes = [tensor_shape(workload, output, dims) for output in workload.outputs]
    outputs = list(zip(workload.outputs, shapes, strict=True))

    def work(output: Tensor, cell: Shape) -> int:
        """Of the last cell, which reads the most where a mask is causal."""
        shape = tensor_shape(workload, output, dims)
        box = tuple(range(size - side, size) for size, side in zip(shape, cell, strict=True))
        return Slice(workload, dims, output, box).work

    whole_work = max(work(output, shape) for output, shape in outputs)
    if whole_work <= MOST_WORK or any(0 in shape for shape in shapes):
        return None
    cells = []
    for output, cell in outputs:
        while (now := work(output, cell)) > MOST_WORK // _CELLS_IN_MOST_WORK:
            least, halved = min(((work(output, x), x) for x in _halvings(cell)), default=(now, ()))
            if least > _LEAST_SAVING * now:
                break
            cell = halved
        cells.append(cell)
    first_work = _FIRST_CELLS * sum(map(work, workload.outputs, cells))
    return cells if first_work < whole_work / 2 else None


def require_safe_reads(
    workload: Workload, inputs: Sequence[Array], dims: Mapping[str, int]
) -> None:
    """The whole reference would have met a bad index by itself."""
    for definition in workload.definitions:
        for owed in obligations(definition, workload.dims):
            if fault := find_fault(owed, workload, dims, inputs.__getitem__):
                raise BoundsError(f"{owed.describe(workload.names)}: {fault}")


class SampledOutput:
    """It has the methods of `Allowed`, for a whole output."""

    def __init__(
        self,
        workload: Workload,
        inputs: Sequence[Array | Interval],
        dims: Mapping[str, int],
        output: Tensor,
        cell_shape: Shape,
        semantics: Tolerant,
    ) -> None:
        self._semantics = semantics
        self._workload, self._inputs, self._dims, self._output = workload, inputs, dims, output
        self._shape, self._cell_shape = tensor_shape(workload, output, dims), cell_shape
        self._grid = tuple(map(ceil_div, self._shape, cell_shape))
        self._cells: dict[_Cell, Allowed] = {}
        self._last_passed: Array | None = None
        self._trusted_difference = 0.0
        # Tails and borders lie in the first and the last cell.
        count = math.prod(self._grid)
        drawn = np.random.default_rng(0).integers(0, count, _FIRST_CELLS - 2)
        for number in (0, count - 1, *drawn):
            self._allowed_in(tuple(map(int, np.unravel_index(number, self._grid))))

    def problem(self, output: Array) -> str | None:
        for allowed in self._cells.values():
            if problem := allowed.problem(output):
                return problem
        for cell, difference in self._doubtful_cells(output):
            if difference <= self._trusted_difference:
                break
            allowed = self._allowed_in(cell)
            if problem := allowed.problem(output):
                return problem
            if self._last_passed is not None and not allowed.problem(self._last_passed):
                # Both are right, so rounding alone can make two schedules differ by this much.
                self._trusted_difference = min(4 * difference, _most_trusted(self._output.dtype))
        self._last_passed = output.copy()
        return None

    def problem_anywhere(self, output: Array) -> str | None:
        """By the reference alone, one cell at a time."""
        problems = (self._computed(cell).problem(output) for cell in np.ndindex(*self._grid))
        return next(filter(None, problems), None)

    def poison(self, output: Array) -> None:
        if self._output.dtype.is_float:
            output.fill(np.nan)
        elif self._last_passed is not None:
            np.invert(self._last_passed, out=output)
        else:
            output.fill(1 if output.dtype == bool else 0x55)
        for allowed in self._cells.values():
            allowed.poison(output)

    def narrow_share(self, relative_width: float) -> float:
        return float(np.mean([each.narrow_share(relative_width) for each in self._cells.values()]))

    def _doubtful_cells(self, output: Array) -> list[tuple[_Cell, float]]:
        """Those not computed yet, each with its largest difference, in falling order."""
        largest = np.zeros(self._grid)
        if self._last_passed is None:
            differences = _nans(output)
        else:
            differences = _differences(output, self._last_passed, self._trusted_difference)
        for positions, sizes in differences:
            point = np.unravel_index(positions, self._shape)
            np.maximum.at(largest, tuple(map(np.floor_divide, point, self._cell_shape)), sizes)
        cells = [tuple(map(int, cell)) for cell in np.argwhere(largest)]
        doubtful = [(cell, float(largest[cell])) for cell in cells if cell not in self._cells]
        doubtful.sort(key=lambda pair: -pair[1])
        # If the first few NaNs are right, the next candidate may confirm the others.
        return doubtful[:_FIRST_CELLS] if self._last_passed is None else doubtful

    def _allowed_in(self, cell: _Cell) -> Allowed:
        if cell not in self._cells:
            self._cells[cell] = self._computed(cell)
        return self._cells[cell]

    def _computed(self, cell: _Cell) -> Allowed:
        sides = zip(cell, self._cell_shape, self._shape, strict=True)
        box: Box = tuple(range(n * side, min((n + 1) * side, size)) for n, side, size in sides)
        workload, output = self._workload, self._output
        boxes = Slice(workload, self._dims, output, box).boxes
        wanted = {output, *needed_for_ties(output)}
        scope = run_stages(workload, self._inputs, self._dims, self._semantics, wanted, boxes)
        return Allowed(output, scope)


def _most_trusted(dtype: DType) -> float:
    """However loose a tolerance has proved to be, a larger difference is still looked into."""
    return {DType.FLOAT16: 2.0**-9, DType.BFLOAT16: 2.0**-6}.get(dtype, 2.0**-12)


def _halvings(shape: Shape) -> Iterator[Shape]:
    for axis, size in enumerate(shape):
        if size > 1:
            yield (*shape[:axis], ceil_div(size, 2), *shape[axis + 1 :])


def _nans(output: Array) -> Iterator[tuple[Array, Array]]:
    """Poison is NaN, in the outputs and in scratch."""
    positions = np.flatnonzero(output != output)
    yield positions, np.full(positions.size, math.inf)


def _differences(a: Array, b: Array, least: float) -> Iterator[tuple[Array, Array]]:
    """Flat positions, and by how much the arrays differ there, as a share of the values' size.

    The typical size of the values nearby counts too, since a sum's error does not shrink when its
    terms cancel. Any difference between integers, and one with a NaN or an infinity, is infinite.
    """
    flat_a, flat_b, bits = a.ravel(), b.ravel(), f"u{a.itemsize}"
    for start in range(0, a.size, _CHUNK):
        x, y = flat_a[start : start + _CHUNK], flat_b[start : start + _CHUNK]
        if np.array_equal(x.view(bits), y.view(bits)):
            continue
        if a.dtype.kind in "iub":
            shares = np.where(x == y, 0, math.inf)
        else:
            x, y = (each.astype(np.promote_types(each.dtype, np.float32)) for each in (x, y))
            with np.errstate(all="ignore"):
                sizes = np.abs(y)
                shares = np.abs(x - y) / (sizes + np.median(np.nan_to_num(sizes[::61])))
            shares[np.isnan(shares)] = math.inf
            shares[(x == y) | (np.isnan(x) & np.isnan(y))] = 0
        positions = np.flatnonzero(shares > least)
        yield start + positions, shares[positions]
