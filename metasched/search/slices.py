"""The searches among which one call's budget is divided, each with a runner of its own."""

import random
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, field

from metasched.backends.space import design_space
from metasched.errors import ArgumentError, BoundsError, ClusterError, ScheduleError, TuningError
from metasched.record import Conditions, Record
from metasched.rules.rule import Rule
from metasched.rules.space import DesignSpace
from metasched.search.budget import Budget
from metasched.search.candidate import Candidate
from metasched.search.hardware import Hardware
from metasched.search.other_sizes import arranged
from metasched.search.progress import Progress
from metasched.search.search import Search
from metasched.search.sharing import SharingSpace
from metasched.search.stored import look_up_under
from metasched.storage.open import Database
from metasched.workload import Workload, original_of, typical_dims

_TRIALS_IF_OPEN_ENDED = 32

Report = Callable[[Progress], object]


@dataclass(frozen=True, slots=True)
class Slices:
    hardware: Hardware
    store: Database
    rng: random.Random
    rules: Iterable[Rule] | None = None
    untuned: dict[Workload, Candidate | None] = field(default_factory=dict)
    """Of the workloads that were searched, since choosing takes as long as ten trials."""

    def space_of(self, workload: Workload) -> DesignSpace:
        return design_space(workload, self.hardware.target, self.rules)

    def search(self, space: DesignSpace, budget: Budget, report: Report) -> Search:
        """At the typical dims of the space's workload, which may be a `resized` one."""
        workload, (target, make_runner) = space.workload, self.hardware
        conditions = Conditions.at(original_of(workload), typical_dims(workload))
        with closing(make_runner(workload, target, seed=self.rng.getrandbits(32))) as runner:
            known = None if isinstance(space, SharingSpace) else self.untuned.get(workload)
            search = Search(space, runner, self.store, budget, self.rng, conditions, known)
            search.run(report)
        self.untuned[workload] = search.untuned
        return search

    def at_other_sizes(
        self, workload: Workload, conditions: Conditions, budget: Budget, report: Report
    ) -> list[Record]:
        """Where the kernel has a variant beside the best schedule under these conditions.

        Each search's reports count from 0 again.
        """
        spaces, records = self._spaces_of_variants(workload, conditions), list[Record]()
        del spaces[max(int(min(budget.amount.searches, len(spaces))), 1) :]
        for left, space in zip(range(len(spaces), 0, -1), spaces, strict=True):
            part = budget.part(1 / left, len(records))
            if part and not part.has_limit:
                part = Budget(_TRIALS_IF_OPEN_ENDED, None)
            try:
                records += self.search(space, part, report).records if part else []
            except ClusterError:
                raise
            except (TuningError, ArgumentError, BoundsError):  # It may not take those sizes.
                continue
        return records

    def _spaces_of_variants(self, workload: Workload, conditions: Conditions) -> list[DesignSpace]:
        """The smallest sizes come first, since the main schedule suits those least."""
        target = self.hardware.target
        if measured := look_up_under(self.store, workload, target.key, conditions).measured:
            with suppress(ScheduleError):
                territories, main = arranged(workload, target, measured), measured.main.replay()
                sized = map(territories.workload_at, reversed(territories.homes[1:]))
                return [SharingSpace(self.space_of(each), main) for each in sized]
        return []
