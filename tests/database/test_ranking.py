"""Which record is best, and what pruning leaves."""

import itertools
import json
import sqlite3

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sqlalchemy import event

import metasched as ms
from metasched.database.records.pruning import prune
from metasched.record import FailureKind
from metasched.schedule.traces.steps import Step
from metasched.storage.administration import administered
from metasched.storage.open import open_database
from support.records import KEY, NO_SUCH_LOOP, doubling, execute, export, keep, load, order, record

pytestmark = pytest.mark.filterwarnings("ignore:there was no database")

# Few values, so that times and latencies often tie.
NUMBERS, SECONDS = st.integers(0, 3), st.integers(0, 4)
OUTCOMES = st.sampled_from([1.0, 2.0, 3.0, 4.0] * 3 + list(FailureKind))
TRIALS = st.tuples(
    st.just(False), SECONDS, st.dictionaries(NUMBERS, OUTCOMES, min_size=1, max_size=1)
)
ROUNDS = st.tuples(st.just(True), SECONDS, st.dictionaries(NUMBERS, OUTCOMES, min_size=1))
EVENTS = st.lists(TRIALS | ROUNDS, min_size=2, max_size=7)
SHARING_A_DATABASE = settings(
    max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
UNUSED_SIZES = itertools.count(1)


def ranking_after(store, events):
    """Each call has a workload of its own."""
    workload = doubling(next(UNUSED_SIZES))
    for is_round, second, outcomes in events:
        records = [record(n, each, second, workload=workload) for n, each in outcomes.items()]
        store.add_round(records) if is_round else store.add(records[0])
    return workload, [(x.trace, x.latency, x.taken_at) for x in store.ranked(workload, KEY, 9)]


@pytest.mark.large
@SHARING_A_DATABASE
@given(events=EVENTS, data=st.data())
def test_the_ranking_does_not_depend_on_the_order_of_arrival(any_database, events, data):
    shuffled = data.draw(st.permutations(events))
    with open_database(any_database, write=True) as store:
        assert ranking_after(store, events)[1] == ranking_after(store, shuffled)[1]


@pytest.mark.large
@SHARING_A_DATABASE
@given(events=EVENTS, count=st.integers(1, 3))
def test_pruning_never_changes_the_best(events, count):
    with open_database(":memory:", write=True) as store:
        workload, before = ranking_after(store, events)
        prune(store, count)
        after = store.ranked(workload, KEY, 9)
    assert len(after) <= count
    assert [each.trace for each in after[:1]] == [trace for trace, *_ in before[:1]]


@pytest.mark.parametrize("slower_at", [10, 30], ids=["older", "newer"])
def test_an_imported_slower_winner_does_not_displace_a_faster(any_database, tmp_path, slower_at):
    keep(
        other := str(tmp_path / "other.db"), [record(0, 2.0, slower_at), record(1, 3.0, slower_at)]
    )
    keep(any_database, [record(2, 1.0, 20), record(1, 3.0, 20)])
    load(any_database, export(other))
    administered(any_database).prune(1)
    assert order(any_database) == [2]


def test_a_winner_that_lost_a_later_round_stays_behind_even_after_pruning(any_database):
    earlier = [record(0, 1.0, 1), record(1, 1.1, 1)]
    on_a_slower_day = [record(0, 3.0, 2), record(2, 2.0, 2)]
    keep(any_database, on_a_slower_day, earlier, record(1, 1.2))
    assert order(any_database) == [2, 1, 0]
    administered(any_database).prune(2)
    assert order(any_database) == [2, 1]


def test_a_finalist_that_fails_goes_last_unless_all_do(any_database):
    keep(any_database, [record(0, 1.0, 1)], record(1, 2.0))
    keep(any_database, [record(n, FailureKind.MEMORY, 2) for n in (0, 1)])
    assert order(any_database) == [0, 1]
    keep(any_database, [record(0, FailureKind.TIMEOUT, 3), record(1, 2.0, 3)])
    assert order(any_database) == [1, 0]


@pytest.mark.parametrize("key", [KEY, "cpu/another-machine/threads=2"])
def test_pruning_keeps_traces_that_give_a_kernel(any_database, key):
    for_a_gpu = (Step("bind", ((0, 0), "blockIdx.x")),)
    unusable = [record(0, 0.5, key=key, steps=steps) for steps in (NO_SUCH_LOOP, for_a_gpu)]
    keep(any_database, unusable)
    assert administered(any_database).prune(1) == 0
    keep(any_database, good := record(1, 1.0, key=key), record(2, 2.0, key=key))
    assert administered(any_database).prune(1) == 3
    with open_database(any_database, write=False) as store:
        assert store.ranked(doubling(), key, 9) == [good]


def test_timings_compete_only_under_equal_conditions(any_database):
    def compiled():
        return ms.compile(doubling(), KEY, database=any_database).schedule.trace

    tiny, near = record(0, 1e-7, 9, dims={"n": 2}), record(1, 1e-5, 8, dims={"n": 3000})
    ordinary, in_model = record(2, 1e-3), record(3, 1e-4, 7, in_model=True)
    for added, best in [(tiny, tiny), (near, near), (in_model, in_model), (ordinary, ordinary)]:
        keep(any_database, [added])
        assert compiled() == best.trace
    keep(any_database, record(4, 2e-3), record(5, 2e-7, dims={"n": 2}), record(3, 3e-3))
    assert administered(any_database).prune(1) == 2
    assert compiled() == ordinary.trace
    assert sorted(order(any_database)) == [0, 1, 2, 3]


def test_inside_a_model_its_latest_winner_leads_until_a_clearly_faster_trace_is_found():
    keep(None, record(0, 1.0), record(1, 1.1), [record(2, 1.5, 1, in_model=True)])
    keep(None, [record(0, 3.0, 2, in_model=True), record(1, 2.0, 2, in_model=True)])
    keep(None, record(3, 0.99, 3))
    assert order(None)[0] == 1
    keep(None, record(4, 0.5, 4))
    assert order(None)[:2] == [4, 1]


def work_to_rank(database, count):
    """In steps of SQLite's virtual machine, or in the rows that Postgres handles."""
    start, workload, line, end = export(database).splitlines()
    lines = [
        json.loads(line)
        | {"latency": 1 + n / 1e4, "taken_at": f"2021-01-01T00:00:00.{n:06}Z"}
        | {"round": f"{n:032}" if n % 10 == 0 else None}
        for n in range(count)
    ]
    load(database, "\n".join([start, workload, *map(json.dumps, lines), end]))
    work = []

    def watch(connection, cursor, statement, parameters, *_):
        if isinstance(cursor, sqlite3.Cursor):
            cursor.connection.set_progress_handler(lambda: work.append(1), 100)
        else:
            explained = f"EXPLAIN (ANALYZE, FORMAT JSON) {statement}"
            work.append(
                rows_handled(cursor.execute(explained, parameters).fetchone()[0][0]["Plan"])
            )

    with open_database(database, write=False) as store:
        event.listen(store._engine, "before_cursor_execute", watch)
        assert len(store.ranked(doubling(), KEY, 64)) == 1
    execute(database, "DELETE FROM records WHERE id > 1")
    return sum(work)


def rows_handled(plan):
    own = sum(rows for name, rows in plan.items() if name.startswith(("Actual Rows", "Rows Rem")))
    return own * plan["Actual Loops"] + sum(map(rows_handled, plan.get("Plans", ())))


def test_many_records_of_one_trace_rank_in_near_linear_time(any_database):
    keep(any_database, record(0, 1.0))
    assert 0 < work_to_rank(any_database, 1200) < 8 * work_to_rank(any_database, 300)
