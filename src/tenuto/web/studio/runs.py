"""The routes of Train and Listen."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Response
from fastapi.responses import FileResponse

from tenuto.web.studio.arguments import (
    Data,
    Folder,
    Number,
    OptionalText,
    Run,
    Speaking,
    Text,
    as_wav,
)
from tenuto.workflows.workspace import bases, downloads, listening, runs
from tenuto.workflows.workspace.jobs import JobState
from tenuto.workflows.workspace.pronouncing import lexicon_for

router = APIRouter()


@router.get("/bases")
def list_bases(data: Data, model: Literal["piper", "kokoro"]) -> list[bases.Base]:
    return bases.bases(model, data.language)


@router.get("/base/sound")
def base_sound(listener: Speaking, data: Data, source: str) -> Response:
    return as_wav(bases.base_sound(listener, source, data))


@router.post("/runs")
def start_run(workspace: Folder, data: Data, name: Text, base: Text, minutes: Number) -> str:
    return workspace.name_of(runs.start_run(workspace, data, name, base, minutes))


@router.get("/run")
def run_state(workspace: Folder, path: Run) -> runs.RunState:
    return runs.run_state(workspace, path)


@router.post("/run/stop")
def stop_run(workspace: Folder, path: Run) -> None:
    runs.stop_run(workspace, path)


@router.post("/run/resume")
def resume_run(
    workspace: Folder,
    path: Run,
    dataset: str | None = None,
    minutes: Annotated[float | None, Body(embed=True)] = None,
) -> None:
    runs.resume_run(workspace, path, workspace.dataset(dataset) if dataset else None, minutes)


@router.get("/run/sample")
def sample(listener: Speaking, path: Run, step: int | None = None) -> Response:
    return as_wav(runs.sample_sound(listener, path, step))


@router.get("/voices")
def voices(workspace: Folder, path: Run) -> dict[str, Any]:
    return {"voices": listening.candidates(workspace, path), "formats": downloads.formats_of(path)}


@router.post("/say")
def say(workspace: Folder, listener: Speaking, path: Run, voice: Text, text: Text) -> Response:
    return as_wav(listener.speak(listening.source_of(workspace, path, voice), text))


@router.get("/words")
def words(workspace: Folder, path: Run) -> list[tuple[str, str]]:
    return list(lexicon_for(workspace, path).entries().items())


@router.post("/words")
def set_word(workspace: Folder, path: Run, word: Text, spoken: OptionalText = None) -> None:
    lexicon_for(workspace, path).set(word, spoken)


@router.post("/export")
def start_export(workspace: Folder, path: Run, voice: Text, format: Text) -> None:
    downloads.start_export(workspace, path, voice, format)


@router.get("/export")
def export_state(workspace: Folder, path: Run) -> JobState:
    return workspace.job("export", path).state()


@router.get("/export/archive")
def archive(workspace: Folder, path: Run) -> Response:
    found = downloads.archive_of(workspace, path)
    return FileResponse(found, filename=found.name, media_type="application/zip")
