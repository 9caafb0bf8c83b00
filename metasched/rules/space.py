"""The design space: every schedule that the rules make under some set of decisions."""

import math
import random
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import filterfalse
from numbers import Integral
from typing import Any

from metasched.errors import ArgumentError, ScheduleError
from metasched.rules.rule import Rule
from metasched.schedule.analysis.summary import Group, summarize
from metasched.schedule.core import choices_of, set_decider, state_of
from metasched.schedule.handles import Stage
from metasched.schedule.schedule import Schedule, Trace
from metasched.schedule.traces.choices import Key, Space, at_random
from metasched.target.target import Target
from metasched.workload import Workload

_MOST_DRAWS = 100
_MOST_NEW_STAGES_EACH = 16
_MOST_REMEMBERED_DECISIONS = 64
_MOST_BEGINNINGS = 2048


class DesignSpace:
    """`check_limits` raises a `ScheduleError` for a group that the target cannot run."""

    def __init__(
        self,
        workload: Workload,
        target: Target,
        rules: Iterable[Rule],
        check_limits: Callable[[Group, Target], None],
    ) -> None:
        if not isinstance(workload, Workload):
            raise ArgumentError(f"expected a Workload, not {type(workload).__name__}")
        self.workload, self.target = workload, target
        self._beginnings: dict[Hashable, tuple[Schedule, tuple[int, ...]]] = {}
        self._check_limits = check_limits
        self.rules = list(rules) if isinstance(rules, Iterable) else [rules]
        for rule in self.rules:
            if not isinstance(rule, Rule) or isinstance(rule, type):
                raise ArgumentError(
                    f"a rule is an object with apply(schedule, stage), not {rule!r}"
                )
        self._named_rules = list(_named(self.rules))

    def sample(self, seed: int | None = None) -> Schedule:
        """One valid schedule. The same seed gives the same one."""
        rng = seeded(seed)
        for _ in range(_MOST_DRAWS - 1):
            with suppress(ScheduleError):
                return self.derive({}, rng)
        return self.derive({}, rng)

    def derive(
        self,
        decisions: Mapping[Key, Any],
        rng: random.Random | None = None,
        deadline: float = math.inf,
    ) -> Schedule:
        """Run the rules, keeping as near to these decisions as the others allow.

        The rest are drawn, or without `rng` take their likeliest values. A `ScheduleError` means
        that a rule met a refusal, and rejects these decisions only. Past the deadline, a value of
        `time.monotonic`, it raises `TimeoutError`.
        """

        def decide(key: Key, space: Space) -> Any:
            if key in decisions:
                return space.nearest(decisions[key])
            return space.draw(rng) if rng else space.likeliest()

        schedule, visited = self._resumed(decisions)
        set_decider(schedule, decide)
        while (id := _last_unvisited(schedule, visited)) is not None:
            if time.monotonic() > deadline:
                raise TimeoutError
            visited.add(id)
            if len(visited) > _MOST_NEW_STAGES_EACH * (len(self.workload.definitions) + 4):
                raise ArgumentError("the rules keep adding stages to the stages that they add")
            stage = Stage(id, state_of(schedule).stages[id].name, self.workload)
            for name, rule in self._named_rules:
                if id in state_of(schedule).stages:
                    variants = rule.apply(schedule, stage)
                    schedule = _pick(rule, variants, f"{id}.{name}")
            self._remember(schedule, visited)
        for rule in self.rules:
            if finish := getattr(rule, "finish", None):
                finish(schedule)
        set_decider(schedule, at_random(None))
        return self._within_limits(schedule)

    def replay(self, trace: Trace) -> Schedule:
        """It need not come from the rules. One that the target cannot run is a `ScheduleError`."""
        return self._within_limits(Trace(self.workload, trace.steps).replay())

    def _within_limits(self, schedule: Schedule) -> Schedule:
        for group in summarize(state_of(schedule)):
            self._check_limits(group, self.target)
        return schedule

    def _resumed(self, decisions: Mapping[Key, Any]) -> tuple[Schedule, set[int]]:
        """A mutation leaves the stages before its own as they were, so they are not done again."""
        made = tuple(decisions.items())[:_MOST_REMEMBERED_DECISIONS]
        for count in reversed(range(len(made) + 1)):
            if known := self._beginnings.get(made[:count]):
                return known[0].copy(), set(known[1])
        return Schedule(self.workload), set()

    def _remember(self, schedule: Schedule, visited: set[int]) -> None:
        choices = choices_of(schedule)
        if max(len(choices), len(visited)) <= _MOST_REMEMBERED_DECISIONS:
            if len(self._beginnings) >= _MOST_BEGINNINGS:
                self._beginnings = {}
            made = tuple([(key, choice.value) for key, choice in choices.items()])
            self._beginnings[made] = schedule.copy(), tuple(visited)


def seeded(seed: int | None) -> random.Random:
    if seed is not None and not isinstance(seed, Integral):
        raise ArgumentError(f"seed must be an integer, not {seed!r}")
    return random.Random(None if seed is None else int(seed))


def _named(rules: Iterable[Rule]) -> Iterator[tuple[str, Rule]]:
    """By their classes, so that a new rule renames no decision in stored traces."""
    seen: Counter[str] = Counter()
    for rule in rules:
        kind = type(rule).__name__
        yield f"{kind}{seen[kind] or ''}", rule
        seen[kind] += 1


def _last_unvisited(schedule: Schedule, visited: set[int]) -> int | None:
    return next(filterfalse(visited.__contains__, reversed(state_of(schedule).order)), None)


def _pick(rule: Rule, variants: object, name: str) -> Schedule:
    if type(variants) is list and len(variants) == 1 and type(variants[0]) is Schedule:
        return variants[0]
    if not isinstance(variants, list | tuple) or not all(isinstance(v, Schedule) for v in variants):
        raise ArgumentError(f"{type(rule).__name__}.apply must return a list of schedules")
    if not variants:
        raise ScheduleError(f"{type(rule).__name__} offered no variant")
    position = 0
    if len(variants) > 1:
        positions, probs = range(len(variants)), [1.5] + [1] * (len(variants) - 1)
        position = variants[0].copy().sample_categorical(positions, probs, name=name)
        variants[position].sample_categorical(positions, probs, position, name)
    chosen: Schedule = variants[position]
    return chosen
