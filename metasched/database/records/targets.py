"""Each target's description and cost model, and whose turn it is to train one."""

from collections import defaultdict

from sqlalchemy import Connection, func, select

from metasched.cost_model.samples import FEWEST_SCHEDULES, FEWEST_WORKLOADS
from metasched.cost_model.shipped import shipped_model
from metasched.database import schema
from metasched.database.protocol import StoredTarget
from metasched.database.records.rows import storable
from metasched.database.records.writing import insert_if_new
from metasched.version import VERSION

_GROWTH = 1.25

_target, _record = schema.targets.c, schema.records.c


def read_target(connection: Connection, key: str) -> StoredTarget | None:
    query = select(_target.description, _target.cost_model).where(_target.key == storable(key))
    if not (row := connection.execute(query).first()):
        return None
    # In SQLite, a damaged cell may be of any type.
    return StoredTarget(str(row.description), row.cost_model and str(row.cost_model))


def write_target(connection: Connection, key: str, target: StoredTarget) -> None:
    """Without a cost model, the stored one stays."""
    cells = {name: value for name, value in target._asdict().items() if value is not None}
    connection.execute(insert_if_new(connection, schema.targets), {"key": key, **cells})
    connection.execute(schema.targets.update().where(_target.key == key).values(cells))


def newest_record(connection: Connection) -> int | None:
    number: int | None = connection.scalar(select(func.max(_record.id)))
    return number


def due_for_training(connection: Connection) -> dict[str, int]:
    """With their counts of timings: those that have grown, or were last trained by another release.

    A count that has fallen, as after pruning, is due too, so that growth is measured from it.
    """
    series = _record.target_key, _record.workload_id
    timed = select(*series, func.count()).where(_record.latency.is_not(None)).group_by(*series)
    counts: defaultdict[str, list[int]] = defaultdict(list)
    for key, _, count in connection.execute(timed):
        counts[key] += [count] if count >= FEWEST_SCHEDULES else []
    due = {}
    trained = select(_target.key, _target.trained_at_count, _target.trained_by)
    for key, former, release in connection.execute(trained):
        count = sum(counts[key])
        is_current = former <= count < _GROWTH * former and release == _release()
        if len(counts[key]) >= FEWEST_WORKLOADS and not is_current:
            due[key] = count
    return due


def claim_training(connection: Connection, key: str, count: int) -> bool:
    """Of several servers that found it due at this count, one gets it."""
    is_unclaimed = (_target.trained_at_count != count) | (_target.trained_by != _release())
    claim = schema.targets.update().where(_target.key == key, is_unclaimed)
    return (
        connection.execute(claim.values(trained_at_count=count, trained_by=_release())).rowcount > 0
    )


def give_up_training(connection: Connection, key: str) -> None:
    """It is due again."""
    connection.execute(schema.targets.update().where(_target.key == key).values(trained_by=""))


def _release() -> str:
    """A clone's version stays the same when it gets a new shipped model."""
    return f"{VERSION} {shipped_model('').digest[:16]}"
