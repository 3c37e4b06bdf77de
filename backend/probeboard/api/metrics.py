"""What the server tells Prometheus, and its log of requests."""

import logging
import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from probeboard.store import Store, jobs

_log = logging.getLogger(__name__)


class StoreMetrics(Collector):
    def __init__(self, store: Store) -> None:
        self._store = store

    def collect(self) -> Iterator[GaugeMetricFamily]:
        census = GaugeMetricFamily("probeboard_jobs", "Jobs.", labels=["kind", "status"])
        with self._store.database.reading() as connection:
            for kind, status, count in jobs.census(connection):
                census.add_metric([kind, status], count)
        yield census
        used = self._store.intake.used_bytes()
        yield GaugeMetricFamily("probeboard_file_bytes", "What counts against the quota.", used)


def make_registry(store: Store) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(StoreMetrics(store))
    ProcessCollector(registry=registry)
    return registry


class Observer:
    """Requests are counted by the name of their route, so that there are few series."""

    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        self._requests = Counter(
            "probeboard_requests", "Requests.", ["route", "status"], registry=registry
        )
        self._seconds = Histogram(
            "probeboard_request_seconds", "Time to answer.", ["route"], registry=registry
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, status = time.perf_counter(), 500

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, noting_status)
        finally:
            if scope["type"] == "http":
                self._record(scope, status, time.perf_counter() - began)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        route = getattr(scope.get("route"), "name", None) or "other"
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)
        token = scope.get("state", {}).get("token")
        request = {"method": scope["method"], "path": scope["path"], "token": token and token.name}
        _log.info("A request", extra={**request, "status": status, "seconds": round(seconds, 4)})
