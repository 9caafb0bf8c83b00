"""What the CPU emitter hands to the runtime: code, and the convention for calling it.

The module defines two functions of one signature:

    i32 @prepare(ptr %buffers, ptr %dims, ptr %scratch, ptr %pool)
    i32 @run(ptr %buffers, ptr %dims, ptr %scratch, ptr %pool)

- `buffers` is an array of pointers: the inputs, the outputs, then the prepared buffers. Inputs and
  outputs are dense, row-major and aligned to their element, and no output overlaps another buffer.
- An output that updates an input in place holds that input's contents at the start. The input's
  own pointer is not used.
- `prepare` reads only constant inputs and writes the prepared buffers, whose sizes use no dim.
  It touches no other pointer and no dim. `run` then reads them, any number of times.
- `dims` is an array of int64, in the order of `workload.dims`. With open threads, `THREADS` comes
  last, and `prepare` reads that too.
- `scratch` and the prepared buffers are 64-byte aligned. Scratch needs no initial contents, and
  belongs to one call at a time.
- The first word of `pool` is a function pointer,
  `void launch(ptr pool, ptr task, ptr closure, i64 count, i32 threads)`. It returns once
  `void task(ptr closure, i64 begin, i64 end, i32 worker)` has covered `[0, count)` exactly once.
  Tasks that run at the same time have different `worker`s, each below `threads`.
- The status is 0, or `n + 1` if the bounds check `failures[n]` failed. No output is written then.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from metasched.ir.algebra.simplify import evaluate
from metasched.ir.nodes import Node, Var
from metasched.target.target import MAX_THREADS

THREADS = Var("", (1, MAX_THREADS))
"""The number of threads, where a call gives it. No dim can have its name."""


@dataclass(frozen=True, slots=True)
class Program:
    """`scratch_bytes` is an expression of the workload's dims, and suffices for both functions.

    `slots_run` are the places in `buffers` that `run` uses. The others may hold anything.
    """

    source: str
    scratch_bytes: Node
    prepared_bytes: tuple[int, ...]
    failures: tuple[str, ...]
    slots_run: frozenset[int]

    def scratch_at(self, dims: Mapping[str, int]) -> int:
        size = self.scratch_bytes
        return evaluate(size, {variable: dims[variable.name] for variable in size.variables})
