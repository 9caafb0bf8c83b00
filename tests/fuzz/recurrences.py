"""Random workloads around a recurrence or two, and schedules that start from their tiles."""

import re
from contextlib import suppress

import metasched as ms
from fuzz.repeating import random_repetition
from fuzz.scans import ScanWriter
from fuzz.schedules import make_moves, random_schedule
from fuzz.workloads import DTYPES, Known, Writer, load
from metasched.schedule.analysis.summary import group_of, summarize
from metasched.schedule.core import state_of
from metasched.schedule.forms.recurrence import Recurrent
from metasched.schedule.gpu.launch import checked_launch
from support.guarded import GPU

_STEPS = [0, 1, 2, 3, 4, 5, 6, 7, 9, 12, "n", "n"]
# They keep a state small. The remainder forgets nothing, so an early fault shows in the last step.
_LIMITED = ["({}) % 7 - 3"] * 4 + ["ms.clip({}, -9, 9)", "{}", "ms.tanh(({}) / 8) * 3"]


def random_recurrence(rng):
    """The source of a workload. Drafts that the language refuses are drawn again."""
    while True:
        source = _RecurrenceWriter(rng).program() if rng.random() < 0.75 else random_repetition(rng)
        with suppress(ms.WorkloadError):
            if load(source).steps:
                return source


def _listed(items):
    return f"[{', '.join(map(str, items))}]"


def _names(tensors):
    return _listed(each.name for each in tensors)


