from fastapi import Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from sqlalchemy import select

from probeboard.api.dependencies import App, Reader
from probeboard.api.routing import api_router
from probeboard.store.errors import NoRoomError

router = api_router("", "server", root="")


@router.get("/healthz")
def health(app: App, connection: Reader) -> dict[str, str]:
    """200 if the server can take uploads, 503 without its database, and 507 on a full disk."""
    connection.execute(select(1))
    if app.store.files.reserve.is_disk_full():
        raise NoRoomError("The data folder's disk is full. Runs can still be browsed and deleted.")
    return {"status": "ok"}


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def metrics(request: Request) -> Response:
    """Requests, jobs and disk use, for Prometheus."""
    return Response(generate_latest(request.app.state.metrics), media_type=CONTENT_TYPE_LATEST)
