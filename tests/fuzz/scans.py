"""Random workloads with scans and sums over triangles, and the primitives that restructure them."""

from contextlib import suppress

import metasched as ms
from fuzz.workloads import DTYPES, Known, Writer, load

_REDUCERS = """\
def then(f, g):
    return f[0] * g[0], f[1] * g[0] + g[1]
def in_segments(a, b):
    return a[0] | b[0], ms.where(b[0], b[1], a[1] + b[1])
affine = ms.reducer(then, (1, 0), commutative=False)
segmented = ms.reducer(in_segments, (False, 0), commutative=False)
"""
_PAIRS = {
    "pair_sum": [("int32", "float32")],
    "affine": [("int32", "int32"), ("uint8", "uint8"), ("float32", "float32")],
    "segmented": [("bool", "float32"), ("bool", "int64")],
}
# A range of `k` and a condition. The last few look like a scan's, but are none.
_TRIANGLES = [
    *[
        (f"({start}, {stop})", None)
        for start in ("0", "2")
        for stop in ("{i} + 1", "{i}", "{i} - 2")
    ],
    *[(f"({start}, {{n}})", None) for start in ("{i}", "{i} + 1", "{i} + 3")],
    *[("{n}", f"{{k}} {relation} {{i}}") for relation in ("<=", "<", ">=", ">")],
    ("({i}, {n} - 2)", None),
    ("(0, {i} + 1)", "({k} < {i}) & ({k} % 3 > 0)"),
    ("{n}", "({k} <= {i}) & ({k} < 5)"),
    ("{n}", "{k} <= {i} + 1"),
    ("{n}", "{k} >= {i} - 1"),
    ("{n}", "({k} <= {i}) & ({k} > {i} - 3)"),
    ("{n}", "2 * {k} <= {i}"),
]


def random_scans(rng):
    """The source of a workload. Drafts that the language refuses are drawn again."""
    while True:
        source = ScanWriter(rng).program()
        with suppress(ms.WorkloadError):
            load(source)
            return source


class ScanWriter(Writer):
    def __init__(self, rng):
        super().__init__(rng)
        self.sizes.append(rng.choice([37, 64, 131, "m"]))
        self.lines.append(_REDUCERS)

    def stage(self, name):
        if self.chance(0.35):
            return super().stage(name)
        rng = self.rng
        shape = self.shape([1, 1, 2, 2, 3], 1500) or [9]
        if self.tensors and self.tensors[-1].shape and self.chance(0.6):
            shape = self.tensors[-1].shape
        axes = {f"i{position}": size for position, size in enumerate(shape)}
        reducer = rng.choice(["ms.sum"] * 4 + ["ms.max", "ms.min", "ms.prod", *_PAIRS])
        dtypes = rng.choice(_PAIRS[reducer]) if reducer in _PAIRS else (rng.choice(DTYPES),)
        sizes = f"[{', '.join(map(str, shape))}]"
        if self.chance(0.6):
            term = f"lambda {', '.join(axes)}: {self.terms(axes, dtypes)}"
            options = f"reverse={self.chance(0.35)}, exclusive={self.chance(0.3)}, name={name!r}"
            call = f"ms.scan({sizes}, {term}, {rng.randrange(len(shape))}, {reducer}, {options})"
        else:
            body = self.triangle(axes, reducer, dtypes)
            self.lines += [f"def {name}_at({', '.join(axes)}):", *(f"    {line}" for line in body)]
            call = f"ms.compute({sizes}, {name}_at, {name!r})"
        names = [name] if len(dtypes) == 1 else [f"{name}a", f"{name}b"]
        self.lines.append(f"{', '.join(names)} = {call}")
        made = [Known(each, shape, dtype) for each, dtype in zip(names, dtypes, strict=True)]
        self.tensors += made
        self.unread += made

    def terms(self, axes, dtypes):
        return f"({', '.join(self.value(axes, dtype) for dtype in dtypes)})"

    def triangle(self, spatial, reducer, dtypes):
        rng, axes, lines, conditions = self.rng, dict(spatial), [], []
        for own in rng.sample(list(spatial), min(len(spatial), rng.choice([1, 1, 1, 2]))):
            names = {"i": own, "k": f"k{len(lines)}", "n": axes.pop(own)}
            extent, condition = rng.choice(_TRIANGLES)
            lines.append(f"{names['k']} = ms.reduce_axis({extent.format(**names)})")
            conditions += [f"({condition.format(**names)})"] if condition else []
            axes[names["k"]] = names["n"]
        if self.chance(0.15):
            axes[f"k{len(lines)}"] = 3
            lines.append(f"k{len(lines)} = ms.reduce_axis(3)")
        if self.chance(0.15):
            conditions.append(f"({self.condition(axes)})")
        over = ", ".join(f"k{n}" for n in rng.sample(range(len(lines)), len(lines)))
        term = self.terms(spatial | axes if self.chance(0.05) else axes, dtypes)
        return [*lines, f"return {reducer}({term}, [{over}], {' & '.join(conditions) or None})"]


def with_scans(workload, rng, *, may_place=True):
    """A schedule in which most triangles are scans, and some scans are cut into blocks."""
    schedule = ms.Schedule(workload, seed=0)
    for stage in schedule.get_stages() * 2:
        with suppress(ms.ScheduleError):
            if rng.random() < 0.15:
                rng.choice([schedule.compute_inline, schedule.reverse_compute_inline])(stage)
            elif rng.random() < 0.1 and may_place:
                schedule.compute_at(stage, schedule.copy().sample_compute_location(stage))
            else:
                schedule.scan(stage)
    for stage in schedule.get_stages():
        with suppress(ms.ScheduleError):
            if rng.random() < 0.25:
                schedule.split_scan(stage, rng.choice([1, 2, 5, 8, 16]))
    return schedule
