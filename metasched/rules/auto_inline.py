"""Inlining elementwise stages into their consumers, and into the reductions that feed them."""

from metasched.ir.algebra import index
from metasched.ir.nodes import Load, Var
from metasched.rules.in_place import needs_a_copy, reads_updated_input
from metasched.rules.nested import free_nesting
from metasched.rules.view import choose, is_unscheduled
from metasched.rules.widening import widens_weights
from metasched.schedule.analysis.parts import code_part
from metasched.schedule.analysis.work import point_count, step_cost, step_count
from metasched.schedule.body import Body, Role
from metasched.schedule.core import choices_of, loop_at, state_of
from metasched.schedule.forms.recurrence import Recurrent
from metasched.schedule.handles import Stage
from metasched.schedule.primitives.inlining import compute_inline, sole_feeder
from metasched.schedule.schedule import Schedule
from metasched.schedule.state import Site, StageState, State

# A bound on bodies keeps long chains linear in time and within the registers.
_LARGEST_BODY = 160
# About what storing a value and loading it again costs, in instructions.
_ROUND_TRIP = 4
_MOST_REPEATED_INSTRUCTIONS = 24


class AutoInline:
    def apply(self, schedule: Schedule, stage: Stage) -> list[Schedule]:
        self._inline_producers(schedule, stage)
        # A nested reduction is tiled together with this one, so its formula must be final now.
        if nesting := free_nesting(schedule, stage):
            self._inline_producers(schedule, schedule.get_stage(nesting.inner.name))
        state = state_of(schedule)
        own = state.stages[stage.id]
        feeder = self._feeder(state, own) if _is_movable(state, own) else None
        if feeder and feeder.body.combiner and feeder.site == own.site:
            inline_into_producer(schedule, stage, feeder)
        return [schedule]

    def _feeder(self, state: State, stage: StageState) -> StageState | None:
        return sole_feeder(state, stage)

    def _inline_producers(self, schedule: Schedule, stage: Stage) -> None:
        considered: set[Stage] = set()
        while fresh := [p for p in schedule.get_producers(stage) if p not in considered]:
            considered.add(producer := fresh[0])
            if self._inlines(schedule, producer, stage):
                schedule.compute_inline(producer)

    def _inlines(self, schedule: Schedule, producer: Stage, visited: Stage) -> bool:
        state, workload = state_of(schedule), schedule.workload
        own = state.stages[producer.id]
        ids = state.consumers(own)
        # Each producer is decided once, when its last consumer is visited.
        if (
            own.is_output
            or not _is_movable(state, own)
            or max(ids, key=state.order.index) != visited.id
        ):
            return False
        body, evaluations = own.body, 0
        for consumer in (state.stages[id].body for id in ids):
            reads = sum(load.source in body.outputs for load in consumer.loads)
            if consumer.size + reads * body.size > _LARGEST_BODY:
                return False
            evaluations += reads * step_count(consumer, workload)
        if reads_updated_input(own) and needs_a_copy(state, compute_inline(state, own)):
            return False
        repeats = evaluations / max(point_count(body, workload), 1) - 1
        return _only_renames(body) or _decodes_weights(body) or self._pays(schedule, own, repeats)

    def _pays(self, schedule: Schedule, producer: StageState, repeats: float) -> bool:
        """Inlined, each of the producer's points would be computed `repeats` more times."""
        body = producer.body
        cost = step_cost(body) + len(body.loads)
        constant = body.outputs[0].constant
        if (repeats <= 0 and not constant) or widens_weights(state_of(schedule), body):
            return True
        if cost > _MOST_REPEATED_INSTRUCTIONS and repeats > 1:
            return False
        if (f"{producer.id}.inline", 0) in choices_of(schedule):
            return False  # That was settled with the stage in which its consumer is nested.
        cheap = repeats * cost <= _ROUND_TRIP and not is_better_prepared(body)
        return choose(schedule, f"{producer.id}.inline", {True: 3 if cheap else 0.2, False: 1})


def inline_into_producer(schedule: Schedule, stage: Stage, feeder: StageState) -> None:
    schedule.reverse_compute_inline(stage)
    merged = state_of(schedule).stages[feeder.id]
    # A transposing consumer renumbers the axes, and rules expect loops in their order.
    if is_unscheduled(feeder) and not is_unscheduled(merged):
        schedule.reorder(*(loop_at(schedule, Site(feeder.id, n)) for n in merged.fresh_leaves))


def is_better_prepared(body: Body) -> bool:
    """A constant stage is free, but its results may take more memory than what it reads."""
    smaller = sum(b.dtype.itemsize for b in body.reads[:1]) < body.outputs[0].dtype.itemsize
    return body.outputs[0].constant and not smaller


def _is_movable(state: State, stage: StageState) -> bool:
    host = state.stages[stage.site.stage] if stage.site and stage.on_demand else None
    # The stages of a recurrence's step start inside its loop.
    is_of_step = host and isinstance(host.body.form, Recurrent) and is_unscheduled(host)
    free = (
        (stage.site is None or bool(is_of_step))
        and stage.id not in state.attached
        and stage.scope == "global"
    )
    return stage.body.is_elementwise and is_unscheduled(stage) and free


def _only_renames(body: Body) -> bool:
    """Whether it is a transpose, a slice or a broadcast, which costs nothing inside a read."""
    result, *others = body.results
    if all(isinstance(x, Load) and x.source.role is Role.CARRIED for x in body.results):
        return all(each.args == body.point for each in body.results)
    atoms = [atom for subscript in result.args for atom in index.terms_of(subscript)[1]]
    return not others and isinstance(result, Load) and all(isinstance(atom, Var) for atom in atoms)


def _decodes_weights(body: Body) -> bool:
    """Stored, they would take several times the memory of their codes, and as much more time."""
    return body.outputs[0].constant and any(code_part(body, buffer) for buffer in body.reads)
