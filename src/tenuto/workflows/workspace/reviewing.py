"""A dataset's clips for a person to go through, and what is doubtful about each."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from tenuto.audio.decoding import AudioError, open_audio
from tenuto.audio.files import read_sound
from tenuto.caching import recall, store
from tenuto.data.editing.bounds import OUTSIDE
from tenuto.data.editing.dataset import LONGEST_CLIP_SECONDS, Dataset
from tenuto.data.editing.rows import Row
from tenuto.data.editing.sounds import playable
from tenuto.data.prompting.kinds import kinds_in
from tenuto.data.prompting.sufficiency import ENOUGH_MINUTES, FEWEST_OF_A_KIND, sufficiency_of
from tenuto.errors import InputError, listed
from tenuto.files import make_folder
from tenuto.workflows.checking import check
from tenuto.workflows.workspace.folder import Workspace

# They concern the whole dataset or the base, or say nothing that a listener could mend.
_NOT_ABOUT_A_CLIP = ("language", "symbols", "speaker")
_ASIDE = "aside:"


@dataclass(frozen=True)
class Clip:
    """With `is_unusable`, training would leave it out for one of its `doubts`."""

    id: str
    name: str
    text: str
    speaker: str | None = None
    seconds: float | None = None
    doubts: list[str] = field(default_factory=list)
    is_unusable: bool = False
    place: Literal["in", "left-out", "set-aside"] = "in"


@dataclass(frozen=True)
class Amount:
    """`missing` is in sentences for the user."""

    clips: int
    minutes: float
    enough_minutes: float
    missing: list[str]
    speakers: list[str]
    lacks_language: bool = False


@dataclass(frozen=True)
class Review:
    """The doubtful clips come first. `undo` names the last change."""

    clips: list[Clip]
    amount: Amount
    is_checked: bool
    undo: str | None


def review(workspace: Workspace, dataset: Dataset) -> Review:
    rows, findings = dataset.rows(), _Findings(workspace, dataset)
    clips = sorted(map(findings.clip, rows), key=lambda c: (not c.is_unusable, not c.doubts))
    amount = _amount(clips, dataset.language, findings.checked.get("rare", []))
    amount = replace(amount, lacks_language=dataset.lacks_language(rows))
    clips += [
        Clip(each.id, each.name, each.text, place="left-out") for each in dataset.left_out(rows)
    ]
    clips += [
        Clip(_ASIDE + c.name, c.name, c.text, doubts=[_as_sentence(c.reason)], place="set-aside")
        for c in dataset.set_aside()
    ]
    steps = dataset.notes.steps
    return Review(clips, amount, findings.cover(rows), steps[-1].label if steps else None)


def as_clip(workspace: Workspace, dataset: Dataset, row: Row) -> Clip:
    return _Findings(workspace, dataset).clip(row)


def put_back(workspace: Workspace, dataset: Dataset, id: str) -> Clip:
    """A clip that was left out or set aside."""
    is_aside = id.startswith(_ASIDE)
    row = dataset.take_back(id.removeprefix(_ASIDE)) if is_aside else dataset.put_back(id)
    return as_clip(workspace, dataset, row)


def clip_sound(dataset: Dataset, id: str) -> bytes:
    """As a WAV file, whatever its own format."""
    places = {_ASIDE + each.name: each.audio for each in dataset.set_aside()}
    places |= {c.id: dataset.folder / c.audio for c in dataset.notes.left_out if c.audio}
    if not (path := places.get(id) or ((row := dataset.known_row(id)) and row.audio)):
        raise InputError("This clip has no audio. Reload the page.")
    sound = read_sound(dataset.bounds.require(path), LONGEST_CLIP_SECONDS)
    return playable(sound.mono, sound.sample_rate)


def rows_within(dataset: Dataset) -> list[Row]:
    """For work that reads every clip."""
    rows = dataset.rows()
    if outside := [row.name for row in rows if row.is_outside]:
        raise InputError(f"{listed(outside, 3)}: {OUTSIDE}")
    if not rows:
        raise InputError("The dataset has no clips yet. Record or import some.")
    return rows


def require_language(dataset: Dataset, rows: list[Row]) -> str:
    if dataset.lacks_language(rows):
        raise InputError("The texts do not look like English. Choose their language under Record.")
    return dataset.language


def start_check(workspace: Workspace, dataset: Dataset, *, transcripts: bool = False) -> None:
    """Run `check` as a job. With `transcripts`, Whisper hears each clip too."""
    require_language(dataset, rows_within(dataset))
    arguments = {"root": str(workspace.root), "data": workspace.name_of(dataset.path)}
    workspace.job("check", dataset.path).start("check", transcripts=transcripts, **arguments)


def check_for_review(root: str, data: str, transcripts: bool) -> dict[str, Any]:
    """Keeps the problems by each clip's text and audio, so that an edit outdates only its own."""
    workspace = Workspace(root)
    dataset = workspace.dataset(data)
    findings, rows = _Findings(workspace, dataset), rows_within(dataset)
    keys = {_key(row): row for row in rows}
    report = check(dataset.path, language=dataset.language, transcripts=transcripts)
    before, found, named = findings.checked.get("problems", {}), {}, defaultdict(list)
    for key in keys.keys() & map(_key, dataset.rows()):
        # What Whisper heard holds until it listens again.
        earlier = () if transcripts else before.get(key, ())
        found[key] = [problem for problem in earlier if problem[0] == "heard"]
        named[keys[key].name].append(key)
    # By name, since lines move when a clip is left out meanwhile.
    for problem in report.problems:
        name, _, message = problem.message.partition(": ")
        if named[name] and problem.kind not in _NOT_ABOUT_A_CLIP:
            key = min(named[name], key=lambda key: abs(keys[key].line - problem.line))
            is_heard = transcripts and (problem.kind, problem.severity) == ("transcript", "warning")
            found[key].append(["heard" if is_heard else problem.kind, problem.severity, message])
    rare = [*report.coverage.missing, *report.coverage.rare] if report.coverage else []
    make_folder(findings.path.parent)
    store(findings.path, {"problems": found, "rare": rare, "language": dataset.language})
    return {"problems": len(report.problems)}


