"""The tables as they are at `REVISION`. Only the migrations create them in a user's database.

`records` is a log: rows are added and never changed. Their ids give the order in which they
arrived, which serves to list them but never to rank them.
"""

from functools import cache
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    ColumnElement,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Select,
    String,
    Table,
    Text,
    UniqueConstraint,
    cast,
    false,
    null,
    select,
    text,
)

from metasched.database.columns import Latency, Moment

REVISIONS = ("0001", "0002", "0003", "0004", "0005")
REVISION = REVISIONS[-1]
VERSION_TABLE = "metasched_version"

# SQLite numbers rows by itself only in a column of the type INTEGER.
_ID = BigInteger().with_variant(Integer(), "sqlite")
_TIMED = text("latency IS NOT NULL")
_RETIMED = text("round_id IS NOT NULL")
_OF_A_JOB = text("job_id IS NOT NULL")
_OF_A_MODEL = text("model_id IS NOT NULL")

# SQLite alters a table by copying it, and can then drop only constraints that have names.
metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "uq": "uq_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
    }
)

workloads = Table(
    "workloads",
    metadata,
    Column("id", _ID, primary_key=True),
    Column("key", String(64), nullable=False, unique=True),
    Column("name", Text, nullable=False),
    Column("document", Text, nullable=False),
    Column("inputs", Text),
    Column("sizes", Text),
)

# The names under which a workload has come since its first.
names = Table(
    "names",
    metadata,
    Column("workload_id", _ID, ForeignKey("workloads.id"), primary_key=True),
    Column("name", Text, primary_key=True),
)

rounds = Table(
    "rounds",
    metadata,
    Column("id", _ID, primary_key=True),
    Column("key", String(64), nullable=False, unique=True),
)

records = Table(
    "records",
    metadata,
    Column("id", _ID, primary_key=True),
    Column("workload_id", _ID, ForeignKey("workloads.id"), nullable=False),
    Column("target_key", Text, nullable=False),
    Column("trace_hash", String(32), nullable=False),
    Column("digest", String(32), nullable=False),
    Column("round_id", _ID, ForeignKey("rounds.id")),
    Column("latency", Latency),
    Column("spread", Double, nullable=False),
    Column("noisy", Boolean, nullable=False),
    Column("error_kind", Text),
    Column("error_reason", Text),
    Column("compiler", Text, nullable=False),
    Column("taken_at", Moment, nullable=False),
    Column("trace", Text, nullable=False),
    Column("sender", Text),
    Column("job_id", _ID),
    Column("dims", Text),  # A JSON list of sizes, or null for the workload's typical ones.
    Column("in_model", Boolean, nullable=False, server_default=false()),
    CheckConstraint("(latency IS NULL) <> (error_kind IS NULL)", name="ck_records_outcome"),
    UniqueConstraint("workload_id", "target_key", "trace_hash", "digest"),
    Index(
        "ix_records_latency",
        *("workload_id", "target_key", "latency"),
        sqlite_where=_TIMED,
        postgresql_where=_TIMED,
    ),
    Index(
        "ix_records_round",
        *("workload_id", "target_key", "round_id"),
        sqlite_where=_RETIMED,
        postgresql_where=_RETIMED,
    ),
    Index("ix_records_job", "job_id", sqlite_where=_OF_A_JOB, postgresql_where=_OF_A_JOB),
)

# The last two columns say when a service last trained: at how many timings, and as which release.
targets = Table(
    "targets",
    metadata,
    Column("key", Text, primary_key=True),
    Column("description", Text, nullable=False),
    Column("cost_model", Text),
    Column("trained_at_count", BigInteger, nullable=False, server_default="0"),
    Column("trained_by", Text, nullable=False, server_default=""),
)
TARGETS_SINCE = "0004"

