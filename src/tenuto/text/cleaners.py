"""What a Coqui voice's `text_cleaner` does to text, so that such a voice gets its own symbols.

Digits and most abbreviations are left for espeak-ng to read.
"""

import re
import unicodedata
from dataclasses import dataclass

# Spelled out, or their dot would end a sentence before the name.
_TITLES = {"dr": "doctor", "jr": "junior", "mr": "mister", "mrs": "missus", "st": "saint"}
_TITLE = re.compile(rf"\b({'|'.join(_TITLES)})\.", re.IGNORECASE | re.ASCII)


@dataclass(frozen=True)
class Cleaner:
    lowercases: bool
    simplifies_punctuation: bool

    def substitutions(self, language: str) -> dict[str, str]:
        if not self.simplifies_punctuation:
            return {}
        family = language.partition("-")[0]
        changes = {":": ",", "-": " "} | dict.fromkeys('"()<>[]', "")
        if family != "el":  # There the semicolon is the question mark.
            changes[";"] = ","
        if family == "ca":
            changes |= {"-": "", "'": ""}
        if word := {"ca": "i", "en": "and", "fr": "et", "it": "e", "pt": "e"}.get(family):
            changes["&"] = f" {word} "
        return changes

    def __call__(self, text: str, language: str) -> str:
        text = unicodedata.normalize("NFC", text.lower() if self.lowercases else text)
        if self.simplifies_punctuation and language.startswith("en"):
            text = _TITLE.sub(lambda found: _TITLES[found[1].lower()], text)
        return " ".join(text.translate(str.maketrans(self.substitutions(language))).split())


CLEANERS = {
    "basic_cleaners": Cleaner(lowercases=True, simplifies_punctuation=False),
    "basic_german_cleaners": Cleaner(lowercases=True, simplifies_punctuation=False),
    "english_cleaners": Cleaner(lowercases=True, simplifies_punctuation=True),
    "french_cleaners": Cleaner(lowercases=True, simplifies_punctuation=True),
    "italian_cleaners": Cleaner(lowercases=True, simplifies_punctuation=True),
    "multilingual_cleaners": Cleaner(lowercases=True, simplifies_punctuation=True),
    "multilingual_phoneme_cleaners": Cleaner(lowercases=False, simplifies_punctuation=True),
    "no_cleaners": Cleaner(lowercases=False, simplifies_punctuation=False),
    "phoneme_cleaners": Cleaner(lowercases=False, simplifies_punctuation=True),
    "portuguese_cleaners": Cleaner(lowercases=True, simplifies_punctuation=True),
}
