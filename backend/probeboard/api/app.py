"""Puts the API together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from starlette.concurrency import run_in_threadpool

from probeboard.api import problems
from probeboard.api.access import Guard
from probeboard.api.body_limits import BodyLimits
from probeboard.api.dependencies import Services
from probeboard.api.metrics import Observer, make_registry
from probeboard.api.prefix import Prefix
from probeboard.api.routes import ROUTERS
from probeboard.api.routing import add_routes
from probeboard.api.settings import Settings
from probeboard.jobs.janitor import Janitor
from probeboard.jobs.runner import Runner
from probeboard.jobs.workers import Workers
from probeboard.store import Store


def create_api(settings: Settings, store: Store, workers: Workers | None = None) -> FastAPI:
    """Jobs run for as long as the application does."""
    runner = Runner(store, workers or Workers.of(settings.workers, settings.scheduler))
    janitor = Janitor(store, settings.retention_days)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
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
    )
    app.state.services = Services(settings, store, runner)
    app.state.metrics = make_registry(store)
    problems.install(app)
    # A request passes through these from the last to the first.
    app.add_middleware(BodyLimits, max_upload_bytes=settings.max_upload_bytes, intake=store.intake)
    app.add_middleware(Guard, settings=settings, database=store.database)
    app.add_middleware(Observer, registry=app.state.metrics)
    app.add_middleware(Prefix, root_path=settings.root_path)
    add_routes(app, *ROUTERS)
    return app
