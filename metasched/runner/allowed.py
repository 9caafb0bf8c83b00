"""What one box of an output may hold."""

from typing import Any

import numpy as np

from metasched.ir.reference.operations import Array
from metasched.ir.reference.points import Scope
from metasched.ir.reference.semantics import Interval
from metasched.ir.tensor import Tensor
from metasched.runner.tolerance.intervals import is_float, is_unknown, magnitude
from metasched.runner.tolerance.ties import needed_for_ties, ties_of

_CHUNK = 1 << 16


class Allowed:
    """The box is the part of the output that the `scope` holds. Methods take the whole output."""

    def __init__(self, output: Tensor, scope: Scope) -> None:
        self._ends = scope.tensors[output]
        low = self._ends[0]
        self._origin = scope.origins.get(output, (0,) * low.ndim)
        sides = zip(self._origin, low.shape, strict=True)
        # With the ellipsis, even a scalar output gives a view.
        self._box: Any = (*(slice(first, first + size) for first, size in sides), ...)
        self._ties = ties_of(output, scope) if needed_for_ties(output) and self._ends[1:] else None
        self._has_nan = is_float(low) and bool(np.isnan(low).any())

    def problem(self, output: Array) -> str | None:
        part = output[self._box]
        flat, ends = part.ravel(), tuple(end.ravel() for end in self._ends)
        count, first = 0, 0
        with np.errstate(all="ignore"):
            for start in range(0, flat.size, _CHUNK):
                chunk = slice(start, start + _CHUNK)
                wrong = _outside(flat[chunk], tuple(end[chunk] for end in ends))
                if wrong.size and not count:
                    first = start + int(wrong[0])
                count += wrong.size
            losers = self._ties.losers(flat) if self._ties and not count else np.empty(0, int)
        if count:
            least, greatest = str(ends[0][first]), str(ends[-1][first])
            expected = f"not {least}" if least == greatest else f"not in [{least}, {greatest}]"
        elif len(losers):
            count, first = len(losers), int(losers[0])
            expected = "an index whose value does not win"
        else:
            return None
        place = np.add(np.unravel_index(first, part.shape), self._origin).astype(int).tolist()
        return f"has {count} of {flat.size} elements wrong: {place} is {flat[first]!s}, {expected}"

    def poison(self, output: Array) -> None:
        """Fill the box with wrong values, so that an element left unwritten shows."""
        part, low = output[self._box], self._ends[0]
        if not is_float(low):
            np.invert(low, out=part)
            return
        part.fill(np.nan)
        if self._has_nan:
            part[np.isnan(low)] = 1

    def narrow_share(self, relative_width: float) -> float:
        """The share of elements whose interval is no wider than that."""
        return _narrow_share(self._ends, relative_width)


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
