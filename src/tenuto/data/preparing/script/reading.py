"""A script's words, from plain text, a list of prompts or subtitles."""

import html
import re
import unicodedata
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
_NOT_SPOKEN = re.compile(r"<[^<>]*>|\{\\[^{}]*\}|\[[^\[\]]*\]|^\s*\([^()]*\)\s*$|[♪♫]")
_WHO_SPEAKS = re.compile(r"^\s*(?:>>+|[-–])?\s*(?:[A-Z][A-Z .'-]{1,24}:\s)?")
_CUE_PAUSE_SECONDS = 0.25
_LABELLED = (
    re.compile(r'\(\s*\S+\s+"(.*)"\s*\)'),
    re.compile(r".*[|\t]([^|\t]*[^\W\d][^|\t]*)[|\t\d]*"),
    re.compile(r'[\w./\\-]*\d[\w.-]*[,;]"((?:[^"]|"")*)"'),
    re.compile(r"(?:(?!\d+[\s,]\d)[\w./\\-]*\d[\w.-]*(?:[,;:)]|\s+[-–](?=\s)|\s)|[-•])\s*(.*)"),
)
_WIDEST_WRAP, _FULL_LINE = 135, 0.7
# In scripts without spaces, each sign is a word.
_SIGNS = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(
    rf"[「『（“]*[{_SIGNS}][^\w\s「『（“]*|[^\s{_SIGNS}]+?(?:(?:—|--)+(?=\w)|(?![^\s{_SIGNS}]))"
)
_CLAUSE_END = re.compile(r"[,;:—–…，、；：،؛)-][\"'”’»)」』\s]*$")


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
class _Line:
    number: int
    text: str
    then: Break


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
        self.words = self._words(list(_subtitles(lines) if has_cues else _plain_lines(lines)))
        if not self.words:
            raise InputError(f"{path}: has no words. Give --script the text that was read.")
        self.sounds = "".join(word.sounds for word in self.words)
        self.offsets = [0, *accumulate(len(word.sounds) for word in self.words)]
        self.identity = digest(self.sounds)

    def text(self, first: int, last: int) -> str:
        return "".join(word.written for word in self.words[first:last]).strip()

    def break_at(self, place: int) -> Break:
        return self.words[place - 1].then if 0 < place < len(self.words) else Break.LINE

    def as_sounds(self, text: str) -> str:
        """Word by word, as the script's own were made."""
        return "".join(self._sounds_of(word) for word in _WORD.findall(text))

    def _words(self, lines: Sequence[_Line]) -> list[Word]:
        texts = [" ".join(line.text.split()) + " " for line in lines]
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


def _plain_lines(lines: Sequence[str]) -> Iterator[_Line]:
    """In wrapped prose, the end of a full line means nothing."""
    texts = [without_markup(line).strip() for line in lines]
    filled = [text for text in texts if text]
    # Numbers that do not count up are spoken, as in "3 men came".
    numbers = [int(found[0]) for text in filled if (found := re.match(r"\d{1,9}(?=,? )", text))]
    steps = [after - before == 1 for before, after in pairwise(numbers)]
    are_spoken = 2 * len(numbers) > len(filled) and 2 * sum(steps) <= len(steps)
    for label in () if are_spoken else _LABELLED:
        if 5 * sum(bool(label.fullmatch(text)) for text in filled) >= 3 * len(filled):
            for number, text in enumerate(texts, 1):
                found = label.fullmatch(text)
                yield _Line(number, _unquoted(found[1]) if found else text, Break.LINE)
            return
    inner = sorted(len(text) for text, following in pairwise(texts) if text and following)
    width = inner[len(inner) * 9 // 10] if inner else 0
    full = sum(length >= _FULL_LINE * width for length in inner)
    is_wrapped = width <= _WIDEST_WRAP and 4 * full >= 3 * len(inner)
    for number, (text, following) in enumerate(pairwise([*texts, ""]), 1):
        goes_on = is_wrapped and following and len(text) >= _FULL_LINE * width
        yield _Line(number, text, Break.NONE if goes_on else Break.LINE)


def _unquoted(cell: str) -> str:
    return re.sub(r'""|\\"', '"', cell)


def _subtitles(lines: Sequence[str]) -> Iterator[_Line]:
    """Their times are often off, so they only tell where the speaker paused."""
    cues = [(at, found) for at, line in enumerate(lines) if (found := _CUE.match(line))]
    shown: list[str] = []
    for (at, cue), (end, following) in zip(cues, [*cues[1:], (len(lines), None)], strict=True):
        # A line of one space is no end: automatic captions begin with it.
        own = list(takewhile(bool, lines[at + 1 : end]))
        if following and own and at + 1 + len(own) == end and own[-1].strip().isdecimal():
            own.pop()
        texts = [_spoken(line) for line in own]
        pause = _seconds(following.groups()[:4]) - _seconds(cue.groups()[4:]) if following else 1
        # Rolling captions show each line again, above the next.
        new = [
            (number, text)
            for number, text in enumerate(texts, at + 2)
            if text and not (number == at + 2 and len(texts) > 1 and [text] == shown[-1:])
        ]
        last = Break.LINE if pause >= _CUE_PAUSE_SECONDS else Break.CLAUSE
        yield from (_Line(n, text, last if n == new[-1][0] else Break.NONE) for n, text in new)
        shown = [text for _, text in new] or shown


def _spoken(line: str) -> str:
    return _WHO_SPEAKS.sub("", html.unescape(_NOT_SPOKEN.sub("", line))).strip()


def _seconds(parts: Sequence[str | None]) -> float:
    hours, minutes, seconds, fraction = (part or "0" for part in parts)
    return 3600 * int(hours) + 60 * int(minutes) + float(f"{seconds}.{fraction}")
