"""A language model in ONNX Runtime, whose cache goes from each run's outputs to the next run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime


class OnnxRuntimeDecoder:
    """If it `binds`, the cache stays in the runtime's own values, and never becomes an array."""

    def __init__(self, path: Path, threads: int, *, binds: bool) -> None:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.intra_op_num_threads = threads
        self._session, self._binds = onnxruntime.InferenceSession(path, options), binds
        self._outputs = [each.name for each in self._session.get_outputs()]
        past = [each for each in self._session.get_inputs() if each.name.startswith("past")]
        self._empty = {x.name: np.zeros((1, x.shape[1], 0, x.shape[3]), np.float32) for x in past}
        self.reset()

    def reset(self) -> None:
        wrap = onnxruntime.OrtValue.ortvalue_from_numpy if self._binds else np.asarray
        self._cache: dict[str, Any] = {name: wrap(each) for name, each in self._empty.items()}

    def run(self, inputs: dict[str, Any]) -> Sequence[Any]:
        if self._binds:
            logits, *present = self._run_bound(inputs)
        else:
            logits, *present = self._session.run(None, inputs | self._cache)
        self._cache = dict(zip(self._cache, present, strict=True))
        return [logits]

    def _run_bound(self, inputs: dict[str, Any]) -> list[Any]:
        binding = self._session.io_binding()
        for name, array in inputs.items():
            binding.bind_cpu_input(name, array)
        for name, value in self._cache.items():
            binding.bind_ortvalue_input(name, value)
        for name in self._outputs:
            binding.bind_output(name)
        self._session.run_with_iobinding(binding)
        logits, *present = binding.get_outputs()
        return [logits.numpy(), *present]
