"""Running a model on the caller's arrays, whether it was compiled here or exported."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from metasched.errors import ArgumentError, out_of_memory
from metasched.ir.dtypes import DType
from metasched.ir.nodes import MAX_EXTENT
from metasched.ir.sizes import checked_dims
from metasched.runtime import arrays as exchange
from metasched.runtime.arguments import in_order, require_known, warn_of_lost_gradient, wrong_shape
from metasched.runtime.arrays import Array, aligned_empty, as_array, as_dense
from metasched.runtime.engine.signature import CallSizes, Shape, Signature, UnfitSizesError
from metasched.runtime.memory import require_room

if TYPE_CHECKING:
    from metasched.runtime.engine.network import Engine

Run = Callable[[list[Array], tuple[int, ...]], object]


class Runnable(ABC):
    """`dims` names the open sizes."""

    def __init__(self, signature: Signature) -> None:
        self.name, self.inputs, self.outputs = signature.name, signature.inputs, signature.outputs
        self.dims, self._signature = signature.dims, signature
        self._input_types = [(name, DType(x.dtype)) for name, x in self.inputs.items()]
        self._output_types = [DType(x.dtype).numpy for _, x in self.outputs]
        self._latest: tuple[list[Shape], CallSizes] | None = None
        self._engine: Engine | None = None  # An exported model has none in Python.

    def run(self, inputs: Mapping[str, Any], *, dims: Mapping[str, int] | None = None) -> list[Any]:
        """The outputs, in the graph's order. PyTorch tensors in give PyTorch tensors out.

        If an input is on a GPU, the outputs stay there. `dims` gives the open sizes that do not
        follow from the inputs' shapes.
        """
        on_device = self._run_on_device(inputs, dims)
        outputs = self._call(inputs, dims, self._run) if on_device is None else on_device
        for name, value in inputs.items():
            warn_of_lost_gradient(name, value)
        if on_device is None and any(map(exchange.is_torch, inputs.values())):
            return list(map(exchange.as_torch, outputs))
        return outputs

    @abstractmethod
    def _run(self, ends: list[Array], dims: tuple[int, ...]) -> None:
        """The inputs, then the outputs. All are dense."""

    def _run_on_device(
        self, inputs: Mapping[str, Any], dims: Mapping[str, int] | None
    ) -> list[Any] | None:
        """None unless the model and some of the inputs are on a GPU."""
        if self._engine is None:
            return None
        shapes: list[Shape] = []

        def sizes_of(arrays: Sequence[Any]) -> CallSizes:
            shapes[:], with_flags = self._shapes_and_dims(arrays, dims)
            return self._sizes(shapes, with_flags)

        self._require_names(inputs)
        try:
            return self._engine.run_on_device(self._signature, inputs, sizes_of, self._run_resident)
        except UnfitSizesError as error:
            raise self._refusal(str(error), shapes, dims) from None

    def _run_resident(self, ends: Sequence[int], dims: tuple[int, ...], stream: int) -> None:
        """As `_run`, with addresses on the engine's device."""
        assert self._engine
        self._engine.run_resident(ends, dims, stream)

    def _call(
        self, inputs: Mapping[str, Any], dims: Mapping[str, int] | None, run: Run
    ) -> list[Array]:
        """It checks the inputs, and gives the outputs that `run` has filled."""
        arrays = self._checked(inputs)
        shapes, dims = self._shapes_and_dims(arrays, dims)
        try:
            sizes = self._sizes(shapes, dims)
            require_room(sizes.output_bytes)
            outputs = list(map(aligned_empty, sizes.outputs, self._output_types))
            run([*map(as_dense, arrays), *outputs], sizes.dims)
        except UnfitSizesError as error:
            raise self._refusal(str(error), shapes, dims) from None
        except MemoryError as error:
            raise out_of_memory(error, "running", self.name) from None
        return outputs

    def _shapes_and_dims(
        self, arrays: Sequence[Any], dims: Mapping[str, int] | None
    ) -> tuple[list[Shape], Mapping[str, int] | None]:
        if self._signature.flags:
            dims = self._with_flags(dict(zip(self.inputs, arrays, strict=True)), dims)
        return [array.shape for array in arrays], dims

    def _with_flags(
        self, arrays: Mapping[str, Array], dims: Mapping[str, int] | None
    ) -> Mapping[str, int]:
        given = checked_dims(self.dims, {} if dims is None else dims)
        for name, dim in self._signature.flags.items():
            if arrays[name].size != 1:
                raise wrong_shape(name, arrays[name].shape, self.inputs[name].shape)
            given[dim] = value = int(arrays[name].item())
            if not 0 <= value <= MAX_EXTENT:
                rule = f"must be in 0..{MAX_EXTENT}, not {value}"
                raise ArgumentError(f"argument {name!r} decides an If, so it {rule}")
        return given

    def _sizes(self, shapes: list[Shape], dims: Mapping[str, int] | None) -> CallSizes:
        if dims is None and (latest := self._latest) and latest[0] == shapes:
            return latest[1]
        sizes = self._signature.solve(shapes, dims)
        self._latest = (shapes, sizes) if dims is None else None
        return sizes

    def _refusal(
        self, reason: str, shapes: list[Shape], dims: Mapping[str, int] | None
    ) -> ArgumentError:
        return self._signature.refusal(reason, shapes, dims)

    def _checked(self, inputs: Mapping[str, Any]) -> list[Array]:
        self._require_names(inputs)
        return [as_array(inputs[name], dtype, name) for name, dtype in self._input_types]

    def _require_names(self, inputs: Mapping[str, Any]) -> None:
        if not isinstance(inputs, Mapping):
            raise ArgumentError(f"run takes a dict with the keys: {', '.join(self.inputs)}")
        if inputs.keys() != self.inputs.keys():
            require_known(inputs, self.inputs)
            in_order(self.name, list(self.inputs), (), inputs)


def signature_of(model: Runnable) -> Signature:
    return model._signature
