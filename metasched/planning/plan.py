"""Which slice of a model's budget comes next. Several may be under way at once.

Every workload first gets a slice, and then those where the model's time should fall most. A round
inside the model follows. The other sizes come last, since their schedules must read the weights as
the winners of that round pack them.
"""

import math
from dataclasses import dataclass
from enum import IntEnum, StrEnum, auto

from metasched.planning.amounts import (
    LEAST_SECONDS,
    Amount,
    finals_seconds,
    share_of_other_sizes,
    wanted_for_finals,
)
from metasched.planning.standings import Due, Standing, savings

_SLICE = Amount(trials=32, seconds=12)
_LONGEST_SECONDS, _SHORTEST_SECONDS = 24, 2
_FIRST_ROUND_SHARE = 0.5
_NEGLIGIBLE_SHARE = 0.002
_TRIALS_IF_NEGLIGIBLE = 6
# Against the most promising workload. Below this, a worker waits for that one to be free.
_LEAST_PROMISE = 0.25


class Task(StrEnum):
    DIRECT = auto()
    SEARCH = auto()
    FINALS = auto()
    OTHER_SIZES = auto()


class Phase(IntEnum):
    TYPICAL = auto()
    FINALS = auto()
    OTHER_SIZES = auto()
    LEFTOVER = auto()  # No other size could use its part, so the typical ones get it back.
    DONE = auto()


@dataclass(frozen=True, slots=True)
class Slice:
    """`place` is the workload's among the standings. Finals should end after `aim` seconds."""

    task: Task
    place: int
    trials: int | None
    seconds: float | None
    aim: float = 0


@dataclass(frozen=True, slots=True)
class Findings:
    """Of one slice. `first` is its first trial's latency, and `best` the stored best after it."""

    trials: int
    best: float | None
    first: float | None = None
    is_exhausted: bool = False


