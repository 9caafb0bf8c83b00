"""Which stored schedules are best. Only the records' contents decide, never their order of arrival.

One timing can be lucky, so a round's winner leads, until its trace loses a later round. Where
several winners have never met, as when two databases were merged, the fastest leads. A run that
was interrupted never reached its round, so a trial since then goes ahead of the winner if it is
faster by more than luck explains; the next round settles it. All other traces follow by their
latest timing.

Timings compete only with those under the same conditions. The others come after them all.
"""

import itertools
import math
from collections.abc import Iterable, Iterator

from sqlalchemy import Connection

from metasched.database.records.rows import StoredRow
from metasched.database.records.timings import Timings, measured_conditions
from metasched.database.records.writing import stored_workload
from metasched.lazy import cached_property
from metasched.record import ALONE, Conditions

CLEAR_LEAD = 0.05

_MOST_NEWCOMERS = 64
_MOST_OTHER_DIMS = 16
# The first few may have been tuned beside another main schedule, and pack the weights as that did.
_LEADERS_AT_OTHER_DIMS = 16


class Ranking:
    """Of one workload on one target, within the connection's transaction."""

    def __init__(
        self, connection: Connection, revision: str, workload_id: int, target_key: str
    ) -> None:
        self._connection, self._workload_id = connection, workload_id
        self._scope = connection, revision, workload_id, target_key

    def best_first(self, wanted: Conditions = ALONE) -> Iterator[StoredRow]:
        """One row for each trace that can be trusted, fetched as they are asked for."""
        return _each_trace_once(self._by_preference(wanted))

    def under(self, conditions: Conditions) -> Iterator[StoredRow]:
        """The same, but of these conditions only."""
        return _each_trace_once(_in_order(Timings(*self._scope, conditions)))

    def at_other_dims(self) -> list[list[StoredRow]]:
        """The leaders at each size but the typical one, timed alone. The nearest come first."""
        others = [each for each in self.conditions() if each.dims and not each.in_model]
        others.sort(key=lambda each: self._remoteness(each, ALONE))
        leaders = (
            list(itertools.islice(self.under(each), _LEADERS_AT_OTHER_DIMS))
            for each in others[:_MOST_OTHER_DIMS]
        )
        return [each for each in leaders if each]

    def conditions(self) -> set[Conditions]:
        return measured_conditions(*self._scope)

    def _by_preference(self, wanted: Conditions) -> Iterator[StoredRow]:
        alone = wanted._replace(in_model=False)
        if wanted.in_model and (in_model := list(self.under(wanted))):
            yield from _newcomers(self.under(alone), in_model)
            yield from in_model
        yield from self.under(alone)
        others = self.conditions() - {wanted, alone}
        for conditions in sorted(others, key=lambda each: self._remoteness(each, wanted)):
            yield from self.under(conditions)

    def _remoteness(self, found: Conditions, wanted: Conditions) -> tuple[object, ...]:
        sizes, wanted_sizes = found.dims or self._typical, wanted.dims or self._typical
        pairs = zip(sizes, wanted_sizes, strict=False)
        distance = sum(abs(math.log((a + 1) / (b + 1))) for a, b in pairs)
        return distance, found.in_model != wanted.in_model, sizes

    @cached_property
    def _typical(self) -> tuple[int, ...]:
        workload = stored_workload(self._connection, self._workload_id)
        return tuple(workload.typical.values()) if workload else ()


def _in_order(timings: Timings) -> Iterator[StoredRow]:
    """A trace may come more than once."""
    rounds = timings.rounds()
    timings.fetch_histories(finalists[0].trace_hash for finalists in rounds.values())
    unbeaten = []
    for finalists in rounds.values():
        trusted = (x for x in finalists if x.id in timings.history(x.trace_hash).timings)
        if winner := next(trusted, None):
            last = timings.history(winner.trace_hash).last_in_round
            if last and last["id"] == winner.id:
                unbeaten.append(last)
    unbeaten.sort(key=lambda row: (row["latency"], row["trace_hash"]))
    if timings.conditions.in_model:  # Times taken inside different models do not compare.
        unbeaten.sort(key=lambda row: row["taken_at"], reverse=True)

    def failed_its_check(row: StoredRow) -> bool:
        """If its rivals in the round failed too, the machine was at fault."""
        return any(each in rounds for each in timings.history(row["trace_hash"]).failed_rounds)

    leader = next(itertools.filterfalse(failed_its_check, unbeaten), None)
    challengers = _challengers(timings, leader) if leader else ()
    last_resorts = []
    for row in itertools.chain(challengers, unbeaten, timings.fastest()):
        if failed_its_check(row):
            last_resorts.append(row)
        else:
            yield row
    yield from last_resorts


def _challengers(timings: Timings, winner: StoredRow) -> Iterator[StoredRow]:
    to_beat = winner["latency"] * (1 - CLEAR_LEAD)
    for row in timings.fastest_trials(since=winner["taken_at"], at_most=to_beat):
        if row["latency"] * (1 + row["spread"]) < to_beat:
            yield row


def _newcomers(alone: Iterable[StoredRow], in_model: list[StoredRow]) -> list[StoredRow]:
    """Those never timed in a model which, alone, are clearly faster than all that were."""
    finalists = {row["trace_hash"] for row in in_model}
    ahead: list[StoredRow] = []
    for row in itertools.islice(alone, _MOST_NEWCOMERS):
        if row["trace_hash"] in finalists:
            to_beat = row["latency"] * (1 - CLEAR_LEAD)
            return [each for each in ahead if each["latency"] < to_beat]
        ahead.append(row)
    return ahead if len(ahead) == _MOST_NEWCOMERS else []


def _each_trace_once(rows: Iterable[StoredRow]) -> Iterator[StoredRow]:
    seen = set()
    for row in rows:
        if row["trace_hash"] not in seen:
            seen.add(row["trace_hash"])
            yield row
