"""What the busiest thread does for one stage, counted from its nest."""

from functools import lru_cache
from typing import NamedTuple

from metasched.cost_model.caches import fetches_of
from metasched.cost_model.cpu_costs import CpuCosts
from metasched.cost_model.instructions import arithmetic_of
from metasched.cost_model.loops import Loops
from metasched.cost_model.moves import border_loads, moves_of, prefetches
from metasched.cost_model.scans import scan_arithmetic, scan_totals
from metasched.cost_model.sharing import unrolled_stencil
from metasched.cost_model.skipping import running_share
from metasched.cost_model.totals import totals_of
from metasched.cost_model.traffic import access_of
from metasched.cost_model.traits import traits_of
from metasched.cost_model.windows import Shares
from metasched.ir.nodes import Node
from metasched.schedule.analysis.nest import Nest
from metasched.schedule.analysis.storage import Storage
from metasched.schedule.analysis.uniform import uniform_parts
from metasched.schedule.analysis.work import instructions, shared_costs, step_cost
from metasched.schedule.forms.scan import Scan
from metasched.target.target import Target
from metasched.workload import Workload


class Counts(NamedTuple):
    """Up to `launches`, they are instructions, bytes and events. The `traits` are for the
    learned models alone.

    A `chained` step waits for the one before it. `straddling` vectors cross a cache line.
    `border_loads` test their indices, in tiles at the edge of inlined padding.
    `stream_starts` and `unforeseen_bytes` are what misses the second cache and no prefetch covers.
    """

    arithmetic: float
    vector_loads: float
    scalar_loads: float
    straddling: float
    shuffled: float
    gathered_lanes: float
    border_loads: float
    spills: float
    chained: float
    prefetches: float
    stores: float
    tile_ends: float
    iterations: float
    loop_entries: float
    l1_bytes: float
    l2_bytes: float
    l3_bytes: float
    stream_starts: float
    unforeseen_bytes: float
    lone_stream_bytes: float
    tasks: float
    launches: float
    thread_share: float
    traits: tuple[float, ...]

    def scaled(self, share: float) -> "Counts":
        """If only this share of the steps runs. The tasks stay as they are."""
        work = self._fields[: self._fields.index("tasks")]
        return self._replace(**{name: getattr(self, name) * share for name in work})


@lru_cache(maxsize=4096)
def counts_of(
    nest: Nest,
    storages: tuple[Storage, ...],
    workload: Workload,
    target: Target,
    costs: CpuCosts,
    warm_from: int,
    shares: Shares,
    mask: tuple[Node, ...],
) -> Counts:
    """`storages` belong to the body's reads, in order, and last to its outputs.

    The whole kernel's data fits the cache of level `warm_from`, counted from 0.
    Steps at which one of the constraints in `mask` is negative are skipped.
    """
    body, loops = nest.stage.body, Loops(nest, workload, target, shares)
    homes = dict(zip(body.reads, storages, strict=False))
    reads = {
        load: access_of(load.source, homes[load.source], indices, loops.extents, workload)
        for load, indices in nest.accesses.items()
    }
    write = access_of(body.outputs[0], storages[-1], nest.point, loops.extents, workload)

    # Tails do less work than whole tiles, but do it less well.
    steps = loops.trips((*nest.outer, *loops.own)) / loops.overshoot**costs.tail_exponent
    steps *= loops.rounding
    iterations = steps / max(loops.trips(loops.unrolled), 1)
    inner_extent = loops.trips(loops.outside(loops.unrolled)[-1:])
    arithmetic, load_share = _arithmetic(loops, steps, iterations), 1.0
    if isinstance(body.form, Scan):
        totals, arithmetic = scan_totals(loops, steps), arithmetic + scan_arithmetic(loops, steps)
    else:
        totals = totals_of(loops, steps, target.vector_registers)
    if stencil := unrolled_stencil(loops):
        arithmetic = stencil.instructions * steps / loops.trips(loops.rows)
        load_share = stencil.load_share
    moves = moves_of(loops, reads, write, iterations * load_share, totals.stores)
    fetches = fetches_of(loops, reads, write, target, costs, warm_from)
    threading = loops.threading
    counts = Counts(
        arithmetic=arithmetic,
        vector_loads=moves.vector_loads,
        scalar_loads=moves.scalar_loads,
        straddling=moves.straddling,
        shuffled=moves.shuffled,
        gathered_lanes=moves.gathered_lanes,
        border_loads=iterations * border_loads(loops, reads),
        prefetches=iterations * prefetches(loops, reads),
        **totals._asdict(),
        iterations=iterations,
        loop_entries=iterations / max(inner_extent, 1),
        **fetches._asdict(),
        tasks=threading.tasks * threading.launches,
        launches=threading.launches,
        thread_share=threading.share,
        traits=traits_of(loops, [*reads.values()], write, target, costs.way_bytes),
    )
    return counts.scaled(running_share(loops, mask, workload))


def _arithmetic(loops: Loops, steps: float, iterations: float) -> float:
    """Unrolled code computes once what several of its steps have in common."""
    if loops.fit:
        return arithmetic_of(loops, loops.fit, steps, iterations)
    body, values, saved = loops.nest.stage.body, loops.nest.values, 0.0
    for axes, cost in shared_costs(body).items():
        variables = {each for axis in axes if axis in values for each in values[axis].variables}
        saved += cost * (steps - iterations * loops.copies(variables))
    if loops.lane and not any(loop.reduces for loop in loops.tile):
        once_a_row = uniform_parts(loops.nest, frozenset({loops.lane}))
        saved += instructions(once_a_row) * steps * (1 - 1 / max(loops.vectors, 1))
    return steps * step_cost(body) - saved
