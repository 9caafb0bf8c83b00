"""Models as jobs, demands and checks; what workloads are found by; and each one's leading records.

A server fills in the workloads' sizes and the leaders' records when it starts.
"""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    _describe_workloads()
    _add_leaders()
    _add_kinds_of_job()


def _describe_workloads() -> None:
    op.add_column("workloads", sa.Column("inputs", sa.Text))
    op.add_column("workloads", sa.Column("sizes", sa.Text))
    op.create_table(
        "names",
        sa.Column("workload_id", _ID, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("workload_id", "name", name="pk_names"),
        sa.ForeignKeyConstraint(["workload_id"], ["workloads.id"], name="fk_names_workload_id"),
    )


def _add_leaders() -> None:
    op.create_table(
        "leaders",
        sa.Column("workload_id", _ID, nullable=False),
        sa.Column("target_key", sa.Text, nullable=False),
        sa.Column("is_stale", sa.Boolean, nullable=False),
        sa.Column("changed_at", sa.Double, nullable=False),
        sa.Column("trials", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("alone_id", _ID),
        sa.Column("in_model_id", _ID),
        sa.Column("elsewhere_ids", sa.JSON),
        sa.Column("doubted_id", _ID, nullable=False, server_default="0"),
        sa.Column("wants_check", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.PrimaryKeyConstraint("workload_id", "target_key", name="pk_leaders"),
    )
    for name, column in (("ix_leaders_stale", "is_stale"), ("ix_leaders_doubted", "wants_check")):
        in_sqlite, in_postgres = sa.text(f"{column} = 1"), sa.text(column)
        op.create_index(
            name, "leaders", ["changed_at"], sqlite_where=in_sqlite, postgresql_where=in_postgres
        )
    op.execute(
        "INSERT INTO leaders (workload_id, target_key, is_stale, changed_at) "
        "SELECT workload_id, target_key, true, 0 FROM records GROUP BY workload_id, target_key"
    )


def _add_kinds_of_job() -> None:
    op.add_column("jobs", sa.Column("kind", sa.Text, nullable=False, server_default="search"))
    op.add_column("jobs", sa.Column("name", sa.Text))
    op.add_column("jobs", sa.Column("asks", sa.BigInteger, nullable=False, server_default="1"))
    op.add_column("jobs", sa.Column("model_id", _ID))
    op.add_column("jobs", sa.Column("details", sa.JSON))
    of_a_model = sa.text("model_id IS NOT NULL")
    op.create_index(
        "ix_jobs_model",
        "jobs",
        ["model_id", "state"],
        sqlite_where=of_a_model,
        postgresql_where=of_a_model,
    )
    op.create_table(
        "models",
        sa.Column("job_id", _ID, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("layers", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("job_id", name="pk_models"),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_models_job_id"),
    )
