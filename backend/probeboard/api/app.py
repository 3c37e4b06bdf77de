"""Puts the API together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from importlib.metadata import version

from fastapi import FastAPI
from sqlalchemy import select
from starlette.concurrency import run_in_threadpool

from probeboard.api import problems
from probeboard.api.body_limits import BodyLimits
from probeboard.api.dependencies import Reader, Services
from probeboard.api.routes import comparisons, overflow, runs, uploads
from probeboard.api.settings import Settings
from probeboard.jobs.pools import process_pool
from probeboard.jobs.runner import Runner
from probeboard.store import Store


def create_api(settings: Settings, store: Store) -> FastAPI:
    """Jobs run for as long as the application does."""
    runner = Runner(store, partial(process_pool, settings.workers), settings.workers)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        runner.start()
        yield
        await run_in_threadpool(runner.stop)

    # FastAPI's own documentation pages load from a CDN, which a cluster cannot reach.
    app = FastAPI(
        title="Probeboard",
        version=version("probeboard"),
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.services = Services(settings, store, runner)
    problems.install(app)
    app.add_middleware(BodyLimits, max_upload_bytes=settings.max_upload_bytes)
    app.add_api_route("/healthz", health, tags=["server"])
    for routes in (runs, uploads, comparisons, overflow):
        app.include_router(routes.router, prefix="/api/v1", responses=problems.DOCUMENTED)
    return app


def health(connection: Reader) -> dict[str, str]:
    """200 once the server can take requests."""
    connection.execute(select(1))
    return {"status": "ok"}
