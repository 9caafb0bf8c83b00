"""A kernel that runs in this process, on the caller's own arrays wherever it can."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from metasched.errors import out_of_memory
from metasched.runtime import arrays as exchange
from metasched.runtime.arrays import Array, aligned_copy, aligned_empty, as_dense, is_dense
from metasched.runtime.kernel import Chooser, Kernel, Sizes
from metasched.target.target import Target
from metasched.workload import Workload


class HostKernel(Kernel):
    def __init__(self, workload: Workload, target: Target, choose: Chooser, tuned: bool) -> None:
        super().__init__(workload, target, choose, tuned)
        self._dtypes = [tensor.dtype.numpy for tensor in workload.inputs]

    def __call__(
        self, /, *arrays: Any, out: Any = None, dims: Mapping[str, int] | None = None, **named: Any
    ) -> Any:
        if named:
            arrays = self._by_position(arrays, named)
        if exchange.are_being_traced(arrays):
            return exchange.untraced(self.__call__)(*arrays, out=out, dims=dims)
        try:
            return self._call(arrays, out, dims)
        except MemoryError as error:
            raise out_of_memory(error, "running", self.workload.name) from None

    def _call(self, arrays: tuple[Any, ...], out: Any, dims: Mapping[str, int] | None) -> Any:
        inputs, from_torch = self._with_bound(arrays, self._bound), False
        for slot, array in enumerate(inputs):
            if type(array) is not np.ndarray or array.dtype is not self._dtypes[slot]:
                from_torch |= exchange.is_torch(array)
                inputs[slot] = self._on_host(array, slot)
        sizes = self._sizes_for(inputs, dims)
        if dims is None:
            self._note_call(None if from_torch else inputs, sizes)
        results = self._results.chosen(arrays, out, lambda n: aligned_empty(*sizes.outputs[n]))
        if out is None and not self._results.updated:
            self._run(inputs, results, sizes)
        else:
            self._run_into(inputs, self._results.views(results, sizes.outputs), sizes)
        if out is None and from_torch:
            results = self._results.for_torch(results)
        return results[0] if len(results) == 1 else tuple(results)

    @abstractmethod
    def _run(self, inputs: list[Array], outputs: list[Array], sizes: Sizes) -> None:
        """The outputs are dense, and overlap nothing but the inputs that they update."""

    def _note_call(self, inputs: list[Array] | None, sizes: Sizes) -> None:
        """For a subclass that speeds up repeated calls. `inputs` is None for PyTorch's."""

    def _run_into(self, inputs: list[Array], destinations: list[Array], sizes: Sizes) -> None:
        """A destination that is not dense, or that may overlap another array, gets a copy.

        Where an updated array overlaps another input, it is that input which is copied.
        """
        updated_slots = self.workload.updated_slots
        for number, slot in updated_slots.items():
            updated = inputs[slot] = as_dense(destinations[number])
            for other, array in enumerate(inputs):
                if other not in updated_slots.values() and np.may_share_memory(updated, array):
                    inputs[other] = aligned_copy(array)
        outputs: list[Array] = []
        for number, array in enumerate(destinations):
            if number in updated_slots:
                outputs.append(inputs[updated_slots[number]])
                continue
            shared = any(np.may_share_memory(array, other) for other in inputs + outputs)
            direct = is_dense(array) and not shared
            outputs.append(array if direct else aligned_empty(*sizes.outputs[number]))
        self._run(inputs, outputs, sizes)
        for destination, output in zip(destinations, outputs, strict=True):
            if destination is not output:
                destination[...] = output
