"""What the routes are given, from a request."""

from pathlib import Path
from typing import Annotated, cast

from fastapi import Body, Depends, Request, Response

from tenuto.workflows.workspace.folder import Dataset, Workspace
from tenuto.workflows.workspace.listening import Listener


async def _workspace(request: Request) -> Workspace:
    return cast(Workspace, request.app.state.workspace)


async def _listener(request: Request) -> Listener:
    return cast(Listener, request.app.state.listener)


async def _content(request: Request) -> bytes:
    return await request.body()


Folder = Annotated[Workspace, Depends(_workspace)]
Speaking = Annotated[Listener, Depends(_listener)]
Content = Annotated[bytes, Depends(_content)]
Text = Annotated[str, Body(embed=True)]
OptionalText = Annotated[str | None, Body(embed=True)]
Number = Annotated[float, Body(embed=True, allow_inf_nan=False)]


def _dataset(workspace: Folder, dataset: str) -> Dataset:
    return workspace.dataset(dataset)


def _run(workspace: Folder, run: str) -> Path:
    return workspace.run(run)


Data = Annotated[Dataset, Depends(_dataset)]
Run = Annotated[Path, Depends(_run)]


def as_wav(content: bytes) -> Response:
    return Response(content, media_type="audio/wav")
