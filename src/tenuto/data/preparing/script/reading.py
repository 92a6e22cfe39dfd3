"""A script's words, from plain text, a list of prompts or subtitles."""

import html
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, partial
from itertools import accumulate, pairwise, takewhile
from pathlib import Path

from tenuto.caching import digest
from tenuto.errors import InputError
from tenuto.text.encodings import read_any_text
from tenuto.text.markup import without_markup
from tenuto.text.sounds import sounds_of
from tenuto.text.splitting import sentences_of

# About 35 hours of reading.
MOST_CHARACTERS = 2_000_000

_TIME = r"(?:(\d+):)?(\d{1,2}):(\d{1,2})[,.](\d{1,3})"
_CUE = re.compile(rf"\s*{_TIME}\s*-+>\s*{_TIME}")
_NOT_SPOKEN = re.compile(r"<[^<>]*>|\{\\[^{}]*\}|\[[^\[\]]*\]|[♪♫]")
_TURN, _DIRECTION = re.compile(r"^\s*(?:>>+|[-–:])?\s*"), re.compile(r"^\([^()]*\)\s*")
_NAME = re.compile(r"([^\W\d_][\w .'-]{0,30}):(?:\s+|$)")
_CUE_PAUSE_SECONDS = 0.25
# Markdown's quotations, code and pictures, and the marks of footnotes.
_MARKS = re.compile(r"^\s*(?:>(?:\s+|$))+|`|!\[[^\[\]]*\]\([^()]*\)|\[\^?\d+\]")
_BULLET = re.compile(r"\s*[-*•]\s+")
_NUMBERED = re.compile(r"\(?(\d{1,5})[.)](?:\s+|(?![\da-z]))(.+)")
_FESTIVAL = re.compile(r'\(\s*\S+\s+"(.*)"\s*\)')
_WITH_AN_ID = re.compile(
    r'(?!\d+[\s,]\d)[\w./\\-]*\d[\w.-]*(?:[,;]"((?:[^"]|"")*)"|(?:[,;:)]|\s+[-–]\s|\s)\s*(.*))'
)
_HEADER = re.compile(r"(?:\w+[,;])?(?:text|sentence|prompt|transcript(?:ion)?)", re.IGNORECASE)
_NARROWEST_WRAP, _WIDEST_WRAP, _FULL_LINE, _LONGEST_WORD = 16, 135, 0.7, 24
_MARKED_END = re.compile(r"[.!?…؟।。！？։,;:，、；：،؛][\"'”“’»«)」』]*$")
# In scripts without spaces, each sign is a word.
_SIGNS = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(
    rf"[「『（“]*[{_SIGNS}][^\w\s「『（“]*|[^\s{_SIGNS}]+?(?:(?:—|--)+(?=\w)|(?![^\s{_SIGNS}]))"
)
_CLAUSE_END = re.compile(r"[,;:—–…，、；：،؛)-][\"'”“’‘»«)」』\s]*$")


class Break(IntEnum):
    """What follows a word. A `LINE` also ends a paragraph, a prompt or a subtitle."""

    NONE = 0
    CLAUSE = 1
    SENTENCE = 2
    LINE = 3


@dataclass(frozen=True, slots=True)
class Word:
    """`written` has the marks around it, and the space after it."""

    written: str
    sounds: str
    line: int
    then: Break


@dataclass(frozen=True)
class Line:
    number: int
    text: str
    then: Break

    @property
    def written(self) -> str:
        """With the space after it, unless it was wrapped at a hyphen."""
        is_joined = self.then == Break.NONE and re.search(r"[^\W\d]-$", self.text)
        return " ".join(self.text.split()) + ("" if is_joined else " ")


