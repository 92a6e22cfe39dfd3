"""A dataset that is being recorded and corrected."""

import os
import re
import threading
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from itertools import count
from pathlib import Path

from tenuto.audio.decoding import AudioError
from tenuto.audio.files import SUFFIXES, Sound, read_sound
from tenuto.busy_files import once_free
from tenuto.data.editing.bounds import Bounds
from tenuto.data.editing.notes import LeftOut, Notes, Step
from tenuto.data.editing.rows import Row, read_rows
from tenuto.data.editing.sounds import Verdict, judge_take, write_take, write_trimmed
from tenuto.data.editing.spelling import Spelling
from tenuto.data.manifest import MAX_TEXT_CHARACTERS, Entry, tidy
from tenuto.data.outliers import not_english
from tenuto.data.preparing.aside import ASIDE, AsideClip, still_aside, take_back
from tenuto.data.preparing.journal import Journal, read_journal
from tenuto.data.preparing.metadata import as_cell
from tenuto.data.preparing.settings import PrepareSettings
from tenuto.data.reading.sources import find_source
from tenuto.data.reading.trees import Tree
from tenuto.data.settings import DataSettings
from tenuto.errors import InputError
from tenuto.files import explaining_file_errors, flush, make_folder, replacing_durably
from tenuto.text.espeak import phonemise
from tenuto.text.saved_text import STUDIO_FOLDER, SavedText, turn_to_change

PREPARE_FOLDER, MANIFEST = ".prepare", "metadata.csv"
MOST_STEPS, LONGEST_CLIP_SECONDS = 200, 120

_FORMULA = re.compile(r"(^|[,;] ?)([=+@]|-\S)")


