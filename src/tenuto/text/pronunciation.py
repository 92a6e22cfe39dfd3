"""From text to espeak-ng's IPA, with the user's lexicon and [[phonemes]] applied."""

import re

from tenuto.text.espeak import phonemise
from tenuto.text.ipa import sparing_phonemes
from tenuto.text.lexicon import Lexicon, apply_lexicon

_PUNCTUATION = re.compile(r"((?:\s*[!\"¡«»¿—“”…;?]\s*|\s*(?:(?<!\d)[,.:]|[,.:](?!\d))\s*)+)")


def to_ipa(text: str, language: str, lexicon: Lexicon | None = None) -> str:
    """IPA with stress marks. Punctuation stays in its place, with the spaces around it."""
    text = apply_lexicon(" ".join(text.split()), lexicon or {})
    pieces = sparing_phonemes(text, _PUNCTUATION.split)
    for index in range(0, len(pieces), 2):
        spoken = " ".join(map("".join, phonemise(pieces[index], language))).strip()
        # The one precomposed letter in espeak-ng's IPA.
        pieces[index] = spoken.replace("c\u0327", "ç")
    return "".join(pieces)
