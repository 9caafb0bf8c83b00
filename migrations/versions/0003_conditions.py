"""At which dims each record was measured, and whether inside a model.

Earlier records count as measured alone, at the typical dims. So do those that a process of the
earlier release, if one is still running, goes on adding.
"""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("records", sa.Column("dims", sa.Text))
    op.add_column(
        "records", sa.Column("in_model", sa.Boolean, nullable=False, server_default=sa.false())
    )
