"""From the nest summary to statements."""

from collections.abc import Mapping, Sequence

from metasched.codegen.loop_nests.instructions import InstructionStep, with_lanes_of_totals
from metasched.codegen.loop_nests.loops import StageLoops, outside_of
from metasched.codegen.loop_nests.ranking.stage import lower_ranking
from metasched.codegen.loop_nests.recurrences import RecurrenceLoops
from metasched.codegen.loop_nests.reductions import Reduction
from metasched.codegen.loop_nests.scans import ScanLoops
from metasched.codegen.loop_nests.scatters import ScatterStatements, taking_turns
from metasched.codegen.loop_nests.strips import in_strips
from metasched.codegen.memories import Memories
from metasched.codegen.statements import Statement, block, guarded
from metasched.errors import ScheduleError
from metasched.ir.nodes import Node
from metasched.schedule.analysis.rankings import ranking_loops
from metasched.schedule.analysis.scatters import scatter_loops
from metasched.schedule.analysis.summary import Group
from metasched.schedule.analysis.tensorized import tensorized
from metasched.schedule.forms.ranking import Ranking
from metasched.schedule.forms.recurrence import Recurrent
from metasched.schedule.forms.scan import Scan
from metasched.schedule.forms.scatter import scatter_of
from metasched.schedule.state import LoopKind


def lower_group(
    group: Group,
    memories: Memories,
    vector_bytes: int,
    used: Mapping[int, Sequence[Node]] = {},
    features: frozenset[str] = frozenset(),
    checks: Mapping[int, Statement] = {},
) -> Statement:
    """The caller allocates what lives outside the group's loops.

    `used` has, for each stage, the constraints that the points which its consumers use meet.
    Some stages are followed by `checks`.
    """

    def lower(id: int) -> Statement:
        nest = group.nests[id]
        if (scatter := scatter_of(nest.stage.body)) and scatter.atomic:
            raise ScheduleError(f"stage {nest.stage.name!r} uses atomics, which are for GPUs")
        if any(each.kind is LoopKind.THREAD for each in nest.loops):
            raise ScheduleError(
                f"stage {nest.stage.name!r} is bound to GPU threads, which a CPU lacks"
            )
        hosts = [x for x in nest.loops if x.site in group.before or x.site in group.after]
        has_attached = any(each.kind is LoopKind.UNROLLED for each in hosts)
        step = None
        if isinstance(form := nest.stage.body.form, Ranking):
            if ranking_loops(nest, form).across:
                nest = in_strips(nest, vector_bytes, has_attached=True)
            return lower_ranking(StageLoops(group, nest, memories), form, vector_bytes, lower)
        roles = scatter_loops(nest) if scatter else None
        nest = taking_turns(nest, roles) if roles else nest
        if fit := tensorized(nest):
            step, nest = InstructionStep(nest, fit, features), with_lanes_of_totals(nest, fit)
        else:
            nest = in_strips(nest, vector_bytes, has_attached=has_attached)
        stage = StageLoops(group, nest, memories)
        stage.skip_idle_work(used.get(id, ()))
        body = stage.nest.stage.body
        if isinstance(body.form, Scan):
            statement = ScanLoops(stage, body.form, lower).statement()
        elif isinstance(body.form, Recurrent):
            statement = RecurrenceLoops(stage, body.form, memories, lower).statement()
        elif roles:
            statement = ScatterStatements(stage, roles, lower).statement()
        elif body.combiner:
            statement = Reduction(stage, body.combiner, lower, step).statement()
        else:
            store = stage.prefetching(stage.store(stage.in_loops(body.results)))
            statement = stage.around(stage.loops, stage.spatial_guards, store, (), lower)
        if step:
            statement = guarded(step.stage_guards(stage), statement)
        statement = guarded(outside_of(stage.spatial_guards, stage.loops), statement)
        return block([statement, checks[id]]) if id in checks else statement

    return lower(group.root)
