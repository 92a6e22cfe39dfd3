"""The kinds of sentence that a voice fails on, unless it has heard some."""

import re
from functools import cache

from num2words import CONVERTER_CLASSES, num2words

from tenuto.text.languages import UNSPACED_LANGUAGES, without_region

QUESTIONS, NUMBERS, REPLIES = "questions", "sentences with numbers", "one-word replies"

# Greek asks with a semicolon, and Armenian marks a word inside the sentence.
_ASKS = re.compile(r"[?？؟;\u037e]\W*$|՞")
_WORD = re.compile(r"[^\s\-–—,.;:!?¿¡\"“”„«»…()。，！？।]+")
_LONGEST_UNSPACED_WORD = 4


def kinds_in(language: str) -> tuple[str, ...]:
    """Those that can be told in this language."""
    return (QUESTIONS, NUMBERS, REPLIES) if _number_words(language) else (QUESTIONS, REPLIES)


def kinds_of(sentence: str, language: str) -> set[str]:
    family, words = without_region(language), _WORD.findall(sentence.casefold())
    asks = _ASKS.search(sentence if family == "el" else sentence.replace(";", ""))
    is_short = family not in UNSPACED_LANGUAGES or len("".join(words)) <= _LONGEST_UNSPACED_WORD
    has_number = re.search(r"\d", sentence) or not _number_words(language).isdisjoint(words)
    found = {QUESTIONS: asks, NUMBERS: has_number, REPLIES: len(words) == 1 and is_short}
    return {kind for kind in kinds_in(language) if found[kind]}


@cache
def _number_words(language: str) -> frozenset[str]:
    """Without 1, which in many languages is also an article."""
    if (family := without_region(language)) not in CONVERTER_CLASSES.keys() - UNSPACED_LANGUAGES:
        return frozenset()
    names = [_WORD.findall(num2words(n, lang=family).casefold()) for n in (*range(101), 1000)]
    return frozenset(words[-1] for words in names) - set(names[1])
