"""From text to espeak-ng's IPA, with the user's lexicon and [[phonemes]] applied."""

import re
import unicodedata
from collections.abc import Callable

from tenuto.text.composition import as_espeak_reads
from tenuto.text.espeak import phonemise
from tenuto.text.ipa import sparing_phonemes
from tenuto.text.lexicon import Lexicon, apply_lexicon
from tenuto.text.normalising import normalise

_PUNCTUATION = re.compile(r"((?:\s*[!\"¡«»¿—“”…;?]\s*|\s*(?:(?<!\d)[,.:]|[,.:](?!\d))\s*)+)")


def for_espeak(
    text: str, language: str, normalises: bool = True, clean: Callable[[str], str] = str
) -> str:
    """The text that espeak-ng is given. The lexicon comes first, so that its entries win."""
    if not normalises:
        return unicodedata.normalize("NFC", clean(text))
    return as_espeak_reads(clean(normalise(text, language)), language)


def to_ipa(
    text: str, language: str, lexicon: Lexicon | None = None, normalises: bool = True
) -> str:
    """IPA for any text, also for one that espeak-ng can only spell."""
    return punctuated(
        for_espeak(apply_lexicon(text, lexicon or {}), language, normalises), language
    )


def punctuated(text: str, language: str) -> str:
    """IPA with stress marks. Punctuation stays in its place, with the spaces around it."""
    pieces = sparing_phonemes(" ".join(text.split()), _PUNCTUATION.split)
    for index in range(0, len(pieces), 2):
        spoken = " ".join(map("".join, phonemise(pieces[index], language))).strip()
        # The one precomposed letter in espeak-ng's IPA.
        pieces[index] = spoken.replace("c\u0327", "ç")
    return "".join(pieces)
