"""Networks as ONNX Runtime's quantizer writes them. The tests use small ones."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
from onnxruntime import quantization


class _Samples(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, samples: Iterable[Mapping[str, Any]]) -> None:
        self._samples = iter(samples)

    def get_next(self) -> Mapping[str, Any] | None:
        return next(self._samples, None)


def statically(
    network: onnx.ModelProto, samples: Iterable[Mapping[str, Any]], **options: Any
) -> Any:
    """By default QDQ, with uint8 activations and int8 weights, each channel with its own scale."""
    defaults = {"activation_type": quantization.QuantType.QUInt8, "per_channel": True}
    with _prepared(network) as (source, result):
        quantization.quantize_static(source, result, _Samples(samples), **defaults | options)
        return onnx.load(result)


def dynamically(network: onnx.ModelProto, **options: Any) -> Any:
    with _prepared(network) as (source, result):
        quantization.quantize_dynamic(source, result, **options)
        return onnx.load(result)


@contextmanager
def _prepared(network: onnx.ModelProto) -> Iterator[tuple[Path, Path]]:
    """A file with the batch norms folded, as the quantizer asks, and one for the result."""
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "source.onnx"), Path(folder, "result.onnx")
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(source)
        typed = onnx.shape_inference.infer_shapes(network)
        onnxruntime.InferenceSession(typed.SerializeToString(), options)
        yield source, result
