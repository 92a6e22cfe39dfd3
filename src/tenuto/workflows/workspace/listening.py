"""Hearing a run's voices say the same words."""

import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from tenuto.data.editing.sounds import playable
from tenuto.engine.storage.checkpoint import MANIFEST, by_step
from tenuto.engine.storage.folder import best_step_of
from tenuto.errors import InputError
from tenuto.files import explaining_file_errors
from tenuto.models.interface import Voice
from tenuto.quality.verdict import config_of
from tenuto.workflows.voices import load_voice
from tenuto.workflows.workspace.folder import Workspace
from tenuto.workflows.workspace.pronouncing import Lexicon

MOST_CHARACTERS = 1000

_VOICES_HELD = 3
_KOKORO_VOICES, _USUAL = "kokoro-voices", "af_heart"


@dataclass(frozen=True)
class Candidate:
    """`id` is "base", or a checkpoint's folder. `say` and `export` take the `is_chosen` one."""

    id: str
    label: str
    is_chosen: bool = False


def candidates(workspace: Workspace, run: Path) -> list[Candidate]:
    """The best or else the newest checkpoint, then the base, then the others, the newest first."""
    steps = sorted(filter(None, by_step(run / "checkpoints")), reverse=True)
    if not steps:
        return []
    best = best_step_of(run)
    chosen = best if best in steps else steps[0]
    role = "Best" if chosen == best else "Newest"
    found = [Candidate(f"step-{chosen}", f"{role}, step {chosen:,}", True)]
    if base := _base_of(workspace, run):
        found.append(Candidate("base", f"Base, {Path(base).name.removeprefix('piper:')}"))
    return found + [Candidate(f"step-{s}", f"Step {s:,}") for s in steps if s != chosen]


def source_of(workspace: Workspace, run: Path, id: str) -> str:
    """What `say` and `export` take for one of the `candidates`."""
    if id not in [each.id for each in candidates(workspace, run)]:
        raise InputError("That checkpoint is gone, since a run keeps only some. Choose another.")
    return str(_base_of(workspace, run) if id == "base" else run / "checkpoints" / id)


def _base_of(workspace: Workspace, run: Path) -> str | None:
    """None also for a file that is not in the workspace."""
    base = str(config_of(run).get("base") or "")
    if re.fullmatch(r"kokoro|piper:[\w-]+|kokoro:[\w-][\w.-]*/[\w-][\w.-]*", base):
        return base
    path = workspace.root / base
    return str(path) if base and workspace.bounds.holds(path) and path.exists() else None


def stock_voices_of(workspace: Workspace) -> Path | None:
    """Kokoro's voice files, if the user has put them there instead of having them downloaded."""
    folder = workspace.root / _KOKORO_VOICES
    return workspace.bounds.require_all_in(folder) if folder.is_dir() else None


class Listener:
    """Speaks one text at a time, and keeps the last few voices open."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._open = workspace, lru_cache(_VOICES_HELD)(_open)

    def speak(self, source: str, text: str) -> bytes:
        """A WAV file. The workspace's lexicon applies."""
        if len(text) > MOST_CHARACTERS:
            raise InputError(f"Give up to {MOST_CHARACTERS:,} characters. `tenuto say` reads more.")
        manifest = Path(source) / MANIFEST
        with self._workspace.speaking, explaining_file_errors(source):
            # A rollback writes another checkpoint of the same name.
            voice = self._open(source, manifest.is_file() and manifest.stat().st_mtime_ns)
            lexicon = Lexicon(self._workspace, voice.language).file
            stock = stock_voices_of(self._workspace) if source == "kokoro" else None
            speaker = stock and max(stock.glob("*.*"), key=lambda p: p.stem == _USUAL, default=None)
            speech = voice.say(
                text,
                speaker=str(speaker) if speaker else None,
                settings={"lexicon": str(lexicon)} if lexicon else {},
            )
        return playable(speech.samples, speech.sample_rate)


def _open(source: str, version: object) -> Voice:
    voice = load_voice(source)
    voice.device = "cpu"  # A run may need all of the GPU's memory.
    return voice
