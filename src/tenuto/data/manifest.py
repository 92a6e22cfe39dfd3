"""The one reader of datasets, for `check` and `train` alike."""

import logging
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tenuto.audio.decoding import AudioError
from tenuto.audio.files import SUFFIXES, Sound, read_sound
from tenuto.data.problems import Problem
from tenuto.data.reading.columns import TOKEN_IDS
from tenuto.data.reading.delimited import read_sheet
from tenuto.data.reading.finding import AudioFinder
from tenuto.data.reading.json_lines import is_json, read_json_lines
from tenuto.data.reading.records import Record
from tenuto.data.reading.sources import find_source, validation_beside
from tenuto.data.reading.trees import Tree
from tenuto.data.settings import DataSettings
from tenuto.errors import InputError, listed
from tenuto.text.encodings import read_any_text

logger = logging.getLogger(__name__)

MAX_TEXT_CHARACTERS = 2_000

# What a word processor leaves in a text. Joiners stay: Persian and Indic scripts need them.
_INVISIBLE = re.compile("[\xad\u200b\u200e\u200f\u202a-\u202e\u2060]")
_CODE_FENCE = re.compile(r"^```\w*$", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Entry:
    """One row of a manifest. `name` is its audio as written, and `place` its file and line."""

    name: str
    audio: Path
    text: str
    speaker: str | None
    token_ids: tuple[int, ...] | None
    place: str
    phonemes: str | None = None

    @property
    def spoken(self) -> str:
        """What a front end should read: the phonemes in [[ ]] where there are any, or the text."""
        return f"[[{self.phonemes}]]" if self.phonemes else self.text


@dataclass
class Listing:
    """The rows that could be read, and an error for each other, with its audio if that is there.

    Entries from `first_held_out` on come from a validation list.
    """

    entries: list[Entry] = field(default_factory=list)
    unread: list[tuple[Problem, Path | None]] = field(default_factory=list)
    first_held_out: int | None = None


def read_listing(data: Path, settings: DataSettings, language: str = "en") -> Listing:
    """Raises `InputError` only where a file as a whole cannot be read, or is ambiguous."""
    listing, source = Listing(), find_source(data)
    _add(listing, source, settings, language)
    held_out = Path(settings.validation).expanduser() if settings.validation else None
    if data.is_dir() and isinstance(source, Path) and settings.validation_clips is None:
        held_out = held_out or validation_beside(source)
    if held_out:
        listing.first_held_out = len(listing.entries)
        logger.info("Validation uses %s", held_out)
        _add(listing, find_source(held_out), settings, language)
    return listing


def readable(
    entries: Iterable[Entry], max_seconds: float, level: int = logging.WARNING
) -> Iterator[tuple[Entry, Sound]]:
    """Each entry with its audio, read when it is asked for. The others are logged at `level`."""
    for entry in entries:
        try:
            yield entry, read_sound(entry.audio, max_seconds)
        except AudioError as error:
            logger.log(level, "%s: left out %s: %s", entry.place, entry.name, error)


def note_unlisted_audio(listing: Listing) -> None:
    """A manifest that lost its end looks whole. Yet a list may well choose among many clips."""
    named: dict[Path, set[str]] = {}
    for audio in [*(e.audio for e in listing.entries), *(a for _, a in listing.unread if a)]:
        named.setdefault(audio.parent, set()).add(audio.stem)
    others = [
        str(path)
        for folder, stems in named.items()
        for path in folder.glob("[!.]*")
        if path.suffix.lower() in SUFFIXES and path.stem not in stems
    ]
    if others:
        logger.info("Audio that no row names, so not used: %s", listed(sorted(others), 3))


def _add(listing: Listing, source: Path | Tree, settings: DataSettings, language: str) -> None:
    records: Iterable[Record]
    finder = None
    if isinstance(source, Tree):
        _warn_if_set(settings, "a folder of text files", "columns separator quotes audio_root")
        records = source.records(settings, language)
    else:
        root = Path(settings.audio_root).expanduser() if settings.audio_root else None
        finder = AudioFinder(root or source.parent, is_given=root is not None)
        text = _CODE_FENCE.sub("", read_any_text(source, settings.encoding, language))
        if is_json(text):
            _warn_if_set(settings, "JSON", "separator quotes speaker_folders")
            records = read_json_lines(source, text, settings, finder)
        else:
            _warn_if_set(settings, "a manifest", "speaker_folders")
            records = read_sheet(source, text, settings, finder).records()
    for record in records:
        name = record.cells.get("audio", "")
        audio = record.audio or (finder.find(name, record.place) if finder else None)
        kind, fault = "row", record.fault or _fault_of(record)
        if audio and not fault:
            listing.entries.append(_entry(record, audio))
            continue
        if finder and not audio and " " in name and not any(_others(record)):
            fault = "is no row of a file and its text. Correct it, or join it to the line above."
        elif finder and name and not audio:
            kind = "missing"
            fault = (
                f"no such audio file in {finder.root}, or in its wavs, wav, audio or clips. "
                f"Correct the name, or set data.audio_root.{f' Also: {fault}' if fault else ''}"
            )
        message = f"{name[:200]}: {fault}" if name else str(fault)
        listing.unread.append((Problem.at(record.place, "error", kind, message), audio))
    if not listing.entries and not listing.unread:
        raise InputError(f"{source}: lists no clip. Write one line for each, as file|text.")


def _warn_if_set(settings: DataSettings, source: str, names: str) -> None:
    for name in names.split():
        if getattr(settings, name) is not None:
            logger.warning("data.%s does not apply to %s.", name, source)


def _others(record: Record) -> Iterable[str]:
    return (cell for kind, cell in record.cells.items() if kind != "audio")


def _fault_of(record: Record) -> str | None:
    cells = record.cells
    if not cells["audio"]:
        return "no audio file is named. Write its name, or remove the line."
    if not cells.get("text") and not cells.get("phonemes"):
        return "no text. Write what is said, or remove the clip."
    if cells.get("speaker") == "":
        return "no speaker, where other rows have one. Write it in."
    if max(len(cells.get("text", "")), len(cells.get("phonemes", ""))) > MAX_TEXT_CHARACTERS:
        return f"a text of over {MAX_TEXT_CHARACTERS:,} characters. Split the clip."
    if "ids" in cells and not TOKEN_IDS.fullmatch(cells["ids"]):
        return "no token ids. Write numbers with spaces between them."
    if re.search(r"[\[\]]", cells.get("phonemes", "").strip("[]")):
        return "brackets among the phonemes. Remove them."
    return None


def tidy(cell: str) -> str:
    return " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFC", cell)).split())


def _entry(record: Record, audio: Path) -> Entry:
    cells = record.cells
    return Entry(
        name=cells["audio"],
        audio=audio,
        text=tidy(cells.get("text", "")),
        speaker=sys.intern(tidy(cells.get("speaker", ""))) or None,
        token_ids=tuple(map(int, cells["ids"].split())) if "ids" in cells else None,
        place=record.place,
        phonemes=" ".join(cells.get("phonemes", "").strip("[]").split()) or None,
    )
