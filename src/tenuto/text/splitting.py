"""Cutting a text into sentences, and a sentence that is too long to speak in one piece."""

import re
from collections.abc import Callable, Iterator, Sequence

from tenuto.text.english import abbreviations

_END = re.compile(r"[.!?…؟।]+[\"'”“’‘»«›‹)]*\s+|[。！？]+[」』”）]*\s*|\n\s*\n")
# Short forms of other languages: those with a capital or no vowel, and some that are common.
_LOOKS_SHORT = re.compile("[A-Z][a-z]{1,3}|[b-df-hj-np-tv-xz]{2,4}|ca|ecc|env|evtl|inkl|usw")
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


def sure_ends(text: str, is_english: bool = False) -> Iterator[int]:
    """Where a text can be cut with no change to how it is read. A doubtful end is passed over."""
    for end in _END.finditer(text):
        before = text[max(end.start() - 20, 0) : end.start()]
        if end[0].count("\n") < 2:
            in_phonemes = text.rfind("[[", 0, end.start()) > text.rfind("]]", 0, end.start())
            if in_phonemes or text[end.end() : end.end() + 1].islower():
                continue
            if end[0].rstrip() == "." and _may_go_on(before, is_english):
                continue
        yield end.end()


def _may_go_on(before: str, is_english: bool) -> bool:
    """Whether the dot after these characters may belong to a short form or a number."""
    word = re.split(r"[^\w.]", before)[-1]
    if word[-1:].isdigit():
        return not is_english or bool(re.search(r"(^|\n)\s*\d+$", before))
    if len(word) == 1 or "." in word or abbreviations.is_short_form(word):
        return True
    return not is_english and bool(_LOOKS_SHORT.fullmatch(word))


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
