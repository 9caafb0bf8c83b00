"""Small changes to a schedule that the rules did not make, and that so has no decisions to change.

Each edit is a new trace. Like any other it replays strictly or is dropped, and is never repaired.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from metasched.schedule.core import state_of
from metasched.schedule.schedule import Trace
from metasched.schedule.state import State
from metasched.schedule.traces.steps import Step

_Steps = tuple[Step, ...]
_Place = tuple[int, int]
"""A step's position in the trace, and a size's position among that step's sizes."""

_SCALES = (0.5, 0.75, 1.5, 2)
# A register tile's sides are this small, and one row more or less matters there.
_LARGEST_SMALL_SIZE = 8
# No later step depends on these, and each may cost more than it gains.
_OPTIONAL = (
    "unroll",
    "parallel",
    "double_buffer",
    "pipeline",
    "swizzle",
    "slide",
    "storage_align",
    "bypass_cache",
    "prefetch",
    "prefetch_inputs",
)


def edits_of(trace: Trace) -> list[Trace]:
    """Some may be illegal."""
    # A sampler only gives values, which the later steps hold. Its own record would be out of date.
    steps = tuple(step for step in trace.steps if not step.primitive.startswith("sample_"))
    state = state_of(trace.replay())
    edited = [*_resized(steps), *_reordered(steps), *_moved(steps, state), *_shortened(steps)]
    return [replace(trace, steps=each) for each in dict.fromkeys(edited)]


def _resized(steps: _Steps) -> Iterator[_Steps]:
    """Each size alone, and all equal sizes together: a layout's block often matches a tile."""
    places: dict[int, list[_Place]] = defaultdict(list)
    for position, step in enumerate(steps):
        for number, size in enumerate(_sizes_in(step)):
            if size is not None:
                places[size].append((position, number))
    for size, equal in places.items():
        for changed in [*([place] for place in equal), equal]:
            for new_size in _sizes_near(size):
                edited = steps
                for position, number in changed:
                    resized = _with_size(edited[position], number, new_size)
                    edited = _with_item(edited, position, resized)
                yield edited


def _sizes_near(size: int) -> list[int]:
    near = {round(size * scale) for scale in _SCALES}
    if size <= _LARGEST_SMALL_SIZE:
        near |= {size - 1, size + 1}
    return sorted(each for each in near if each > 0 and each != size)


def _sizes_in(step: Step) -> list[int | None]:
    """None stands for a number that is not free to change."""
    match step:
        case Step("split", (_, factors)):
            # If every factor is given, the outermost must take what the others leave.
            return list(factors) if None in factors else [None, *factors[1:]]
        case Step("set_layout", (_, layout)):
            return [block if block > 1 else None for _, block in layout]
        case Step("prefetch" | "prefetch_inputs", (*_, distance)):
            return [distance]
        case _:
            return []


def _with_size(step: Step, number: int, size: int) -> Step:
    *subject, last = step.args
    changed: Any = size
    if step.primitive == "split":
        changed = _with_item(tuple(_sizes_in(step)), number, size)
    elif step.primitive == "set_layout":
        axis, _ = last[number]
        changed = _with_item(last, number, (axis, size))
    return Step(step.primitive, (*subject, changed))


def _reordered(steps: _Steps) -> Iterator[_Steps]:
    """Two neighbours in a `reorder` change places."""
    for position, step in enumerate(steps):
        if step.primitive == "reorder":
            (loops,) = step.args
            for n in range(len(loops) - 1):
                swapped = (*loops[:n], loops[n + 1], loops[n], *loops[n + 2 :])
                yield _with_item(steps, position, Step("reorder", (swapped,)))


def _moved(steps: _Steps, state: State) -> Iterator[_Steps]:
    """A stage is computed one loop further out, or further in."""
    for position, step in enumerate(steps):
        match step:
            case Step("compute_at" | "reverse_compute_at", (stage, (host, loop))):
                loops = state.stages[host].leaves if host in state.stages else ()
                if loop in loops:
                    depth = loops.index(loop)
                    for other in (*loops[:depth][-1:], *loops[depth + 1 :][:1]):
                        moved = Step(step.primitive, (stage, (host, other)))
                        yield _with_item(steps, position, moved)
            case _:
                pass


def _shortened(steps: _Steps) -> Iterator[_Steps]:
    for position, step in enumerate(steps):
        if step.primitive in _OPTIONAL:
            yield steps[:position] + steps[position + 1 :]


def _with_item(items: tuple[Any, ...], position: int, item: object) -> tuple[Any, ...]:
    return (*items[:position], item, *items[position + 1 :])
