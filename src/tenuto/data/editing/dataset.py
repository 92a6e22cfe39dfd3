"""A dataset that is being recorded and corrected."""

import re
import threading
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

from tenuto.audio.files import SUFFIXES, read_sound
from tenuto.busy_files import once_free
from tenuto.data.editing.bounds import Bounds
from tenuto.data.editing.drafts import Edit
from tenuto.data.editing.notes import LeftOut, Notes
from tenuto.data.editing.rows import Row, read_rows
from tenuto.data.editing.sounds import Verdict, judge_take, read_take, write_take, write_trimmed
from tenuto.data.editing.spelling import Spelling, name_like
from tenuto.data.manifest import MAX_TEXT_CHARACTERS, Entry, tidy
from tenuto.data.outliers import not_english
from tenuto.data.preparing.aside import ASIDE, AsideClip, still_aside, take_back
from tenuto.data.preparing.journal import Journal, read_journal
from tenuto.data.preparing.metadata import as_cell
from tenuto.data.preparing.settings import PrepareSettings
from tenuto.data.reading.sources import find_source
from tenuto.data.reading.trees import Tree
from tenuto.errors import InputError
from tenuto.files import explaining_file_errors, flush, make_folder, replacing_durably
from tenuto.text.espeak import phonemise
from tenuto.text.saved_text import STUDIO_FOLDER, SavedText, turn_to_change

PREPARE_FOLDER, MANIFEST = ".prepare", "metadata.csv"
MOST_STEPS, LONGEST_CLIP_SECONDS = 200, 120

_FORMULA = re.compile(r"(^|[,;] ?)([=+@]|-\S)")


