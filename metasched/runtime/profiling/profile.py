"""`Profile`: where a kernel's time goes, and how near each part comes to the hardware's limits."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from metasched.codegen.timers import BOUNDS_CHECKS
from metasched.figures import aligned, duration, plain, preformatted
from metasched.runtime.profiling.timers import Timers
from metasched.runtime.profiling.work import work_of
from metasched.schedule.analysis.constants import constant_groups
from metasched.schedule.analysis.summary import Group, summarize
from metasched.schedule.core import state_of
from metasched.schedule.schedule import Schedule

_COLUMNS = ("STAGE", "TIME", "GFLOP/S", "GB/S", "ROOFLINE", "LIMIT", "NOTE")


@dataclass(frozen=True, slots=True)
class StageTime:
    """A root stage, with the stages `inside` its loops. A `constant` one reads only constants.

    `share` is the least time that the roofline allows, over `seconds`. `limit` is the part of the
    roofline that sets it, "arithmetic" or "memory". Where the work depends on data, these and the
    rates are None.
    """

    name: str
    seconds: float
    inside: tuple[str, ...] = ()
    constant: bool = False
    flops_per_second: float | None = None
    bytes_per_second: float | None = None
    share: float | None = None
    limit: str | None = None


@dataclass(frozen=True, slots=True, repr=False)
class Profile(Sequence[StageTime]):
    """The rows, in the order in which they run. `seconds` is the time of a whole ordinary call."""

    _title: str
    _rows: tuple[StageTime, ...]
    seconds: float

    def __getitem__(self, position: Any) -> Any:
        return self._rows[position]

    def __iter__(self) -> Iterator[StageTime]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return f"{plain(self._title)}\n{self._table()}"

    def _repr_html_(self) -> str:
        return preformatted(self._title, self._table())

    def _table(self) -> str:
        totals = {"all stages": sum(row.seconds for row in self), "whole call": self.seconds}
        blanks = [""] * (len(_COLUMNS) - 2)
        footer = [(label, duration(seconds), *blanks) for label, seconds in totals.items()]
        return "\n".join(aligned([_COLUMNS, *map(_cells, self), *footer]))


def stage_times(
    schedule: Schedule, dims: Mapping[str, int], runs: list[dict[int, float]], timers: Timers
) -> tuple[StageTime, ...]:
    """From each run's seconds by stage."""
    groups = summarize(state_of(schedule))
    by_root, constants = {group.root: group for group in groups}, constant_groups(groups)

    def row(group: Group, seconds: float) -> StageTime:
        name = group.nests[group.root].stage.name
        inside = tuple(nest.stage.name for id, nest in group.nests.items() if id != group.root)
        constant, work = group in constants, work_of(group, schedule.workload, dims)
        if work is None or not seconds:
            return StageTime(name, seconds, inside, constant)
        peak, bandwidth, _ = timers.roofline(work.moved_bytes, work.itemsize)
        flop_rate, byte_rate = work.flops / seconds, work.moved_bytes / seconds
        share, limit = max((flop_rate / peak, "arithmetic"), (byte_rate / bandwidth, "memory"))
        return StageTime(name, seconds, inside, constant, flop_rate, byte_rate, share, limit)

    times = {id: lower_quartile(run[id] for run in runs) for id in runs[0]}
    return tuple(
        StageTime("bounds checks", seconds) if id == BOUNDS_CHECKS else row(by_root[id], seconds)
        for id, seconds in times.items()
    )


def lower_quartile(seconds: Iterable[float]) -> float:
    """Other work on the machine only adds time, so this is steadier than the median."""
    ordered = sorted(seconds)
    return ordered[len(ordered) // 4]


def _cells(row: StageTime) -> tuple[str, ...]:
    rates = (row.flops_per_second, row.bytes_per_second)
    notes = [f"with {', '.join(row.inside)}"] if row.inside else []
    if row.constant:
        notes.append("runs only once if the constant inputs are bound")
    return (
        row.name,
        duration(row.seconds),
        *("-" if rate is None else f"{rate / 1e9:.1f}" for rate in rates),
        "-" if row.share is None else f"{row.share:.0%}",
        row.limit or "-",
        "; ".join(notes),
    )
