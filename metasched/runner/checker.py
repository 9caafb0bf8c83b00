"""Whether a kernel's outputs are ones that the workload allows."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np

from metasched.errors import TuningWarning
from metasched.ir.language.laws import order_dependence
from metasched.ir.reference.evaluation import checked_arguments, run_stages
from metasched.ir.reference.operations import Array
from metasched.ir.reference.semantics import Interval
from metasched.ir.tensor import Reduction
from metasched.runner.tolerance.intervals import is_float, is_unknown, magnitude
from metasched.runner.tolerance.semantics import Tolerant
from metasched.runner.tolerance.ties import Ties, needed_for_ties
from metasched.runner.tolerance.winograd import EITHER_WAY, with_winograd_error
from metasched.workload import Workload

_CHUNK = 1 << 16
_SHARP_WIDTH = 1 / 32


class Expectation:
    """The least and greatest value that each output element may take, for these inputs.

    Making one runs the reference, and raises what it raises. Each check is then one pass. With
    `winograd`, it is for schedules that use that algorithm, and allows their greater error.
    """

    def __init__(
        self,
        workload: Workload,
        arrays: Sequence[object],
        dims: Mapping[str, int] | None = None,
        *,
        winograd: bool = False,
    ) -> None:
        inputs, sizes = checked_arguments(workload, arrays, dims)
        values: list[Array | Interval] = [*inputs]
        if winograd:
            workload, values = with_winograd_error(workload), [*inputs, EITHER_WAY]
        wanted = set(workload.outputs).union(*map(needed_for_ties, workload.outputs))
        tensors = run_stages(workload, values, sizes, Tolerant(), wanted)
        self._names = [workload.names[tensor] for tensor in workload.outputs]
        self._allowed = [tensors[tensor] for tensor in workload.outputs]
        self._ties = [
            Ties(tensor, tensors, sizes) if needed_for_ties(tensor) and allowed[1:] else None
            for tensor, allowed in zip(workload.outputs, self._allowed, strict=True)
        ]
        self._has_nan = [is_float(x) and bool(np.isnan(x).any()) for x, *_ in self._allowed]

    def mismatch(self, outputs: Array | Sequence[Array]) -> str | None:
        """What is wrong with the outputs, given as a kernel returns them; None if nothing is."""
        listed = outputs if isinstance(outputs, tuple | list) else [outputs]
        if len(listed) != len(self._allowed):
            return f"there are {len(listed)} outputs, not {len(self._allowed)}"
        for name, output, allowed, ties in zip(
            self._names, listed, self._allowed, self._ties, strict=True
        ):
            with np.errstate(all="ignore"):
                problem = _problem(np.asarray(output), allowed, ties)
            if problem:
                return f"output {name!r} {problem}"
        return None

    def poison(self, outputs: Sequence[Array]) -> None:
        """Fill the outputs with wrong values, so that an element left unwritten shows."""
        for output, (low, *_), has_nan in zip(outputs, self._allowed, self._has_nan, strict=True):
            if not is_float(low):
                np.invert(low, out=output)
                continue
            output.fill(np.nan)
            if has_nan:
                output[np.isnan(low)] = 1

    @property
    def sharpness(self) -> float:
        """The share of elements that a check pins to a number, in the output where it is least."""
        return min(_narrow_share(each, _SHARP_WIDTH) for each in self._allowed)

    @property
    def discernment(self) -> float:
        """Likewise, the share that could not be left at zero or doubled without a check failing."""
        return min(_narrow_share(each, 1 / 2) for each in self._allowed)


def ordered_reducer(workload: Workload) -> str | None:
    """Names a reducer that is not commutative, if the workload has one."""
    for definition in workload.definitions:
        combiner = definition.value.combiner if isinstance(definition.value, Reduction) else None
        if combiner and (example := order_dependence(combiner)):
            stage = workload.names[definition]
            return f"the reducer of stage {stage!r} is not commutative: {example}"
    return None


def warn_of_ordered_reducer(workload: Workload, stacklevel: int) -> None:
    """A check on one set of data can miss that such a reducer was reordered."""
    if problem := ordered_reducer(workload):
        warnings.warn(
            f"{problem}. Schedules may combine terms in any order. Tuning drops those that go "
            "wrong on its data, but the winner may still go wrong on yours. Make the reducer "
            "commutative, as by carrying each term's position along",
            TuningWarning,
            stacklevel + 1,
        )


def _problem(output: Array, allowed: Interval, ties: Ties | None) -> str | None:
    low = allowed[0]
    if (output.shape, output.dtype) != (low.shape, low.dtype):
        return f"is {output.dtype}{list(output.shape)}, not {low.dtype}{list(low.shape)}"
    flat, ends = output.ravel(), tuple(end.ravel() for end in allowed)
    count, first = 0, 0
    for start in range(0, flat.size, _CHUNK):
        part = slice(start, start + _CHUNK)
        wrong = _outside(flat[part], tuple(end[part] for end in ends))
        if wrong.size and not count:
            first = start + int(wrong[0])
        count += wrong.size
    if count:
        least, greatest = str(ends[0][first]), str(ends[-1][first])
        expected = f"not {least}" if least == greatest else f"not in [{least}, {greatest}]"
    elif ties and (losers := ties.losers(flat)).size:
        count, first, expected = losers.size, int(losers[0]), "an index whose value does not win"
    else:
        return None
    place = [int(index) for index in np.unravel_index(first, low.shape)]
    return f"has {count} of {flat.size} elements wrong: {place} is {flat[first]!s}, {expected}"


def _outside(values: Array, allowed: Interval) -> Array:
    """The positions of the values that are not allowed."""
    if len(allowed) > 1 and values.itemsize > 2:
        plainly_right = (allowed[0] <= values) & (values <= allowed[1])
    else:  # Bits compare fast even for 16-bit floats, whose intervals seldom have an inside.
        bits = f"u{values.itemsize}"
        plainly_right = values.view(bits) == allowed[0].view(bits)
        if len(allowed) > 1:
            plainly_right |= values.view(bits) == allowed[1].view(bits)
    if plainly_right.all():
        return np.empty(0, np.intp)
    doubtful = np.flatnonzero(~plainly_right)
    if values.dtype == bool:
        return doubtful
    values, allowed = values[doubtful], tuple(end[doubtful] for end in allowed)
    right = (allowed[0] <= values) & (values <= allowed[-1])
    right |= np.isnan(values) & (np.isnan(allowed[0]) | is_unknown(allowed))
    return np.asarray(doubtful[~right])


def _narrow_share(allowed: Interval, relative_width: float) -> float:
    size = allowed[0].size
    if not size:
        return 1.0
    sample = np.random.default_rng(0).integers(0, size, _CHUNK) if size > _CHUNK else slice(None)
    ends = tuple(end.ravel()[sample].astype(np.float64) for end in allowed)
    with np.errstate(all="ignore"):
        width = ends[-1] - ends[0]
        narrow = np.isfinite(width) & (width <= relative_width * magnitude(ends))
    return float(np.mean((ends[0] == ends[-1]) | narrow))