class Dataset:
    """`path` is its folder or its manifest. No audio is ever replaced or removed."""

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
            edit, row = self._find(notes, id)
            if row.has_sounds:
                raise InputError(
                    f"{row.file}:{row.line}: has phonemes or token ids, which a new text would not "
                    "change. Edit the row in an editor, or leave the clip out."
                )
            label = f"Correct {row.name}"
            if isinstance(self.source(), Tree):
                edit.rewrite(label, row, text)
                return next(each for each in self.rows() if each.file == row.file)
            saved = edit.file.lines
            lines = Spelling(row.file, saved).changed(saved[row.line - 1], "text", row.text, text)
            return self._known(edit.change(label, row, replace(row, text=text), lines))

    def trim(self, id: str, start: float, end: float) -> Row:
        """The row gets a new file beside the old one."""
        with self._changing() as notes:
            self._manifest("trimmed")
            edit, row = self._find(notes, id)
            if not row.audio or row.fault:
                raise InputError(f"{row.name}: {row.fault}")
            sound, stem = read_sound(row.audio, LONGEST_CLIP_SECONDS), row.audio.stem
            stems = (f"{re.sub(r'-trim[0-9]+$', '', stem)}-trim{number}" for number in count(1))
            taken = {path.stem.casefold() for path in row.audio.parent.iterdir()}
            path = row.audio.with_name(f"{next(s for s in stems if s.casefold() not in taken)}.wav")
            seconds, name = write_trimmed(path, sound, start, end), name_like(row, path)
            spelling = Spelling(row.file, saved := edit.file.lines)
            lines = spelling.changed(saved[row.line - 1], "audio", row.name, name)
            if spelling.is_json:
                timed = r'("duration"\s*:\s*)[0-9.]+', rf"\g<1>{seconds:.3f}"
                lines = (re.sub(*timed, line) for line in lines)
            if stem in notes.doubts:
                notes.doubts[path.stem] = notes.doubts[stem]
            with _removed_on_failure(path):
                wanted = replace(row, name=name)
                return self._known(edit.change(f"Trim {row.name}", row, wanted, lines))

    def leave_out(self, id: str) -> None:
        """Its row is removed, and kept for `put_back`."""
        with self._changing() as notes:
            self._manifest("left out")
            edit, row = self._find(notes, id)
            edit.remove(row, partial(self._keep, notes))

    def put_back(self, id: str) -> Row:
        with self._changing() as notes:
            if not (gone := next((e for e in self.left_out(self.rows()) if e.id == id), None)):
                raise InputError("That clip is not left out any more. Reload the page.")
            step, before = gone.step.backwards(f"Put back {gone.name}"), self._by_id
            step.apply(file := self._open(self.folder / step.file))
            file.save()
            notes.steps.append(step)
            notes.left_out.remove(gone)
        return _returned(row for row in self.rows() if row.id not in before)

    def take_back(self, name: str) -> Row:
        """A clip that is `set_aside`."""
        for place in (ASIDE, PREPARE_FOLDER, "wavs", MANIFEST, f"{STUDIO_FOLDER}/lock"):
            self.bounds.require_all_in(self.folder / place)
        with self._lock, explaining_file_errors(self.folder):
            take_back(self.folder, name)
        with self._changing() as notes:
            row = _returned(r for r in self.rows() if r.audio and r.audio.stem == name)
            removal = self._edit(notes, self._open(row.file), []).step("", row, None)
            notes.steps.append(removal.backwards(f"Put back {name}"))
            return row

    def undo(self) -> str:
        """Takes back the last change, and returns its label. A new row is then left out."""
        with self._changing() as notes:
            if not notes.steps:
                raise InputError("There is nothing to undo.")
            step = notes.steps.pop()
            lines = (file := self._open(self.folder / step.file)).lines
            # A row that was put back by hand must not come twice.
            is_back = step.new is None and step.old in lines
            notes.left_out = [each for each in notes.left_out if each.step != step]
            edit = self._edit(notes, file, self.rows() if step.old is None else [])
            for row in edit.rows:
                if lines[row.line - 1 : row.line] == [step.new]:
                    edit.note_as_left_out(row)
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
                verdict = judge_take(take := read_take(draft))
            rows = read_rows(file.path, self.language, self.bounds) if file.path.exists() else []
            by_stem = {row.audio.stem: row for row in rows if row.audio and not row.fault}
            if name in by_stem:
                return by_stem[name], verdict
            old = next((by_stem[each] for each in replaces if each in by_stem), None)
            like = old or _last_of(list(by_stem.values()), speaker)
            (edit := self._edit(notes, file, rows)).refuse_a_json_list()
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
            written, line = (name_like(like, path), like.line) if like else (name, 0)
            wanted = Row("", written, text, like.speaker if like else None, path, file.path, 0)
            spelling = Spelling(file.path, file.lines if rows else [])
            lines = spelling.added(written, text, like, file.lines[line - 1] if like else "")
            return self._known(edit.change(f"Record {name}", old, wanted, lines)), verdict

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

    def _edit(self, notes: Notes, file: SavedText, rows: Iterable[Row]) -> Edit:
        read = partial(read_rows, language=self.language, bounds=self.bounds)
        return Edit(file, [row for row in rows if row.file == file.path], self.folder, notes, read)

    def _find(self, notes: Notes, id: str) -> tuple[Edit, Row]:
        if (row := self.known_row(id)) and row.file.suffix.lower() in SUFFIXES:
            raise InputError(f"{row.name}: {row.fault}")
        if row:
            edit = self._edit(notes, self._open(row.file), self.rows())
            if row := self._by_id.get(id):
                return edit, row
        raise InputError("That clip has been changed elsewhere meanwhile. Reload the page.")

    def _known(self, row: Row) -> Row:
        self._by_id[row.id] = row
        return row


def _checked_text(text: str) -> str:
    if len(text) > MAX_TEXT_CHARACTERS:
        raise InputError(f"A clip's text may have {MAX_TEXT_CHARACTERS:,} characters.")
    text = tidy(text)
    if not text or any(unicodedata.category(each) in ("Cc", "Cs") for each in text):
        raise InputError("Write what is said, as plain text. To drop the clip, leave it out.")
    return text


def _returned(rows: Iterator[Row]) -> Row:
    if row := next(rows, None):
        return row
    raise InputError("Its row is back, but is not read as a clip. Reload the page.")


def _last_of(rows: list[Row], speaker: str | None) -> Row | None:
    own = [row for row in rows if speaker in (None, row.speaker)]
    if len({row.speaker for row in own}) > 1 or (speaker and not own):
        raise InputError("Choose which of the dataset's speakers this take is of.")
    return own[-1] if own else None


@contextmanager
def _removed_on_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        once_free(path.unlink)
        raise
