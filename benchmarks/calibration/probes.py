"""Small schedules, each of which spends its time on one or two of the things that have a cost."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import metasched as ms

ITEMSIZE = 4
# With this many vector steps, a call takes far longer than calling does.
_STEPS = 1 << 17
# It keeps the operands of every probe here in the first cache.
_TERMS = 32

Term = Callable[[Any, Any, Any], Any]


class Probe(NamedTuple):
    name: str
    schedule: ms.Schedule
    target: ms.Target


def lanes_of(target: ms.Target) -> int:
    return target.vector_bytes // ITEMSIZE


def power(x: Any, exponent: int) -> Any:
    """By multiplications alone, which LLVM neither fuses nor regroups."""
    value = x
    for _ in range(exponent - 1):
        value = value * x
    return value


def core_probes(target: ms.Target) -> Iterator[Probe]:
    """All their data stays in the first cache."""
    for family in (_products, _sums, _rearranged, _borders, _stores):
        for name, schedule in family(target):
            yield Probe(name, schedule, target)


def thread_probes(target: ms.Target, alone: ms.Target) -> Iterator[Probe]:
    """Launches of short and long tasks, each beside one thread that does a thread's share.

    Even the short ones last a microsecond. Else the caller would do them all before help came.
    """
    for launches, own_tasks in [(1, 1), (1, 2), (1, 16), (16, 1), (64, 1), (64, 2), (128, 1)]:
        for each in (target, alone):
            name = f"{launches} launches, {own_tasks} tasks x {each.threads} threads"
            yield Probe(name, _tasks(each, launches, own_tasks), each)


def _tasks(target: ms.Target, launches: int, own_tasks: int) -> ms.Schedule:
    x = ms.placeholder((2 * lanes_of(target),), name="X", constant=True)
    k = ms.reduce_axis(_STEPS // (launches * own_tasks))
    shape = launches, own_tasks * target.threads, *x.shape
    y = ms.compute(shape, lambda launch, task, j: ms.sum(x[j] * x[j], k), "Y")
    schedule = ms.Schedule(ms.Workload([x], [y]))
    _, tasks, columns, reduction = schedule.get_loops("Y")
    schedule.reorder(reduction, columns)
    schedule.vectorize(columns)
    if target.threads > 1:
        schedule.parallel(tasks)
    return schedule


def _tiled(
    target: ms.Target,
    inputs: Sequence[ms.Tensor],
    term: Term,
    tile: tuple[int, int],
    *,
    terms: int = _TERMS,
    unrolled: int = 1,
    all_rows: int | None = None,
) -> ms.Schedule:
    """`Y[i, j]` sums `term(i, j, k)` over and over, in register tiles of rows by vectors."""
    rows, vectors = tile
    all_rows = all_rows or rows
    again, k = ms.reduce_axis(_STEPS // (all_rows * vectors * terms)), ms.reduce_axis(terms)
    shape = all_rows, vectors * lanes_of(target)
    y = ms.compute(shape, lambda i, j: ms.sum(term(i, j, k), [again, k]), "Y")
    schedule = ms.Schedule(ms.Workload(inputs, [y]))
    i, j, repeats, reduction = schedule.get_loops("Y")
    tiles, row = schedule.split(i, [None, rows])
    steps, step = schedule.split(reduction, [None, unrolled])
    schedule.reorder(repeats, tiles, steps, step, row, j)
    schedule.unroll(step)
    schedule.unroll(row)
    schedule.vectorize(j)
    return schedule


def _product(target: ms.Target, tile: tuple[int, int], **options: int) -> ms.Schedule:
    a = ms.placeholder((options.get("all_rows", tile[0]), _TERMS), name="A", constant=True)
    b = ms.placeholder((_TERMS, tile[1] * lanes_of(target)), name="B", constant=True)
    return _tiled(target, [a, b], lambda i, j, k: a[i, k] * b[k, j], tile, **options)


def _products(target: ms.Target) -> Iterator[tuple[str, ms.Schedule]]:
    """Tiles of a matmul: bound by latency, by loads, by arithmetic, and by spills."""
    half = target.vector_registers // 2
    fitting = [(1, 1), (2, 1), (1, 2), (4, 1), (8, 1), (12, 1), (4, 2), (6, 2), (3, 3)]
    for tile in [*fitting, (half + 2, 2), (half, 3), (2 * half, 2)]:
        yield f"product {tile}", _product(target, tile)
    for tile in [(1, 1), (4, 1), (4, 2), (6, 2)]:
        yield f"product {tile}, unrolled", _product(target, tile, unrolled=4)
    for terms in (2, 4, 8):
        yield f"product of {terms} terms", _product(target, (4, 2), terms=terms)
        yield f"merged product of {terms}", _product(target, (4, 2), terms=terms, all_rows=16)
    for all_rows in (7, 8, 13):
        yield f"product of {all_rows} rows", _product(target, (6, 2), all_rows=all_rows)


def _sum(target: ms.Target, operands: int, *, aligned: bool, exponent: int = 1) -> ms.Schedule:
    """A kernel keeps an aligned copy of a constant. It reads other inputs where they are."""
    x = ms.placeholder((operands, 8, 8 * lanes_of(target)), name="X", constant=aligned)

    def term(i: Any, j: Any, k: Any) -> Any:
        return power(sum((x[n, k, j] for n in range(1, operands)), x[0, k, j]), exponent)

    return _tiled(target, [x], term, (1, 8), terms=8)


def _sums(target: ms.Target) -> Iterator[tuple[str, ms.Schedule]]:
    for operands in (1, 2, 4):
        yield f"sum of {operands}", _sum(target, operands, aligned=True)
        yield f"straddling sum of {operands}", _sum(target, operands, aligned=False)
        prefetching = _sum(target, operands, aligned=True)
        prefetching.prefetch("Y", 0, 3, 1)
        yield f"prefetched sum of {operands}", prefetching
    for exponent in (2, 3, 5, 9):
        yield f"sum of power {exponent}", _sum(target, 1, aligned=True, exponent=exponent)


def _rearranged(target: ms.Target) -> Iterator[tuple[str, ms.Schedule]]:
    width = 4 * lanes_of(target)

    def reading(subscript: Callable[[Any], Any]) -> ms.Schedule:
        x = ms.placeholder((8, 7 * width), name="X", constant=True)
        return _tiled(target, [x], lambda i, j, k: x[k, subscript(j)], (1, 4), terms=8)

    for stride in (2, 3, 4, 5, 7):
        yield f"stride {stride}", reading(partial(operator.mul, stride))
    yield "reversed", reading(lambda j: width - 1 - j)
    yield "repeated", reading(lambda j: j // 2)


def _borders(target: ms.Target) -> Iterator[tuple[str, ms.Schedule]]:
    """A window of three rows slides over padded rows, in tiles of which two lie at the border."""

    def padded(rows: int) -> ms.Schedule:
        x = ms.placeholder((rows, 2 * lanes_of(target)), name="X", constant=True)

        def term(i: Any, j: Any, k: Any) -> Any:
            return ms.where((i + k >= 1) & (i + k <= rows), x[i + k - 1, j], 0.0)

        return _tiled(target, [x], term, (4, 2), terms=3, all_rows=rows)

    for rows in (8, 12, 16, 64):
        yield f"{rows} padded rows", padded(rows)


def _stores(target: ms.Target) -> Iterator[tuple[str, ms.Schedule]]:
    """A sum whose operand is copied anew for each repeat, in loops of few or many vectors."""
    width = 8 * lanes_of(target)

    def copying(vectors: int) -> ms.Schedule:
        x = ms.placeholder((16, width), name="X", constant=True)
        scale = ms.placeholder((1,))
        copy = ms.compute(x.shape, lambda k, j: x[k, j] * scale[0], "copy")
        schedule = _tiled(target, [x, scale], lambda i, j, k: copy[k, j], (1, 8), terms=16)
        schedule.compute_at("copy", schedule.get_loops("Y")[0])
        elements = schedule.fuse(*schedule.get_loops("copy"))
        schedule.vectorize(schedule.split(elements, [None, vectors * lanes_of(target)])[1])
        return schedule

    for vectors in (1, 2, 4, 8):
        yield f"copy of {vectors} vectors at a time", copying(vectors)
