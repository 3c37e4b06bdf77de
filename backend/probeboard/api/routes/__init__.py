"""One module of routes for each resource."""

from probeboard.api.routes import analyses, comparisons, projects, runs, sheets, tensors, uploads

ROUTERS = tuple(
    module.router for module in (runs, projects, uploads, comparisons, analyses, sheets, tensors)
)
