"""What the CUDA emitter hands to the runtime: source, and the launches that run it.

Buffers are numbered: the inputs, the outputs, the prepared buffers, then the scratch buffers. All
are dense and 16-byte aligned, and no output overlaps another. A kernel takes pointers to its
`buffers`, then its `dims` as int64. The kernels of a list run in order, on one stream.

- An output that updates an input in place holds that input's contents at the start. The input's
  own buffer is not used.
- `prepare` reads only constant inputs, and writes only the prepared buffers.
- If there are `failures`, the last buffer is an int32 that must be 0 before `run`. Afterwards it is
  0, or `n + 1` if the bounds check `failures[n]` failed. No output is written then.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from metasched.codegen.timers import BOUNDS_CHECKS
from metasched.ir.algebra.simplify import evaluate
from metasched.ir.nodes import Const, Node
from metasched.schedule.gpu.teams import Block


@dataclass(frozen=True, slots=True)
class KernelCall:
    """`grid` is in terms of the workload's dims. A kernel with an empty one is not launched.

    `stage` is the id of the root stage that it computes.
    """

    name: str
    grid: tuple[Node, Node, Node]
    block: Block
    shared_bytes: int
    buffers: tuple[int, ...]
    dims: tuple[str, ...]
    stage: int = BOUNDS_CHECKS

    def blocks(self, dims: Mapping[str, int]) -> Block:
        x, y, z = (max(size_at(size, dims), 0) for size in self.grid)
        return x, y, z


@dataclass(frozen=True, slots=True)
class CudaProgram:
    source: str
    prepare: tuple[KernelCall, ...]
    run: tuple[KernelCall, ...]
    prepared_bytes: tuple[int, ...]
    scratch_bytes: tuple[Node, ...]
    failures: tuple[str, ...]

    def scratch_sizes(self, dims: Mapping[str, int]) -> list[int]:
        return [size_at(size, dims) for size in self.scratch_bytes]

    def fixed_at(self, dims: Mapping[str, int]) -> CudaProgram:
        """For these dims alone. Its sizes are constants, so it pickles."""

        def fixed(kernel: KernelCall) -> KernelCall:
            x, y, z = map(Const, kernel.blocks(dims))
            return replace(kernel, grid=(x, y, z))

        scratch = tuple(map(Const, self.scratch_sizes(dims)))
        return replace(self, run=tuple(map(fixed, self.run)), scratch_bytes=scratch)


def size_at(size: Node, dims: Mapping[str, int]) -> int:
    return evaluate(size, {variable: dims[variable.name] for variable in size.variables})
