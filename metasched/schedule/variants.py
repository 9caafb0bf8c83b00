"""A few schedules of one workload, each for a range of its dims.

Every one of them is right at every size. The ranges only say where each is fastest.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple, Self

from metasched.errors import ArgumentError, unknown_choice
from metasched.ir.nodes import MAX_EXTENT
from metasched.lazy import cached_property
from metasched.schedule.schedule import Schedule, Trace
from metasched.workload import Workload

MOST_VARIANTS = 16

Ranges = Mapping[str, tuple[int, int | None]]
"""The least and the most of some dims. None sets no limit, and the other dims may be anything."""


class Variant(NamedTuple):
    """A schedule that a kernel runs in place of its main one, while the dims are in range."""

    schedule: Schedule
    ranges: Ranges


class Variants:
    """The main trace comes first, and has no ranges. Of the others, the last that fits is run."""

    def __init__(self, traces: Sequence[Trace], ranges: Sequence[Ranges]) -> None:
        self.workload = traces[0].workload
        self.traces, self.ranges = tuple(traces), tuple(ranges)

    @classmethod
    def of(cls, main: Schedule | Variants, others: Iterable[Variant] = ()) -> Variants:
        """Later changes to the schedules leave it as it is."""
        if isinstance(main, Variants):
            return main
        schedules, ranges = zip(Variant(main, {}), *others, strict=True)
        made = cls([each.trace for each in schedules], ranges)
        made.schedules = tuple(each.copy() for each in schedules)
        return made

    @cached_property
    def schedules(self) -> tuple[Schedule, ...]:
        """A program that is found in the cache on disk never needs them."""
        return tuple(trace.replay() for trace in self.traces)

    @property
    def main(self) -> Schedule:
        return self.schedules[0]

    @property
    def others(self) -> list[Variant]:
        pairs = zip(self.schedules[1:], self.ranges[1:], strict=True)
        return [Variant(schedule.copy(), dict(ranges)) for schedule, ranges in pairs]

    def at(self, dims: Mapping[str, int]) -> Schedule:
        return self.schedules[last_fitting(self.ranges, dims)]

    def to_json(self) -> str:
        """Dims go by position, so that it serves any workload with the same key."""
        dims = self.workload.dims
        listed = [
            {"trace": trace.to_json(), "ranges": [ranges.get(name) for name in dims]}
            for trace, ranges in zip(self.traces, self.ranges, strict=True)
        ]
        return json.dumps(listed, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str | bytes, workload: Workload) -> Self:
        """For text that `to_json` wrote."""

        def named(ranges: list[Any]) -> Ranges:
            pairs = zip(workload.dims, ranges, strict=True)
            return {name: (ends[0], ends[1]) for name, ends in pairs if ends}

        listed = json.loads(text)
        traces = [Trace.from_json(each["trace"], workload) for each in listed]
        return cls(traces, [named(each["ranges"]) for each in listed])

    def __reduce__(self) -> tuple[Any, ...]:
        return Variants, (self.traces, self.ranges)

    def __len__(self) -> int:
        return len(self.traces)

    def __str__(self) -> str:
        others = [f"where {format_ranges(ranges)}:\n{each}" for each, ranges in self.others]
        return "\n\n".join([str(self.main), *others])


def fits(ranges: Ranges, dims: Mapping[str, int]) -> bool:
    return all(
        least <= dims[name] and (most is None or dims[name] <= most)
        for name, (least, most) in ranges.items()
    )


def last_fitting(all_ranges: Sequence[Ranges], dims: Mapping[str, int]) -> int:
    return max(number for number, ranges in enumerate(all_ranges) if fits(ranges, dims))


def format_ranges(ranges: Ranges) -> str:
    def described(name: str, least: int, most: int | None) -> str:
        if most is None:
            return f"{name} >= {least}"
        return f"{least} <= {name} <= {most}" if least else f"{name} <= {most}"

    return " and ".join(described(name, *ends) for name, ends in ranges.items())


def checked_variants(main: Schedule, given: object) -> Variants:
    """From the pairs of a schedule and its ranges that a user has passed."""
    if not isinstance(given, list | tuple) or len(given) >= MOST_VARIANTS:
        raise ArgumentError(
            f"variants must be a list of up to {MOST_VARIANTS - 1} pairs of a schedule and its "
            f"ranges, not {given!r:.80}"
        )
    return Variants.of(main, [_checked_variant(each, main.workload) for each in given])


def _checked_variant(given: object, workload: Workload) -> Variant:
    match given:
        case (Schedule() as schedule, Mapping() as ranges) if ranges:
            if schedule.workload.key != workload.key:
                raise ArgumentError(f"a variant must be a schedule of {workload.name!r} too")
            checked = {name: _checked_range(name, ranges[name], workload) for name in ranges}
            return Variant(schedule.trace.replay(workload), checked)
    raise ArgumentError(
        f"a variant is a pair such as (schedule, {{'rows': (0, 4)}}), not {given!r:.80}"
    )


def _checked_range(name: str, ends: object, workload: Workload) -> tuple[int, int | None]:
    if name not in workload.dims:
        raise ArgumentError(unknown_choice("dim", str(name), workload.dims))
    match ends:
        case (Integral() as least, None) if 0 <= int(least) <= MAX_EXTENT:
            return int(least), None
        case (Integral() as least, Integral() as most) if (
            0 <= int(least) <= int(most) <= MAX_EXTENT
        ):
            return int(least), int(most)
    raise ArgumentError(
        f"the range of dim {name!r} must be its least and its most, from 0 to {MAX_EXTENT}, "
        f"such as (0, 4) or (512, None), not {ends!r:.80}"
    )
