"""A loop whose shared tiles are fetched while earlier ones are in use.

A double buffer's next tile waits in registers:     A pipeline's go straight to their places:

    fetch and store tile 0                              for the first tiles: fetch, commit
    barrier                                             for step:
    for step:                                             wait for this step's group; barrier
      fetch tile step + 1                                 fetch tile step + depth - 1; commit
      use tile step                                       use tile step
      store tile step + 1; barrier                      barrier
"""

from collections.abc import Sequence
from typing import NamedTuple

from metasched.codegen.cuda import ptx
from metasched.codegen.statements import (
    Barrier,
    For,
    Invoke,
    Memory,
    Statement,
    allocate,
    block,
    guarded,
    loop,
    together,
)
from metasched.codegen.traversal import map_nodes
from metasched.ir.algebra import index
from metasched.ir.algebra.simplify import substitute_all
from metasched.ir.nodes import Node


class DoubleBuffer(NamedTuple):
    """`fetch` brings the thread's part of a tile into the registers, and `store` passes it on."""

    registers: Memory
    fetch: Statement
    store: Statement


class Pipeline(NamedTuple):
    depth: int
    fetch: Statement


def fetching_ahead(
    steps: For, buffers: Sequence[DoubleBuffer], pipelines: Sequence[Pipeline]
) -> Statement:
    """The fetches are in terms of the loop's variable, whose bounds all threads agree on."""
    variable, begin = steps.variable, steps.begin

    def at(step: Node, parts: Sequence[Statement]) -> Statement:
        moved = map_nodes(block(parts), lambda roots: substitute_all(roots, {variable: step}))
        return guarded([index.room_below(step, steps.end)], together(moved))

    def group_of(step: Node, fetched: Sequence[Pipeline]) -> list[Statement]:
        """Even an empty group is committed, so that a wait can count them."""
        fetches = [at(index.shift(step, each.depth - 1), [each.fetch]) for each in fetched]
        return [*fetches, together(Invoke(ptx.COMMIT_COPIES))]

    before: list[Statement] = []
    body: list[Statement] = [steps.body]
    after: list[Statement] = []
    if buffers:
        registers, fetches, stores = zip(*buffers, strict=True)
        following = index.shift(variable, 1)
        before = [at(begin, fetches + stores), Barrier()]
        body = [at(following, fetches), *body, at(following, stores), Barrier()]
    if pipelines:
        depths = [each.depth for each in pipelines]
        for early in range(max(depths) - 1, 0, -1):
            before += group_of(
                index.shift(begin, -early), [x for x in pipelines if x.depth > early]
            )
        wait = together(Invoke(ptx.wait_for_copies(min(depths) - 2)))
        body = [wait, Barrier(), *group_of(variable, pipelines), *body]
        # The loop may be entered again, and then overwrites the tiles at once.
        after = [Barrier()]
    repeated = loop(variable, begin, steps.end, steps.kind, block(body))
    return allocate(registers if buffers else (), block([*before, repeated, *after]))
