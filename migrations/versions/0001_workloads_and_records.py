"""Workloads, their records, and the rounds in which finalists were re-timed."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    _create_keyed_table(
        "workloads",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("document", sa.Text, nullable=False),
    )
    _create_keyed_table("rounds")
    op.create_table(
        "records",
        sa.Column("id", _ID),
        sa.Column("workload_id", _ID, nullable=False),
        sa.Column("target_key", sa.Text, nullable=False),
        sa.Column("trace_hash", sa.String(32), nullable=False),
        sa.Column("digest", sa.String(32), nullable=False),
        sa.Column("round_id", _ID),
        sa.Column("latency", sa.Double),
        sa.Column("spread", sa.Double, nullable=False),
        sa.Column("noisy", sa.Boolean, nullable=False),
        sa.Column("error_kind", sa.Text),
        sa.Column("error_reason", sa.Text),
        sa.Column("compiler", sa.Text, nullable=False),
        sa.Column("taken_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("trace", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_records"),
        sa.ForeignKeyConstraint(["workload_id"], ["workloads.id"], name="fk_records_workload_id"),
        sa.ForeignKeyConstraint(["round_id"], ["rounds.id"], name="fk_records_round_id"),
        sa.CheckConstraint("(latency IS NULL) <> (error_kind IS NULL)", name="ck_records_outcome"),
        sa.UniqueConstraint("workload_id", "target_key", "trace_hash", "digest", name="uq_records"),
    )
    for name, column in (("ix_records_latency", "latency"), ("ix_records_round", "round_id")):
        present = sa.text(f"{column} IS NOT NULL")
        columns = ["workload_id", "target_key", column]
        op.create_index(name, "records", columns, sqlite_where=present, postgresql_where=present)


def _create_keyed_table(name: str, *columns: sa.Column[str]) -> None:
    op.create_table(
        name,
        sa.Column("id", _ID),
        sa.Column("key", sa.String(64), nullable=False),
        *columns,
        sa.PrimaryKeyConstraint("id", name=f"pk_{name}"),
        sa.UniqueConstraint("key", name=f"uq_{name}"),
    )
