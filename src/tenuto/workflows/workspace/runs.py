"""Starting, watching, stopping and resuming runs, wherever they were begun."""

import os
import re
import signal
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

import psutil
from filelock import FileLock, Timeout

from tenuto.data.editing.dataset import Dataset
from tenuto.engine.storage.checkpoint import by_step
from tenuto.engine.storage.folder import best_step_of
from tenuto.errors import InputError
from tenuto.files import explaining_file_errors, make_folder, read_json_object
from tenuto.quality.recordings import FOLDER as RECORDINGS
from tenuto.quality.verdict import config_of, scorecard_of, verdict_on
from tenuto.text.languages import is_english
from tenuto.workflows.base_choice import AUTO
from tenuto.workflows.workspace.bases import KOKORO
from tenuto.workflows.workspace.folder import Workspace
from tenuto.workflows.workspace.jobs import JobState, last_lines
from tenuto.workflows.workspace.listening import Listener, stock_voices_of
from tenuto.workflows.workspace.pronouncing import Lexicon
from tenuto.workflows.workspace.reviewing import require_language, rows_within

TRIAL = "trial"
MOST_MINUTES = 10_000

_PREDICTED = "These scores are predicted, so listen to it."
_PROGRESS = re.compile(r"[Ss]tep (\d+), (?:(\d+) days?, )?(\d+):(\d\d):(\d\d) left")
_LOGGED = re.compile(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d),\d+ (?:INFO )?")


@dataclass(frozen=True)
class Sample:
    """The voice of `step` says `text`, which the speaker has recorded too."""

    step: int
    text: str


@dataclass(frozen=True)
class RunState:
    """`headline` says where it stands, and `detail` what it is doing, or what went wrong."""

    status: Literal["running", "stopping", "finished", "stopped", "failed"]
    headline: str
    detail: str = ""
    step: int = 0
    seconds: float = 0
    seconds_left: float | None = None
    has_voice: bool = False
    sample: Sample | None = None
    log: list[str] = field(default_factory=list)


def start_run(workspace: Workspace, dataset: Dataset, name: str, base: str, minutes: float) -> Path:
    """`base` is `auto`, `kokoro`, a Piper voice's name, or `trial` for the `tiny` preset."""
    if not re.fullmatch(rf"{AUTO}|{KOKORO}|{TRIAL}|piper:[\w-]{{1,80}}", base):
        raise InputError(f"{base:.80}: not a base. Choose one from the list.")
    _check_minutes(minutes)
    run = workspace.vacancy(workspace.outputs / "runs", name)
    language = require_language(dataset, rows_within(dataset))
    files = {
        "data.lexicon": Lexicon(workspace, language).file,
        "voices": stock_voices_of(workspace) if base == KOKORO else None,
    }
    # An English base knows its own dialect.
    is_implied = base.startswith("piper:en_") and is_english(language)
    with explaining_file_errors(run):
        (make_folder(run) / "train.log").touch()
        workspace.job("train", run).start(
            "train",
            data=workspace.name_of(dataset.path),
            out=workspace.name_of(run),
            **({"preset": "tiny"} if base == TRIAL else {"base": base}),
            language=None if is_implied else language,
            minutes=minutes,
            settings={key: workspace.name_of(path) for key, path in files.items() if path},
        )
    return run


def resume_run(
    workspace: Workspace, run: Path, dataset: Dataset | None, more_minutes: float | None = None
) -> None:
    """On the dataset that it began with. `dataset` is for a run from the command line."""
    job, state = workspace.job("train", run), run_state(workspace, run)
    arguments = job.arguments
    if state.status in ("running", "stopping"):
        raise InputError("This run is training already.")
    if "data" in arguments and workspace.path_of(arguments["data"]).exists():
        dataset = workspace.dataset(arguments["data"])
    texts = {row.text for row in rows_within(dataset)} if dataset else set()
    own = {each["text"] for each in _kept(run)}
    if not dataset or (own and texts.isdisjoint(own)):
        raise InputError("Choose the dataset that this run was trained on, and try again.")
    if state.has_voice:
        # The run knows its settings, which may have been changed since.
        arguments = {"out": workspace.name_of(run)}
        for key, value in config_of(run).get("data", {}).items():
            if key in ("audio_root", "validation", "lexicon") and value:
                workspace.bounds.require(workspace.root / Path(value).expanduser())
    elif not arguments:
        raise InputError("This run ended before its first checkpoint. Start a new one.")
    if more_minutes is not None:
        arguments["minutes"] = round(state.seconds / 60 + _check_minutes(more_minutes), 2)
    job.start("train", **arguments | {"data": workspace.name_of(dataset.path)})


def stop_run(workspace: Workspace, run: Path) -> None:
    """It saves a checkpoint first, which takes a moment."""
    if (job := workspace.job("train", run)).state().is_busy:
        return job.stop()
    if not _is_locked(run):
        return None
    # On Windows that signal would kill it without a checkpoint.
    if sys.platform == "win32" or not (trainer := _trainer_of(run)):
        raise InputError("This run was begun in a terminal. Press Ctrl-C there to stop it.")
    with suppress(psutil.NoSuchProcess):
        trainer.send_signal(signal.SIGTERM)
    return None


