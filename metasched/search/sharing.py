"""The part of a design space that reads the weights as another schedule has packed them."""

import math
import random
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from metasched.backends.table import backend_for
from metasched.errors import ScheduleError
from metasched.rules.space import DesignSpace
from metasched.schedule.analysis.packing import Packing, packing_of, shares
from metasched.schedule.analysis.summary import summarize
from metasched.schedule.core import choices_of, state_of
from metasched.schedule.schedule import Schedule, Trace
from metasched.schedule.traces.choices import Key
from metasched.search.mutators import decisions_of


def packing_for(schedule: Schedule) -> Packing:
    return packing_of(summarize(state_of(schedule)))


class SharingSpace(DesignSpace):
    """Decisions that would pack the weights otherwise than the `main` schedule are refused.

    Those of its decisions on which the packing depends take the place of the likeliest values.
    """

    def __init__(self, whole: DesignSpace, main: Schedule) -> None:
        check_limits = backend_for(whole.target).check_limits
        super().__init__(whole.workload, whole.target, whole.rules, check_limits)
        self._whole, self._main = whole, main
        self._kept = packing_for(main)
        self._binding: dict[Key, Any] | None = None

    def derive(
        self,
        decisions: Mapping[Key, Any],
        rng: random.Random | None = None,
        deadline: float = math.inf,
    ) -> Schedule:
        if self._binding is None:
            self._binding = self._binding_decisions(deadline)
        added = {key: value for key, value in self._binding.items() if key not in decisions}
        return self._sharing(self._whole.derive({**decisions, **added}, rng, deadline))

    def replay(self, trace: Trace) -> Schedule:
        return self._sharing(self._whole.replay(trace))

    def sample(self, seed: int | None = None) -> Schedule:
        """The main schedule itself is the last resort."""
        with suppress(ScheduleError):
            return super().sample(seed)
        return self.replay(self._main.trace)

    def _sharing(self, schedule: Schedule) -> Schedule:
        if not shares(packing_for(schedule), self._kept):
            raise ScheduleError("it would pack the weights otherwise than the main schedule")
        return schedule

    def _binding_decisions(self, deadline: float) -> dict[Key, Any]:
        """Those of the main schedule's that the rules do not make by themselves, and must."""
        wanted = decisions_of(choices_of(self._main))
        binding: dict[Key, Any] = {}
        # The first decision that differs is taken over, until the packing is the same.
        while (made := self._differences(binding, wanted, deadline)) is not None:
            if not (key := next((key for key in made if key not in binding), None)):
                return {}
            binding[key] = wanted[key]
        for key in list(binding)[-2::-1]:
            others = {each: value for each, value in binding.items() if each != key}
            if self._differences(others, wanted, deadline) is None:
                binding = others
        return binding

    def _differences(
        self, decisions: dict[Key, Any], wanted: dict[Key, Any], deadline: float
    ) -> list[Key] | None:
        """The decisions that come out otherwise than wanted, or None if the packing is shared."""
        try:
            schedule = self._whole.derive(decisions, None, deadline)
        except ScheduleError:
            return list(wanted)
        if shares(packing_for(schedule), self._kept):
            return None
        made = decisions_of(choices_of(schedule))
        return [key for key, value in made.items() if wanted.get(key, value) != value]
