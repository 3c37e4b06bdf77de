from fastapi import Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from sqlalchemy import select

from probeboard.api.dependencies import Reader
from probeboard.api.routing import api_router

router = api_router("", "server", root="")


@router.get("/healthz")
def health(connection: Reader) -> dict[str, str]:
    """200 once the server can take requests."""
    connection.execute(select(1))
    return {"status": "ok"}


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def metrics(request: Request) -> Response:
    """Requests, jobs and disk use, for Prometheus."""
    return Response(generate_latest(request.app.state.metrics), media_type=CONTENT_TYPE_LATEST)
