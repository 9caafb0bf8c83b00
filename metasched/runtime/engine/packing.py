"""A model's weights as its kernels read them on a CPU. Each packed form exists once."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from metasched.array_cache import recalled_arrays, remember_arrays
from metasched.runtime.arrays import Array, address_of, aligned_copy, is_dense
from metasched.runtime.engine.layer import Layer
from metasched.runtime.engine.network import Network
from metasched.runtime.engine.weights import as_bytes, digest_of, pieces_of, release_pages
from metasched.runtime.executable import Executable, addresses

Argument = int | Array | None
"""A layer's buffer: its number in the model, a constant, or one that `run` does not use."""

_CACHE_LINE = 64
# Less than this is packed sooner than it is read from a file.
_SMALLEST_REMEMBERED_BYTES = 1 << 20


class _Job(NamedTuple):
    """All that decides a layer's packed buffers: digests of its code, and of each constant."""

    code: str
    weights: tuple[str | None, ...]


class _Packer(NamedTuple):
    layer: Layer
    executable: Executable


def packed_arguments(network: Network, executables: Sequence[Executable]) -> list[list[Argument]]:
    """Each layer's buffers, in the order that its executable takes them."""
    packers = list(map(_Packer, network.layers, executables))
    jobs = list(map(_job_of, packers))
    distinct = dict(zip(jobs, packers, strict=True))
    buffers = iter(_packed_buffers(distinct, remembered=network.recurs))
    packed = {
        job: {slot: next(buffers) for slot in _packed_sizes(packer)}
        for job, packer in distinct.items()
    }
    plain: dict[str | None, Array] = {}
    return [_arguments(x, job, packed[job], plain) for x, job in zip(packers, jobs, strict=True)]


def _job_of(packer: _Packer) -> _Job:
    weights = [None if isinstance(x, int) else digest_of(x) for x in packer.layer.inputs]
    return _Job(packer.executable.digest, tuple(weights))


def _packed_sizes(packer: _Packer) -> dict[int, int]:
    """By slot, for those that `run` reads."""
    layer, program = packer.layer, packer.executable.program
    slots = enumerate(program.prepared_bytes, len(layer.inputs) + len(layer.outputs))
    return {slot: size for slot, size in slots if slot in program.slots_run}


def _arguments(
    packer: _Packer, job: _Job, packed: dict[int, Array], plain: dict[str | None, Array]
) -> list[Argument]:
    """`plain` gathers the constants that are read as they are, by their digests."""
    layer, program = packer.layer, packer.executable.program
    arguments: list[Argument] = []
    for slot, (given, digest) in enumerate(zip(layer.inputs, job.weights, strict=True)):
        if isinstance(given, int):
            arguments.append(given)
        elif slot in program.slots_run:
            if digest not in plain:
                plain[digest] = _on_cache_line(given)
            arguments.append(plain[digest])
        else:
            arguments.append(None)
    arguments += layer.outputs
    slots = range(len(arguments), len(arguments) + len(program.prepared_bytes))
    return [*arguments, *map(packed.get, slots)]


def _packed_buffers(jobs: dict[_Job, _Packer], *, remembered: bool) -> list[Array]:
    """Those of each job in turn."""
    size = sum(sum(_packed_sizes(packer).values()) for packer in jobs.values())
    arrays = None
    if remembered and size >= _SMALLEST_REMEMBERED_BYTES:
        key = ["packed", repr(list(jobs))]
        fresh = map(pieces_of, _distinct_buffers(jobs))
        arrays = recalled_arrays(key) or remember_arrays(key, fresh, size, read_whole=True)
    *distinct, numbers = arrays or _distinct_buffers(jobs)
    return [distinct[number] for number in numbers.view(np.int64)]


def _distinct_buffers(jobs: dict[_Job, _Packer]) -> Iterator[Array]:
    """The last array says, for each buffer of each job, which of the others it is."""
    uses = Counter(digest for job in jobs for digest in set(job.weights) if digest)
    known: dict[object, int] = {}
    numbers: list[int] = []
    for job, packer in jobs.items():
        # Other code may pack the same weights in the same way, which only the result shows.
        is_shared = any(uses[digest] > 1 for digest in job.weights if digest)
        for buffer in _pack(packer):
            identity = digest_of(buffer) if is_shared else len(numbers)
            if identity not in known:
                known[identity] = len(known)
                yield buffer
            numbers.append(known[identity])
    yield as_bytes(np.array(numbers, np.int64))


def _pack(packer: _Packer) -> list[Array]:
    layer, executable = packer
    if not (slots := _packed_sizes(packer)):
        return []
    constants = [None if isinstance(x, int) else _on_cache_line(x) for x in layer.inputs]
    prepared = executable.new_prepared()
    for each in prepared:
        each.fill(0)  # Padding must not make equal buffers differ.
    size = executable.program.scratch_at(dict.fromkeys(layer.workload.dims, 0))
    scratch, first = executable.new_scratch(size), len(layer.inputs) + len(layer.outputs)
    outputs = [None] * len(layer.outputs)
    executable.prepare(addresses([*constants, *outputs, *prepared]), address_of(scratch))
    for each in layer.weights:
        release_pages(each)
    return [prepared[slot - first] for slot in slots]


def _on_cache_line(array: Array) -> Array:
    """As in tuning. One that is in a file is there already."""
    return array if is_dense(array) and not address_of(array) % _CACHE_LINE else aligned_copy(array)
