"""The tables as they are at `REVISION`. Only the migrations create them in a user's database.

`records` is a log: rows are added and never changed, and their ids give their order, since the
clocks of different machines do not.
"""

from functools import cache
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    DateTime,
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
    null,
    select,
    text,
)

REVISIONS = ("0001", "0002")
REVISION = REVISIONS[-1]
VERSION_TABLE = "metasched_version"

# SQLite numbers rows by itself only in a column of the type INTEGER.
_ID = BigInteger().with_variant(Integer(), "sqlite")
_TIMED = text("latency IS NOT NULL")
_RETIMED = text("round_id IS NOT NULL")
_OF_A_JOB = text("job_id IS NOT NULL")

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
    Column("latency", Double),
    Column("spread", Double, nullable=False),
    Column("noisy", Boolean, nullable=False),
    Column("error_kind", Text),
    Column("error_reason", Text),
    Column("compiler", Text, nullable=False),
    Column("taken_at", DateTime(timezone=True), nullable=False),
    Column("trace", Text, nullable=False),
    Column("sender", Text),
    Column("job_id", _ID),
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

# From here on, times are seconds since 1970 in UTC, by the database's clock.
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
    Index("ix_jobs_state", "state", "id"),
)


@cache
def record_query(revision: str) -> Select[Any]:
    """Every column of `records`. A reader never migrates, so those that it lacks read as null."""
    lacking = ("sender", "job_id") if revision == "0001" else ()
    return select(*(null().label(c.name) if c.name in lacking else c for c in records.c))
