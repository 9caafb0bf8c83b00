"""Random scatters, and the reductions with `where=(X[k] == b)` that stand for them."""

from contextlib import suppress
from unittest import mock

import metasched as ms
from fuzz.workloads import PRELUDE, load
from metasched.rules import scatters as rules

_BINS = [1, 2, 3, 5, 8, 13, 16, 33, "m"]
_UPDATES = [0, 1, 2, 7, 16, 20, 35, 70, 300, "n", "n"]
_ROWS = [1, 3, 4, 8, 9, 16, 20, "m"]
_DTYPES = ["float32"] * 5 + ["int32", "int32", "int64", "float64", "float16", "uint8", "int8"]
_INDEX_DTYPES = ["int32", "int32", "int64", "uint8", "int16", "uint32", "uint64"]
_REDUCERS = ["ms.sum"] * 5 + ["ms.max", "ms.min", "pair_sum", "latest"]
_LATEST = "latest = ms.reducer(lambda x, y: ms.where(y == 0, x, y), 0, commutative=False)\n"


def random_scatter(rng):
    """Its source. Drafts that the language refuses are drawn again."""
    while True:
        source = PRELUDE + _LATEST + _Draft(rng).source()
        with suppress(ms.WorkloadError):
            load(source)
            return source


def scattered(workload, rng, kind="cpu"):
    """Mostly a scatter from the start, so that the other moves meet that form."""
    if rng.random() < 0.3 and kind == "cpu":
        with mock.patch.multiple(rules, _NEVER_PARALLEL=0, _LIKELY_PARALLEL=1):
            return ms.design_space(workload).sample(rng.randrange(1 << 30))
    schedule = ms.Schedule(workload, seed=0)
    with suppress(ms.ScheduleError):
        if rng.random() < 0.9:
            schedule.scatter("Y")
        if rng.random() < 0.3:
            terms = rng.choice([x for x in schedule.get_loops("Y") if x.reduces] or [None])
            parts = schedule.split(terms, rng.choice([[None, 2], [None, 4], [3, None]]))
            schedule.rfactor(rng.choice(parts), rng.choice([0, -1]))
        elif rng.random() < 0.3:
            loops = schedule.get_loops("Y")
            part, _ = schedule.split(rng.choice(loops), rng.choice([[None, 4], [3, None]]))
            schedule.reorder(part, *(x for x in schedule.get_loops("Y") if x != part))
            if kind == "cpu":
                schedule.parallel(part)
        elif kind == "cuda":
            schedule.atomic("Y", rng.choice(["global", "shared"]))
    return schedule


