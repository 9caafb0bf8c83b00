"""Timing compiled copies of one model in turns, so that the machine's drift meets all alike."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from metasched.ir.dtypes import DType
from metasched.model.compiled import CompiledModel
from metasched.model.layer_time import LayerTime
from metasched.model.runnable import signature_of
from metasched.runner.host_lock import HostLock
from metasched.runtime.arrays import Array

_MOST_TURNS = 40


class Turns(NamedTuple):
    """`runs` has each rival's profiles, one for each turn. `noisy` is as in a record."""

    runs: list[list[list[LayerTime]]]
    noisy: bool


def take_turns(rivals: Sequence[CompiledModel], deadline: float) -> Turns:
    """At the typical sizes. Each runs at least once."""
    inputs, dims = _example(rivals[0])
    runs: list[list[list[LayerTime]]] = [[] for _ in rivals]
    alone, lock, turn_seconds = True, HostLock(), 0.0
    for turn in range(_MOST_TURNS):
        started = time.monotonic()
        if turn and started + turn_seconds > deadline:
            break
        with lock.turn(deadline) as is_alone:
            for rival, own in zip(rivals, runs, strict=True):
                own.append(rival.profile(inputs, runs=1, dims=dims))
        alone, turn_seconds = alone and is_alone, time.monotonic() - started
    return Turns(runs, not alone)


def _example(compiled: CompiledModel) -> tuple[dict[str, Array], dict[str, int]]:
    rng, signature = np.random.default_rng(0), signature_of(compiled)
    dims = dict(zip(signature.dims, signature.typical, strict=True))
    shapes = signature.input_shapes(signature.typical)
    inputs = {  # As an index or a length, 0 is the likeliest to be valid.
        name: (rng.normal(size=shape) * DType(x.dtype).is_float).astype(DType(x.dtype).numpy)
        for (name, x), shape in zip(signature.inputs.items(), shapes, strict=True)
    }
    for name, dim in signature.flags.items():
        inputs[name] = np.full_like(inputs[name], dims[dim])
    return inputs, dims