class _RecurrenceWriter(ScanWriter):
    def __init__(self, rng):
        super().__init__(rng)
        self.step_axis, self.loops = {}, 0
        # With one batch axis that every stage reads in place, tiles can stand outside the steps.
        self.batch = []

    def stage(self, name):
        if self.chance(0.1 if self.loops else 0.7):
            self.loops += 1
            return self.recurrence(name)
        return self.other_stage(name)

    def other_stage(self, name):
        if self.chance(0.75):
            return Writer.stage(self, name)
        return self.rng.choice([self.ranking, self.scatter, super().stage, super().stage])(name)

    def scatter(self, name):
        rng, size = self.rng, self.rng.choice([1, 3, 8])
        target = rng.choice([x for x in self.tensors if x.shape and x.dtype != "bool"] or [None])
        shape, dtype = (target.shape, target.dtype) if target else ([size], "float32")
        axes = {f"i{position}": extent for position, extent in enumerate(shape)}
        along = rng.choice(list(axes))
        bins, axes[along] = axes[along], size
        index = self.from_data(self.step_axis | axes, bins)
        point = _listed(index if axis == along else axis for axis in axes)
        update = f"lambda {', '.join(axes)}: (tuple({point}), {self.value(axes, dtype)})"
        start = target.name if target and self.chance(0.7) else _listed(shape)
        reducer = rng.choice(["ms.sum", "ms.max", None])
        call = f"ms.scatter({start}, {_listed(axes.values())}, {update}, {reducer}, name={name!r})"
        self.lines.append(f"{name} = {call}")
        self.tensors.append(made := Known(name, shape, dtype))
        self.unread.append(made)

    def ranking(self, name):
        rng, shape = self.rng, self.shape([1, 2, 2], 300) or [5]
        axes = {f"i{position}": size for position, size in enumerate(shape)}
        axis, dtype = rng.randrange(len(shape)), rng.choice(DTYPES)
        term = f"lambda {', '.join(axes)}: {self.value(axes, dtype)}"
        kept = rng.choice([1, 2, shape[axis]]) if shape[axis] not in ("n", "m") else shape[axis]
        call = f"ms.top_k({_listed(shape)}, {term}, {kept}, {axis}, {self.chance(0.5)}, {name!r})"
        self.lines.append(f"{name}a, {name}b = {call}")
        shape[axis] = kept
        made = [Known(f"{name}a", shape, dtype), Known(f"{name}b", shape, "int64")]
        self.tensors += made
        self.unread += made

    def recurrence(self, name):
        rng, outside = self.rng, list(self.tensors)
        steps = rng.choice(_STEPS)
        self.batch = [rng.choice([2, 5, 8, 19, "m"])] * self.chance(0.6)
        count, shape = rng.choice([1, 1, 2, 3]), self.state_shape()
        initial = [
            self.elementwise(
                f"{name}_initial{number}",
                shape if self.chance(0.6) else self.state_shape(),
                rng.choice(DTYPES),
                lambda axes, dtype: self.value(axes, dtype) if self.chance(0.6) else "ms.abs(1)",
            )
            for number in range(count)
        ]
        self.tensors, waiting = list(outside), [x for x in self.unread if x in outside]
        results = self.step(name, steps, initial)
        finals = [Known(f"{name}_final{n}", x.shape, x.dtype) for n, x in enumerate(initial)]
        stacked = [
            Known(f"{name}_all{n}", [steps, *x.shape], x.dtype) for n, x in enumerate(results)
        ]
        self.lines.append(
            f"{_names(finals)}, {_names(stacked)} = ms.recurrence({steps}, {name}_step, "
            f"{_names(initial)}, reverse={self.chance(0.3)}, name={name!r})"
        )
        self.batch, self.tensors = [], [*outside, *finals, *stacked]
        self.unread = [*waiting, *stacked, *(x for x in finals if not stacked or self.chance(0.5))]

    def state_shape(self):
        return [*self.batch, *self.shape([0, 1, 1, 2], 60 if self.batch else 300)]

    def step(self, name, steps, initial):
        """Writes the step's function, and gives its results."""
        rng, first_line = self.rng, len(self.lines)
        states = [Known(f"{name}_state{n}", x.shape, x.dtype) for n, x in enumerate(initial)]
        outside = rng.sample(self.tensors, min(len(self.tensors), 1))
        self.tensors, self.unread, self.step_axis = [*outside, *states], list(states), {"t": steps}
        for number in range(rng.choice([0, 1, 1, 2, 3])):
            self.step_stage(f"{name}_inner{number}", states)
        nexts = [self.next_state(f"{name}_next{n}", x, states) for n, x in enumerate(states)]
        if self.chance(0.4):
            self.step_stage(f"{name}_result", nexts)
        own = self.tensors[len(outside) :]
        results = [x for x in own if self.chance(0.7 if x is own[-1] else 0.2)]
        body, self.step_axis = self.lines[first_line:], {}
        inputs = [line for line in body if re.match(r"X\d+ = ", line)]
        self.lines[first_line:] = [
            *inputs,
            f"def {name}_step(t, state):",
            f"    {_names(states)} = state",
            *(f"    {line}" for line in body if line not in inputs),
            f"    return {_names(nexts)}, {_names(results)}",
        ]
        return results

    def step_stage(self, name, states):
        state = self.rng.choice(states)
        if not state.shape[len(self.batch) :] or self.chance(0.55):
            return self.other_stage(name)
        *lead, depth = state.shape
        dtype = "int32" if state.dtype == "bool" else state.dtype
        width = self.rng.choice([[depth], [depth], [], [self.rng.choice(self.sizes)]])
        weights = self.new_input([depth, *width], dtype)
        self.lines.append(f"{name}_k = ms.reduce_axis({depth})")

        def product(axes, dtype):
            row, column = list(axes)[: len(lead)], list(axes)[len(lead) :]
            left, right = (", ".join(x) for x in ([*row, f"{name}_k"], [f"{name}_k", *column]))
            return f"ms.sum({state.name}[{left}] * {weights.name}[{right}], {name}_k)"

        return self.elementwise(name, [*lead, *width], dtype, product)

    def next_state(self, name, state, states):
        alike = [x for x in states if (x.shape, x.dtype) == (state.shape, state.dtype)]
        if self.chance(0.1):
            return self.rng.choice(alike)

        def element(axes, dtype):
            value = self.value(axes, dtype if dtype != "bool" else "int32")
            if self.chance(0.6):
                value += f" + {state.name}[{', '.join(axes) or '()'}]"
            if dtype == "bool":
                return f"({value}) % 2"
            return self.rng.choice(_LIMITED).format(value) if "float" in dtype else value

        return self.elementwise(name, state.shape, state.dtype, element)

    def elementwise(self, name, shape, dtype, element):
        axes = {f"i{position}": size for position, size in enumerate(shape)}
        function = f"lambda {', '.join(axes)}: ({element(axes, dtype)}).astype({dtype!r})"
        self.lines.append(f"{name} = ms.compute({_listed(shape)}, {function}, {name!r})")
        self.tensors.append(made := Known(name, shape, dtype))
        self.unread.append(made)
        return made

    def shape(self, ranks, budget):
        """A step's stages run many times."""
        return super().shape(ranks, min(budget, 300) if self.step_axis else budget)

    def number(self, axes, depth, dtype):
        return super().number(self.step_axis | axes if self.chance(0.6) else axes, depth, dtype)

    def index(self, axes, free, size, inside, plain):
        in_batch = [size] == self.batch and free.get("i0") == size
        return super().index(axes, free, size, inside, plain or in_batch)


