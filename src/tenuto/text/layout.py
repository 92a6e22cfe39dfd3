"""The paragraphs and headings of a text, however it was typed."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Literal

from tenuto.text.splitting import sure_ends

Gap = Literal["sentence", "item", "paragraph", "heading", "section"]

# Nobody wraps lines wider than the first, or narrower than the second.
_WIDEST, _NARROWEST = 135, 30
_LONGEST_HEADING = 80
# A line that fills less of the width was ended on purpose.
_SHORT = 0.6
# In characters. A voice reads a whole passage before it speaks any of it.
_LONGEST_PASSAGE = 1000

_RULE = re.compile(r"[\s*=_~#•·⁂§+—–`|:.…-]*")
_UNDERLINE = re.compile(r"\s*(=+|-+)\s*")
_MARKED_HEADING = re.compile(r"\s*#{1,6}\s+")
_BULLET = re.compile(r"\s*[-+*•]\s+(?!\d+\s*°)")
_NUMBER = re.compile(r"\s*\d{1,2}[.)]\s")
_QUOTED = re.compile(r"^\s*(?:>\s+)+(?!\d)|^>$")
_CLOSERS = "\"'”“’»«)]」』*_"
_STOPS, _CLAUSE_ENDS = ".!?…؟।。！？", ",;:—–，、；："
_CHAPTER = re.compile(r"(?:\w+ )?(?:\d+|[IVXLC]+)[.:](?: [^.!?]*[.!?]?)?")

# Markdown that its reader does not see. Each is narrow, so that no plain text loses words.
_FRONT_MATTER = r"\A---\n[a-z_]{2,}:.*\n(?:(?:\w[\w-]*:.*|[ \t#-].*)?\n)*?---$"
_COMMENT = r"<!--(?:(?!<!--)[\s\S])*?-->"
_TAG = r'</?(?:a|b|br|center|div|em|i|img|p|span|strong|su[bp])(?: [a-z-]+="[^"<]*")* ?/?>'
_FENCE = r"^ *```[\w+-]*$"
_DEFINITION = re.compile(r'^\[([^\[\]\n]+)\]: (?:https?://|\.{0,2}/|#)\S+(?: ".*")?$', re.M)
_UNSEEN = re.compile("|".join((_FRONT_MATTER, _COMMENT, _TAG, _FENCE, _DEFINITION.pattern)), re.M)
_TARGET = r'\((?=[^()\s]*[./#]\w)(?:[^()\s]|\([^()\s]*\))+(?: "[^"\n]*")?\)'
_LINK = re.compile(rf"(?:(?<!\w)!)?\[([^\[\]]*)\](?:{_TARGET}|\[([^\[\]\n]+)\])")
_ESCAPE = re.compile(r"\\(?=[!#()*+.<=>\[\]_~-])")
_TABLE_ROW, _TABLE_RULE = re.compile(r"\s*\|(.*)\|"), re.compile(r"\s*(?:\| *:?-+:? *)+\|")


@dataclass(frozen=True)
class Passage:
    """`gap` is what parts it from the passage before. `line` is where its paragraph begins."""

    text: str
    gap: Gap
    line: int


def passages_of(text: str, first_gap: Gap = "paragraph") -> Iterator[Passage]:
    """Paragraphs, headings and the items of lists. A long paragraph is cut after a sentence."""
    gap = first_gap
    for has_words, group in groupby(
        _numbered_lines(text), lambda each: not _RULE.fullmatch(each[1])
    ):
        numbers, block = zip(*group, strict=True)
        if not has_words:
            is_underline = numbers[0] > 1 and _UNDERLINE.fullmatch(block[0])
            gap = "section" if any(block[bool(is_underline) :]) else gap
            continue
        for start, end in pairwise(_paragraph_starts(block)):
            first, joined = block[start], _joined(block[start:end])
            is_item = _BULLET.match(first) or _NUMBER.match(first)
            is_heading = end == start + 1 and _is_heading(first, stands_alone=len(block) == 1)
            if is_heading and gap != "heading":
                gap = "section"
            elif is_item and start and gap == "paragraph":
                gap = "item"
            for part in _parts(joined):
                yield Passage(part, gap, numbers[start])
                gap = "sentence"
            gap = "heading" if is_heading else "paragraph"


def with_a_stop(text: str) -> str:
    """Voices learn from whole sentences, and break off where a text has no last mark."""
    return text if _ends_in(text, _STOPS + _CLAUSE_ENDS) else text + "."


def _numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """A table's rows become the items of a list."""
    text = re.sub(r"\r\n|[\r\v\x85\u2028]", "\n", re.sub("[\f\u2029]", "\n\n", text))
    for number, written in enumerate(_as_shown(text).split("\n"), 1):
        line = _QUOTED.sub("", written).rstrip()
        if not (row := _TABLE_ROW.fullmatch(line)):
            yield number, line
        elif not _TABLE_RULE.fullmatch(line):
            yield number, "- " + ", ".join(filter(None, map(str.strip, row[1].split("|"))))


