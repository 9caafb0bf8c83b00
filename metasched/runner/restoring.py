"""Undoing a candidate's updates in place, between its timed runs."""

import numpy as np

from metasched.runtime.arrays import Array

# With more changes than this share of the elements, one plain copy is quicker.
_MOST_CHANGED = 1 / 16


class Restorer:
    """It rewrites only what runs change. A copy of a whole large array would empty the caches."""

    def __init__(self, updated: Array, original: Array) -> None:
        bits = np.dtype(f"u{updated.itemsize}")
        self._updated, self._original = (x.reshape(-1).view(bits) for x in (updated, original))
        self._changed: Array | slice = np.empty(0, np.intp)

    def note_changes(self) -> None:
        """After one run on the original contents."""
        if isinstance(self._changed, slice):
            return
        differs = self._updated != self._original
        differs[self._changed] = True
        is_much = np.count_nonzero(differs) > _MOST_CHANGED * differs.size
        self._changed = slice(None) if is_much else np.flatnonzero(differs)

    def restore(self) -> None:
        self._updated[self._changed] = self._original[self._changed]