class _Draft:
    """The updates have the axes `k` and perhaps `j`, and those that they share with the target."""

    def __init__(self, rng):
        self.rng, self.lines, self.inputs = rng, [], []
        self.is_stated = rng.random() < 0.6
        self.updates = {"k": rng.choice(_UPDATES)}
        if rng.random() < 0.25:
            self.updates["j"] = rng.choice([1, 2, 3, 8])
        self.shared = {x: rng.choice(_ROWS) for x in rng.sample("cd", rng.choice([0, 1, 1, 2]))}
        self.bins = {x: rng.choice(_BINS) for x in "ab"[: rng.choice([1, 1, 1, 2])]}
        self.target = dict(
            rng.sample([*(self.bins | self.shared).items()], len(self.bins | self.shared))
        )
        self.sizes = self.updates | self.shared | self.bins
        self.conditions = []

    def source(self):
        rng, dtype = self.rng, self.rng.choice(_DTYPES)
        indices = {axis: self.index(size) for axis, size in self.bins.items()}
        if rng.random() < 0.3:
            self.conditions.append(rng.choice([f"{self.read('int8')} > -2", "k % 3 != 1", "k < 9"]))
        reducer = rng.choice(_REDUCERS + [None] * 5 * self.is_stated)
        count = 2 if reducer == "pair_sum" else 1
        values = [self.value(dtype) for _ in range(count)]
        value = f"({', '.join(values)})"
        if self.is_stated:
            stage = self.scatter(indices, value, reducer, [dtype] * count)
        else:
            stage = self.reduction(indices, value, reducer)
        self.lines += [f"Y = {stage}", "Y = Y if isinstance(Y, tuple) else (Y,)"]
        outputs = rng.choice(["*Y", "*Y", self.consumer(), f"Y[0], {self.consumer()}"])
        ends, atomics = f"[{', '.join(self.inputs)}], [{outputs}]", len(self.lines) % 2 == 0
        self.lines.append(f"workload = ms.Workload({ends}, float_atomics={atomics})")
        return "\n".join(self.lines) + "\n"

    def tensor(self, axes, dtype, values=None):
        """An input, or now and then a stage that passes one on."""
        name, shape = f"T{len(self.lines)}", _shape(self.sizes[axis] for axis in axes)
        self.lines.append(f"{name} = ms.placeholder({shape}, {dtype!r}, values={values})")
        self.inputs.append(name)
        if self.rng.random() < 0.25:
            self.lines.append(f"{name}c = ms.compute({shape}, lambda *i: {name}[i])")
            return f"{name}c"
        return name

    def read(self, dtype, values=None, share=0.3):
        others = [axis for axis in self.updates | self.shared if axis != "k"]
        axes = ["k"] * (self.rng.random() < 0.95) + [x for x in others if self.rng.random() < share]
        self.rng.shuffle(axes)
        return f"{self.tensor(axes, dtype, values)}[{_shape(axes)}]"

    def index(self, size):
        """Some lie outside the axis, which a scatter must exclude or report."""
        rng, dtype = self.rng, self.rng.choice(_INDEX_DTYPES)
        stop = 5 if size == "m" else size
        strays = rng.random() < 0.4
        values = (-1 if strays and dtype[0] == "i" else 0, stop + 2 * strays)
        match rng.choice(["data"] * 5 + ["shifted", "plain", "rounded"]):
            case "data":
                index = self.read(dtype, values)
            case "shifted":
                index = f"({self.tensor([], 'int32', (-2, 3))}[()] + k)"
            case "plain":
                index = rng.choice(["(k // 3)", "(k * 2 - 3)", f"(k % {size})"])
            case "rounded":
                scale = rng.choice([0.5, 0.1, 1.5])
                index = f"({self.read('float32')} * {scale} + 1).astype('int32')"
        if self.is_stated and rng.random() < (
            0.1 if "[" in index and "+" not in index and not strays else 0.9
        ):
            self.conditions.append(f"({index} >= 0) & ({index} < {size})")
        return index

    def value(self, dtype):
        rng = self.rng
        value = self.read(dtype, share=0.9)
        if rng.random() < 0.2:
            self.sizes["table"] = 6
            value = f"{self.tensor(['table'], dtype)}[{self.read('int32', (0, 6))}]"
        if not self.is_stated and rng.random() < 0.2:
            value += f" * {self.tensor(['a'], dtype)}[a]"
        return value

    def scatter(self, indices, value, reducer, dtypes):
        rng, axes = self.rng, list(self.updates | self.shared)
        rng.shuffle(axes)
        target = _shape(self.target.values())
        if rng.random() < 0.5:
            target = _shape(self.tensor(list(self.target), dtype) for dtype in dtypes)
        head, destination = f"lambda {', '.join(axes)}:", [indices.get(x, x) for x in self.target]
        where = f"{head} {_all(self.conditions)}" if self.conditions else None
        updates = _shape(self.sizes[axis] for axis in axes)
        update = f"{head} ({_shape(destination)}, {value})"
        return f"ms.scatter({target}, {updates}, {update}, {reducer}, where={where}, name='Y')"

    def reduction(self, indices, value, reducer):
        rng = self.rng
        spellings = ["{0} == {1}", "{0} == {1}", "{1} == {0}", "{0} == {1} - 1"]
        spellings += ["{0} == {1}.astype('int32')", "{0} * 0.5 == {1}"]
        tests = [rng.choice(spellings).format(index, axis) for axis, index in indices.items()]
        tests += self.conditions + ["a != 1"] * (rng.random() < 0.15)
        rng.shuffle(tests)
        over, test = _shape(self.updates), _all(tests)
        totals = [f"{reducer}({value}, {over}, where={test})"] * 3
        if reducer == "ms.sum":
            totals += [f"ms.sum(ms.where({test}, {value}, 0), {over})", f"ms.sum({test}, {over})"]
        if reducer == "ms.max":
            totals.append(f"ms.argmax({value}, {over}, where={test})")
        axes = [f"{axis}=ms.reduce_axis({size})" for axis, size in self.updates.items()]
        head = f"lambda {', '.join([*self.target, *axes])}:"
        return f"ms.compute({_shape(self.target.values())}, {head} {rng.choice(totals)}, 'Y')"

    def consumer(self):
        order = self.rng.sample(list(self.target), len(self.target))
        shape, read = _shape(self.target[x] for x in order), f"Y[-1][{_shape(self.target)}]"
        if self.rng.random() < 0.7:
            return f"ms.compute({shape}, lambda {', '.join(order)}: {read} * 2 + 1)"
        first, *rest = order
        axes = ", ".join([*rest, f"{first}=ms.reduce_axis({self.target[first]})"])
        shape = _shape(self.target[x] for x in rest)
        return f"ms.compute({shape}, lambda {axes}: ms.max({read}, {first}))"


def _shape(items):
    return f"({''.join(f'{item}, ' for item in items)})"


def _all(conditions):
    return " & ".join(f"({each})" for each in conditions)