class Script:
    """A place is the number of words before it. `offsets` has each place's index in `sounds`."""

    def __init__(self, path: Path, language: str) -> None:
        if not path.is_file():
            raise InputError(f"{path}: no such file. Give --script the text that was read.")
        text = unicodedata.normalize("NFC", read_any_text(path, None, language))
        if len(text) > MOST_CHARACTERS:
            raise InputError(
                f"{path}: has over {MOST_CHARACTERS:,} characters. Give the part that was read."
            )
        self.path, self.language = path, language
        self._sounds_of = cache(partial(sounds_of, language=language))
        lines = re.sub("[\xad\u200b]", "", text).split("\n")
        has_cues = any(map(_CUE.match, lines))
        self.words = self._words(list(_subtitles(lines) if has_cues else plain_lines(lines)))
        if not self.words:
            raise InputError(f"{path}: has no words. Give --script the text that was read.")
        self.sounds = "".join(word.sounds for word in self.words)
        self.offsets = [0, *accumulate(len(word.sounds) for word in self.words)]
        self.identity = digest([word.written for word in self.words])

    def text(self, first: int, last: int) -> str:
        return "".join(word.written for word in self.words[first:last]).strip()

    def break_at(self, place: int) -> Break:
        return self.words[place - 1].then if 0 < place < len(self.words) else Break.LINE

    def as_sounds(self, text: str) -> str:
        """Word by word, as the script's own were made."""
        return "".join(self._sounds_of(word) for word in _WORD.findall(text))

    def _words(self, lines: Sequence[Line]) -> list[Word]:
        texts = [line.written for line in lines]
        whole = "".join(texts)
        stops = set(accumulate(map(len, sentences_of(whole))))
        words: list[Word] = []
        opening = ""
        for line, text, end in zip(lines, texts, accumulate(map(len, texts)), strict=True):
            starts = [found.start() for found in _WORD.finditer(text)]
            for start, after in pairwise([*starts, len(text)]):
                written, sounds = text[start:after], self._sounds_of(text[start:after].strip())
                then = Break.CLAUSE if _CLAUSE_END.search(written) else Break.NONE
                then = Break.SENTENCE if end - len(text) + after in stops else then
                if after == len(text):
                    then = Break.LINE if then == Break.SENTENCE else max(then, line.then)
                if sounds:
                    words.append(Word(opening + written, sounds, line.number, then))
                    opening = ""
                elif words and words[-1].then != Break.LINE and written[0] not in "«„“([¿¡":
                    last = words.pop()
                    then = max(then, last.then)
                    words.append(Word(last.written + written, last.sounds, last.line, then))
                else:
                    opening = "" if after == len(text) else opening + written
        return words


def plain_lines(lines: Sequence[str]) -> Iterator[Line]:
    """Of prose or of a list, without markup, numbering and ids."""
    texts = [without_markup(_MARKS.sub("", line)).strip() for line in lines]
    items = _numbered_items(texts)
    if not _are_most(len(items), texts) and (prompts := _prompts(texts)):
        for number, text in enumerate(prompts, 1):
            if number > 1 or not _HEADER.fullmatch(text):
                yield Line(number, text, Break.LINE)
        return
    items |= {at: texts[at].lstrip("-• ") for at, line in enumerate(lines) if _BULLET.match(line)}
    width = _width_of_wrapping(texts)
    for at, (text, following) in enumerate(pairwise([*texts, ""])):
        has_no_room = len(text) + len(following[:_LONGEST_WORD].partition(" ")[0]) >= width
        is_full = width and (has_no_room or len(text) >= _FULL_LINE * width)
        is_unfinished = (width or at in items) and following[:1].islower()
        goes_on = text and following and at + 1 not in items and (is_full or is_unfinished)
        yield Line(at + 1, items.get(at, text), Break.NONE if goes_on else Break.LINE)


def _are_most(count: int, texts: Sequence[str]) -> bool:
    return 5 * count >= 3 * sum(map(bool, texts)) > 0


def _numbered_items(texts: Sequence[str]) -> dict[int, str]:
    """By their lines' places. In prose, a number that no other follows is spoken: "3. Mai"."""
    found = {at: item for at, text in enumerate(texts) if (item := _NUMBERED.fullmatch(text))}
    pairs = list(pairwise(found))
    if not _are_most(len(found), texts):
        pairs = [(a, b) for a, b in pairs if int(found[b][1]) - int(found[a][1]) == 1]
    return {at: found[at][2] for pair in pairs for at in pair}


