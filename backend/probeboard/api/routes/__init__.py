"""One module of routes for each resource."""

from probeboard.api.routes import (
    analyses,
    comparisons,
    curves,
    history,
    operations,
    operator_checks,
    projects,
    rank_checks,
    runs,
    session,
    sheets,
    tensors,
    transfers,
    uploads,
)

ROUTERS = (
    operations.router,
    runs.router,
    projects.router,
    history.router,
    uploads.router,
    comparisons.router,
    curves.router,
    *analyses.ROUTERS,
    operator_checks.router,
    rank_checks.router,
    sheets.router,
    tensors.router,
    transfers.router,
    session.router,
)
