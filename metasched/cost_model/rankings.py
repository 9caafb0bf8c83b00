"""The counts of a top-k or a sort: one pass over the terms, and the steps of its method."""

from functools import lru_cache

from metasched.cost_model.counts import Counts
from metasched.cost_model.cpu_costs import CpuCosts
from metasched.cost_model.loops import Loops
from metasched.cost_model.windows import Shares
from metasched.ir.nodes import ONE, ZERO
from metasched.schedule.analysis.nest import Nest, Window, build_nest
from metasched.schedule.analysis.ranking_work import RowShape, row_cycles, shared_sort
from metasched.schedule.analysis.rankings import ranking_loops
from metasched.schedule.analysis.work import instructions, step_cost
from metasched.schedule.forms.ranking import Ranking, ranking_lanes
from metasched.schedule.state import LoopKind
from metasched.target.target import Target
from metasched.workload import Workload


@lru_cache(maxsize=1024)
def first_rank_only(nest: Nest, form: Ranking) -> Nest:
    """As a plain reduction, that reads each term once, as the whole ranking does."""
    position = nest.stage.body.point.index(form.rank)
    region = (*nest.region[:position], Window(ZERO, ONE), *nest.region[position + 1 :])
    return build_nest(nest.stage, region, nest.outer)


def with_method(
    counts: Counts, nest: Nest, workload: Workload, target: Target, costs: CpuCosts, shares: Shares
) -> Counts:
    """The `counts` are those of the first rank alone. The method's steps wait for each other."""
    body, loops = nest.stage.body, Loops(nest, workload, target, shares)
    form = body.form
    assert isinstance(form, Ranking)
    terms, ranks, across = ranking_loops(nest, form)
    lanes = ranking_lanes(body, target.vector_bytes) if terms.kind is LoopKind.VECTOR else 1
    length, kept = loops.extents[terms.variable], loops.sizes[ranks.site.loop]
    row = RowShape(length, kept, body.terms[1].dtype.itemsize, lanes, across is not None)
    rows = loops.trips(each for each in nest.outer + nest.loops if each not in (terms, ranks))
    cycles, threading = row_cycles(form.method, row), loops.threading
    if threading.task_depth == nest.depth_of(ranks.site):
        cycles, shared_loops = shared_sort(row, target.threads)
        counts = counts._replace(launches=threading.launches and rows * shared_loops)
    # A term meets one comparison with the threshold, and not the combiner.
    share = (instructions(body.terms[1:]) + 1) / max(step_cost(body), 1)
    return counts._replace(
        arithmetic=counts.arithmetic * share,
        chained=rows * cycles / costs.chained_cycles,
        stores=rows * kept * len(body.outputs) / lanes,
    )
