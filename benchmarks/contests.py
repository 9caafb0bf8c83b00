"""One workload's kernels, tuned and untuned, timed beside the libraries' and TVM's."""

import time
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

import metasched as ms
from four_bit import FOUR_BIT
from images import IMAGES
from irregular import IRREGULAR, SCANS
from low_precision import INT8, LOW_PRECISION
from metasched.runtime.arrays import aligned_copy
from metasched.runtime.roofline import multiply_adds, streaming
from narrow_weights import NARROW_WEIGHTS
from peaks import products
from peers.formulation import Formulation
from peers.in_tvm import tuned_by_tvm
from peers.libraries import in_libraries
from rankings import RANKINGS
from scatters import SCATTERS
from state_spaces import STATE_SPACES
from suite import WORKLOADS, arguments, bound
from timing import race

TUNED, UNTUNED, HURRIED, TVM = "tuned", "untuned", "hurried", "TVM"
SHARE_OF_TVMS_TIME = 1 / 100
LEAST_HURRIED_SECONDS = 2
_SPINNING, _READING = "spinning", "reading"
_WITHOUT_TVM = {
    *IMAGES,
    *LOW_PRECISION,
    *FOUR_BIT,
    *NARROW_WEIGHTS,
    *IRREGULAR,
    *SCANS,
    *SCATTERS,
    *RANKINGS,
}


@dataclass
class Row:
    """`times` are each contender's seconds for a call. `peak` is the machine's FLOP/s meanwhile.

    Where memory is the limit, `reading` is the time that it takes just to read as many bytes.
    """

    name: str
    times: dict[str, float] = field(default_factory=dict)
    trials: int = 0
    flops: int = 0
    peak: float = 0
    compile_seconds: float = 0
    tvm_seconds: float | None = None
    reading: float | None = None


def measure(name: str, target: ms.Target, seconds: float, *, against_tvm: bool) -> Row:
    row, arrays = Row(name), arguments(WORKLOADS[name]())

    def note(progress: Any) -> None:
        row.flops = progress.flops

    def tune(budget: float) -> ms.TuneResult:
        result = ms.tune(
            WORKLOADS[name](), target, seconds=budget, database=":memory:", progress=note
        )
        errors = [record.error for record in result.records if record.error]
        assert not [error for error in errors if error.kind != "timeout"], errors
        return result

    def ours(kernel: ms.Kernel) -> Formulation:
        kernel, free = bound(kernel, arrays)
        return Formulation(partial(kernel, *free))

    def as_tvm_is_called(kernel: ms.Kernel) -> Formulation:
        """It writes into outputs that exist, and reads arrays that start at a cache line."""
        kernel, free = bound(kernel, list(map(aligned_copy, arrays)))
        return Formulation(partial(kernel, *free, out=kernel(*free)))

    started = time.perf_counter()
    untuned = ms.compile(WORKLOADS[name](), target, database=":memory:")
    row.compile_seconds = time.perf_counter() - started
    result = tune(seconds)
    row.trials = len(result.records)
    if name in INT8:
        _require_exact([result.kernel, untuned], arrays)
        arrays[1] >>= 1  # Without VNNI, the peers' products saturate on weights of 8 bits.
    # Halide's outputs exist before the call, as TVM's do, and its arrays start at a cache line.
    called = as_tvm_is_called if name in IMAGES else ours
    contenders = {TUNED: called(result.kernel), UNTUNED: called(untuned)}
    if against_tvm and name not in {*_WITHOUT_TVM, *STATE_SPACES}:
        contenders[TVM], row.tvm_seconds = tuned_by_tvm(name, arrays)
        hurried = max(row.tvm_seconds * SHARE_OF_TVMS_TIME, LEAST_HURRIED_SECONDS)
        contenders[HURRIED] = as_tvm_is_called(tune(hurried).kernel)
    contenders |= in_libraries(name, arrays)
    _require_agreement(contenders)
    narrow = untuned.workload.inputs[0].dtype if name in LOW_PRECISION else None
    spin, operations = products(narrow, target) if narrow else multiply_adds(target)
    calls = {label: each.call for label, each in contenders.items()} | {_SPINNING: spin}
    if "one-row" in name and name in {*FOUR_BIT, *NARROW_WEIGHTS}:
        size = sum(array.nbytes for array in arrays)
        calls[_READING], read_bytes = streaming(target, size, "read", least_bytes=8 * size)
    row.times = dict(zip(calls, race(list(calls.values())), strict=True))
    row.peak = operations / row.times.pop(_SPINNING)
    if _READING in calls:
        row.reading = row.times.pop(_READING) * size / read_bytes
    return row


def _require_exact(kernels: list[ms.Kernel], arrays: list[Any]) -> None:
    expected = kernels[0].workload.reference(*arrays)
    for kernel in kernels:
        np.testing.assert_array_equal(kernel(*arrays), expected)


def _require_agreement(contenders: dict[str, Formulation]) -> None:
    def outputs(formulation: Formulation) -> list[Any]:
        formulation.call()  # Through a race in MKL, PyTorch's first `sqrt` may keep only 12 bits.
        result = formulation.in_our_layout(formulation.call())
        return list(map(np.asarray, result if isinstance(result, tuple | list) else [result]))

    expected = outputs(contenders[TUNED])
    for label, formulation in contenders.items():
        for theirs, own in zip(outputs(formulation), expected, strict=True):
            rounding = formulation.rounding * np.abs(own).max()
            np.testing.assert_allclose(theirs, own, rtol=1e-4, atol=rounding, err_msg=label)
