"""From text as it is written to text as it is read aloud."""

import re

from tenuto.text.english.abbreviations import spell_abbreviations, without_inner_stops
from tenuto.text.english.amounts import spell_amounts, spell_digits, spell_signs
from tenuto.text.english.dates import spell_dates, spell_years
from tenuto.text.english.numerals import spell_numerals
from tenuto.text.espeak import espeak_voice
from tenuto.text.ipa import sparing_phonemes
from tenuto.text.languages import is_english
from tenuto.text.markup import without_markup

_ELLIPSIS = re.compile(r"([,;:.!?]??) ?(?:…|\.(?: ?\.){2})[.…]*([\"'”’»)]*)(\s*)")


def normalise(text: str, language: str, in_phonemes: bool = True) -> str:
    """What stands in [[ ]] is spared. `in_phonemes` is whether espeak-ng reads the result."""

    def read(rest: str) -> list[str]:
        if not is_english(language):
            return [without_markup(rest)]
        spoken = without_inner_stops(english_in_words(rest, language), in_phonemes)
        return [spoken if in_phonemes else spell_digits(spoken)]

    return sparing_phonemes(text, read)[0]


def english_in_words(text: str, language: str) -> str:
    """Plain counts, ordinals and decimals stay in digits, which espeak-ng and XTTS read well."""
    text = re.sub(r"(?<=[0-9])[\xa0\u2009\u202f](?=[0-9]{3}\b)", ",", without_markup(text))
    # A line's end within a paragraph is a space.
    text = "\n\n".join(" ".join(part.split()) for part in re.split(r"\n\s*\n", text))
    text = re.sub(r"(?<=[a-z]{2})\.(?=[A-Z][a-z]* [a-z])", ". ", text)
    text = re.sub(r"\b(and|he|his|him|either|yes)/(?=(?:or|she|her|no)\b)", r"\1 ", text)
    text = spell_numerals(spell_abbreviations(text))
    text = spell_dates(text, month_first=espeak_voice(language) == "en-us")
    return spell_signs(spell_years(spell_amounts(text)))


def with_plain_pauses(text: str) -> str:
    """A comma or a full stop for each ellipsis, after which Piper would join two words."""

    def pause(found: re.Match[str]) -> str:
        text, start, end = found.string, found.start(), found.end()
        if not text[max(start - 3, 0) : start].strip("\"'“‘«( \n"):
            return found[1] + found[2] + found[3]
        following = text[end : end + 4].lstrip("\"'“‘«(")[:1]
        if following and following in ",;:!?":
            return found[2]
        mark = found[1] or ("," if following.islower() or following.isdigit() else ".")
        return mark + found[2] + (found[3] or " " * bool(following))

    return sparing_phonemes(text, lambda rest: [_ELLIPSIS.sub(pause, rest)])[0]