@dataclass(slots=True)
class Plan:
    """It is plain data, which a service keeps between its workers' requests."""

    standings: list[Standing]
    trials: int | None
    seconds: float | None
    has_finals: bool
    phase: Phase = Phase.TYPICAL
    had_finals: bool = False
    trials_at_other_sizes: int = 0

    def next_slice(self, spent: Amount) -> Slice | None:
        """`spent` includes all that the slices under way may use. None asks to wait for those."""
        while self.phase is not Phase.DONE:
            if found := self._slice_of_phase(spent):
                self.standings[found.place].is_busy = True
                return found
            if any(each.is_busy for each in self.standings):
                break
            self.phase = Phase(self.phase + 1)
        return None

    def give_back(self, unfinished: Slice, findings: Findings) -> None:
        """What the slice was to do stays to be done."""
        standing = self.standings[unfinished.place]
        standing.trials += findings.trials
        standing.best, standing.is_busy = findings.best or standing.best, False
        if unfinished.task is Task.SEARCH and findings.trials:
            standing.only_inherits = False

    def absorb(self, done: Slice, findings: Findings) -> None:
        standing = self.standings[done.place]
        before = standing.best or findings.first
        self.give_back(done, findings)
        match done.task:
            case Task.DIRECT:
                standing.due = Due.FIRST_IF_AMPLE if findings.best else Due.FIRST
            case Task.SEARCH:
                _judge_search(standing, findings, before)
            case Task.FINALS if findings.is_exhausted:
                # No round can be held there, so the search gets the time that was kept back.
                self.has_finals, self.phase = False, Phase.TYPICAL
            case Task.FINALS:
                self.had_finals = True
            case Task.OTHER_SIZES:
                standing.had_other_sizes = True
                self.trials_at_other_sizes += findings.trials

    @property
    def total_seconds(self) -> float:
        """Of one run of the model, with the estimates of those layers that have no record."""
        return sum(each.seconds for each in self.standings)

    @property
    def _whole(self) -> Amount:
        return Amount.limited_to(self.trials, self.seconds)

    @property
    def _spared(self) -> float:
        has_dims = any(each.has_dims for each in self.standings)
        return share_of_other_sizes(self._whole, len(self.standings)) if has_dims else 0

    def _slice_of_phase(self, spent: Amount) -> Slice | None:
        left = self._whole.less(spent)
        own_left = self._whole.part(1 - self._spared).less(spent)
        kept_back = 0.0
        if self.has_finals and self.seconds:
            kept_back = finals_seconds(len(self.standings), self.seconds)
        match self.phase:
            case Phase.TYPICAL:
                return self._at_typical_sizes(own_left.less(Amount(0, kept_back)), spent)
            case Phase.FINALS if self.has_finals and (kept_back or not self.seconds):
                return self._finals(own_left, spent, kept_back)
            case Phase.OTHER_SIZES if self._spared and _is_worth_starting(left, spent):
                return self._at_other_sizes(left)
            case Phase.LEFTOVER if self._spared and left.has_limit:
                return None if self.trials_at_other_sizes else self._at_typical_sizes(left, spent)
            case _:
                return None

    def _at_typical_sizes(self, left: Amount, spent: Amount) -> Slice | None:
        if not _is_worth_starting(left, spent):
            return None
        waiting = [x for x in self.standings if x.due is not Due.NOTHING and not x.is_busy]
        waiting.sort(key=lambda x: (x.due in (Due.DIRECT, Due.FIRST), -x.seconds))
        while waiting and waiting[0].due is Due.FIRST_IF_AMPLE and left.trials < len(waiting):
            waiting.pop(0).due = Due.NOTHING
        if waiting and waiting[0].due is Due.DIRECT:
            return self._cut(Task.DIRECT, waiting[0], Amount(1, _LONGEST_SECONDS), left, 1)
        if waiting:
            return self._first_slice(waiting, left)
        if not (standing := self._most_promising()):
            return None
        # The last slice takes what would be too little for another.
        is_last = left.seconds < _SLICE.seconds + LEAST_SECONDS
        wanted = _SLICE._replace(seconds=math.inf) if is_last else _SLICE
        return self._cut(Task.SEARCH, standing, wanted, left)

    def _first_slice(self, waiting: list[Standing], left: Amount) -> Slice:
        """Every workload gets one, the costliest first and the longest."""
        weights = [math.sqrt(each.seconds) for each in waiting]
        part = _FIRST_ROUND_SHARE * weights[0] / sum(weights)
        seconds = min(max(part * left.seconds, LEAST_SECONDS), _LONGEST_SECONDS)
        # The cheaper workloads must not be left without their turn.
        spare = left.seconds - LEAST_SECONDS * (len(waiting) - 1)
        seconds = min(seconds, max(spare, left.seconds / len(waiting), _SHORTEST_SECONDS))
        trials = min(max(part * left.trials, 1), _SLICE.trials)
        most_trials = _TRIALS_IF_NEGLIGIBLE if self._is_negligible(waiting[0]) else math.inf
        return self._cut(Task.SEARCH, waiting[0], Amount(trials, seconds), left, most_trials)

    def _most_promising(self) -> Standing | None:
        hopeful = [
            (saving, each)
            for saving, each in zip(savings(self.standings), self.standings, strict=True)
            if not each.is_exhausted and (self._whole.has_limit or not self._is_done(each))
        ]
        free = [(saving, each) for saving, each in hopeful if not each.is_busy]
        if inheriting := [each for _, each in free if each.only_inherits]:
            return max(inheriting, key=lambda each: each.seconds)
        if not free:
            return None
        saving, standing = max(free, key=lambda pair: pair[0])
        return standing if saving >= _LEAST_PROMISE * max(each for each, _ in hopeful) else None

    def _cut(
        self,
        task: Task,
        standing: Standing,
        wanted: Amount,
        left: Amount,
        most_trials: float = math.inf,
    ) -> Slice:
        """It is measured in seconds if the model's budget is, and otherwise in trials."""
        is_only_timed = self.trials is None and self.seconds is not None
        trials = min(math.inf if is_only_timed else wanted.trials, most_trials, left.trials)
        # A workload whose reference or first trial is slow would otherwise never get a record.
        patience = 1 + standing.fruitless_slices**2
        seconds = max(min(wanted.seconds * patience, left.seconds), 1e-3)
        amount = Amount(trials, math.inf if self.seconds is None else seconds)
        return Slice(task, self._place_of(standing), *amount.limits)

    def _finals(self, left: Amount, spent: Amount, kept_back: float) -> Slice | None:
        is_under_way = any(each.is_busy for each in self.standings)
        if self.had_finals or is_under_way or not spent.trials or left.seconds <= 0:
            return None
        most = 2 * wanted_for_finals(len(self.standings), spent.seconds + kept_back)
        _, seconds = left.limits
        return Slice(Task.FINALS, 0, None, seconds, aim=min(left.seconds, most))

    def _at_other_sizes(self, left: Amount) -> Slice | None:
        """The costliest workloads come first, and get most."""
        waiting = [
            x
            for x in self.standings
            if x.has_dims and x.best and not (x.had_other_sizes or x.is_busy)
            if not self._is_negligible(x)
        ]
        if not waiting:
            return None
        standing = max(waiting, key=lambda each: each.seconds)
        share = standing.seconds / sum(each.seconds for each in waiting)
        part = left.part(min(max(share, 1 / left.searches), 1))
        return Slice(Task.OTHER_SIZES, self._place_of(standing), *part.limits)

    def _place_of(self, standing: Standing) -> int:
        return next(place for place, each in enumerate(self.standings) if each is standing)

    def _is_negligible(self, standing: Standing) -> bool:
        return standing.seconds / self.total_seconds < _NEGLIGIBLE_SHARE

    def _is_done(self, standing: Standing) -> bool:
        return standing.is_settled or self._is_negligible(standing)


def _is_worth_starting(left: Amount, spent: Amount) -> bool:
    return left.trials > 0 and left.seconds > (LEAST_SECONDS / 2 if spent.trials else 0)


def _judge_search(standing: Standing, findings: Findings, before: float | None) -> None:
    best = standing.best = findings.best
    standing.fruitless_slices += not findings.trials
    standing.is_exhausted = findings.is_exhausted or bool(findings.trials and not best)
    standing.gain = max(1 - best / before, 0) if before and best else None
    was_first = standing.due in (Due.FIRST, Due.FIRST_IF_AMPLE)
    needs_another = was_first and standing.only_inherits and not standing.is_exhausted
    standing.due = Due.SECOND if needs_another else Due.NOTHING
