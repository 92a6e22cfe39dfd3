"""The routes of Record and Review."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from tenuto.web.studio.arguments import Content, Data, Folder, Number, OptionalText, Text, as_wav
from tenuto.workflows.workspace import recording, reviewing
from tenuto.workflows.workspace.jobs import JobState
from tenuto.workflows.workspace.reviewing import Amount, Clip, Review

router = APIRouter()


@router.post("/datasets")
def new_dataset(workspace: Folder, name: Text, language: Text) -> str:
    return workspace.name_of(workspace.new_dataset(name, language).path)


@router.get("/language")
def language(data: Data) -> str:
    return data.language


@router.post("/language")
def set_language(workspace: Folder, data: Data, language: Text) -> None:
    with workspace.speaking:
        data.set_language(language)


@router.get("/prompts")
def prompts(workspace: Folder, data: Data) -> list[str] | None:
    return recording.sentences_to_read(workspace, data)


@router.post("/reading")
def read_from(workspace: Folder, data: Data, content: Content) -> None:
    recording.read_from(workspace, data, content)


@router.post("/take")
def take(
    data: Data,
    content: Content,
    name: str,
    text: str,
    replaces: Annotated[list[str], Query(default_factory=list)],
    speaker: str | None = None,
) -> dict[str, Any]:
    row, verdict = data.add_take(name, content, text, speaker, replaces)
    return {"id": row.id, "faults": verdict.faults}


@router.post("/upload/{kind}")
async def upload(
    request: Request,
    workspace: Folder,
    data: Data,
    kind: Literal["recording", "script"],
    batch: str,
    name: str,
) -> None:
    files = await run_in_threadpool(recording.Import, workspace, data, batch)
    with files.receiving(name, is_script=kind == "script") as file:
        async for piece in request.stream():
            await run_in_threadpool(file.write, piece)


@router.post("/import")
def start_import(
    workspace: Folder,
    data: Data,
    batch: Text,
    whisper: OptionalText = None,
    speaker: OptionalText = None,
) -> None:
    recording.Import(workspace, data, batch).start(whisper, speaker)


@router.post("/import/resume")
def resume_import(workspace: Folder, data: Data) -> None:
    recording.resume_import(workspace, data)


@router.post("/import/stop")
def stop_import(workspace: Folder, data: Data) -> None:
    workspace.job("prepare", data.path).stop()


@router.get("/import")
def import_state(workspace: Folder, data: Data) -> JobState:
    return workspace.job("prepare", data.path).state()


@router.post("/check")
def start_check(workspace: Folder, data: Data, transcripts: bool = False) -> None:
    reviewing.start_check(workspace, data, transcripts=transcripts)


@router.get("/check")
def check_state(workspace: Folder, data: Data) -> JobState:
    return workspace.job("check", data.path).state()


@router.get("/amount")
def amount(workspace: Folder, data: Data) -> Amount:
    return reviewing.review(workspace, data).amount


@router.get("/clips")
def clips(workspace: Folder, data: Data) -> Review:
    return reviewing.review(workspace, data)


@router.get("/clip/sound")
def clip_sound(data: Data, id: str) -> Response:
    return as_wav(reviewing.clip_sound(data, id))


@router.post("/clip/text")
def correct(workspace: Folder, data: Data, id: str, text: Text) -> Clip:
    return reviewing.as_clip(workspace, data, data.correct(id, text))


@router.post("/clip/trim")
def trim(workspace: Folder, data: Data, id: str, start: Number, end: Number) -> Clip:
    return reviewing.as_clip(workspace, data, data.trim(id, start, end))


@router.post("/clip/leave-out")
def leave_out(data: Data, id: str) -> None:
    data.leave_out(id)


@router.post("/clip/put-back")
def put_back(workspace: Folder, data: Data, id: str) -> Clip:
    return reviewing.put_back(workspace, data, id)


@router.post("/undo")
def undo(data: Data) -> str:
    return data.undo()
