"""One encoding for each letter: the one that espeak-ng reads."""

import re
import unicodedata

# Unicode's composed form takes these apart. espeak-ng then drops a vowel, or spells the word.
_WHOLE = {unicodedata.normalize("NFD", letter): letter for letter in "\u09dc\u09dd\u09df"}
_WHOLE_IN = {"bpy": {parts: letter for parts, letter in _WHOLE.items() if letter != "\u09df"}}
# It also sorts a consonant's own marks behind its vowel: the dots of shin and sin, dagesh, shadda.
_CONSONANT_MARKS = "\u05bc\u05c1\u05c2\u0651"
_SEMITIC_MARKS = re.compile("[\u05b0-\u05bd\u05c1\u05c2\u05c7\u064b-\u0652]{2,}")
# And it turns Greek's question mark and semicolon into marks that mean something else.
_GREEK_MARKS = re.compile("([\u037e\u0387])")


def composed(text: str) -> str:
    """NFC, but for Greek punctuation."""
    parts = _GREEK_MARKS.split(text)
    parts[::2] = [unicodedata.normalize("NFC", part) for part in parts[::2]]
    return "".join(parts)


def bare(text: str) -> str:
    """Its letters and digits in one case and encoding, to compare with another's."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).casefold())


def as_espeak_reads(text: str, language: str) -> str:
    text = composed(text)
    for parts, letter in _WHOLE_IN.get(language, _WHOLE).items():
        text = text.replace(parts, letter)
    return _SEMITIC_MARKS.sub(_vowel_last, text)


def _vowel_last(marks: re.Match[str]) -> str:
    return "".join(sorted(marks[0], key=lambda mark: mark not in _CONSONANT_MARKS))