def _as_shown(text: str) -> str:
    """Every line keeps its number."""
    labels = {None, *_DEFINITION.findall(text)}
    text = _UNSEEN.sub(lambda found: "\n" * found[0].count("\n") or " " * ("<br" in found[0]), text)
    # Twice, for a picture that is a link.
    for _ in range(2):
        text = _LINK.sub(lambda link: link[1] if link[2] in labels else link[0], text)
    return _ESCAPE.sub("", text)


def _ends_in(line: str, marks: str) -> bool:
    return line.rstrip(_CLOSERS).endswith(tuple(marks))


def _is_heading(line: str, stands_alone: bool) -> bool:
    if _MARKED_HEADING.match(line):
        return True
    line = line.strip()
    if len(line) > _LONGEST_HEADING or line[0].islower() or _BULLET.match(line):
        return False
    if not _ends_in(line, _STOPS + _CLAUSE_ENDS):
        return stands_alone or not _NUMBER.match(line)
    return stands_alone and (bool(_CHAPTER.fullmatch(line)) or (line.isupper() and line[-1] == "."))


def _paragraph_starts(block: Sequence[str]) -> list[int]:
    """Among lines with no blank one between them. The last is the number of lines."""
    width = max(map(len, block))
    unended = sum(not _ends_in(line, _STOPS + ":") and len(line) > _SHORT * width for line in block)
    is_flowing = width > _WIDEST
    is_wrapped = not is_flowing and width >= _NARROWEST and 3 * unended >= len(block) - 1 > 0
    starts = [0]
    for at, (line, following) in enumerate(pairwise(block), 1):
        first = block[starts[-1]]
        has_ended = _ends_in(line, _STOPS + ":")
        is_short = len(line) + len(following.split()[0]) < _SHORT * max(width, _NARROWEST)
        begins = not following.lstrip()[0].islower()
        is_title = at == starts[-1] + 1 and is_short and not _ends_in(line, _STOPS + _CLAUSE_ENDS)
        in_a_list = has_ended or is_short or _BULLET.match(first) or _NUMBER.match(first)
        is_indented = following[0].isspace() and (not line[0].isspace() or "\t" in following[0])
        if (
            _MARKED_HEADING.match(line)
            or _MARKED_HEADING.match(following)
            or (in_a_list and (_BULLET.match(following) or _NUMBER.match(following)))
            or (begins and has_ended and (is_flowing or is_indented or (is_wrapped and is_short)))
            or (begins and is_title and len(line) <= _LONGEST_HEADING)
        ):
            starts.append(at)
    return [*starts, len(block)]


def _joined(lines: Sequence[str]) -> str:
    first = lines[0]
    if mark := _BULLET.match(first):
        first = first[mark.end() :]
    elif mark := _MARKED_HEADING.match(first):
        first = re.sub(r"\s#+$", "", first[mark.end() :])
    text = "\n".join(line.strip() for line in (first, *lines[1:]))
    return re.sub(r"(?<=[^\W\d]-)\n|\xad\n", "", text).replace("\n", " ")


def _parts(paragraph: str) -> Iterator[str]:
    start = 0
    while len(paragraph) - start > 2 * _LONGEST_PASSAGE:
        ahead = paragraph[start : start + 2 * _LONGEST_PASSAGE]
        ends = [end for end in sure_ends(ahead) if end < len(ahead)]
        end = next((end for end in ends if end >= _LONGEST_PASSAGE), ends[-1] if ends else 0)
        end = end or ahead.rfind(", ") + 1 or ahead.rfind(" ") + 1 or len(ahead)
        yield ahead[:end].strip()
        start += end
    yield paragraph[start:].strip()
