"""Finding writing that espeak-ng cannot read.

It never fails. It says "Chinese letter", or a letter's number, or spells a word out.
"""

import re
import unicodedata
from functools import cache, lru_cache
from itertools import groupby, takewhile

from rapidfuzz.fuzz import partial_ratio

from tenuto.errors import InputError, listed
from tenuto.text.espeak import espeak_voice, phonemise
from tenuto.text.ipa import INLINE

# No voice knows these, so their readings all begin with the language's word for "letter".
_UNKNOWN_LETTERS = ("\u16a0", "\u2c00", "\ua500")
# By the first word of their letters' names. A voice that spells one of these spells any other.
_SAMPLES = {
    "ARABIC": "سلام",
    "ARMENIAN": "սեղան",
    "BENGALI": "কলকাতা",
    "CYRILLIC": "балалар",
    "DEVANAGARI": "कमला",
    "GEORGIAN": "მაგიდა",
    "GREEK": "καλός",
    "GUJARATI": "કમલા",
    "GURMUKHI": "ਕਮਲਾ",
    "HEBREW": "שלום",
    "KANNADA": "ಕಮಲಾ",
    "MALAYALAM": "കമലാ",
    "ORIYA": "କମଲା",
    "SINHALA": "කමලා",
    "TAMIL": "கமலா",
    "TELUGU": "కమలా",
}
_STRESSES_WHEN_SPELLED = 3
# In percent: a name's sounds change a little among others.
_SAME_SOUNDS = 80
# Here espeak-ng names no letters, but what it says is far from the words.
ROUGHLY_READ = {
    "he": "leaves out the vowels of most Hebrew words that have no vowel points",
    "my": "leaves out most vowels of Burmese",
    "th": "cannot tell Thai words apart, and misreads many vowels",
}


class UnreadableTextError(InputError):
    """It is the fault of one text, so a dataset loses only that clip."""


def refuse_unreadable(text: str, language: str) -> None:
    runs = groupby(INLINE.sub(" ", text), _is_part_of_a_word) if not text.isascii() else ()
    words = dict.fromkeys("".join(letters) for is_word, letters in runs if is_word)
    faults = {part: None for word in words for part in _unreadable_parts(word, language)}
    if faults:
        shown = [f"{part[:20]!r} ({_describe(part)})" for part in faults]
        fix = "Write them in kana" if espeak_voice(language) == "ja" else "Respell them"
        raise UnreadableTextError(
            f"espeak-ng cannot read {listed(shown, 8)} in the language {language}, and would "
            f"spell or skip them. {fix}, give them in a lexicon, or check --language."
        )


def _is_part_of_a_word(character: str) -> bool:
    return unicodedata.category(character)[0] in "LM"


def _script(letter: str) -> str:
    return unicodedata.name(letter, "unnamed").split()[0]


def _describe(part: str) -> str:
    script = _script(part[0])
    if script == "CJK":
        return "kanji or Chinese characters"
    return unicodedata.name(part, script) if len(part) == 1 else f"{script.title()} script"


@lru_cache(50_000)
def _unreadable_parts(word: str, language: str) -> tuple[str, ...]:
    parts = []
    for script, letters in groupby(word, _script):
        run = "".join(letters)
        if len(run) > 1 and _is_spelled_out(script, language):
            parts.append(run)
            continue
        named = {c for c in set(run) if not c.isascii() and _is_unread(c, word, language)}
        parts += ["".join(some) for is_named, some in groupby(run, named.__contains__) if is_named]
    # A sign of length is named only because of the letters beside it.
    return tuple([part for part in parts if unicodedata.category(part[0]) != "Lm"] or parts)


def _is_unread(letter: str, word: str, language: str) -> bool:
    """Some letters have no name but are read well in a word. A kanji is then just passed over."""
    if not _is_nameless(letter, language):
        return False
    if _script(letter) == "CJK":
        return True
    name, heard = _sounds(letter, language), _sounds(word, language)
    return len(heard) >= len(name) and partial_ratio(name, heard) >= _SAME_SOUNDS


def _reading(text: str, language: str) -> str:
    return " ".join(map("".join, phonemise(text, language)))


def _sounds(text: str, language: str) -> str:
    return re.sub(r"[\sˈˌʲ]", "", _reading(text, language))


@cache
def _is_spelled_out(script: str, language: str) -> bool:
    stresses = _reading(_SAMPLES[script], language).count("ˈ") if script in _SAMPLES else 0
    return stresses >= _STRESSES_WHEN_SPELLED


@cache
def _is_nameless(letter: str, language: str) -> bool:
    sounds, word = _sounds(letter, language), _word_for_letter(language)
    # Its first vowel can change after another word.
    return word[len(word) > 4 :] in sounds and len(sounds) > len(word) + 3


@cache
def _word_for_letter(language: str) -> str:
    columns = zip(*(_sounds(letter, language) for letter in _UNKNOWN_LETTERS), strict=False)
    return "".join(same[0] for same in takewhile(lambda c: len(set(c)) == 1, columns)) or "\0"