def _prompts(texts: Sequence[str]) -> list[str] | None:
    """One for each line, if most lines have an id or other columns."""
    rows = [[cell.strip() for cell in re.split(r"[|\t]", text)] for text in texts]
    if _are_most(sum(len(row) > 1 for row in rows), texts):
        width = Counter(len(row) for row in rows if len(row) > 1).most_common(1)[0][0]
        columns = list(zip(*(row for row in rows if len(row) == width), strict=True))
        best = max(range(width), key=lambda at: (_wordiness(columns[at]), at))
        return [row[min(best, len(row) - 1)] for row in rows]
    # Numbers that do not count up are spoken, as in "3 men came".
    numbers = [int(found[0]) for text in texts if (found := re.match(r"\d{1,9}(?=,? )", text))]
    steps = [after - before == 1 for before, after in pairwise(numbers)]
    if _are_most(len(numbers), texts) and 2 * sum(steps) <= len(steps):
        return None
    for label, fewest in ((_FESTIVAL, 1), (_WITH_AN_ID, 2)):
        labelled = [label.fullmatch(text) for text in texts]
        if (count := sum(map(bool, labelled))) >= fewest and _are_most(count, texts):
            cells = (m[m.lastindex or 0] if m else t for m, t in zip(labelled, texts, strict=True))
            return [re.sub(r'""|\\"', '"', cell) for cell in cells]
    return None


def _wordiness(column: Sequence[str]) -> int:
    """Ids have digits and a speaker's name repeats itself, so the texts have the most."""
    return sum(not re.search(r"\d", word) for cell in set(column) for word in _WORD.findall(cell))


def _width_of_wrapping(texts: Sequence[str]) -> int:
    """Or 0. A list may lack its full stops, but then it has none within its lines either."""
    inner = [text for text, following in pairwise(texts) if text and following]
    cut = sorted(
        len(text) for text in inner if len(text) >= _NARROWEST_WRAP and not _MARKED_END.search(text)
    )
    last = [text for text, following in pairwise([*texts, ""]) if text and not following]
    stops = sum(bool(_MARKED_END.search(text.rstrip("?!"))) for text in last)
    stops += sum(len([*sentences_of(text)]) > 1 for text in inner)
    if not cut or 10 * stops < len(cut) or (width := cut[len(cut) * 9 // 10]) > _WIDEST_WRAP:
        return 0
    full = sum(len(text) >= _FULL_LINE * width for text in inner)
    full_and_cut = sum(length >= _FULL_LINE * width for length in cut)
    return width if 3 * full_and_cut >= max(full, 2 * len(cut)) else 0


def _subtitles(lines: Sequence[str]) -> Iterator[Line]:
    """Their times are often off, so they only tell where the speaker paused."""
    cues = [(at, found) for at, line in enumerate(lines) if (found := _CUE.match(line))]
    bare = [_TURN.sub("", html.unescape(_NOT_SPOKEN.sub("", line))) for line in lines]
    names = Counter(found[1] for text in bare if (found := _NAME.match(text)))
    shown: list[str] = []
    for (at, cue), (end, following) in zip(cues, [*cues[1:], (len(lines), None)], strict=True):
        # A line of one space is no end: automatic captions begin with it.
        own = list(takewhile(bool, lines[at + 1 : end]))
        if following and own and at + 1 + len(own) == end and own[-1].strip().isdecimal():
            own.pop()
        texts = [_spoken(text, names) for text in bare[at + 1 : at + 1 + len(own)]]
        pause = _seconds(following.groups()[:4]) - _seconds(cue.groups()[4:]) if following else 1
        # Rolling captions show each line again, above the next.
        new = [
            (number, text)
            for number, text in enumerate(texts, at + 2)
            if text and not (number == at + 2 and len(texts) > 1 and [text] == shown[-1:])
        ]
        last = Break.LINE if pause >= _CUE_PAUSE_SECONDS else Break.CLAUSE
        yield from (Line(n, text, last if n == new[-1][0] else Break.NONE) for n, text in new)
        shown = [text for _, text in new] or shown


def _spoken(text: str, names: Counter[str]) -> str:
    """A speaker's name is in capitals, or else comes up again: "Note:" is read out."""
    if found := _NAME.match(text):
        name = found[1]
        if name.isupper() or (name.istitle() and names[name] > 1):
            text = text[found.end() :]
    return _DIRECTION.sub("", text).strip()


def _seconds(parts: Sequence[str | None]) -> float:
    hours, minutes, seconds, fraction = (part or "0" for part in parts)
    return 3600 * int(hours) + 60 * int(minutes) + float(f"{seconds}.{fraction}")
