"""Running a model on the caller's arrays, whether it was compiled here or exported."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from metasched.errors import ArgumentError, out_of_memory
from metasched.ir.dtypes import DType
from metasched.runtime import arrays as exchange
from metasched.runtime.arguments import in_order, require_known, warn_of_lost_gradient, wrong_shape
from metasched.runtime.arrays import Array, aligned_empty, as_array, as_dense
from metasched.runtime.engine.layer import TensorType


class Runnable(ABC):
    def __init__(
        self, name: str, inputs: Mapping[str, TensorType], outputs: Sequence[tuple[str, TensorType]]
    ) -> None:
        self.name, self.inputs, self.outputs = name, inputs, outputs

    def run(self, inputs: Mapping[str, Any]) -> list[Any]:
        """The outputs, in the graph's order. PyTorch tensors in give PyTorch tensors out."""
        try:
            given, outputs = self._checked(inputs), self._new_outputs()
            self._run(given + outputs)
        except MemoryError as error:
            raise out_of_memory(error, "running", self.name) from None
        for name, value in inputs.items():
            warn_of_lost_gradient(name, value)
        if any(map(exchange.is_torch, inputs.values())):
            return list(map(exchange.as_torch, outputs))
        return outputs

    @abstractmethod
    def _run(self, ends: list[Array]) -> None:
        """The inputs, then the outputs. All are dense."""

    def _new_outputs(self) -> list[Array]:
        return [aligned_empty(x.shape, DType(x.dtype).numpy) for _, x in self.outputs]

    def _checked(self, inputs: Mapping[str, Any]) -> list[Array]:
        if not isinstance(inputs, Mapping):
            raise ArgumentError(f"run takes a dict with the keys: {', '.join(self.inputs)}")
        require_known(inputs, self.inputs)
        values = in_order(self.name, list(self.inputs), (), inputs)
        arrays = []
        for value, (name, (shape, dtype)) in zip(values, self.inputs.items(), strict=True):
            array = as_array(value, DType(dtype), name)
            if array.shape != shape:
                raise wrong_shape(name, array.shape, shape)
            arrays.append(as_dense(array))
        return arrays
