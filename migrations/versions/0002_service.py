"""The service: tokens, workers, jobs, and who sent each record."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "tokens",
        sa.Column("id", _ID),
        sa.Column("digest", sa.String(64), nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("revoked_at", sa.Double),
        sa.PrimaryKeyConstraint("id", name="pk_tokens"),
        sa.UniqueConstraint("digest", name="uq_tokens"),
    )
    op.create_table(
        "workers",
        sa.Column("id", _ID),
        sa.Column("key", sa.String(32), nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("targets", sa.JSON, nullable=False),
        sa.Column("version", sa.Text, nullable=False),
        sa.Column("seen_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_workers"),
        sa.UniqueConstraint("key", name="uq_workers"),
    )
    _create_jobs()
    op.add_column("records", sa.Column("sender", sa.Text))
    op.add_column("records", sa.Column("job_id", _ID))
    of_a_job = sa.text("job_id IS NOT NULL")
    op.create_index(
        "ix_records_job", "records", ["job_id"], sqlite_where=of_a_job, postgresql_where=of_a_job
    )


def _create_jobs() -> None:
    op.create_table(
        "jobs",
        sa.Column("id", _ID),
        sa.Column("workload_id", _ID, nullable=False),
        sa.Column("target", sa.Text, nullable=False),
        sa.Column("priority", sa.Integer, nullable=False),
        sa.Column("trials", sa.Integer),
        sa.Column("seconds", sa.Double),
        sa.Column("seed", sa.BigInteger),
        sa.Column("submitter", sa.Text, nullable=False),
        sa.Column("idempotency_key", sa.String(32)),
        sa.Column("request_digest", sa.String(32), nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("reason", sa.Text),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("lost_attempts", sa.Integer, nullable=False),
        sa.Column("worker_key", sa.String(32)),
        sa.Column("worker", sa.Text),
        sa.Column("lease_until", sa.Double),
        sa.Column("target_key", sa.Text),
        sa.Column("trials_done", sa.Integer, nullable=False),
        sa.Column("seconds_used", sa.Double, nullable=False),
        sa.Column("latency", sa.Double),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("finished_at", sa.Double),
        sa.PrimaryKeyConstraint("id", name="pk_jobs"),
        sa.ForeignKeyConstraint(["workload_id"], ["workloads.id"], name="fk_jobs_workload_id"),
        sa.UniqueConstraint("idempotency_key", name="uq_jobs"),
    )
    op.create_index("ix_jobs_state", "jobs", ["state", "id"])
