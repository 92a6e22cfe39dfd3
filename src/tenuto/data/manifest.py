"""Reading LJSpeech and Piper manifests."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path
from statistics import median

from tenuto.audio.files import SUFFIXES
from tenuto.data.settings import Column
from tenuto.data.table import Row, read_table
from tenuto.errors import InputError, listed
from tenuto.text.ipa import looks_like_ipa

logger = logging.getLogger(__name__)

MAX_TEXT_CHARACTERS = 2_000

_HANDFUL = 8
_MANIFEST_NAMES = ("metadata.csv", "metadata.txt", "metadata.tsv")
_AUDIO_FOLDERS = ("wavs", "wav", "audio", ".")
_HEADER_WORDS: dict[Column, str] = {
    "audio": r"(audio|wav|clip)?(file)?(name|path|id)?",
    "speaker": r"speaker(name|id)?",
    "text": r"(normali[sz]ed)?(text|transcript(ion)?|sentence)",
    "ids": r"phonemeids",
}


@dataclass(frozen=True)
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


def refuse(problems: Sequence[str]) -> None:
    if problems:
        raise InputError(listed(problems, 20, "\n"))


def find_manifest(data: Path) -> Path:
    if not data.exists():
        raise InputError(f"{data}: no such file or folder. Give a dataset folder or a manifest.")
    if not data.is_dir():
        return data
    found = [path for path in sorted(data.iterdir()) if path.name.lower() in _MANIFEST_NAMES]
    if len(found) != 1:
        problem = f"has {listed([path.name for path in found])}" if found else "has no metadata.csv"
        raise InputError(f"{data}: {problem}. Give the path of the manifest itself.")
    return found[0]


def read_manifest(
    data: Path, columns: Sequence[Column] | None = None, audio_root: str | Path | None = None
) -> list[Entry]:
    """Every row of the manifest at or in `data`, or an error that lists the bad ones."""
    path = find_manifest(data)
    rows = read_table(path)
    if (
        rows
        and (header := _header_columns(rows[0]))
        and not _find_audio(path.parent, rows[0].cells[0])
    ):
        logger.info("%s:%d: taken for a header", path, rows[0].line)
        columns, rows = columns or header, rows[1:]
    if not rows:
        raise InputError(f"{path}: lists no clip. Write one line for each, as file|text.")
    columns = columns or _infer_columns(path, rows)
    logger.info("%s: %d rows, read as %s", path, len(rows), "|".join(columns))
    entries, problems = [], []
    for row in rows:
        try:
            entries.append(_read_row(path, row, columns, Path(audio_root or path.parent)))
        except InputError as error:
            problems.append(f"{path}:{row.line}: {error}")
    refuse(problems)
    _warn_of_twin_speakers(entries)
    return entries


def _warn_of_twin_speakers(entries: Sequence[Entry]) -> None:
    spellings: dict[str, str] = {}
    for name, entry in {entry.speaker: entry for entry in entries if entry.speaker}.items():
        bare = re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())
        if (twin := spellings.setdefault(bare, name)) != name:
            logger.warning(
                "%s: %r and %r count as two speakers. If they are one, spell them alike.",
                entry.place,
                name,
                twin,
            )


def _header_columns(row: Row) -> list[Column] | None:
    columns: list[Column] = []
    for cell in row.cells:
        word = re.sub(r"[\W_]", "", cell.lower())
        matching = [kind for kind, words in _HEADER_WORDS.items() if re.fullmatch(words, word)]
        if not word or not matching:
            return None
        columns.append(matching[0])
    return columns if columns.count("audio") == 1 and "text" in columns else None


def _infer_columns(path: Path, rows: Sequence[Row]) -> list[Column]:
    widths = Counter(len(row.cells) for row in rows)
    width = max(widths, key=lambda width: (widths[width], width))
    if width == 2 and widths[3]:
        # LJSpeech's normalised column may be empty in most rows.
        longer = [row.cells for row in rows if len(row.cells) == 3][:200]
        width = 3 if _mostly([_alike(cells[1], cells[2]) for cells in longer]) else 2
    typical = [row.cells for row in rows if len(row.cells) == width]
    sample = typical[:: max(len(typical) // 200, 1)]
    tail: list[Column] = []
    if width > 2 and all(re.fullmatch(r"\d+( +\d+){2,}", cells[-1]) for cells in sample):
        tail, width = ["ids"], width - 1
    if width in (2, 3) and _mostly([looks_like_ipa(cells[1]) for cells in sample]):
        return ["audio", "phonemes"] if width == 2 else ["audio", "phonemes", "speaker"]
    if width <= 2:
        return ["audio", "text", *tail]
    if width == 3 and _mostly([_alike(cells[1], cells[2]) for cells in sample]):
        return ["audio", "text", "text", *tail]
    if width == 3 and _look_like_names([cells[1] for cells in typical], [c[2] for c in sample]):
        return ["audio", "speaker", "text", *tail]
    line = next(row.line for row in rows if row.cells == typical[0])
    raise InputError(
        f"{path}:{line}: cannot tell what the {len(typical[0])} columns are. Name them with "
        "--set data.columns=[audio,text,speaker], in their order (also: ids, unused)."
    )


def _mostly(answers: Sequence[bool]) -> bool:
    return sum(answers) * 2 > len(answers)


def _alike(text: str, other: str) -> bool:
    """Whether `other` could be the normalised form of `text`, which may be left empty."""
    return not text or SequenceMatcher(None, text.lower()[:100], other.lower()[:100]).ratio() > 0.5


def _look_like_names(names: Sequence[str], texts: Sequence[str]) -> bool:
    """Names recur and are shorter than texts. In a handful of rows, plain words will do."""
    recurring = len(set(names)) * 2 <= len(names)
    plain = len(names) <= _HANDFUL and all(re.fullmatch(r"[A-Za-z0-9_.-]+", n) for n in names)
    return (recurring or plain) and median(map(len, names)) < median(map(len, texts))


def _read_row(manifest: Path, row: Row, columns: Sequence[Column], root: Path) -> Entry:
    if len(row.cells) > len(columns):
        raise InputError(
            f"{len(row.cells)} columns, where others have {len(columns)}. "
            "Remove the separator from the text, or put the text in quotation marks."
        )
    # Of two text columns the later one, LJSpeech's normalised text, wins where it is filled in.
    cells = {column: cell for column, cell in zip(columns, row.cells, strict=False) if cell}
    for column in ("audio", "speaker", "text", "phonemes", "ids"):
        if column in columns and column not in cells:
            raise InputError(f"no {column}. Write {'|'.join(columns)}, or remove the line.")
    if len(cells.get("text", "")) > MAX_TEXT_CHARACTERS:
        raise InputError(f"a text of over {MAX_TEXT_CHARACTERS:,} characters. Split the clip.")
    audio = _find_audio(root, cells["audio"])
    if audio is None:
        raise InputError(
            f"no audio file {cells['audio'][:200]!r} beside the manifest or in wavs, wav or audio. "
            "Correct the name, or remove the line."
        )
    token_ids = None
    if "ids" in cells:
        if not re.fullmatch(r"[0-9]{1,9}( +[0-9]{1,9})*", cells["ids"]):
            raise InputError("the last column must be token ids. Write numbers with spaces.")
        token_ids = tuple(map(int, cells["ids"].split()))
    text, speaker = (unicodedata.normalize("NFC", cells.get(c, "")) for c in ("text", "speaker"))
    text = " ".join(text.split())
    place, phonemes = f"{manifest}:{row.line}", cells.get("phonemes")
    return Entry(cells["audio"], audio, text, speaker or None, token_ids, place, phonemes)


def _find_audio(root: Path, written: str) -> Path | None:
    name = written.replace("\\", "/")
    if len(name.encode()) > 1000 or any(len(part.encode()) > 250 for part in name.split("/")):
        return None
    spellings = dict.fromkeys([name, *(unicodedata.normalize(f, name) for f in ("NFC", "NFD"))])
    for folder in _AUDIO_FOLDERS:
        for spelling in spellings:
            for suffix in ("", *SUFFIXES, *(suffix.upper() for suffix in SUFFIXES)):
                if (path := root / folder / (spelling + suffix)).is_file():
                    return path
    return None
