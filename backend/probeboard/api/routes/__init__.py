"""One module of routes for each resource."""

from probeboard.api.routes import (
    analyses,
    comparisons,
    curves,
    operations,
    operator_checks,
    projects,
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
    uploads.router,
    comparisons.router,
    curves.router,
    *analyses.ROUTERS,
    operator_checks.router,
    sheets.router,
    tensors.router,
    transfers.router,
    session.router,
)