def run_state(workspace: Workspace, run: Path) -> RunState:
    job, path = workspace.job("train", run), run / "summary.json"
    own, summary = job.state(), read_json_object(path) if path.is_file() else {}
    noted_at, logged = path.stat().st_mtime if summary else 0, last_lines(run / "train.log")
    known = RunState(
        "stopped",
        f"Stopped at step {summary.get('step', 0):,}.",
        step=summary.get("step", 0),
        seconds=summary.get("seconds", 0),
        has_voice=any(by_step(run / "checkpoints")),
        sample=_newest_sample(run),
        log=[workspace.plain(_LOGGED.sub("", line, 1)) for line in logged or own.log],
    )
    if own.is_busy or _is_locked(run):
        if summary.get("status") != "running":
            return _under_way(known, own, logged=[])  # It is still setting up.
        since = time.time() - noted_at
        return _under_way(replace(known, seconds=known.seconds + since), own, logged)
    # The command line may have taken the run further since.
    if own.status == "failed" and job.ended_at >= noted_at and summary.get("status") != "finished":
        return replace(known, status="failed", headline="Training failed.", detail=own.message)
    if summary.get("status") == "failed":
        detail = workspace.plain(str(summary.get("stop_reason")))
        return replace(known, status="failed", headline="Training gave up.", detail=detail)
    if summary.get("status") == "finished":
        return _finished(known, run, summary)
    if summary.get("status") == "running":
        return replace(known, detail="Its process is gone. It resumes from its last checkpoint.")
    return known if summary else replace(known, headline="Stopped before its first step.")


def sample_sound(listener: Listener, run: Path, step: int | None) -> bytes:
    """A WAV file of the sample's text, by the voice of `step`, or with None by the speaker."""
    name = f"{RECORDINGS}/{(shown := _shown(run)).get('file')}"
    if re.fullmatch(rf"{RECORDINGS}/\d+\.wav", name):
        path = run / (name if step is None else f"samples/step-{step}/speech-1.wav")
        if path.is_file():
            return path.read_bytes()
        # A short run saves checkpoints more often than samples.
        if (checkpoint := run / f"checkpoints/step-{step}").is_dir():
            return listener.speak(str(checkpoint), shown["text"])
    raise InputError("The run has no such sample.")


def _check_minutes(minutes: float) -> float:
    if not 0 < minutes <= MOST_MINUTES:
        raise InputError(f"Give a number of minutes above 0, and at most {MOST_MINUTES:,}.")
    return minutes


def _under_way(known: RunState, own: JobState, logged: list[str]) -> RunState:
    """The time left is the job's own word, or else that of the log, less the time since."""
    if own.status == "stopping":
        return replace(known, status="stopping", headline="Saving a checkpoint, then stopping.")
    doing = (
        own.doing.replace("Still working", "")
        if own.is_busy
        else "It was begun from the command line."
    )
    known = replace(known, status="running", headline="Training is under way.", detail=doing)
    began = max((at for at, line in enumerate(logged) if "Training on" in line), default=0)
    for line in [doing, *reversed(logged[began:])]:
        if found := _PROGRESS.search(line):
            step, days, hours, minutes, seconds = (int(each or 0) for each in found.groups())
            left: float = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
            if when := _LOGGED.match(line):
                left -= time.time() - datetime.fromisoformat(when[1]).timestamp()
            detail = "" if line is doing else doing
            step = max(step, known.step)
            return replace(known, detail=detail, step=step, seconds_left=max(left, 0))
    return known


def _finished(known: RunState, run: Path, summary: dict[str, Any]) -> RunState:
    best = best_step_of(run)
    card = scorecard_of(run, known.step if best is None else best)
    verdict = verdict_on(run, summary, config_of(run), card)
    advice = verdict.next_step if verdict.tone == "bad" else verdict.figures and _PREDICTED
    detail = " ".join(filter(None, [verdict.figures, advice]))
    return replace(known, status="finished", headline=verdict.headline, detail=detail)


def _is_locked(run: Path) -> bool:
    try:
        if (run / ".lock").exists():
            FileLock(run / ".lock", timeout=0).acquire().lock.release()
    except Timeout:
        return True
    return False


def _trainer_of(run: Path) -> psutil.Process | None:
    """The oldest process that has the run's lock open. Its children may have inherited that."""
    lock, found = str((run / ".lock").resolve()), []
    for process in psutil.process_iter(["name"]):
        if process.pid != os.getpid() and re.match("python|tenuto", process.info["name"], re.I):
            with suppress(psutil.Error):
                if any(file.path == lock for file in process.open_files()):
                    found.append((process.create_time(), process.pid, process))
    return min(found)[2] if found else None


def _kept(run: Path) -> list[dict[str, Any]]:
    path = run / RECORDINGS / "index.json"
    return list(read_json_object(path).get("recordings", [])) if path.is_file() else []


def _shown(run: Path) -> dict[str, Any]:
    return next((each for each in _kept(run) if each.get("shown") == 1), {})


def _newest_sample(run: Path) -> Sample | None:
    folders = by_step(run / "samples")
    steps = [step for step, folder in folders.items() if (folder / "speech-1.wav").is_file()]
    steps += by_step(run / "checkpoints") if steps else ()
    return Sample(max(steps), shown["text"]) if steps and (shown := _shown(run)) else None
