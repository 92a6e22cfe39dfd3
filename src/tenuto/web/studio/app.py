"""The studio's files, its limits, and how a fault reaches the page."""

from importlib.resources import files
from pathlib import Path
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException as AnyHTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tenuto.errors import TenutoError, harmless
from tenuto.web.studio import datasets, runs
from tenuto.web.studio.arguments import Folder
from tenuto.workflows.workspace.folder import Workspace
from tenuto.workflows.workspace.listening import MOST_CHARACTERS, Listener

# The most bytes of a request, by its path.
LIMITS = {
    "/api/": 64 * 2**10,
    "/api/take": 64 * 2**20,
    "/api/reading": 20 * 2**20,
    "/api/upload/script": 20 * 2**20,
    "/api/upload/recording": 4 * 2**30,
}

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src 'self'; media-src 'self' blob:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-store",
}
# Windows takes these from its registry, where a script may be plain text.
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


def refusal(status: int, message: str) -> Response:
    return PlainTextResponse(harmless(message), status)


def make_app(folder: str | Path) -> ASGIApp:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.workspace = workspace = Workspace(folder)
    app.state.listener = Listener(workspace)
    app.include_router(datasets.router, prefix="/api")
    app.include_router(runs.router, prefix="/api")
    static = {file.name: file for file in (files(__package__) / "static").iterdir()}

    @app.get("/api/contents")
    def contents(workspace: Folder) -> dict[str, Any]:
        names = dict(zip(("datasets", "runs"), workspace.contents(), strict=True))
        limits = {"characters": MOST_CHARACTERS, "bytes": LIMITS}
        return {"folder": harmless(str(workspace.root)), "limits": limits, **names}

    @app.get("/")
    @app.get("/{name}")
    def file(name: str = "index.html") -> Response:
        if name not in static:
            raise HTTPException(404)
        return Response(static[name].read_bytes(), media_type=_TYPES[name.rpartition(".")[2]])

    @app.exception_handler(TenutoError)
    @app.exception_handler(OSError)
    def explain(request: Request, error: Exception) -> Response:
        return refusal(400, workspace.plain(str(error)))

    @app.exception_handler(RequestValidationError)
    def explain_arguments(request: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return refusal(400, f"{first['loc'][-1]}: {first['msg']}.")

    @app.exception_handler(AnyHTTPException)
    def explain_address(request: Request, error: AnyHTTPException) -> Response:
        return refusal(error.status_code, error.detail)

    @app.exception_handler(Exception)
    def admit(request: Request, error: Exception) -> Response:
        return refusal(500, f"This is a bug in Tenuto. {type(error).__name__}: {error}")

    async def with_headers(scope: Scope, receive: Receive, send: Send) -> None:
        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await app(scope, receive, sending)

    return with_headers