# From here on, times are seconds since 1970 in UTC, by the database's clock.
# `records/leaders.py` says when a row of this table may be believed.
leaders = Table(
    "leaders",
    metadata,
    Column("workload_id", _ID, primary_key=True),
    Column("target_key", Text, primary_key=True),
    Column("is_stale", Boolean, nullable=False),
    Column("changed_at", Double, nullable=False),
    Column("trials", BigInteger, nullable=False, server_default="0"),
    Column("alone_id", _ID),
    Column("in_model_id", _ID),
    Column("elsewhere_ids", JSON),
    Column("doubted_id", _ID, nullable=False, server_default="0"),
    Column("wants_check", Boolean, nullable=False, server_default=false()),
    *(
        Index(name, "changed_at", sqlite_where=text(f"{flag} = 1"), postgresql_where=text(flag))
        for name, flag in (("ix_leaders_stale", "is_stale"), ("ix_leaders_doubted", "wants_check"))
    ),
)

tokens = Table(
    "tokens",
    metadata,
    Column("id", _ID, primary_key=True),
    Column("digest", String(64), nullable=False, unique=True),
    Column("name", Text, nullable=False),
    Column("role", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("revoked_at", Double),
)

workers = Table(
    "workers",
    metadata,
    Column("id", _ID, primary_key=True),
    Column("key", String(32), nullable=False, unique=True),
    Column("name", Text, nullable=False),
    Column("targets", JSON, nullable=False),
    Column("version", Text, nullable=False),
    Column("seen_at", Double, nullable=False),
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", _ID, primary_key=True),
    Column("workload_id", _ID, ForeignKey("workloads.id"), nullable=False),
    Column("target", Text, nullable=False),
    Column("priority", Integer, nullable=False),
    Column("trials", Integer),
    Column("seconds", Double),
    Column("seed", BigInteger),
    Column("submitter", Text, nullable=False),
    Column("idempotency_key", String(32), unique=True),
    Column("request_digest", String(32), nullable=False),
    Column("state", Text, nullable=False),
    Column("reason", Text),
    Column("attempt", Integer, nullable=False, default=0),
    Column("lost_attempts", Integer, nullable=False, default=0),
    Column("worker_key", String(32)),
    Column("worker", Text),
    Column("lease_until", Double),
    Column("target_key", Text),
    Column("trials_done", Integer, nullable=False, default=0),
    Column("seconds_used", Double, nullable=False, default=0),
    Column("latency", Double),
    Column("created_at", Double, nullable=False),
    Column("finished_at", Double),
    Column("kind", Text, nullable=False, server_default="search"),
    Column("name", Text),
    Column("asks", BigInteger, nullable=False, server_default="1"),
    Column("model_id", _ID),  # For a slice, its model's job.
    Column("details", JSON),  # For a slice, what it is to do. For a model, how far it has come.
    Index("ix_jobs_state", "state", "id"),
    Index(
        "ix_jobs_model", "model_id", "state", sqlite_where=_OF_A_MODEL, postgresql_where=_OF_A_MODEL
    ),
)

models = Table(
    "models",
    metadata,
    Column("job_id", _ID, ForeignKey("jobs.id"), primary_key=True),
    Column("state", Text, nullable=False),
    Column("layers", JSON, nullable=False),
)


# The revision that added a column to `records`, and what earlier rows hold there.
_LATER_COLUMNS: dict[str, tuple[str, ColumnElement[Any]]] = {
    "sender": ("0002", null()),
    "job_id": ("0002", null()),
    "dims": ("0003", cast(null(), Text)),
    "in_model": ("0003", false()),
}


@cache
def record_query(revision: str) -> Select[Any]:
    """Every column of `records`. A reader never migrates, so it is given those that it lacks."""
    lacking = {
        name: default.label(name)
        for name, (added_in, default) in _LATER_COLUMNS.items()
        if revision < added_in
    }
    return select(*(lacking.get(column.name, column) for column in records.c))


def measured_under(revision: str, dims: object, in_model: bool) -> ColumnElement[bool]:
    """For a query of records. `dims` is the cell's value, or a parameter that stands for it."""
    columns = record_query(revision).selected_columns
    has_dims = columns.dims.is_(None) if dims is None else columns.dims == dims
    return has_dims & (columns.in_model == in_model)
