"""Cutting a text into sentences, and a sentence that is too long to speak in one piece."""

import re
from collections.abc import Callable, Iterator, Sequence

_END = re.compile(r"[.!?…؟।]+[\"'”’»)]*\s+|[。！？]+[」』”）]*\s*|\n\s*\n")
_TITLE_OR_LETTER = re.compile(r"(?:Mrs?|Ms|Mme|Dra?|Prof|Sra?|St|Nr|[a-z])\.")


def sentences_of(
    text: str, is_short_form: Callable[[str], object] = _TITLE_OR_LETTER.fullmatch
) -> Iterator[str]:
    """With the space that follows each. No sentence ends at an initial or a short form."""
    start = 0
    for end in _END.finditer(text):
        if end[0].rstrip() == ".":
            word = text[max(end.start() - 12, 0) : end.start() + 1].split()[-1].lstrip("\"'(“‘«")
            is_initial = len(word) == 2 and word[0].isupper() and word != "I."
            if is_initial or is_short_form(word) or re.fullmatch(r"(\w\.){2,}", word):
                continue
        yield text[start : end.end()]
        start = end.end()
    if start < len(text):
        yield text[start:]


def split_long(symbols: Sequence[str], most: int) -> Iterator[list[str]]:
    """Pieces of at most `most` symbols, cut after a clause where possible, else after a word."""
    start = 0
    while len(symbols) - start > most:
        spaces = [at for at in range(start + most // 4, start + most) if symbols[at] == " "]
        clause_ends = [at for at in spaces if symbols[at - 1] in ",;:"]
        end = (clause_ends or spaces or [start + most - 1])[-1] + 1
        yield list(symbols[start:end])
        start = end
    yield list(symbols[start:])