def scheduled_steps(workload, rng):
    """By the rules, whose likeliest choice must never fail, or by random primitives."""
    if rng.random() < 0.7:
        return random_schedule(workload, rng, start=_with_tiled_steps(workload, rng))
    space = ms.design_space(workload)
    return space.derive({}, None) if rng.random() < 0.3 else space.sample(rng.randrange(1 << 30))


def bound_steps(workload, rng):
    """A start for a GPU's moves, with tiles in blocks or threads, and steps that threads share."""
    schedule = ms.Schedule(workload, seed=0)
    try:
        _check_limits(schedule)
    except ms.ScheduleError:  # One thread cannot sort a long row.
        return ms.design_space(workload, GPU).derive({})
    for stage in schedule.get_stages():
        if isinstance(state_of(schedule).stages[stage.id].body.form, Recurrent):
            for move in (_tile, *[_bind_some_loop] * rng.randint(1, 6)):
                with suppress(ms.ScheduleError):
                    move(trial := schedule.copy(), stage, rng)
                    _check_limits(trial)
                    schedule = trial
    return schedule


def _check_limits(schedule):
    for group in summarize(state_of(schedule)):
        checked_launch(group, GPU)


def _bind_some_loop(schedule, stage, rng):
    members = group_of(state_of(schedule), stage.id).nests
    stage = rng.choice([stage, rng.choice([x for x in schedule.get_stages() if x.id in members])])
    loop = rng.choice(schedule.get_loops(stage) or [None])
    if rng.random() < 0.25:
        return schedule.bind(loop, f"blockIdx.{rng.choice('xxy')}")
    _, threads = schedule.split(loop, [None, rng.choice([2, 3, 4, 8, 33])])
    schedule.bind(threads, f"threadIdx.{rng.choice('xxy')}")


def _with_tiled_steps(workload, rng):
    """Few random moves find the tiles outside the steps, or the results' place inside them."""
    schedule = ms.Schedule(workload, seed=0)
    make_moves(schedule, rng, rng.choice([0, 0, 3]))
    for stage in schedule.get_stages():
        if isinstance(state_of(schedule).stages[stage.id].body.form, Recurrent):
            _tile(schedule, stage, rng)
    return schedule


def _tile(schedule, stage, rng):
    for loop in schedule.get_loops(stage)[1:]:
        with suppress(ms.ScheduleError):
            if rng.random() < 0.6:
                outer, _ = schedule.split(loop, [None, rng.choice([1, 2, 3, 4, 8])])
                schedule.reorder(outer, *(x for x in schedule.get_loops(stage) if x != outer))
                if rng.random() < 0.4:
                    schedule.parallel(outer)
    for reader in schedule.get_stages():
        with suppress(ms.ScheduleError):
            if rng.random() < 0.6:
                schedule.reverse_compute_at(reader, rng.choice(schedule.get_loops(stage)))
    for loop in schedule.get_loops(stage):
        with suppress(ms.ScheduleError):
            if loop.name == "t" and rng.random() < 0.4:
                schedule.unroll(schedule.split(loop, [None, rng.choice([2, 2, 3, 4])])[1])
    with suppress(ms.ScheduleError):
        if rng.random() < 0.5:
            schedule.vectorize(schedule.get_loops(stage)[-1])