class Dataset:
    """`path` is its folder or its manifest. No audio is ever replaced or removed.

    Each change is one line of one file. It is read back before it is saved, and refused unless
    that row means what was asked, and every other row what it meant before.
    """

    def __init__(self, path: Path, bounds: Bounds) -> None:
        self.path, self.bounds = bounds.require(path), bounds
        self.folder = path if path.is_dir() else path.parent
        self.own = self.folder / STUDIO_FOLDER
        self._lock = threading.RLock()
        self._by_id: dict[str, Row] = {}
        self._journal: tuple[object, Journal] | None = None

    @property
    def notes(self) -> Notes:
        return Notes.read(self.bounds.require(self.own / "notes.json"))

    @property
    def journal(self) -> Journal:
        """That of `prepare`, to look at. It only grows, so it is read again when it has."""
        files = self.bounds.require_all_in(self.folder / PREPARE_FOLDER).glob("*.jsonl")
        version = [(file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        if not self._journal or self._journal[0] != version:
            self._journal = version, read_journal(self.folder)
        return self._journal[1]

    @property
    def prepared_with(self) -> PrepareSettings:
        return self.journal.settings or PrepareSettings()

    @property
    def language(self) -> str:
        return self.notes.language or self.prepared_with.language or "en-us"

    def lacks_language(self, rows: Iterable[Row]) -> bool:
        """Whether nobody has named it, and the texts do not look like English."""
        if self.notes.language or self.prepared_with.language:
            return False
        written = (row for row in rows if not row.has_sounds)
        entries = [Entry(row.name, row.file, row.text, None, None, "") for row in written]
        return any(not_english(entries, self.language))

    def set_language(self, language: str) -> None:
        phonemise("a", language)  # Raises for a language that it lacks.
        with self._changing() as notes:
            notes.language = language

    def source(self) -> Path | Tree:
        """The manifest, which a new dataset does not have yet, or a folder of text files."""
        is_new = (self.folder / PREPARE_FOLDER).is_dir() and not any(self.folder.glob("metadata*"))
        found = self.folder / MANIFEST if is_new and self.path.is_dir() else find_source(self.path)
        return self.bounds.require(found) if isinstance(found, Path) else found

    def rows(self) -> list[Row]:
        """As they are on the disk now."""
        with self._lock:
            source = self.source()
            is_there = isinstance(source, Tree) or source.exists()
            rows = read_rows(self.path, self.language, self.bounds) if is_there else []
            self._by_id = {row.id: row for row in rows}
            return rows

    def known_row(self, id: str) -> Row | None:
        """As it was last read, which is quick."""
        return self._by_id.get(id) or next((row for row in self.rows() if row.id == id), None)

    def left_out(self, rows: Iterable[Row]) -> list[LeftOut]:
        """Those that are not among `rows` again."""
        present = {(row.name, row.text) for row in rows}
        return [each for each in self.notes.left_out if (each.name, each.text) not in present]

    def set_aside(self) -> list[AsideClip]:
        """The clips that `prepare` found to be of another voice, or not in the script."""
        self.bounds.require_all_in(self.folder / ASIDE)
        return list(still_aside(self.folder, self.journal))

    def correct(self, id: str, text: str) -> Row:
        text = _checked_text(text)
        if _FORMULA.search(text):
            raise InputError("A spreadsheet would take that for a formula. Write it as it is said.")
        with self._changing() as notes:
            file, rows, row = self._find(id)
            if row.has_sounds:
                raise InputError(
                    f"{row.file}:{row.line}: has phonemes or token ids, which a new text would not "
                    "change. Edit the row in an editor, or leave the clip out."
                )
            lines: Iterable[str] = [text]
            if not isinstance(self.source(), Tree):
                spelling = Spelling(row.file, file.lines)
                lines = spelling.changed(file.lines[row.line - 1], "text", row.text, text)
            wanted = replace(row, text=text)
            return self._change(notes, f"Correct {row.name}", file, rows, row, wanted, lines)

    def trim(self, id: str, start: float, end: float) -> Row:
        """The row gets a new file beside the old one."""
        with self._changing() as notes:
            self._manifest("trimmed")
            file, rows, row = self._find(id)
            if not row.audio or row.fault:
                raise InputError(f"{row.name}: {row.fault}")
            sound, stem = read_sound(row.audio, LONGEST_CLIP_SECONDS), row.audio.stem
            stems = (f"{re.sub(r'-trim[0-9]+$', '', stem)}-trim{number}" for number in count(1))
            taken = {path.stem.casefold() for path in row.audio.parent.iterdir()}
            path = row.audio.with_name(f"{next(s for s in stems if s.casefold() not in taken)}.wav")
            seconds, name = write_trimmed(path, sound, start, end), _name_like(row, path)
            spelling = Spelling(row.file, file.lines)
            lines = spelling.changed(file.lines[row.line - 1], "audio", row.name, name)
            if spelling.is_json:
                timed = r'("duration"\s*:\s*)[0-9.]+', rf"\g<1>{seconds:.3f}"
                lines = (re.sub(*timed, line) for line in lines)
            if stem in notes.doubts:
                notes.doubts[path.stem] = notes.doubts[stem]
            with _removed_on_failure(path):
                wanted = replace(row, name=name)
                return self._change(notes, f"Trim {row.name}", file, rows, row, wanted, lines)

    def leave_out(self, id: str) -> None:
        """Its row is removed, and kept for `put_back`."""
        with self._changing() as notes:
            self._manifest("left out")
            file, rows, row = self._find(id)
            _refuse_a_json_list(file)
            step = self._leaving(notes, file, row)
            if self._try(notes, step, file, [each for each in rows if each is not row]) is None:
                raise _not_in_this_form(file)

    def put_back(self, id: str) -> None:
        with self._changing() as notes:
            if not (gone := next((e for e in self.left_out(self.rows()) if e.id == id), None)):
                raise InputError("That clip is not left out any more. Reload the page.")
            step = gone.step.backwards(f"Put back {gone.name}")
            step.apply(file := self._open(self.folder / step.file))
            file.save()
            notes.steps.append(step)

    def take_back(self, name: str) -> None:
        """A clip that is `set_aside`."""
        for place in (ASIDE, PREPARE_FOLDER, "wavs", MANIFEST, f"{STUDIO_FOLDER}/lock"):
            self.bounds.require_all_in(self.folder / place)
        with self._lock, explaining_file_errors(self.folder):
            take_back(self.folder, name)
        with self._changing() as notes:
            for row in (row for row in self.rows() if row.audio and row.audio.stem == name):
                removal = self._step("", self._open(row.file), row, None)
                notes.steps.append(removal.backwards(f"Put back {name}"))

    def undo(self) -> str:
        """Takes back the last change, and returns its label. A new row is then left out."""
        with self._changing() as notes:
            if not notes.steps:
                raise InputError("There is nothing to undo.")
            step = notes.steps.pop()
            file = self._open(self.folder / step.file)
            # A row that was put back by hand must not come twice.
            is_back = step.new is None and step.old in file.lines
            for row in self.rows() if step.old is None else ():
                if row.file == file.path and file.lines[row.line - 1 : row.line] == [step.new]:
                    self._leaving(notes, file, row)
            if is_done := not is_back and step.backwards("").apply(file):
                file.save()
        if not is_done and not is_back:
            raise InputError(f'"{step.label}" was not undone: its row has been edited since.')
        return step.label

    def add_take(
        self,
        name: str,
        wav: bytes,
        text: str,
        speaker: str | None = None,
        replaces: Collection[str] = (),
    ) -> tuple[Row, Verdict]:
        """It is on the disk when this returns, and `wav` itself is kept too.

        It takes the row of an earlier take that `replaces` names. The same take again is no fault.
        """
        if not re.fullmatch(r"take-[a-z0-9-]{1,40}", name):
            raise InputError("A take's name is take- and up to 40 small letters, digits or dashes.")
        text = _checked_text(as_cell(text))
        with self._changing() as notes:
            file = self._open(self._manifest("recorded"))
            original = make_folder(self.bounds.require(self.own / "takes")) / f"{name}.wav"
            is_known = self.bounds.require(original).exists()
            if is_known and original.read_bytes() != wav:
                raise InputError(f"{name}: another take has this name. Record it again.")
            with replacing_durably(original) as draft:
                draft.write_bytes(wav)
                verdict = judge_take(take := _read_take(draft))
            rows = read_rows(file.path, self.language, self.bounds) if file.path.exists() else []
            by_stem = {row.audio.stem: row for row in rows if row.audio and not row.fault}
            if name in by_stem:
                return by_stem[name], verdict
            old = next((by_stem[each] for each in replaces if each in by_stem), None)
            like = old or _last_of(list(by_stem.values()), speaker)
            _refuse_a_json_list(file)
            if like and like.has_sounds:
                raise InputError(
                    f"{file.path}: its rows have phonemes or token ids. Record into a new dataset."
                )
            folder = like.audio.parent if like and like.audio else file.path.parent / "wavs"
            path = make_folder(self.bounds.require(folder)) / f"{name}.wav"
            if path.exists() and not is_known:
                raise InputError(f"{path}: exists, and is not this take. Record it again.")
            write_take(path, take, verdict.span, self.prepared_with)
            flush(self.own)
            notes.doubts[name] = list(verdict.faults.values())
            written, line = (_name_like(like, path), like.line) if like else (name, 0)
            wanted = Row("", written, text, like.speaker if like else None, path, file.path, 0)
            spelling = Spelling(file.path, file.lines if rows else [])
            lines = spelling.added(written, text, like, file.lines[line - 1] if like else "")
            label = f"Record {name}"
            return self._change(notes, label, file, rows, old, wanted, lines), verdict

    @contextmanager
    def _changing(self) -> Iterator[Notes]:
        with self._lock, explaining_file_errors(self.folder):
            make_folder(self.bounds.require(self.own))
            self.bounds.require(self.own / "lock")
            with turn_to_change(self.folder):
                yield (notes := self.notes)
                self._keep(notes)

    def _keep(self, notes: Notes) -> None:
        del notes.steps[:-MOST_STEPS]
        notes.write(self.own / "notes.json")

    def _manifest(self, purpose: str) -> Path:
        if isinstance(source := self.source(), Tree):
            raise InputError(
                f"{self.folder}: has a text file for each clip, and no manifest, so clips cannot "
                f"be {purpose} here. Change its files yourself, or begin a new dataset."
            )
        return source

    def _open(self, path: Path) -> SavedText:
        return SavedText(self.bounds.require(path), self.language)

    def _find(self, id: str) -> tuple[SavedText, list[Row], Row]:
        """The row's file, the rows in that file, and the row."""
        if (row := self.known_row(id)) and row.file.suffix.lower() in SUFFIXES:
            raise InputError(f"{row.name}: {row.fault}")
        if row:
            file = self._open(row.file)
            rows = [each for each in self.rows() if each.file == row.file]
            if row := self._by_id.get(id):
                return file, rows, row
        raise InputError("That clip has been changed elsewhere meanwhile. Reload the page.")

    def _step(self, label: str, file: SavedText, row: Row | None, new: str | None) -> Step:
        lines = [None, *file.lines, None]
        number, name = row.line if row else len(lines) - 1, os.path.relpath(file.path, self.folder)
        old, above = lines[number], lines[number - 1]
        return Step(label=label, file=name, line=number, old=old, new=new, above=above)

    def _leaving(self, notes: Notes, file: SavedText, row: Row) -> Step:
        """Notes `row` as left out, and gives the step that removes it."""
        step = self._step(f"Leave out {row.name}", file, row, None)
        audio = row.audio and os.path.relpath(row.audio, self.folder)
        gone = LeftOut(id=row.id, name=row.name, text=row.text, audio=audio, step=step)
        notes.left_out = [*(each for each in notes.left_out if each.id != row.id), gone]
        return step

    def _change(
        self,
        notes: Notes,
        label: str,
        file: SavedText,
        rows: list[Row],
        old: Row | None,
        wanted: Row,
        lines: Iterable[str],
    ) -> Row:
        """Make `old` the `wanted` row, or add that, by the first of `lines` that does so."""
        if isinstance(self.source(), Tree):
            if len(file.lines) != 1:
                raise _not_in_this_form(file)
            (step := self._step(label, file, old, wanted.text)).apply(file)
            file.save()
            notes.steps.append(step)
            return next(row for row in self.rows() if row.file == file.path)
        expected = [wanted if row is old else row for row in rows] + [wanted] * (old is None)
        for line in dict.fromkeys(lines):
            if found := self._try(notes, self._step(label, file, old, line), file, expected):
                row = replace(found[expected.index(wanted)], file=file.path)
                self._by_id[row.id] = row
                return row
        raise _not_in_this_form(file)

    def _try(
        self, notes: Notes, step: Step, file: SavedText, expected: list[Row]
    ) -> list[Row] | None:
        """The file's rows after `step`. None, and nothing is saved, unless they are `expected`."""
        step.apply(changed := deepcopy(file))
        with suppress(_MisreadError), changed.saving() as draft:
            try:
                found = read_rows(draft, self.language, self.bounds)
            except InputError as error:
                raise _MisreadError from error
            if len(found) != len(expected) or not all(map(_fits, found, expected)):
                raise _MisreadError
            notes.steps.append(step)
            # First, so that no crash can lose a row that is left out.
            self._keep(notes)
            return found
        return None


class _MisreadError(Exception):
    """A draft would not be read as it was meant."""


def _fits(found: Row, expected: Row) -> bool:
    """A row that could not be read before has not told its speaker."""
    known = 2 if expected.fault else 3
    return found.meaning[:known] == expected.meaning[:known] and (
        not found.fault or bool(expected.fault)
    )


def _not_in_this_form(file: SavedText) -> InputError:
    return InputError(
        f"{file.path}: cannot take this change in the form that it has, without changing how its "
        "rows are read. Leave quotation marks and separators out of the text, or edit the file."
    )


def _refuse_a_json_list(file: SavedText) -> None:
    if re.match(r"\W*?\[\s*\{", file.text):
        raise InputError(
            f"{file.path}: is one JSON list, so rows cannot be added or removed here. Save it with "
            "one object on each line, and no brackets around them."
        )


def _checked_text(text: str) -> str:
    if len(text) > MAX_TEXT_CHARACTERS:
        raise InputError(f"A clip's text may have {MAX_TEXT_CHARACTERS:,} characters.")
    text = tidy(text)
    if not text or any(unicodedata.category(each) in ("Cc", "Cs") for each in text):
        raise InputError("Write what is said, as plain text. To drop the clip, leave it out.")
    return text


def _read_take(path: Path) -> Sound:
    try:
        return read_sound(path, DataSettings().max_seconds)
    except AudioError as error:
        fault = str(error).removeprefix(f"{path} ").partition(". ")[0]
        advice = "Check that the microphone is on" if error.kind == "silent" else "Record it again"
        raise InputError(
            f"The take {'is ' * (error.kind == 'length')}{fault}. {advice}."
        ) from error


def _last_of(rows: list[Row], speaker: str | None) -> Row | None:
    own = [row for row in rows if speaker in (None, row.speaker)]
    if len({row.speaker for row in own}) > 1 or (speaker and not own):
        raise InputError("Choose which of the dataset's speakers this take is of.")
    return own[-1] if own else None


def _name_like(row: Row, path: Path) -> str:
    """`path` lies beside the row's audio, and is written as that is."""
    folder = re.sub(r"[^/\\]*$", "", row.name)
    return folder + (path.name if row.name.lower().endswith(SUFFIXES) else path.stem)


@contextmanager
def _removed_on_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        once_free(path.unlink)
        raise
