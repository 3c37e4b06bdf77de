"""One module of routes for each resource."""

from probeboard.api.routes import comparisons, overflow, runs, uploads

ROUTERS = (runs.router, uploads.router, comparisons.router, overflow.router)
