"""One module of routes for each resource."""

from probeboard.api.routes import (
    analyses,
    comparisons,
    curves,
    operator_checks,
    projects,
    runs,
    sheets,
    tensors,
    uploads,
)

ROUTERS = tuple(
    module.router
    for module in (
        runs,
        projects,
        uploads,
        comparisons,
        curves,
        analyses,
        operator_checks,
        sheets,
        tensors,
    )
)
