"""Add briefs and project rules."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "project_rules",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        *(sa.Column(selector, sa.Text()) for selector in ("module", "operator", "name", "phase")),
        sa.Column("tolerance", sa.Double()),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_project_rules")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_project_rules_project"), "project_rules", ["project"])
    briefs = op.create_table(
        "briefs",
        sa.Column("analysis_id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("verdict", sa.Text(), nullable=False),
        sa.Column("modules", sa.Text(), nullable=False),
        sa.Column("excerpt", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["analysis_id"],
            ["analyses.id"],
            name=op.f("fk_briefs_analysis_id"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("analysis_id", name=op.f("pk_briefs")),
    )
    _fill(briefs)


def _fill(briefs: sa.Table) -> None:
    connection = op.get_bind()
    analyses = sa.table("analyses", sa.column("id"), sa.column("result", sa.JSON))
    for id in connection.scalars(sa.select(analyses.c.id)).all():  # one large result at a time
        result = connection.scalar(sa.select(analyses.c.result).where(analyses.c.id == id))
        if not result:
            continue
        verdict, suspects = result["verdict"], result["suspects"]
        excerpt = {
            "verdict": verdict,
            "suspects": suspects[:1],
            "outcomes": result.get("outcomes", []),
        }
        if "coded_warnings" in result:  # without this key, it is masked as it is read
            excerpt["coded_warnings"] = []
        modules = "\n".join(one["module"] or one["call"] for one in suspects)
        connection.execute(
            briefs.insert().values(
                analysis_id=id, verdict=verdict, modules=modules, excerpt=excerpt
            )
        )
