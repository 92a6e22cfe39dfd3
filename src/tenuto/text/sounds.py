"""What a text sounds like, to compare it with another that is spelled differently."""

from functools import cache

from tenuto.errors import InputError
from tenuto.text.espeak import phonemise
from tenuto.text.ipa import sounds_in
from tenuto.text.languages import UNSPACED_LANGUAGES, without_region
from tenuto.text.lexicon import Lexicon
from tenuto.text.pronunciation import to_ipa


@cache
def _has_phonemes(language: str) -> bool:
    try:
        phonemise("a", language)
    except InputError:
        return False
    return without_region(language) not in UNSPACED_LANGUAGES


def sounds_of(
    text: str, language: str, lexicon: Lexicon | None = None, normalises: bool = True
) -> str:
    """Its phonemes, so that "15th" equals "fifteenth". Its letters, where espeak-ng has none."""
    has_phonemes = _has_phonemes(language)
    return sounds_in(to_ipa(text, language, lexicon, normalises) if has_phonemes else text)
