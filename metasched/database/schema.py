"""The tables as they are at `REVISION`. Only the migrations create them in a user's database.

`records` is a log: rows are added and never changed, and their ids give their order, since the
clocks of different machines do not.
"""

from sqlalchemy import (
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
    String,
    Table,
    Text,
    UniqueConstraint,
    text,
)

REVISION = "0001"
VERSION_TABLE = "metasched_version"

# SQLite numbers rows by itself only in a column of the type INTEGER.
_ID = BigInteger().with_variant(Integer(), "sqlite")
_TIMED = text("latency IS NOT NULL")
_RETIMED = text("round_id IS NOT NULL")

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
)
