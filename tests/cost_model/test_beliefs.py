"""The rules and the estimate expect of each access what lowering then makes of it."""

import math
import random
from collections import Counter

import pytest

import metasched as ms
from metasched.codegen.loop_nests.stages import lower_group
from metasched.codegen.memories import Memories
from metasched.codegen.statements import For, Store
from metasched.codegen.traversal import walk
from metasched.cost_model.cpu_costs import cpu_costs
from metasched.cost_model.cpu_features import stage_counts
from metasched.ir.nodes import loads_in
from metasched.rules.view import View
from metasched.schedule.analysis.access import (
    Broadcast,
    Contiguous,
    Gather,
    Permuted,
    Strided,
    interior_read_kind,
    write_kind,
)
from metasched.schedule.analysis.summary import summarize
from metasched.schedule.core import state_of
from metasched.schedule.state import LoopKind
from support.workloads import opened

TARGETS = [ms.Target(f"cpu/x86-64-v{level}", threads=1) for level in (2, 3, 4)]
ROWS = 1 << 12
SUBSCRIPTS = [
    lambda k, n: k,
    lambda k, n: k * 0 + n,
    lambda k, n: k * n,
    lambda k, n: 100 - k,
    lambda k, n: k // n,
    lambda k, n: k % n,
    lambda k, n: (k + 1) // n,
    lambda k, n: k // n * 2 * n + k % n,
    lambda k, n: ms.minimum(k, n),
]


def random_copy(rng):
    """`B[i, j] = A[f(i or j), g(i or j)]`, on rows of a fixed or a symbolic length."""
    columns = rng.choice([ROWS, ROWS + 3, ms.dim("columns", 3)])
    a = ms.placeholder((ROWS, columns), rng.choice(["float32", "float64", "int16"]), "A")
    picks = [
        (rng.choice(SUBSCRIPTS), rng.randrange(2), rng.choice([2, 3, 4, 8, 12, 16, 32]))
        for _ in range(2)
    ]
    shape = rng.choice([2, 5, 64, 100]), rng.choice([2, 3, 24, 64, 100])
    b = ms.compute(shape, lambda *i: a[tuple(f(i[axis], n) for f, axis, n in picks)], "B")
    return ms.Workload([a], [b])


def lowered_kinds(groups, target):
    """Of the one read and the one write in the one vector loop."""
    statement = lower_group(
        groups[0], Memories(groups, 2, scratch_outputs=False), target.vector_bytes
    )
    (loop,) = [x for x in walk(statement) if isinstance(x, For) and x.kind is LoopKind.VECTOR]
    (store,) = [x for x in walk(loop) if isinstance(x, Store)]
    (load,) = loads_in(store.values)
    vector = loop.variable, loop.end.value
    return interior_read_kind(load.args[0], *vector), write_kind(store.offset, *vector)


def estimated_moves(groups, workload, target):
    """How many of a step's accesses the estimate counts as each kind. A plain store is not one."""
    (counts,) = stage_counts(groups, workload, target, cpu_costs(target))
    lanes = target.vector_bytes // next(iter(groups[0].nests.values())).stage.body.itemsize
    moves = {
        Broadcast: counts.scalar_loads,
        Contiguous: counts.vector_loads,
        Strided: counts.shuffled,
        Gather: counts.gathered_lanes / lanes,
    }
    # Unrolled vectors share a broadcast, so it may count as less than one.
    return +Counter(
        {kind: math.ceil(count / counts.stores - 1e-9) for kind, count in moves.items()}
    )


@pytest.mark.parametrize("target", TARGETS, ids=str)
def test_the_rules_and_the_estimate_agree_with_the_lowered_code(target):
    rng, seen = random.Random(0), set()
    for _ in range(150):
        schedule, stage, loops = opened(random_copy(rng), "B")
        view, axis = View(schedule, stage, target), rng.randrange(2)
        by_rules = view.access(view.operands[0], axis), view.access(view.output, axis)
        schedule.reorder(loops[1 - axis], lanes := loops[axis])
        if vectors := rng.choice([None, 1, 3]):
            _, lanes = schedule.split(lanes, [None, vectors * view.lanes])
        schedule.vectorize(lanes)
        groups = summarize(state_of(schedule))

        read, write = lowered_kinds(groups, target)
        assert by_rules == (read, write), schedule
        counted_as = Strided if isinstance(read, Permuted) else type(read)
        lowered = Counter([counted_as]) + Counter({Gather: isinstance(write, Gather)})
        assert estimated_moves(groups, schedule.workload, target) == lowered, schedule
        seen |= {type(read), write}
    assert seen >= {Broadcast, Contiguous, Strided, Permuted, Gather, Contiguous(), Gather(3)}


@pytest.mark.parametrize(
    ("group", "speed", "gathers"), [(2, 0.3, False), (3, 0.03, True), (32, 1, False)]
)
def test_a_repeated_element_is_rated_as_it_is_compiled(group, speed, gathers):
    q = ms.placeholder((8, 256 // group + 1), name="q")
    workload = ms.Workload([q], [ms.compute((8, 256), lambda j, k: q[j, k // group], "B")])
    schedule, stage, (_, k) = opened(workload, "B")
    assert View(schedule, stage, TARGETS[1]).vector_speed(1) == speed
    schedule.vectorize(k)
    assert ("masked.gather" in ms.build(schedule, TARGETS[1]).source) == gathers


def test_rows_that_are_read_backwards_are_not_fused_into_a_gather():
    a = ms.placeholder((64, 12), name="A")
    workload = ms.Workload([a], [ms.compute(a.shape, lambda i, j: a[63 - i, j])])
    assert "masked.gather" not in ms.compile(workload, TARGETS[1]).source
