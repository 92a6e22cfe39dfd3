"""Clips that `prepare` leaves out of the dataset, and that their owner can take back."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from tenuto.busy_files import once_free
from tenuto.data.preparing.journal import Aside, Journal, opened, read_journal
from tenuto.data.preparing.metadata import Metadata
from tenuto.errors import InputError, listed
from tenuto.files import make_folder

logger = logging.getLogger(__name__)

ASIDE = "set-aside"


@dataclass(frozen=True)
class AsideClip:
    name: str
    audio: Path
    text: str
    reason: str


def clips_set_aside(folder: Path) -> list[AsideClip]:
    """In the order of the recordings. A dataset that `prepare` did not make has none."""
    return list(still_aside(folder, read_journal(folder)))


def take_back(folder: Path, name: str) -> None:
    """Moves the clip into `wavs`, and lists it in `metadata.csv`."""
    with opened(folder) as journal:
        clip = next((each for each in still_aside(folder, journal) if each.name == name), None)
        if clip is None:
            raise InputError(f"{folder / ASIDE}: has no clip {name!r}.")
        if not clip.text:
            raise InputError(
                f"{clip.audio}: no words were heard in it. Move it to wavs, and write its row."
            )
        metadata = Metadata(folder / "metadata.csv", journal.language)
        metadata.speaker()  # It raises if the row's speaker is in doubt.
        _move(clip.audio, folder / "wavs")
        list_those_taken_back(folder, journal, metadata)


def still_aside(folder: Path, journal: Journal) -> Iterator[AsideClip]:
    for name, reason in journal.aside.items():
        if (audio := folder / ASIDE / f"{name}.wav").exists():
            transcript = journal.transcripts.get(name)
            yield AsideClip(name, audio, transcript.text if transcript else "", reason)


def clip_file(folder: Path, name: str) -> Path | None:
    places = (folder / each / f"{name}.wav" for each in ("wavs", ASIDE))
    return next(filter(Path.exists, places), None)


def set_aside(folder: Path, journal: Journal, reasons: Mapping[str, str]) -> None:
    """Moved first: a clip that is noted as set aside, and lies in `wavs`, was taken back."""
    for name, reason in reasons.items():
        if (clip := folder / "wavs" / f"{name}.wav").exists():
            _move(clip, folder / ASIDE)
        journal.note(Aside(name=name, reason=reason))


def list_those_taken_back(folder: Path, journal: Journal, metadata: Metadata) -> list[str]:
    names = [name for name in journal.aside if (folder / "wavs" / f"{name}.wav").exists()]
    transcripts = journal.transcripts
    metadata.add({name: transcripts[name].text for name in names if name in transcripts})
    if wordless := [n for n in names if n in transcripts and n not in metadata.texts()]:
        logger.warning("No words were heard in %s. Write each one's row.", listed(wordless))
    if names:
        journal.note(*(Aside(name=name, reason=None) for name in names))
    return names


def _move(clip: Path, folder: Path) -> None:
    if (target := make_folder(folder) / clip.name).exists():
        raise InputError(f"{target}: is in the way of {clip}. Rename or remove one of them.")
    once_free(clip.replace, target)
