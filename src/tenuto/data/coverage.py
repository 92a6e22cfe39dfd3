"""Which sounds of the language a dataset teaches."""

import unicodedata
from collections import Counter
from dataclasses import dataclass

from tenuto.text.languages import is_english
from tenuto.text.pronunciation import to_ipa
from tenuto.text.sentences import stock_sentences

RARE_BELOW = 5


@dataclass(frozen=True)
class Coverage:
    """`missing` sounds occur in ordinary text of the language, but in no usable clip."""

    counts: dict[str, int]
    rare: list[str]
    missing: list[str]


def phoneme_coverage(symbols: Counter[str], language: str) -> Coverage | None:
    """None for a model that reads letters, and so counts no phonemes."""
    counts: Counter[str] = Counter()
    for symbol, count in symbols.items():
        for sound in sounds_of(symbol):
            counts[sound] += count
    if not counts:
        return None
    # In any language, espeak-ng knows the names of the numbers.
    ordinary = [", ".join(map(str, [*range(100), 100, 1000, 1_000_000]))]
    if is_english(language):
        ordinary += stock_sentences()
    expected = {sound for text in ordinary for sound in sounds_of(to_ipa(text, language))}
    rare = sorted(sound for sound, count in counts.items() if count < RARE_BELOW)
    return Coverage(dict(counts.most_common()), rare, sorted(expected - counts.keys()))


def sounds_of(phonemes: str) -> list[str]:
    """Without marks of stress, length and the like."""
    points = unicodedata.normalize("NFD", phonemes)
    return [point for point in points if unicodedata.category(point) in ("Ll", "Lu", "Lo")]
