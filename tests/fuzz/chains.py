"""Random chains of reductions and masked products, and the primitives that restructure them."""

from contextlib import suppress

import metasched as ms

_SIZES = [1, 2, 3, 5, 8, 13, 17, 32, 40, "n", "m", 0]
MASKS = [
    *["k <= i", "k <= i", "k < i - 1", "i <= k + 2", "(k <= i) & (i - k < 4)", "i // 4 == k // 4"],
    *["k < lengths[h]", "(k < lengths[h]) & (k <= i + 3)", "flags[i, k]", "(i + k) % 3 > 0"],
    "ms.abs(i - k) < 3",
]
_LENGTHS = ["ms.minimum(lengths[h], keys)", "ms.minimum(i + 1, keys)"]
SOFTMAX = """\
peak = ms.compute([heads, rows], lambda h, i: over(ms.max, h, i, lambda j: x[h, i, j]))
shift = ms.compute([heads, rows], lambda h, i: {shift})
powers = ms.compute(x.shape, lambda h, i, k: ms.exp(x[h, i, k] - shift[h, i]))
total = ms.compute([heads, rows], lambda h, i: over(ms.sum, h, i, lambda j: powers[h, i, j]))
weights = ms.compute(x.shape, lambda h, i, k: {weight})
"""
SHIFTS = ["peak[h, i]", "ms.where(ms.abs(peak[h, i]) == inf, 0, peak[h, i])"]
WEIGHTS = [
    "powers[h, i, k] / total[h, i]",
    "powers[h, i, k] * ms.where(total[h, i] == 0, 0, 1 / total[h, i])",
    "ms.where(peak[h, i] == -inf, 0, powers[h, i, k] / total[h, i])",
]
_PRODUCT = (
    "ms.compute([heads, rows, width], "
    "lambda h, i, d: over(ms.sum, h, i, lambda j: {}[h, i, j] * v[h // 2, j, d]))"
)
_ENDS = [
    *[_PRODUCT.format("weights")] * 4,
    f"{_PRODUCT.format('weights')}, total",
    f"(lambda y: ms.compute(y.shape, lambda h, i, d: y[h, i, d] / total[h, i]))"
    f"({_PRODUCT.format('powers')})",
    "weights",
    "ms.compute([heads, rows], lambda h, i: ms.log(total[h, i]) + shift[h, i])",
    "ms.compute([heads, rows], lambda h, i: ms.log(total[h, i]) + shift[h, i] - ms.where("
    "(lengths[h] >= 0) & (lengths[h] < keys), s[h, i, lengths[h]], 0))",
]


def random_chain(rng):
    """The source of a workload, to follow the fuzzer's prelude."""
    rows, keys = rng.choices(_SIZES[:-1] * 3 + [0], k=2)
    dtype = rng.choice(["float32"] * 4 + ["float64"])
    constant = isinstance(keys, int) and rng.random() < 0.2
    lines = [
        f"heads, rows, keys = {rng.choice([1, 2, 4])}, {rows}, {keys}",
        f"width = {rng.choice([1, 3, 8])}",
        "inf, c = float('inf'), ms.reduce_axis(width)",
        f"q = ms.placeholder([heads, rows, width], {dtype!r})",
        f"u, v = (ms.placeholder([2, keys, width], {dtype!r}, constant={constant}) for _ in 'uv')",
        f"lengths = ms.placeholder([heads], {rng.choice(['int32', 'int64'])!r}, values=(-1, 20))",
        "flags = ms.placeholder([rows, keys], 'bool')",
        "score = lambda h, i, k: ms.sum(q[h, i, c] * u[h // 2, k, c], c)",
        "s = ms.compute([heads, rows, keys], score)",
    ]
    length = rng.choice(["keys"] * 10 + _LENGTHS)
    where = f", where={rng.choice(MASKS)}" if length == "keys" and rng.random() < 0.25 else ""
    lines += [
        "def over(reduce, h, i, term):",
        f"    k = ms.reduce_axis({length})",
        f"    return reduce(term(k), k{where})",
    ]
    is_softmax = rng.random() < 0.75
    value, fill = "s[h, i, k] * 0.125", "-inf" if is_softmax else "0"
    for mask in rng.sample(MASKS, rng.choice([0, 1, 1, 1, 2])):
        forms = [f"ms.where({mask}, {value}, {fill})", f"ms.where(~({mask}), {fill}, {value})"]
        added = f"({value} + ms.where({mask}, 0, -inf).astype({dtype!r}))"
        value = rng.choice([*forms, added if is_softmax else forms[0]])
    lines.append(f"x = ms.compute(s.shape, lambda h, i, k: {value})")
    outputs = _PRODUCT.format("x")
    if is_softmax:
        lines.append(SOFTMAX.format(shift=rng.choice(SHIFTS), weight=rng.choice(WEIGHTS)))
        outputs = rng.choice(_ENDS)
    lines.append(f"workload = ms.Workload([q, u, v, lengths, flags], [{outputs}])")
    return "\n".join(lines) + "\n"


def restructured(workload, rng, *, may_place):
    """A schedule in which most chains stream, and about half skip their masked terms."""
    schedule = ms.Schedule(workload, seed=0)
    for stage in schedule.get_stages():
        with suppress(ms.ScheduleError):
            if rng.random() < 0.2:
                rng.choice([schedule.compute_inline, schedule.reverse_compute_inline])(stage)
    for stage in reversed(schedule.get_stages()):
        with suppress(ms.ScheduleError):
            if rng.random() < 0.8:
                _stream(schedule, stage, rng, may_place)
    for stage in schedule.get_stages() if rng.random() < 0.6 else ():
        with suppress(ms.ScheduleError):
            if rng.random() < 0.8:
                schedule.skip_masked(stage, rng.choice([None, None, -1]))
    return schedule


def _stream(schedule, stage, rng, may_place):
    block_stages = schedule.stream(stage, rng.choice([1, 2, 4, 5, 8, 32]))
    if may_place and rng.random() < 0.5:
        *spatial, blocks = schedule.get_loops(stage)
        schedule.reorder(blocks, *spatial[rng.randint(0, len(spatial)) :])
        for each in reversed(block_stages):
            schedule.compute_at(each, blocks)


def zeroes_rows(workload):
    """Whether it has the last of the `WEIGHTS`. Streamed, such a row hides a NaN or infinity."""
    return "== -inf, 0.0, " in str(workload)
