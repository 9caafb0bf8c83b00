"""Made-up records, and direct access to the tables that hold them."""

import io
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache

from sqlalchemy import create_engine, text

import metasched as ms
from metasched.database.connection.location import locate
from metasched.record import Failure, FailureKind
from metasched.schedule.traces.steps import Step
from metasched.storage.administration import administered
from metasched.storage.open import open_database

KEY = "cpu/x86-64-v3/threads=2"
START = datetime(2020, 1, 1, tzinfo=UTC)
NO_SUCH_LOOP = (Step("unroll", ((7, 7),)),)


@cache
def doubling(typical=4096):
    x = ms.placeholder((ms.dim("n", typical=typical), 8), name="x")
    return ms.Workload([x], [ms.compute(x.shape, lambda i, j: x[i, j] * 2)], "doubling")


@cache
def numbered_trace(number, workload):
    """Each number gives another trace."""
    schedule = ms.Schedule(workload)
    schedule.split(schedule.get_loops(schedule.get_stages()[0])[0], [None, number + 2])
    return schedule.trace


def record(number, outcome, second=0, *, workload=None, key=KEY, steps=None, **conditions):
    """`outcome` is a latency, or a kind of failure. With `steps`, the trace has those instead."""
    trace = numbered_trace(number, workload or doubling())
    trace = replace(trace, steps=steps) if steps else trace
    error = Failure(outcome, "a reason") if isinstance(outcome, FailureKind) else None
    taken_at = START + timedelta(seconds=second)
    latency = None if error else outcome
    return ms.Record(trace, latency, error, key, "0", taken_at=taken_at, **conditions)


def keep(database, *events):
    """Each is a trial, or a list of the records of a round."""
    with open_database(database, write=True) as store:
        for event in events:
            store.add_round(event) if isinstance(event, list) else store.add(event)


def number_of(trace):
    return trace.steps[0].args[1][1] - 2


def order(database, workload=None, *conditions):
    with open_database(database, write=False) as store:
        ranked = store.ranked(workload or doubling(), KEY, 99, *conditions)
    return [number_of(each.trace) for each in ranked]


def export(database):
    return "".join(administered(database).export())


def load(database, lines):
    return administered(database).import_from(io.StringIO(lines))


def execute(database, statement):
    address = locate(database).address
    engine = create_engine(address if "://" in str(database) else f"sqlite:///{address}")
    with engine.begin() as connection:
        connection.execute(text(statement))
    engine.dispose()
