"""Lines with no separator of a table, as in `take 1.wav: Hello` or Festival's `( a1 "Hello" )`."""

import re

from tenuto.audio.files import SUFFIXES

_FESTIVAL = re.compile(r'\(\s*(\S+)\s+"(.*)"\s*\)')
# A name may hold spaces only if its suffix shows where it ends.
_NAME = rf"[^|\t]{{1,300}}?(?:{'|'.join(map(re.escape, SUFFIXES))})|\S{{1,300}}?"
_GAP = r"\s*+(?::(?![\\/])|[=：｜])|[.)]?\s++(?:[-–—]\s)?"
_TYPED = re.compile(rf"({_NAME})(?:{_GAP})(.*)", re.IGNORECASE)


def name_and_text(line: str) -> list[str]:
    """Or the line alone, where it has no second part."""
    found = _FESTIVAL.fullmatch(line.strip()) or _TYPED.fullmatch(line.strip())
    return list(found.groups()) if found else [line]
