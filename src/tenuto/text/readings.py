"""Numbers in words, as espeak-ng and people read them."""

import re
from collections.abc import Iterator
from functools import lru_cache

from num2words import num2words
from rapidfuzz.distance import Levenshtein

from tenuto.text.languages import is_english, without_region
from tenuto.text.normalising import normalise
from tenuto.text.pronunciation import to_ipa

_NUMBER = re.compile(r"[$€£]?\d+(?:[.,:/–-]\d+)*(?:(?:st|nd|rd|th|s)\b|%)?")
_LANGUAGES = ("de", "en", "es", "fr", "it", "nl", "pl", "pt", "ru")
# A number's words are said a little more clearly than its digits.
_SAME_READING = 0.1


@lru_cache(4096)
def number_reading(number: str, language: str) -> str:
    """In words where some are found that sound the same, else as [[phonemes]]."""

    def sounds(text: str) -> str:
        return re.sub(r"[\sˈˌː-]", "", to_ipa(text, language))

    if (words := normalise(number, language)) != number and "[[" not in words:
        return f'"{normalise(number, language, in_phonemes=False)}"'
    differences = {
        words: Levenshtein.normalized_distance(sounds(words), sounds(number))
        for words in _wordings(number, without_region(language))
    }
    if differences and min(differences.values()) <= _SAME_READING:
        return f'"{min(differences, key=differences.__getitem__)}"'
    return f"[[{to_ipa(number, language)}]]"


def numbers_in(text: str, language: str) -> Iterator[str]:
    """Each number, with the words beside it where they change how it is read."""
    for found in _NUMBER.finditer(text):
        before = re.findall(
            r"(?:[A-Za-z]+\.? )?$", text[max(found.start() - 20, 0) : found.start()]
        )
        after = re.findall(r"^(?: ?[A-Za-z°/]+)?", text[found.end() : found.end() + 20])
        phrases = [a + found[0] + b for a in ("", before[0]) for b in ("", after[0])]
        whole = normalise(phrases[-1], language, in_phonemes=False) + " "
        yield next(p for p in phrases if f"{normalise(p, language, in_phonemes=False)} " in whole)


def _wordings(number: str, language: str) -> Iterator[str]:
    whole = re.fullmatch(r"([0-9]{1,9})(st|nd|rd|th)?", number)
    if not whole or language not in _LANGUAGES:
        return
    value, english = int(whole[1]), is_english(language)
    wordings = [num2words(value, ordinal=english and bool(whole[2]), lang=language)]
    if english and 1100 < value < 2000:
        wordings.append(f"{num2words(value // 100)} hundred and {num2words(value % 100)}")
    for words in wordings:
        yield from (words.replace(",", ""), words.replace(",", "").replace(" and ", " "))
