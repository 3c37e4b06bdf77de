"""Puts the API together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from importlib.metadata import version

from fastapi import FastAPI
from starlette.concurrency import run_in_threadpool
from starlette.routing import NoMatchFound

from probeboard.api import problems
from probeboard.api.access import Guard
from probeboard.api.body_limits import BodyLimits
from probeboard.api.dependencies import Services
from probeboard.api.metrics import Observer, make_registry
from probeboard.api.prefix import Prefix
from probeboard.api.routes import ROUTERS, operations, session, transfers
from probeboard.api.settings import Settings
from probeboard.jobs.cluster import Cluster
from probeboard.jobs.janitor import Janitor
from probeboard.jobs.pools import process_pool
from probeboard.jobs.runner import Runner
from probeboard.store import Store


def create_api(settings: Settings, store: Store) -> FastAPI:
    """Jobs run for as long as the application does."""
    local = partial(process_pool, settings.workers)
    make_executor = partial(Cluster, settings.scheduler) if settings.scheduler else local
    runner = Runner(store, make_executor, settings.workers)
    janitor = Janitor(store, settings.retention_days)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        # FastAPI prepares a route when it is first tried, which would cost the first visitor 0.5 s.
        with suppress(NoMatchFound):
            app.url_path_for("")
        runner.start()
        janitor.start()
        yield
        await run_in_threadpool(janitor.stop)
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
    app.state.metrics = make_registry(store)
    problems.install(app)
    # A request passes through these from the last to the first.
    app.add_middleware(BodyLimits, max_upload_bytes=settings.max_upload_bytes)
    app.add_middleware(Guard, settings=settings, database=store.database)
    app.add_middleware(Observer, registry=app.state.metrics)
    app.add_middleware(Prefix, root_path=settings.root_path)
    app.include_router(operations.router, responses=problems.DOCUMENTED)
    for router in (*ROUTERS, transfers.router, session.router):
        app.include_router(router, prefix="/api/v1", responses=problems.DOCUMENTED)
    return app
