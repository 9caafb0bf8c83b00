"""What is known of each target beyond its key, and the cost model that was fitted to it."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "targets",
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("description", sa.Text, nullable=False),
        sa.Column("cost_model", sa.Text),
        sa.Column("trained_at_count", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("trained_by", sa.Text, nullable=False, server_default=""),
        sa.PrimaryKeyConstraint("key", name="pk_targets"),
    )
