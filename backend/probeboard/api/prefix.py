"""Serves under a path prefix, whether or not the proxy in front takes the prefix off."""

from starlette.types import ASGIApp, Receive, Scope, Send


class Prefix:
    def __init__(self, app: ASGIApp, root_path: str) -> None:
        self._app, self._root = app, root_path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and self._root:
            path = scope["path"]
            below = (
                path.removeprefix(self._root) if f"{path}/".startswith(f"{self._root}/") else path
            )
            scope.update(root_path=self._root, path=self._root + (below or "/"))
        await self._app(scope, receive, send)
