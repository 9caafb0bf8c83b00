"""Random top-k and sorts, between a producer and a consumer, and the primitives that suit them."""

from contextlib import suppress

import metasched as ms
from metasched.schedule.core import state_of
from metasched.schedule.forms.ranking import Method

_DTYPES = ["float32"] * 5 + ["float64", "float16", "int8", "uint16", "int32", "uint64", "bool"]
_SHORT, _LONG = [1, 2, 7, 8, 19, 33, "n", "m"], [100, 450, 450, "m * 12"]
_ROWS = [1, 2, 3, 9, 17, "n"]
_TERMS = [
    "X[{at}]",
    "X[{at}]",
    "X[{at}] * 3 + ({along} % 5){cast}",
    "ms.where({along} > 3, X[{at}], X[{flipped}])",
    "ms.sigmoid(X[{at}].astype('float32') / 3)",
    "ms.sum(X[{at}] * W[k]{cast}, k)",
    "P[{at}]",
    "P[{flipped}]",
]
_CONSUMERS = [
    "V, I",
    "V, I",
    "I",
    "V",
    "ms.compute(V.shape, lambda {at}: V[{at}] + I[{at}].astype('float32'))",
    "ms.compute(V.shape, lambda {at}: X[{found}])",
    "ms.compute(V.shape, lambda {at}: W[(X[{found}] > 0).astype('int32') * 2 + W[0] % 2]), V",
    "ms.ops.transpose(V)",
    "ms.ops.sum(I, {axis})",
    "ms.ops.sort(I, {axis}), V",
]


def random_ranking(rng):
    length = rng.choice(_SHORT + _LONG)
    # A random placement may rank a row anew for each of its ranks, so long rows are few.
    sizes = rng.choices(_ROWS, k=rng.choice([0, 1, 1, 1, 2]))
    sizes = rng.choice([[], [2]]) if length in _LONG else sizes
    axis = rng.choice([len(sizes), rng.randint(0, len(sizes))])
    sizes.insert(axis, length)
    names = list("ijl"[: len(sizes)])
    kept = rng.choice([None, 0, 1, 2, 3, 8, 20, 70, "n"])
    if isinstance(kept, int) and isinstance(length, int):
        kept = min(kept, length)

    def point(index):
        return ", ".join([*names[:axis], index, *names[axis + 1 :]])

    at, along = point(names[axis]), names[axis]
    flipped, found = point(f"{length} - 1 - {along}"), point(f"I[{at}]")
    term, outputs, dtype = map(rng.choice, (_TERMS, _CONSUMERS, _DTYPES))
    # No type holds both a uint64 and a signed integer.
    cast = ".astype('uint64')" if dtype == "uint64" else ""
    words = {"at": at, "along": along, "flipped": flipped, "found": found, "axis": axis}
    term, outputs = term.format(**words, cast=cast), outputs.format(**words)
    values = None if dtype == "bool" else rng.choice([None, (0, 120)])
    lines = [
        f"X = ms.placeholder([{', '.join(map(str, sizes))}], {dtype!r}, values={values})",
        "W, k = ms.placeholder((4,), 'int32'), ms.reduce_axis(4)",
        f"P = ms.compute(X.shape, lambda {at}: X[{at}].astype('float32') * -2, 'P')",
        f"V, I = ms.top_k(X.shape, lambda {at}: {term}, {kept}, {axis}, {rng.random() < 0.5}, 'Y')",
        f"workload = ms.Workload([X, W], [{outputs}])",
    ]
    return "\n".join(lines) + "\n"


def ranked(workload, rng, *, on_gpu):
    """On a GPU, no thread is left with more ranks than it can hold."""
    schedule = ms.Schedule(workload, seed=0)
    for stage in _rankings(schedule):
        body = state_of(schedule).stages[stage.id].body
        must_merge = on_gpu and body.form.rank_axis(body).extent.hi > 64
        cuts = rng.choice([0, 0, 1, 1, 2][2 * must_merge :])
        for cut in range(cuts):
            parts = schedule.rank_parts(stage, rng.choice([2, 5] if cut else [1, 3, 16, 50]))
            if cut and (on_gpu or rng.random() < 0.5):
                schedule.merge_parts(parts)
        if must_merge or (cuts and rng.random() < 0.3):
            schedule.merge_parts(stage)
    for stage in _rankings(schedule):
        schedule.rank_by(stage, rng.choice([*Method, Method.INSERTION]))
        with suppress(ms.ScheduleError):
            schedule.parallel(rng.choice(schedule.get_loops(stage)))
        if rng.random() < 0.7:
            with suppress(ms.ScheduleError):
                loops = schedule.get_loops(stage)
                schedule.vectorize(rng.choice([loops[-1], rng.choice(loops)]))
    return schedule


def _rankings(schedule):
    stages = state_of(schedule).stages
    return [stage for stage in schedule.get_stages() if stages[stage.id].body.form]
