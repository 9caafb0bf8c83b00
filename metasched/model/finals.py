"""The last round of a model's tuning, in which the finalists are timed inside the model.

Alone, a layer finds its weights and inputs in the cache. In a large model it does not, and another
schedule may win.
"""

import statistics
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from metasched.backends.build import build
from metasched.backends.table import backend_for
from metasched.errors import ArgumentError, BoundsError, ScheduleError
from metasched.ir.dtypes import DType
from metasched.model.compiled import CompiledModel
from metasched.model.model import Model, layers_of, searched_as
from metasched.model.runnable import signature_of
from metasched.record import ALONE, IN_MODEL, LEAST_LATENCY, Record
from metasched.runner.host_lock import HostLock
from metasched.runtime.kernel import Kernel
from metasched.runtime.memory import machine_memory
from metasched.schedule.schedule import Trace
from metasched.search.inherited import ranked_or_inherited
from metasched.search.rounds import dated_after
from metasched.storage.open import Database
from metasched.target.target import Target
from metasched.version import VERSION
from metasched.workload import Workload

# Places in the ranking. Neighbours there are near twins, so later ones are far apart.
_PLACES = (0, 1, 3, 7, 15, 31)
_SLOWEST = 1.2
_MOST_RUNS = 40
_SECONDS_TO_COMPILE_TWO = 0.5
_COMPILING_SHARE = 0.6
_USUAL_SHARE, _LARGEST_SHARE = 0.07, 0.15


def finalist_count(model: Model, target: Target) -> int:
    """Each finalist takes a packed copy of the weights. Below 2, there is no round."""
    size = sum(each.nbytes for layer in layers_of(model) for each in layer.weights)
    if not (target.runs_here and backend_for(target).needs_finals(size, target)):
        return 0
    return min(len(_PLACES) + 1, machine_memory() // (4 * size))


def finals_seconds(model: Model, budget_seconds: float) -> float:
    """The round's part of a budget. It is 0 if even two finalists each would take too much."""
    needed = 1.1 * _SECONDS_TO_COMPILE_TWO * len(model.workloads)
    is_affordable = needed <= _LARGEST_SHARE * budget_seconds
    return max(needed, _USUAL_SHARE * budget_seconds) if is_affordable else 0


def hold_finals(model: Model, target: Target, store: Database, seconds: float) -> None:
    """Every finalist has been checked before, so they can run in this process."""
    started = time.monotonic()
    searched = searched_as(model)
    finalists = {each: _finalists(store, searched[each], target) for each in model.workloads}
    if not all(finalists.values()) or seconds < _SECONDS_TO_COMPILE_TWO * len(finalists):
        return
    rivals: list[CompiledModel] = []
    kernels: dict[Workload, Kernel] = {}
    with suppress(ScheduleError, BoundsError, ArgumentError):
        for place in range(finalist_count(model, target)):
            spent = time.monotonic() - started
            if place and spent * (place + 1) / place > _COMPILING_SHARE * seconds:
                break
            fresh = {x: traces[place] for x, traces in finalists.items() if place < len(traces)}
            if fresh:
                kernels = kernels | {x: build(trace.replay(), target) for x, trace in fresh.items()}
                rivals.append(CompiledModel(model, target, kernels))
        if len(rivals) > 1:
            for workload, records in _timed(rivals, target, started + seconds).items():
                earlier = store.ranked(searched[workload], target.key, len(_PLACES), IN_MODEL)
                store.add_round(dated_after(filter(lambda x: x.in_model, earlier), records))


def _finalists(store: Database, workload: Workload, target: Target) -> list[Trace]:
    ranked = ranked_or_inherited(store, workload, target.key, _PLACES[-1] + 1, ALONE)
    if not ranked:
        return []
    limit = _SLOWEST * (ranked[0].latency or 0)
    chosen = [
        x for n, x in enumerate(ranked) if n in _PLACES and (not n or (x.latency or 0) < limit)
    ]
    traces = [each.trace for each in chosen]
    # The rules' own choice was not fitted to warm caches.
    if (first := _untuned_record(store, workload, target)) and first.latency:
        traces.insert(1, first.trace)
    # An earlier winner inside a model must get the chance to keep its place.
    traces[1:1] = [x.trace for x in ranked_or_inherited(store, workload, target.key, 1, IN_MODEL)]
    return list(filter(_replays, dict.fromkeys(traces)))


def _untuned_record(store: Database, workload: Workload, target: Target) -> Record | None:
    """It is the first trial. With consent to Winograd, those that were inherited come before it."""
    records = store.records(workload, target.key) if workload.winograd else []
    with_winograd = next((each for each in records if each.trace.uses_winograd), None)
    return with_winograd or store.first_record(workload, target.key)


def _replays(trace: Trace) -> bool:
    with suppress(ScheduleError):
        trace.replay()
        return True
    return False


def _timed(
    rivals: list[CompiledModel], target: Target, deadline: float
) -> Mapping[Workload, list[Record]]:
    """The rivals take turns, so that the machine's drift meets all alike."""
    rng, signature = np.random.default_rng(0), signature_of(rivals[0])
    dims = dict(zip(signature.dims, signature.typical, strict=True))
    shapes = signature.input_shapes(signature.typical)
    inputs = {  # As an index or a length, 0 is the likeliest to be valid.
        name: (rng.normal(size=shape) * DType(x.dtype).is_float).astype(DType(x.dtype).numpy)
        for (name, x), shape in zip(signature.inputs.items(), shapes, strict=True)
    }
    for name, dim in signature.flags.items():
        inputs[name] = np.full_like(inputs[name], dims[dim])
    samples: defaultdict[tuple[Workload, Kernel], list[float]] = defaultdict(list)
    alone, lock, turn_seconds = True, HostLock(), 0.0
    for turn in range(_MOST_RUNS):
        started = time.monotonic()
        if turn and started + turn_seconds > deadline:
            break
        with lock.turn(deadline) as is_alone:
            for rival in rivals:
                for layer in rival.profile(inputs, runs=1, dims=dims):
                    samples[layer.workload, rival.kernels[layer.workload]].append(layer.seconds)
        alone, turn_seconds = alone and is_alone, time.monotonic() - started
    rounds: defaultdict[Workload, list[Record]] = defaultdict(list)
    for (workload, kernel), times in samples.items():
        trace, latency = kernel.schedule.trace, max(statistics.median(times), LEAST_LATENCY)
        rounds[workload].append(
            Record(trace, latency, None, target.key, VERSION, noisy=not alone, in_model=True)
        )
    return rounds
