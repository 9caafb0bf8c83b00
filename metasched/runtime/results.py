"""The arrays that a call writes: new ones, those of `out`, and the inputs that it updates."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from metasched.errors import ArgumentError
from metasched.runtime.arguments import wrong_shape
from metasched.runtime.arrays import as_array, as_torch, is_torch, note_written
from metasched.workload import Workload

# The exact test of overlap can take exponential time. Past this, the answer is yes.
_MOST_WORK_ON_OVERLAP = 10_000


class Results:
    """`updated` maps each output that updates an input to that input's place in a call."""

    def __init__(self, workload: Workload, bound: Collection[int] = ()) -> None:
        self._workload = workload
        pairs, count = workload.updated_slots.items(), len(workload.outputs)
        self.updated = {number: slot - sum(x < slot for x in bound) for number, slot in pairs}
        self._names = ["out"] if count == 1 else [f"out[{number}]" for number in range(count)]
        for number, slot in pairs:
            self._names[number] = workload.names[workload.inputs[slot]]

    def chosen(self, arrays: Sequence[Any], out: Any, new: Callable[[int], Any]) -> list[Any]:
        """What the call will return. `new` makes the array of the output with that number."""
        updated, count = self.updated, len(self._names)
        if out is None:
            return [arrays[updated[n]] if n in updated else new(n) for n in range(count)]
        given = list(out) if isinstance(out, tuple | list) else [out]
        if len(given) != count:
            raise ArgumentError(f"out must hold {count} arrays, not {len(given)}")
        for number, position in updated.items():
            if given[number] is not None and given[number] is not arrays[position]:
                raise ArgumentError(
                    f"output {number} updates {self._names[number]!r} in place, so out must hold "
                    "that same array for it, or None"
                )
            given[number] = arrays[position]
        return given

    def views(
        self,
        results: Sequence[Any],
        forms: Sequence[tuple[tuple[int, ...], object]],
        view: Callable[..., Any] = as_array,
    ) -> list[Any]:
        """Of the chosen results, checked against the outputs' shapes and types."""
        views = []
        tensors = self._workload.outputs
        for value, tensor, name, (shape, _) in zip(
            results, tensors, self._names, forms, strict=True
        ):
            array = view(value, tensor.dtype, name)
            if array.shape != shape:
                raise wrong_shape(name, array.shape, shape)
            if not _is_writable(value, array):
                raise ArgumentError(f"argument {name!r} is read-only")
            if is_torch(value):
                note_written(value, name)
            views.append(array)
        for number in self.updated:
            self._require_separate(number, views)
        return views

    def for_torch(self, results: Sequence[Any]) -> list[Any]:
        """The new arrays as PyTorch's tensors."""
        return [x if number in self.updated else as_torch(x) for number, x in enumerate(results)]

    def _require_separate(self, number: int, views: Sequence[Any]) -> None:
        """No order of the writes would give both their results."""
        own = views[number]
        start = f"argument {self._names[number]!r} is updated in place, so it must not"
        steps = zip(own.shape, own.strides, strict=True)
        if own.nbytes and any(size > 1 and not stride for size, stride in steps):
            raise ArgumentError(f"{start} be broadcast; pass a copy")
        for other, name in enumerate(self._names):
            if other != number and _overlap(own, views[other]):
                raise ArgumentError(f"{start} overlap {name!r}, which is written too")


def _is_writable(value: Any, view: Any) -> bool:
    """The view of a number, or of a tensor that PyTorch negates lazily, is of a copy."""
    if isinstance(value, int | float | np.generic) or (is_torch(value) and value.is_neg()):
        return False
    return bool(view.flags.writeable if isinstance(view, np.ndarray) else view.writable)


def _overlap(a: Any, b: Any) -> bool:
    """Each is on the host or on a GPU."""
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return np.may_share_memory(a, b, _MOST_WORK_ON_OVERLAP)  # type: ignore[arg-type]
    return type(a) is type(b) and a.may_overlap(b)