class _Findings:
    """What `check`, `prepare` and the recorder have said of the clips."""

    def __init__(self, workspace: Workspace, dataset: Dataset) -> None:
        job = workspace.job("check", dataset.path).folder
        self.path = workspace.bounds.require(job.with_name(f"{job.name}.json"))
        checked = recall(self.path) or {}
        self.checked = checked if checked.get("language") == dataset.language else {}
        self._plain, self._takes = workspace.plain, dataset.notes.doubts
        self._heard = (journal := dataset.journal).transcripts
        self._cut = {clip.name: clip.doubts for _, clip in journal.clips()}

    def cover(self, rows: list[Row]) -> bool:
        known = self.checked.get("problems", {})
        return any(row.is_outside for row in rows) or all(_key(row) in known for row in rows)

    def clip(self, row: Row) -> Clip:
        stem = row.audio.stem if row.audio else ""
        problems = self.checked.get("problems", {}).get(_key(row), ()) if self.checked else ()
        doubts = [row.fault] if row.fault else [message for _, _, message in problems]
        doubts += self._takes.get(stem, ())
        # A clip whose text was edited has been looked at.
        if (heard := self._heard.get(stem)) and heard.text == row.text:
            doubts += [*heard.doubts, *self._cut.get(stem, ())]
        is_unusable = bool(row.fault) or any(severity == "error" for _, severity, _ in problems)
        sentences = [_as_sentence(self._plain(doubt)) for doubt in doubts]
        seconds = _seconds(row.audio, _stamp(row.audio)) if row.audio else None
        return Clip(row.id, row.name, row.text, row.speaker, seconds, sentences, is_unusable)


def _as_sentence(doubt: str) -> str:
    """`check` begins with the clip's name, as in "a.wav: has digits"."""
    doubt = re.sub(r"^(is|has|will|lies|was|lasts)\b", r"It \1", doubt)
    return doubt[:1].upper() + doubt[1:] + "." * (not doubt.endswith("."))


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_size, status.st_mtime_ns


def _key(row: Row) -> str:
    return f"{row.id} {row.audio and _stamp(row.audio)}"


@lru_cache(2**17)
def _seconds(path: Path, stamp: object) -> float | None:
    """None for a file that cannot be read, whose fault `check` names."""
    try:
        with open_audio(path) as audio:
            return audio.seconds or sum(map(len, audio.blocks)) / audio.sample_rate
    except AudioError:
        return None


@lru_cache(2**17)
def _kinds(text: str, language: str) -> tuple[str, ...]:
    return tuple(Counter(sufficiency_of([(text, None, 0)], language).kinds).elements())


def _amount(clips: list[Clip], language: str, rare_sounds: list[str]) -> Amount:
    usable = [(c.text, c.speaker, c.seconds or 0) for c in clips if not c.is_unusable]
    minutes, missing = sum(seconds for *_, seconds in usable) / 60, []
    kinds = Counter(kind for text, *_ in usable for kind in _kinds(text, language))
    if minutes < ENOUGH_MINUTES:
        missing.append(f"{ENOUGH_MINUTES - minutes:.1f} more minutes of speech")
    scarce = [kind for kind in kinds_in(language) if kinds[kind] < FEWEST_OF_A_KIND]
    missing += [f"{kind} ({kinds[kind]}\xa0of\xa0{FEWEST_OF_A_KIND})" for kind in scarce]
    if rare_sounds:
        missing.append(f"more of the sounds {listed(rare_sounds, 12, ' ')}")
    speakers = sorted({clip.speaker for clip in clips if clip.speaker})
    return Amount(len(usable), minutes, ENOUGH_MINUTES, missing, speakers)
